// Armv6-M's tile (device/armv6m/tile.h) and the routines around it: two products in a multiply.
//
// With A = a0 - 2^16 a1 and W = w1 - 2^16 w0, the 32-bit product is a0 w1 - 2^16 (a0 w0 + a1 w1).
// Its upper half just holds the negated sum, less a borrow if the lower half is negative. `asrs`
// leaves that borrow in the carry, and `adcs` returns it.
//
// Four bytes make two such words: each is masked out and added to a constant. The stream holds,
// for each channel: the negated bias, the weights, rescaling constants.

#include <algorithm>
#include <array>
#include <ranges>

#include "compiler/lower/matrix/armv6m/lowerings.h"
#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/thumb/strips.h"

namespace thimble::armv6m {
namespace {

constexpr int64_t kLanes = 4;
constexpr int64_t kPairBytes = 4 * kLanes;  // in the tile

constexpr int64_t kMostLoopWords = 9;

constexpr int32_t kByteMask = 0x00FF00FF;
// From the bytes 128 + low and 127 - high to low - 2^16 high.
constexpr int32_t kPairOffset = -(127 << 16) - 128;
// From signed bytes to those.
constexpr int32_t kPairFlips = 0x7F7F8080;

// See PairTile.
struct PairLayout {
  PairLayout(const Convolution& conv, bool pointwise) {
    const int64_t inputs = conv.input_channels / conv.groups;
    const Window& window = conv.window;
    piece_taps = conv.groups == 1 && window.x.dilation == 1 ? window.x.size : 1;
    piece_inputs = piece_taps * inputs;
    pieces = window.taps() / piece_taps;
    aligned = inputs % 4 == 0;
    offset = pointwise ? 0 : round_up(piece_inputs, kPairBytes);
    for (int64_t kx = 0; kx < window.x.size; kx += piece_taps) {
      for (int64_t ky = 0; ky < window.y.size; ++ky) {
        const int64_t first = (ky * window.x.size + kx) * inputs;
        for (int64_t i = 0; i < piece_inputs; i += 2) {
          const int64_t low = aligned ? i - i % 4 / 2 : i;
          const int64_t high = low + (aligned ? 2 : 1);
          pairs.push_back({first + low, high < piece_inputs ? first + high : -1});
        }
      }
    }
  }

  int64_t piece_bytes() const { return ceil_div(piece_inputs, 2) * kPairBytes; }
  int64_t quad_bytes() const { return pieces * piece_bytes(); }

  int64_t piece_taps = 0;
  int64_t piece_inputs = 0;
  int64_t pieces = 0;
  bool aligned = false;  // inputs can be loaded as words
  int64_t offset = 0;
  std::vector<std::array<int64_t, 2>> pairs;  // the weights that each word meets; -1 for none
};

// Moves r0 past the inputs, and leaves r1 as it is.
void gather_inputs(Writer& code, bool aligned, int64_t count) {
  for (int64_t i = 0; aligned && i < count; i += 4) {
    code("ldm r0!, {{r3}}");
    code("eors r3, r5");
    code("lsrs r4, r3, #8");
    for (const int r : {3, 4}) {
      code("ands r{}, r6", r);
      code("adds r{0}, r{0}, r7", r);
      code("str r{}, [r1, #{}]", r, (i / 2 + r - 3) * kPairBytes);
    }
  }
  for (int64_t i = 0; !aligned && i < count; i += 2) {
    code("ldrsb r3, [r0, r5]");
    if (i + 1 < count) {
      code("ldrsb r4, [r0, r6]");
      code("lsls r4, r4, #16");
      code("subs r3, r3, r4");
    }
    code("adds r0, #{}", std::min<int64_t>(2, count - i));
    code("str r3, [r1, #{}]", i / 2 * kPairBytes);
  }
}

// One piece of each pixel, which lie `input_step` apart. Adds the cycles of a pixel to `cycles`.
Routine write_gather(const PairLayout& tile, int64_t input_step, double& cycles) {
  constexpr int64_t kChunk = 16;  // inputs, as far as a store's offset reaches
  Writer code;
  code.set("r5", tile.aligned ? kPairFlips : 0);
  code.set("r6", tile.aligned ? kByteMask : 1);
  if (tile.aligned) code.set("r7", kPairOffset);
  const int top = code.here();
  const int64_t start = code.cycles();
  const int64_t chunks = tile.piece_inputs > kChunk ? tile.piece_inputs / kChunk : 0;
  int64_t repeated = 0;
  if (chunks > 0) {
    code.set("r3", chunks * kChunk);
    code("add r3, r0");
    code("mov r12, r3");
    const int chunk_top = code.here();
    const int64_t before = code.cycles();
    gather_inputs(code, tile.aligned, kChunk);
    code("adds r1, #{}", kChunk / 2 * kPairBytes);
    code("cmp r0, r12");
    code.repeat_unless_equal(chunk_top);
    repeated = (chunks - 1) * (code.cycles() - before);
  }
  gather_inputs(code, tile.aligned, tile.piece_inputs - chunks * kChunk);
  code.add("r0", input_step - tile.piece_inputs, "r3");
  code.add("r1", 4 - chunks * kChunk / 2 * kPairBytes, "r3");
  const int same_quad = code.new_label();
  code("lsls r3, r1, #28");
  code("bne {}f", same_quad);
  code.add("r1", tile.quad_bytes() - kPairBytes, "r3");
  code.place(same_quad);
  code("subs r2, #1");
  code.repeat_unless_equal(top);
  cycles += static_cast<double>(code.cycles() - start + repeated);
  return {"gather", "armv6m::Gather", code.finish("r0 input, r1 tile, r2 pixels")};
}

class PairMultiplyWriter {
 public:
  PairMultiplyWriter(const PairLayout& tile, const Rescale& rescale, int64_t channels,
                     int64_t output_step)
      : tile_(tile), rescale_(rescale), channels_(channels), output_step_(output_step) {}

  Array pack(const thumb::Filters& filters) const {
    PackedStream stream;
    for (const thumb::Filter& filter : filters.channels) {
      stream.put(0U - static_cast<uint32_t>(rescale_.bias(filter)));
      const auto weight = [&](size_t pair, size_t half) {
        const int64_t k = pair < tile_.pairs.size() ? tile_.pairs[pair][half] : -1;
        return k < 0 ? 0 : filter.weights[k];
      };
      for (size_t pair = 0; pair < tile_.pairs.size(); pair += 2) {
        for (const size_t i : {pair, pair + 1})
          stream.put(static_cast<uint8_t>(128 + weight(i, 1)));
        for (const size_t i : {pair, pair + 1})
          stream.put(static_cast<uint8_t>(127 - weight(i, 0)));
      }
      rescale_.pack(stream, filter);
    }
    return stream.array();
  }

  void write(thumb::Multiplication& result, const thumb::StripShape& strips) {
    const int64_t left = code_.reserve();
    code_.store("r0", stream_);
    code_.add("r1", tile_.offset, "r4");
    code_.store("r1", tile_at_);
    code_.store("r2", output_);
    code_.store("r3", left);
    code_.add("r0", channels_ * (4 + 4 * words() + rescale_.packed_bytes()), "r4");
    code_.store("r0", stream_stop_);
    result.group_pixels = kLanes;
    for (const int64_t lanes : {kLanes, int64_t{1}}) {
      const int64_t runs = lanes == 1 ? strips.left_over(kLanes) : strips.groups_of(kLanes);
      if (runs == 0) continue;
      // The count is taken down by `lanes` until too few are left.
      const int body = code_.new_label();
      const int done = code_.new_label();
      const int top = code_.here();
      code_.load("r0", left);
      code_("subs r0, #{}", lanes);
      code_("bge {}f", body);
      code_("bl {}f", done);  // a branch that always reaches
      code_.place(body);
      code_.store("r0", left);
      const auto cycles = static_cast<double>(write_pixels(lanes, loop_words(lanes, runs)));
      (lanes == 1 ? result.cycles_per_single : result.cycles_per_group) = cycles;
      code_("bl {}b", top);
      code_.place(done);
    }
    if (strips.line < kLanes) result.cycles_per_group = kLanes * result.cycles_per_single;
    result.routine = {"multiply", "armv6m::Multiply",
                      code_.finish("r0 tile, r1 weight, r2-r3 products, r4-r7 sums, r8 weights, "
                                   "r9 mask, r10 offset, r11 next weight, r12 the tile's stop")};
  }

 private:
  int64_t words() const { return ceil_div(std::ssize(tile_.pairs), 2); }

  // How far to unroll code that runs `runs` times for each channel.
  int64_t loop_words(int64_t lanes, int64_t runs) const {
    constexpr int64_t kTurnCycles = 6;
    const int64_t word_bytes = 18 + 14 * lanes;
    const auto cost = [&](int64_t body) {
      const int64_t turns = depth_turns(body);
      const int64_t written = words() - std::max<int64_t>(turns - 1, 0) * body;
      return runs * channels_ * turns * kTurnCycles +
             thumb::kCyclesPerFlashByte * word_bytes * written;
    };
    return std::ranges::min(std::views::iota(int64_t{1}, kMostLoopWords + 1), {}, cost);
  }
  int64_t depth_turns(int64_t body) const {
    const int64_t turns = std::ssize(tile_.pairs) / (2 * body);
    return turns > 1 ? turns : 0;
  }

  // All channels of four pixels or of one, and on to the next pixel.
  int64_t write_pixels(int64_t lanes, int64_t body_words) {
    static constexpr std::array<std::string_view, kLanes> kFinished = {"r8", "r9", "r10", "r11"};
    code_.load("r7", stream_);
    const int top = code_.here();
    const int64_t start = code_.cycles();
    const int64_t repeated =
        lanes == 1 ? write_single_sum(body_words) : write_quad_sums(body_words);
    rescale_.load(code_, "r7");
    code_("mov r12, r7");
    code_.load("r7", output_);
    code_("adds r0, r7, #1");
    code_.store("r0", output_);
    rescale_.finish_all(code_, std::span(kFinished).first(lanes), true, output_step_);
    code_("mov r7, r12");
    code_.load("r0", stream_stop_);
    code_("cmp r7, r0");
    code_.repeat_unless_equal(top);
    const int64_t cycles = channels_ * (code_.cycles() - start + repeated) + 30;
    for (const auto& [slot, step] : {std::pair(tile_at_, lanes == 1 ? 4 : tile_.quad_bytes()),
                                     std::pair(output_, lanes * output_step_ - channels_)}) {
      code_.load("r0", slot);
      code_.add("r0", step, "r1");
      code_.store("r0", slot);
    }
    return cycles;
  }

  // Runs `write(pairs)`, which moves r0 past them, over all pairs: in a loop, then the rest.
  // Returns the cycles of the loop's further turns.
  template <typename Write>
  int64_t write_depth(int64_t body_words, const Write& write) {
    const int64_t pairs = std::ssize(tile_.pairs);
    const int64_t turns = depth_turns(body_words);
    int64_t repeated = 0;
    if (turns > 0) {
      code_.set("r2", turns * 2 * body_words * kPairBytes);
      code_("add r2, r0");
      code_("mov r12, r2");
      const int top = code_.here();
      const int64_t start = code_.cycles();
      write(2 * body_words);
      code_("cmp r0, r12");
      code_.repeat_unless_equal(top);
      repeated = (turns - 1) * (code_.cycles() - start);
    }
    if (const int64_t rest = pairs - turns * 2 * body_words; rest > 0) write(rest);
    return repeated;
  }

  void accumulate(int product, int weight, int sum) {
    code_("muls r{0}, r{1}, r{0}", product, weight);
    code_("asrs r{0}, r{0}, #16", product);
    code_("adcs r{}, r{}", sum, product);
  }

  // Both take the stream in r7 and return it there, with the sums from r8 on.
  int64_t write_quad_sums(int64_t body_words) {
    code_("ldm r7!, {{r4}}");
    code_("mov r8, r7");
    for (const int sum : {5, 6, 7}) code_("movs r{}, r4", sum);
    code_.set("r0", kByteMask);
    code_.set("r1", kPairOffset);
    code_("mov r9, r0");
    code_("mov r10, r1");
    code_.load("r0", tile_at_);
    const int64_t repeated = write_depth(body_words, [&](int64_t pairs) {
      for (int64_t pair = 0; pair < pairs; ++pair) {
        if (pair % 2 == 0) {
          unpack_quad_weights(2 * pair, pair + 1 < pairs);
        } else {
          code_("mov r1, r11");
        }
        for (const int sum : {4, 6}) {
          code_("ldm r0!, {{r2, r3}}");
          accumulate(2, 1, sum);
          accumulate(3, 1, sum + 1);
        }
      }
      code_("movs r2, #{}", 4 * ceil_div(pairs, 2));
      code_("add r8, r2");
    });
    code_("mov r0, r8");
    for (const int sum : {4, 5, 6, 7}) code_("mov r{}, r{}", sum + 4, sum);
    code_("movs r7, r0");
    return repeated;
  }

  void unpack_quad_weights(int64_t offset, bool both) {
    code_("mov r2, r8");
    code_("ldr r1, [r2, #{}]", offset);
    code_("mov r2, r9");
    if (both) {
      code_("lsrs r3, r1, #8");
      code_("ands r3, r2");
      code_("add r3, r10");
      code_("mov r11, r3");
    }
    code_("ands r1, r2");
    code_("add r1, r10");
  }

  int64_t write_single_sum(int64_t body_words) {
    code_("ldm r7!, {{r4}}");
    code_.set("r5", kByteMask);
    code_.set("r6", kPairOffset);
    code_.load("r0", tile_at_);
    const int64_t repeated = write_depth(body_words, [&](int64_t pairs) {
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const int weight = pair % 2 == 0 ? 1 : 3;
        if (pair > 0 && pair % 8 == 0) code_("adds r0, #{}", 8 * kPairBytes);
        if (pair % 2 == 0) code_("ldm r7!, {{r1}}");
        if (pair % 2 == 0 && pair + 1 < pairs) code_("lsrs r3, r1, #8");
        code_("ands r{}, r5", weight);
        code_("adds r{0}, r{0}, r6", weight);
        code_("ldr r2, [r0, #{}]", pair % 8 * kPairBytes);
        accumulate(2, weight, 4);
      }
      code_("adds r0, #{}", ((pairs - 1) % 8 + 1) * kPairBytes);
    });
    code_("mov r8, r4");
    return repeated;
  }

  const PairLayout& tile_;
  const Rescale& rescale_;
  int64_t channels_;
  int64_t output_step_;
  Writer code_;
  const int64_t stream_ = code_.reserve();
  const int64_t stream_stop_ = code_.reserve();
  const int64_t tile_at_ = code_.reserve();
  const int64_t output_ = code_.reserve();
};

std::optional<thumb::StripCode> write_pair_strips(const Convolution& conv,
                                                  thumb::StripShape strips) {
  const thumb::Filters filters = thumb::filters_of(conv);
  const auto rescale = Rescale::plan(filters);
  if (!rescale) return std::nullopt;
  const PairLayout tile(conv, strips.pointwise);
  const auto pieces = static_cast<double>(tile.pieces);
  double piece_cycles = 0;
  thumb::StripCode code{
      .tile = {{"piece_taps", tile.piece_taps},
               {"piece_bytes", tile.piece_bytes()},
               {"quad_bytes", tile.quad_bytes()},
               {"offset", tile.offset}},
      .gather = write_gather(tile, conv.window.x.stride * conv.input_channels, piece_cycles),
      .scratch = {tile.offset, tile.quad_bytes()},
      .gather_cycles = {strips.pointwise ? 110 : 120 + 150 * pieces, pieces * piece_cycles}};
  PairMultiplyWriter writer(tile, *rescale, conv.output_channels / conv.groups, strips.output_step);
  code.product.weights = writer.pack(filters);
  writer.write(code.product, strips);
  return code;
}

thumb::StripFamily pair_family() {
  return {"armv6m/tile.h", "armv6m::PairTile", write_pair_strips, unsupported_sums()};
}

}  // namespace

Lowering lower_conv(const Layer& layer) { return thumb::lower_conv(layer, pair_family()); }

Lowering lower_transposed_conv(const Layer& layer) {
  return thumb::lower_transposed_conv(layer, pair_family());
}

}  // namespace thimble::armv6m
