// Products whose filters are short, or few. The filters stay in registers while a whole tile of
// pixels passes, and QuadFinish rescales with its constants in registers too.
//
// The stream has, for each group of channels: its offset in a pixel, the filters that go together
// chunk by chunk, after two copies of each one's seed if they have any, and its rescaling
// constants.

#include <algorithm>
#include <numeric>

#include "compiler/lower/matrix/helium/gemm.h"

namespace thimble::helium {
namespace {

// Loads reach the chunks that no register holds from the middle of them.
constexpr int64_t kMostStreamedBytes = 2 * kByteReach;

// As Code::overlap, for a count in a register. The first pass is written out.
void overlap_counted(Code& code, Reg count, const Times& passes, const Code::Body& body) {
  constexpr int64_t kTypicalPasses = 8;
  const OverlappedLoop loop = overlap_passes(
      code.record(body), kTypicalPasses, derived::loop_end(lr, {}), code.target(), Aliasing::None);
  const auto write = [&](std::span<const Instruction> part, bool settled) {
    for (Instruction instruction : part) {
      instruction.settled &= settled;
      code << instruction;
    }
  };
  code << sub(lr, count, 1);
  write(loop.prologue, false);
  write(std::span(loop.body).subspan(loop.entry), false);
  code.repeat(
      lr, [=](int64_t pixels) { return passes(pixels) - 1; }, [&] { write(loop.body, true); },
      true);
  write(loop.epilogue, false);
}

int64_t filters_together(int64_t group_size, int64_t chunks) {
  return group_size == 4 && chunks > 1 ? 2 : group_size;
}

}  // namespace

bool QuadGemm::takes(const GemmShape& shape) {
  const std::vector<Chunk> chunks = split_depth(shape.dtype, shape.depth);
  const int64_t together =
      filters_together(ChannelGroups(shape.channels, shape.channels).size, std::ssize(chunks));
  return shape.runs[0] >= 4 &&
         (together * std::ssize(chunks) - 4) * chunks[0].lanes <= kMostStreamedBytes;
}

bool QuadGemm::can_seed(const GemmShape& shape) {
  // Two filters must stay in registers whole, and take long enough.
  const int64_t chunks = std::ssize(split_depth(shape.dtype, shape.depth));
  return ChannelGroups(shape.channels, shape.channels).size % 2 == 0 && chunks > 1 && chunks <= 3;
}

QuadGemm::QuadGemm(const Target& target, const GemmShape& shape, ChannelGroups groups,
                   QuadFinish finish, int64_t most_pixels, int64_t row_pixels)
    : shape_(shape),
      groups_(std::move(groups)),
      finish_(std::move(finish)),
      chunks_(split_depth(shape.dtype, shape.depth)),
      together_(filters_together(groups_.size, std::ssize(chunks_))),
      held_(together_ * std::ssize(chunks_) <= 6 ? together_ * std::ssize(chunks_) : 4) {
  const int64_t whole = std::lcm(row_pixels, int64_t{4});
  const int64_t unit = whole <= most_pixels ? whole : row_pixels;
  const int64_t tiles = ceil_div(shape.runs[0], most_pixels / unit * unit);
  tile_pixels = round_up(ceil_div(shape.runs[0], tiles), unit);
  // The first pass of the products stores two sums that it does not have, a quad early.
  scratch_bytes = (ceil_div(tile_pixels, 4) + 1) * finish_.quad_bytes();
  reads_first = groups_.firsts.size() == 1;
  write(target);
}

void QuadGemm::pack(PackedStream& stream, int64_t first, const Weight& weight) const {
  for (int64_t group = 0; group < groups_per_call(); ++group) {
    const int64_t index = first / shape_.channels * groups_per_call() + group;
    stream.put(static_cast<int32_t>(groups_.firsts[group] * byte_size(shape_.dtype)));
    for (int64_t part = 0; part < groups_.size; part += together_) {
      for (int64_t i = 0; finish_.is_seeded() && i < 2 * together_; ++i)
        stream.put(finish_.seed(index, part + i / 2));
      for (const Chunk& chunk : chunks_) {
        for (int64_t filter = part; filter < part + together_; ++filter) {
          const int64_t channel = first + groups_.firsts[group] + filter;
          const int64_t end = finish_.is_constant(channel) ? 0 : shape_.depth;
          for (int64_t k = chunk.first; k < chunk.first + chunk.lanes; ++k)
            stream.put(k >= chunk.fresh && k < end ? weight(channel, k) : int8_t{0});
        }
      }
    }
    finish_.pack(stream, index);
  }
}

// How many there are in a tile, on average, of something that a tile of so many pixels has.
Times QuadGemm::per_tile(const std::function<int64_t(int64_t pixels)>& count) const {
  return [count, most = tile_pixels](int64_t pixels) {
    const int64_t all = pixels / most * count(most) + count(pixels % most);
    return static_cast<double>(all) /
           static_cast<double>(std::max<int64_t>(ceil_div(pixels, most), 1));
  };
}

void QuadGemm::write(const Target& target) {
  Code code(target, "r7 stream, r9 quads, r11 output", Aliasing::None);
  const Frame frame{code.slot(), code.slot(), code.slot(), code.slot(), code.slot()};
  const Mem quads_count = code.slot();
  const Mem groups_left = code.slot();
  const Times quads = per_tile([](int64_t pixels) { return ceil_div(pixels, 4); });
  code << add(r3, r3, finish_.quad_bytes()) << str(r3, frame.quads);
  if (shape_.depth < chunks_[0].lanes)
    code << mov(r3, shape_.depth) << vctp(iN(128 / chunks_[0].lanes), r3);
  const auto tiles = [most = tile_pixels](int64_t pixels) { return ceil_div(pixels, most); };
  code.loop_while(gt, tiles, [&] {
    // r2 becomes the pixels of this tile. A quad has them in falling order, and the lanes before
    // the last pixel take its offset.
    code.set(r4, tile_pixels);
    code << subs(r3, r2, r4) << when(gt, mov(r2, r4)) << strd(r0, r1, frame.input)
         << strd(r2, r3, frame.pixels);
    code.set(r4, -shape_.output_stride);
    code << mov(r0, 0) << vidup(u32, q0, r0, 1) << vmul(i32, q0, q0, r4) << sub(r5, r4, r4.lsl(2))
         << vadd(i32, q0, q0, r5) << rsb(r5, r2, 1) << mul(r5, r5, r4) << vdup(i32, q1, r5)
         << lsl(r4, r4, 2) << add(r2, r2, 3) << lsr(r2, r2, 2) << str(r2, quads_count)
         << ldr(r9, frame.quads) << ldr(r7, Code::argument(4));
    if (finish_.has_table()) code.add(r7, kTableBytes);
    code.repeat(r2, quads, [&] {
      code << vmin(u32, q2, q0, q1) << vstrw(i32, q2, r9.then(finish_.quad_bytes()))
           << vsub(i32, q0, q0, r4);
    });
    code.count_down(groups_left, groups_per_call(), [&] {
      code << ldr(r0, r7.then(4)) << ldr(r11, frame.output) << add(r11, r11, r0);
      multiply(code, frame);
      code.fence();
      code << ldr(r9, frame.quads) << ldr(lr, quads_count);
      finish_.write(code, Code::argument(4),
                    [&](const Code::Body& body) { overlap_counted(code, lr, quads, body); });
    });
    code << ldrd(r0, r1, frame.input) << ldr(r2, frame.left);
    code.add(r0, tile_pixels * shape_.input_stride);
    code.add(r1, tile_pixels * shape_.output_stride);
    code << cmp(r2, 0);
  });
  routine = code.finish("gemm", "helium::Gemm");
}

// The sums of a group, some filters at a time and two pixels at a time.
//
//   q0-q5  filters, of which the last two may pass    r1, r3  the pixels    r5  the first sums
//   q6-q7  the pixels                                 r0, r2, ... r10  sums
void QuadGemm::multiply(Code& code, const Frame& frame) const {
  const int64_t element = byte_size(shape_.dtype);
  const int64_t count = together_ * std::ssize(chunks_);
  const auto lane_type = [&](int64_t index) { return sN(128 / chunks_[index / together_].lanes); };
  // Of each filter's chunk in the stream, and of the end.
  std::vector<int64_t> positions = {0};
  for (int64_t i = 0; i < count; ++i)
    positions.push_back(positions.back() + chunks_[i / together_].lanes);
  const int64_t middle = (positions[held_] + positions[count]) / 2;
  const bool seeded = finish_.is_seeded();
  const auto seed_of = [&](int64_t filter) { return r7[8 * (filter - together_) - middle]; };
  // The first of the two sums of a filter and a pair of pixels. Seeding needs a spare turn.
  const auto sums_of = [&](int64_t pair, int64_t filter) {
    if (seeded) return filter == 1 ? r4 : r0 + 8 * pair;
    return r0 + 4 * ((together_ * pair + filter) % (together_ == 3 ? 3 : 2));
  };

  // Calls `after` behind each multiply, with the index of its filter's chunk.
  const auto products = [&](std::span<Cursor> pixels, int64_t pair,
                            const std::function<void(int64_t index, int64_t pixel)>& after) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t filter = i % together_;
      const Vec weights = q0 + (i < held_ ? i : held_ + i % 2);
      if (i >= held_) code << vldrb(lane_type(i), weights, r7[positions[i] - middle]);
      for (int64_t pixel = 0; filter == 0 && pixel < std::ssize(pixels); ++pixel) {
        const int64_t position =
            (2 * pair + pixel) * shape_.input_stride + chunks_[i / together_].first * element;
        code << predicated(vldr(element)(lane_type(i), q6 + pixel,
                                         pixels[pixel].at(position, element * kByteReach)),
                           shape_.depth < chunks_[0].lanes);
      }
      for (int64_t pixel = 0; pixel < std::ssize(pixels); ++pixel) {
        const Reg sum = sums_of(pair, filter) + 2 * pixel;
        code << (i < together_ && !seeded ? vmlav(lane_type(i), sum, q6 + pixel, weights)
                                          : vmlava(lane_type(i), sum, q6 + pixel, weights));
        after(i, pixel);
      }
    }
  };

  // The last sums of a quad are stored in the next pass, when they are ready, and that moves r9.
  const int64_t last_place = 16 * (together_ - 1);
  const auto store = [&](int64_t pair, int64_t filter, bool late) {
    const int64_t place = 16 * filter + 8 - 8 * pair - last_place;
    const Reg sums = sums_of(pair, filter);
    code << strd(
        sums + 2, sums,
        place == 0 ? r9.then(finish_.quad_bytes()) : r9[place - (late ? finish_.quad_bytes() : 0)]);
  };
  const auto seed = [&](int64_t pair, int64_t filter) {
    code << ldrd(sums_of(pair, filter), sums_of(pair, filter) + 2, seed_of(filter));
  };
  const bool has_tail = tile_pixels % 4 != 0 ||
                        std::ranges::any_of(shape_.runs, [](int64_t run) { return run % 4 != 0; });
  code << ldr(r5, frame.quads);
  code.add(r5, QuadFinish::sums_position(0) + last_place - finish_.quad_bytes());
  code.count_down(r12, groups_.size / together_, [&] {
    code << ldr(r1, frame.input) << ldr(lr, frame.pixels) << mov(r9, r5) << mov(r3, r1)
         << lsr(lr, lr, 2);
    if (seeded) code << ldrd(r0, r2, r7.then(8 * together_));
    for (int64_t i = 0; i < held_; ++i)
      code << vldrb(lane_type(i), q0 + i, r7.then(positions[i + 1] - positions[i]));
    code.add(r7, middle - positions[held_]);
    std::array pixels{Cursor(code, r1), Cursor(code, r3)};
    const auto quad = [&] {
      if (!seeded) store(1, together_ - 1, true);
      for (const int64_t pair : {0, 1}) {
        products(pixels, pair, [&](int64_t i, int64_t pixel) {
          // Seeded, each gap behind the first filter serves the sums of the other pair.
          if (seeded && (i == 0 || i == 2)) {
            if (pixel == 0) store(1 - pair, i == 0 ? 1 : 0, pair == 0);
            if (pixel == 1) seed(1 - pair, i == 0 ? 1 : 0);
          }
          if (!seeded && pixel == 1 && i >= count - together_ && (pair == 0 || i < count - 1))
            store(pair, i % together_, false);
        });
      }
      for (Cursor& pixel : pixels) pixel.rebase(4 * shape_.input_stride);
    };
    code.settle({&pixels[0], &pixels[1]}, quad);
    code.repeat(lr, per_tile([](int64_t pixels) { return pixels / 4; }), quad, has_tail);
    store(1, together_ - 1, true);
    if (seeded) store(1, 0, true);
    if (has_tail) {
      const auto single = [&] {
        for (int64_t filter = 0; seeded && filter < together_; ++filter) seed(0, filter);
        products(std::span(pixels).first(1), 0, [&](int64_t i, int64_t) {
          const int64_t filter = i % together_;
          if (i >= count - together_)
            code << str(sums_of(0, filter), r9[16 * filter + 12 - last_place]);
        });
        pixels[0].rebase(shape_.input_stride);
        code << sub(r9, r9, 4);
      };
      code.settle({&pixels[0]}, single);
      code << ldr(lr, frame.pixels) << and_(lr, lr, 3);
      code.repeat(lr, per_tile([](int64_t pixels) { return pixels % 4; }), single, true);
    }
    code.add(r7, positions[count] - middle);
    if (together_ < groups_.size) code.add(r5, 16 * together_);
  });
}

}  // namespace thimble::helium
