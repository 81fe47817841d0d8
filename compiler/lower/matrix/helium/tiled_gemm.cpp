#include <algorithm>
#include <set>

#include "compiler/lower/matrix/helium/gemm.h"

namespace thimble::helium {
namespace {

// Sums for `pixels` pixels and all channels of a row, a few channels at a time.
//
//   q0-q5  pixels' chunks, of which the first stay loaded     r1, r3, r5  pixels
//   q6-q7  filters' chunks                                    r7          stream
//   r0, r2, ... r10  sums                                     r9          where they go
class Products {
 public:
  // Unless it is `unrolled`, the depth takes a loop of its own. If it is `seeded`, the stream has
  // the first value of each pair's sums before its weights.
  Products(Code& code, const GemmShape& shape, const std::vector<Chunk>& chunks, SumRow row,
           int64_t pixels, bool unrolled, bool seeded)
      : code_(code),
        shape_(shape),
        chunks_(chunks),
        row_(row),
        pixels_(pixels),
        steps_(std::ssize(chunks)),
        unrolled_(unrolled),
        seeded_(seeded),
        resident_(pixels * steps_ <= 6 ? steps_
                  : unrolled           ? 6 / pixels - 1
                                       : 1) {}

  void write(int64_t channels) {
    if (shape_.depth < chunks_[0].lanes)
      code_ << mov(r0, shape_.depth) << vctp(iN(128 / chunks_[0].lanes), r0);
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      inputs_.emplace_back(code_, r1 + 2 * pixel);
      code_.add(r1 + 2 * pixel, r1, pixel * shape_.input_stride);
    }
    for (int64_t i = 0; i < resident_ * pixels_; ++i) load_input(i % pixels_, i / pixels_);
    std::vector<Cursor*> cursors = {&sums_};
    for (Cursor& input : inputs_) cursors.push_back(&input);
    const auto body = [&] { tile(channels); };
    if (row_.slots() >= 2 * channels) code_.settle(cursors, body);
    code_.overlap(row_.slots() / channels, body, unrolled_ ? Reg{} : r12);
    if (row_.slots() % channels != 0) tile(row_.slots() % channels);
    inputs_[0].move_to(0);
  }

 private:
  int64_t position(int64_t step) const { return chunks_[step].first * byte_size(shape_.dtype); }
  Vec input(int64_t pixel, int64_t step) const {
    return q0 + (pixel + pixels_ * std::min(step, resident_));
  }

  void load_input(int64_t pixel, int64_t step) {
    const int64_t bytes = byte_size(shape_.dtype);
    code_ << predicated(vldr(bytes)(sN(128 / chunks_[step].lanes), input(pixel, step),
                                    inputs_[pixel].at(position(step), bytes * kByteReach)),
                        shape_.depth < chunks_[0].lanes);
  }

  void tile(int64_t channels) {
    step(0, channels);
    // The steps between the first and the last load whole chunks that follow on.
    const int64_t alike = unrolled_ ? 0 : steps_ - 2;
    if (alike > 0) {
      for (Cursor& each : inputs_) each.move_to(0);
      code_.overlap(alike, [&] { step(1, channels); });
      for (Cursor& each : inputs_) each.rebase(position(1) - position(alike));
    }
    for (int64_t i = alike + 1; i < steps_; ++i) step(i, channels);
    sums_.rebase(4 * channels);
  }

  void step(int64_t index, int64_t channels) {
    const LaneType type = sN(128 / chunks_[index].lanes);
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      if (index >= resident_) load_input(pixel, index);
      if (index == 0 && seeded_) {
        code_ << ldrd(r0 + 4 * pixel, r2 + 4 * pixel,
                      pixel == 0 ? r7.then(8) : r7[-8 - 2 * chunks_[0].lanes]);
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Reg sum = r0 + 2 * (pixel * channels + channel);
        const Vec weights = q6 + channel % 2;
        if (pixel == 0 && !(shape_.nibbles && weights == q7))
          code_ << vldrb(type, weights, r7.then(chunks_[index].lanes));
        if (pixel == 0 && shape_.nibbles && weights == q6)
          shape_.nibbles->unpack(code_, type, q6, q7);
        code_ << (index == 0 && !seeded_ ? vmlav(type, sum, input(pixel, index), weights)
                                         : vmlava(type, sum, input(pixel, index), weights));
        if (index < steps_ - 1 || channel % 2 == 0) continue;
        if (shape_.nibbles) shape_.nibbles->separate(code_, sum + -2, sum);
        // r9 follows the middle pixel, and reaches the others from there.
        const int64_t place = pixel * row_.bytes() + 4 * (channel - 1);
        const bool leads = pixel == (pixels_ - 1) / 2 && channel == 1;
        code_ << strd(sum + -2, sum,
                      leads ? sums_.at(place, kPairReach) : r9[place - sums_.position()]);
      }
    }
  }

  Code& code_;
  const GemmShape& shape_;
  const std::vector<Chunk>& chunks_;
  SumRow row_;
  int64_t pixels_;
  int64_t steps_;
  bool unrolled_;
  bool seeded_;
  int64_t resident_;  // steps whose inputs stay loaded
  std::vector<Cursor> inputs_;
  Cursor sums_{code_, r9};
};

}  // namespace

void for_each_tile(Code& code, const Mem& slot, int64_t largest, const std::vector<int64_t>& runs,
                   const std::function<void(int64_t pixels)>& tile) {
  std::set<int64_t, std::greater<>> sizes{largest};
  for (const int64_t run : runs) sizes.insert(run % largest);
  sizes.erase(0);
  code << ldr(r0, slot);
  for (const int64_t size : sizes) {
    const auto tiles = [=](int64_t pixels) {
      for (const int64_t larger : sizes) pixels %= larger > size ? larger : pixels + 1;
      return pixels / size;
    };
    code.comment(fmt::format("Tiles of {}", size));
    code << cmp(r0, size);
    code.skip_if(lt, 0, [&] {
      code.loop_while(ge, tiles, [&] {
        code << sub(r0, r0, size) << str(r0, slot);
        tile(size);
        code << ldr(r0, slot) << cmp(r0, size);
      });
    });
  }
}

std::vector<Chunk> split_depth(DType dtype, int64_t depth) {
  std::vector<Chunk> chunks;
  for (int64_t done = 0; done < depth; done += chunks.back().lanes) {
    const int64_t lanes = dtype == DType::Int8 && depth - done > 8 ? 16 : 8;
    chunks.push_back({std::max<int64_t>(0, std::min(done, depth - lanes)), lanes, done});
  }
  return chunks;
}

TiledGemm::TiledGemm(const Target& target, const GemmShape& shape, Finish finish)
    : shape_(shape),
      finish_(std::move(finish)),
      chunks_(split_depth(shape.dtype, shape.depth)),
      blocks_(ChannelBlocks::split(shape.channels, kMostChannels)) {
  const SumRow row{blocks_.size};
  // Two tiles of two beat one of three and a lone pixel.
  tile_pixels = shape.runs[0] == 4 ? 2 : std::min(kMostPixels, shape.runs[0]);
  if (shape.pixel_terms) tile_pixels = std::min(tile_pixels, finish_.most_pixels_with_terms());
  tile_channels_ = std::min<int64_t>(tile_pixels == 1 && !shape.in_pairs ? 6 : 2, row.slots());
  // Loads run up to two slots past the last row.
  scratch_bytes = tile_pixels * row.bytes() + 16;
  reads_first = blocks_.count() == 1;

  Code code(target, "r1 input, r7 stream, r9 sums, r11 output", Aliasing::None);
  const Frame frame{code.slot(), code.slot(), code.slot(), code.slot()};
  code << mov(r11, r1) << mov(r1, r0) << strd(r2, r3, frame.pixels);
  if (shape.pixel_terms) code << add(r3, r3, scratch_bytes) << str(r3, frame.terms);
  for_each_tile(code, frame.pixels, tile_pixels, shape.runs,
                [&](int64_t pixels) { write_tile(code, frame, pixels); });
  routine = code.finish("gemm", "helium::Gemm");
}

// r1 and r11 are the tile's first input and output.
void TiledGemm::write_tile(Code& code, const Frame& frame, int64_t pixels) const {
  const SumRow row{blocks_.size};
  const int64_t element = byte_size(shape_.dtype);
  const int64_t run = shape_.runs[0];
  const int64_t uses = shape_.total_pixels / run *
                       (pixels == tile_pixels ? run / pixels : run % tile_pixels / pixels);
  // A loop over the depth has four steps written out, and is entered for every few channels. Where
  // the weights outweigh the time, as in a layer of one pixel, a byte of code has less to save.
  const int64_t steps = std::ssize(chunks_);
  const int64_t step_bytes = 4 * (pixels * tile_channels_ + pixels + tile_channels_);
  const int64_t saved = uses * shape_.channels / tile_channels_ * (code.overlap_cycles() + pixels);
  const double byte_price = code.target().byte_price(
      std::min(kCyclesPerFlashByte,
               static_cast<double>(shape_.total_pixels * element) / code.target().core->peak_macs));
  const bool unrolled = pixels * steps <= 6 || (steps * step_bytes <= code.target().loop_bytes() &&
                                                saved >= byte_price * (steps - 4) * step_bytes);

  code << ldr(r7, Code::argument(4));
  if (finish_.has_table()) code.add(r7, kTableBytes);
  const int64_t overlap = blocks_.count() * blocks_.size - shape_.channels;
  code.count_down(frame.blocks, blocks_.count(), [&] {
    code << ldr(r9, frame.sums);
    Products(code, shape_, chunks_, row, pixels, unrolled, finish_.is_seeded())
        .write(tile_channels_);
    code.fence();
    Cursor stream(code, r7);
    finish_.write(code, stream,
                  {row, pixels, shape_.output_stride, frame.sums, uses,
                   shape_.pixel_terms ? std::optional(frame.terms) : std::nullopt});
    if (reads_first) return;
    stream.move_to(0);
    code.add(r11, blocks_.size * element);
    if (overlap != 0)
      code << ldr(r12, frame.blocks) << cmp(r12, 2) << when(eq, sub(r11, r11, overlap * element));
  });
  code.add(r1, pixels * shape_.input_stride);
  code.add(r11, pixels * shape_.output_stride - (reads_first ? 0 : shape_.channels * element));
}

void TiledGemm::pack(PackedStream& stream, int64_t first, const Weight& weight) const {
  const SumRow row{blocks_.size};
  for (int64_t block = 0; block < blocks_.count(); ++block) {
    const int64_t base = first + blocks_.first(block);
    for (int64_t tile = 0; tile < row.slots(); tile += tile_channels_) {
      for (int64_t slot = tile; finish_.is_seeded() && slot < tile + 2; ++slot)
        stream.put(finish_.seed(base + std::min(row.channel_in(slot), row.channels - 1)));
      for (const Chunk& chunk : chunks_) {
        const auto code = [&](int64_t slot, int64_t k) {
          const int64_t channel = row.channel_in(slot);
          const bool counts = channel < row.channels && k >= chunk.fresh && k < shape_.depth &&
                              !finish_.is_constant(base + channel);
          return counts ? weight(base + channel, k) : int8_t{0};
        };
        for (int64_t slot = tile; slot < std::min(tile + tile_channels_, row.slots());
             slot += shape_.nibbles ? 2 : 1) {
          for (int64_t k = chunk.first; k < chunk.first + chunk.lanes; ++k)
            stream.put(shape_.nibbles ? shape_.nibbles->pack(code(slot, k), code(slot + 1, k))
                                      : code(slot, k));
        }
      }
    }
    finish_.pack(stream, base, blocks_.size);
  }
}

}  // namespace thimble::helium
