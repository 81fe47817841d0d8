// Armv6-M's tile for 16-bit inputs (device/armv6m/tile.h), and the routines around it.
//
// The tile holds each input as 32768 + x, with those of four pixels side by side, so two words
// bring all four. A word is multiplied as it is, and again after a shift has left only its upper
// half: the first sum, less 65536 times the second, is the lower half's. With the weight's load
// that is 15 cycles for four products.
//
// The stream holds, for each channel: the bias, the weights, rescaling constants.

#include <array>
#include <numeric>

#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/armv6m/tile_walk.h"
#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/machine/compiled.h"

namespace thimble::armv6m {
namespace {

constexpr int64_t kHalfLanes = TileWalk::kLanes;
constexpr int64_t kHalfBytes = 2 * kHalfLanes;  // of one input in the tile
constexpr int32_t kHalfExcess = 0x8000;
// As far as a halfword's store or load reaches in the tile.
constexpr int64_t kHalvesInReach = 8;

// See PairTile. A piece is a row of the window, or a tap.
struct HalfLayout {
  HalfLayout(const Convolution& conv, bool pointwise) {
    const int64_t inputs = conv.input_channels / conv.groups;
    const Window& window = conv.window;
    piece_taps = conv.groups == 1 && window.x.dilation == 1 ? window.x.size : 1;
    piece_inputs = piece_taps * inputs;
    offset = pointwise ? 0 : round_up(2 * piece_inputs, kHalfBytes);
    for (int64_t kx = 0; kx < window.x.size; kx += piece_taps) {
      for (int64_t ky = 0; ky < window.y.size; ++ky) {
        for (int64_t i = 0; i < piece_inputs; ++i)
          order.push_back((ky * window.x.size + kx) * inputs + i);
      }
    }
  }

  int64_t depth() const { return std::ssize(order); }
  int64_t quad_bytes() const { return depth() * kHalfBytes; }

  int64_t piece_taps = 0;
  int64_t piece_inputs = 0;
  int64_t offset = 0;
  std::vector<int64_t> order;  // the weight that each input meets
};

// One piece of each pixel, which lie `input_bytes` apart.
Routine write_half_gather(const Target& target, const HalfLayout& tile, int64_t input_bytes) {
  const int64_t passes =
      tile.piece_inputs < 2 * kHalvesInReach ? 0 : tile.piece_inputs / kHalvesInReach;
  Code code(target, "r0 input, r1 tile, r2 pixels, r5 the excess", Aliasing::None);
  int64_t moved = 0;
  const auto copy = [&](int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      code << ldrh(r3, r0[2 * i]) << eors(r3, r3, r5) << strh(r3, r1[i * kHalfBytes]);
  };
  const auto copy_and_move = [&] {
    copy(kHalvesInReach);
    code << adds(r0, r0, 2 * kHalvesInReach) << adds(r1, r1, kHalvesInReach * kHalfBytes);
  };
  code.set(r5, kHalfExcess);
  code.loop_while(ne, groups_of(1), [&] {
    moved = tile.piece_inputs > kHalvesInReach ? std::max<int64_t>(passes, 1) * kHalvesInReach : 0;
    code.count_down(r4, moved / kHalvesInReach, copy_and_move);
    copy(tile.piece_inputs - moved);
    code.add(r0, input_bytes - 2 * moved, r3);
    code.add(r1, 2 - moved * kHalfBytes, r3);
    code << lsls(r3, r1, 29);
    code.skip_if(ne, 0.75, [&] { code.add(r1, tile.quad_bytes() - kHalfBytes, r3); });
    code << subs(r2, r2, 1);
  });
  return code.finish("gather", "armv6m::Gather");
}

class HalfMultiplyWriter {
 public:
  HalfMultiplyWriter(const Target& target, const HalfLayout& tile, const Rescale& rescale,
                     int64_t channels, const thumb::StripShape& strips, bool nibbles)
      : tile_(tile),
        rescale_(rescale),
        channels_(channels),
        strips_(strips),
        per_byte_(nibbles ? 2 : 1),
        code_(target,
              "r0 tile, r1 weight, r2-r5 products, r6 the tile's stop, r7 weights, r8 and r10-r12 "
              "sums") {}

  thumb::BlockedWeights pack(const thumb::Filters& filters) const {
    PackedStream stream;
    for (const thumb::Filter& filter : filters.channels) {
      const uint32_t sum = std::accumulate(filter.weights.begin(), filter.weights.end(), 0U);
      stream.put(static_cast<uint32_t>(rescale_.bias(filter)) - kHalfExcess * sum);
      const auto weight = [&](int64_t k) {
        return k < tile_.depth() ? filter.weights[tile_.order[k]] : 0;
      };
      for (int64_t k = 0; k < tile_.depth(); k += per_byte_) {
        stream.put(static_cast<int8_t>(per_byte_ == 1 ? weight(k)
                                                      : 16 * weight(k + 1) + (weight(k) & 15)));
      }
      stream.align(4);
      rescale_.pack(stream, filter);
    }
    return {.table = stream.array(), .block_channels = 1, .block_bytes = channel_bytes()};
  }

  Routine write() {
    code_.add(r1, tile_.offset, r4);
    walk_.write({channel_bytes(), 2, tile_.quad_bytes(), 2}, channels_,
                [&](int64_t lanes, int64_t runs) { write_channel(lanes, runs); });
    return code_.finish("multiply", "armv6m::Multiply");
  }

 private:
  static constexpr std::array kSums = {r8, r10, r11, r12};

  int64_t weight_bytes() const { return round_up(ceil_div(tile_.depth(), per_byte_), 4); }
  int64_t channel_bytes() const { return 4 + weight_bytes() + rescale_.packed_bytes(); }

  // Of four pixels or of one.
  void write_channel(int64_t lanes, int64_t runs) {
    write_sums(lanes, runs);
    rescale_.load(code_, r7);
    code_ << str(r7, next_stream_) << ldr(r7, walk_.output()) << adds(r0, r7, 2)
          << str(r0, walk_.output());
    rescale_.finish_all(code_, std::span(kSums).first(lanes), 2 * strips_.output_step);
    code_ << ldr(r7, next_stream_);
  }

  void write_sums(int64_t lanes, int64_t runs) {
    constexpr int64_t kByteReach = 32;
    code_ << ldm(r7, {r2}) << ldr(r0, walk_.tile());
    if (lanes > 1) code_ << lsls(r3, r2, 16) << adds(r3, r3, r2);
    for (int64_t lane = 0; lane < lanes; ++lane)
      code_ << mov(kSums[lane], lanes > 1 && lane % 2 == 0 ? r3 : r2);
    const int64_t body =
        per_byte_ * code_.steps_per_pass(tile_.depth() / per_byte_, runs * channels_, 2,
                                         [&] { write_steps(lanes, per_byte_); },
                                         {.most = kByteReach / per_byte_ - 1});
    const int64_t looped = tile_.depth() < 2 * body ? 0 : tile_.depth() / body * body;
    if (looped > 0) {
      code_.add(r6, r0, looped * kHalfBytes);
      code_.loop_while(ne, looped / body, [&] {
        write_steps(lanes, body);
        code_ << adds(r7, r7, body / per_byte_) << cmp(r0, r6);
      });
    }
    // What is left may be more than a load reaches.
    int64_t moved = looped / per_byte_;
    for (int64_t done = looped; done < tile_.depth(); done += kByteReach * per_byte_) {
      code_.add(r7, done / per_byte_ - std::exchange(moved, done / per_byte_));
      write_steps(lanes, std::min(tile_.depth() - done, kByteReach * per_byte_));
    }
    code_.add(r7, weight_bytes() - moved);
    for (int64_t lane = 0; lane + 1 < lanes; lane += 2) {
      code_ << mov(r2, kSums[lane + 1]) << lsls(r2, r2, 16) << rsbs(r2, r2, 0)
            << add(kSums[lane], kSums[lane], r2);
    }
  }

  // It moves r0 past the inputs, and leaves r7.
  void write_steps(int64_t lanes, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
      code_ << ldrb(r1, r7[k / per_byte_]);
      if (per_byte_ == 1) code_ << sxtb(r1, r1);
      if (per_byte_ == 2) code_ << lsls(r1, r1, k % 2 == 0 ? 28 : 24) << asrs(r1, r1, 28);
      if (lanes == 1) {
        code_ << ldrh(r2, r0[k % kHalvesInReach * kHalfBytes]);
        if (k % kHalvesInReach == kHalvesInReach - 1 || k == count - 1)
          code_ << adds(r0, r0, (k % kHalvesInReach + 1) * kHalfBytes);
      } else {
        code_ << ldm(r0, {r2, r4}) << lsrs(r3, r2, 16) << lsrs(r5, r4, 16);
      }
      for (int64_t lane = 0; lane < lanes; ++lane)
        code_ << muls(r2 + lane, r1, r2 + lane) << add(kSums[lane], kSums[lane], r2 + lane);
    }
  }

  const HalfLayout& tile_;
  const Rescale& rescale_;
  int64_t channels_;
  const thumb::StripShape& strips_;
  int64_t per_byte_;  // weights
  Code code_;
  TileWalk walk_{code_, strips_};
  const Mem next_stream_ = code_.slot();
};

}  // namespace

std::optional<thumb::StripCode> write_half_strips(const Target& target, const Convolution& conv,
                                                  thumb::StripShape strips) {
  const thumb::Filters filters = thumb::filters_of(conv);
  const auto rescale = Rescale::plan(filters, Sums::High);
  if (!rescale || strips.window_rows || strips.unpacks) return std::nullopt;
  const HalfLayout tile(conv, strips.pointwise);
  const Routine gather =
      write_half_gather(target, tile, 2 * conv.window.x.stride * conv.input_channels);
  HalfMultiplyWriter writer(target, tile, *rescale, conv.output_channels / conv.groups, strips,
                            filters.have_four_bits());
  return thumb::StripCode{
      .tile = {{"piece_taps", tile.piece_taps},
               {"piece_bytes", tile.piece_inputs * kHalfBytes},
               {"quad_bytes", tile.quad_bytes()},
               {"offset", tile.offset}},
      .gather = gather,
      .multiply = writer.write(),
      .weights = writer.pack(filters),
      .group_pixels = kHalfLanes,
      .fixed_scratch = tile.offset,
      .group_scratch = tile.quad_bytes(),
      .group_cycles = glue_cycles(target, 16),
      .fill_cycles = tile_fill_cycles(target, conv, tile.piece_taps, gather, nullptr)};
}

}  // namespace thimble::armv6m
