#include "compiler/lower/matrix/dsp/multiply.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

// A block is two pixels by four channels, and a step takes it two slots deeper.
//
// A word of weights serves two channels: each half is 256 * odd + even. `sxtb16` gives the even
// channel's weights. The odd channel multiplies by the word as it is, and takes the even one's sum
// away at the end, which leaves 256 times its own. A step is then four loads, two extensions and
// eight `smlad`: 15 cycles for 16 products. Packing lists the variants.
//
// The stream holds, for each block of channels: biases, the steps' words, rescaling constants.

namespace thimble::dsp {
namespace {

constexpr int64_t kBlockChannels = 4;
constexpr int kStackedScale = 8;

// A loop body stays within the 1 KiB that a typical flash accelerator caches.
constexpr int64_t kMostUnrolledSteps = 18;

const std::array<Register, 8> kSums = {"r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr"};

// The routine's frame.
enum Slot : uint8_t {
  kTile = 0,
  kTileStop = 4,
  kOutput = 8,
  kStreamStop = 12,
  kStream = 16,
  kPixelsLeft = 20,
  kInputSums = 24,  // of the two pixels, for Packing::Raised
  kFrameBytes = 36
};

enum class Packing : uint8_t {
  Stacked,  // as above
  // An odd weight of -128 leaves no room for a negative even one. So the even weights are raised by
  // 128, and 128 times the sum of the pixel's inputs is taken from their sums.
  Raised,
  // Two plain bytes, both extended, for sums too large to scale by 256.
  Plain
};

Packing choose_packing(const MultiplyShape& shape, const thumb::Filters& filters) {
  // With fewer channels than this, summing the inputs costs more than stacking saves.
  constexpr int64_t kFewestRaisedChannels = 12;
  if (filters.bound() > (INT32_MAX >> kStackedScale)) return Packing::Plain;
  for (size_t odd = 1; odd < filters.channels.size(); ++odd) {
    if (odd % shape.channels % 2 == 0) continue;
    const std::vector<int8_t>& low = filters.channels[odd - 1].weights;
    const std::vector<int8_t>& high = filters.channels[odd].weights;
    for (size_t k = 0; k < low.size(); ++k) {
      if (high[k] != INT8_MIN || low[k] >= 0) continue;
      return shape.channels < kFewestRaisedChannels ? Packing::Plain : Packing::Raised;
    }
  }
  return Packing::Stacked;
}

class MultiplyWriter {
 public:
  MultiplyWriter(const MultiplyShape& shape, const Rescale& rescale, Packing packing)
      : shape_(shape),
        rescale_(rescale),
        stacked_(packing != Packing::Plain),
        raised_(packing == Packing::Raised),
        steps_(std::ssize(shape.slots) / 2) {}

  Array pack(const thumb::Filters& filters) const {
    PackedStream stream;
    for (int64_t group = 0; group < std::ssize(filters.channels); group += shape_.channels) {
      for (int64_t first = 0; first < shape_.channels; first += kBlockChannels) {
        pack_block(stream, filters, group + first,
                   std::min(kBlockChannels, shape_.channels - first));
      }
    }
    return stream.array();
  }

  void write(thumb::Multiplication& result) {
    // Both pixels of a pair are stored from one pointer.
    const bool pairs = shape_.pairs > 0 && shape_.output_step + 2 * kBlockChannels <= kMaxOffset;
    code_.comment("r0 weights, r1 tile, r2-r5 operands, r6-r12 and lr sums");
    code_("push {{r4-r11, lr}}");
    code_("sub sp, #{}", int{kFrameBytes});
    code_("str r0, [sp, #{}]", int{kStream});
    add_constant(code_, "r4", "r0", shape_.channels / kBlockChannels * block_bytes(kBlockChannels));
    code_("str r4, [sp, #{}]", int{kStreamStop});
    const int done = code_.new_label();
    if (pairs) {
      const int last = code_.new_label();
      code_("subs r3, #2");
      code_("blt {}f", last);
      const int top = code_.here();
      result.group_pixels = 2;
      result.cycles_per_group = write_pixels(2, shape_.pairs, true);
      code_("subs r3, #2");
      code_("bge {}b", top);
      code_.place(last);
      if (shape_.singles > 0) {
        code_("lsls r3, #31");
        code_("beq {}f", done);
        result.cycles_per_single = write_pixels(1, shape_.singles, false);
      }
    } else {
      const int top = code_.here();
      result.cycles_per_single =
          write_pixels(1, 2 * shape_.pairs + shape_.singles, shape_.pairs > 0);
      result.cycles_per_group = result.cycles_per_single;
      if (shape_.pairs > 0) {
        code_("subs r3, #1");
        code_("bne {}b", top);
      }
    }
    code_.place(done);
    code_("add sp, #{}", int{kFrameBytes});
    code_("pop {{r4-r11, pc}}");
    result.routine = {"multiply", "armv6m::Multiply", code_.text()};
  }

 private:
  static int64_t words(int64_t channels) { return ceil_div(channels, 2); }
  int64_t block_bytes(int64_t channels) const {
    return 4 * channels + 4 * words(channels) * steps_ + rescale_.packed_bytes(channels);
  }

  void pack_block(PackedStream& stream, const thumb::Filters& filters, int64_t first,
                  int64_t count) const {
    const auto block = std::span(filters.channels).subspan(first, count);
    for (int64_t c = 0; c < count; ++c) {
      const bool odd = stacked_ && c % 2 == 1;
      stream.put(rescale_.bias(first + c) + (odd ? rescale_.bias(first + c - 1) : 0));
    }
    for (int64_t step = 0; step < steps_; ++step) {
      for (int64_t even = 0; even < count; even += 2) {
        for (const int64_t k : {shape_.slots[2 * step], shape_.slots[2 * step + 1]}) {
          const int low = k < 0 ? 0 : block[even].weights[k];
          const int high = k < 0 || even + 1 == count ? 0 : block[even + 1].weights[k];
          const int stored = raised_ ? low + 128 : stacked_ ? low : low & 0xFF;
          stream.put(static_cast<int16_t>(256 * high + stored));
        }
      }
    }
    rescale_.pack(stream, first, count);
  }

  // All channels of one or two pixels, which runs `runs` times. Takes r0 to r3 as the routine does,
  // and with `advance` leaves them at the next pixel.
  double write_pixels(int64_t pixels, int64_t runs, bool advance) {
    code_("str r1, [sp, #{}]", int{kTile});
    code_("str r2, [sp, #{}]", int{kOutput});
    if (advance) code_("str r3, [sp, #{}]", int{kPixelsLeft});
    add_constant(code_, "r2", "r1", 4 * steps_ - 4);
    code_("str r2, [sp, #{}]", int{kTileStop});
    double cycles = 16 + static_cast<double>(raised_ ? write_input_sums(pixels) : 0);
    const int64_t blocks = shape_.channels / kBlockChannels;
    if (blocks > 0) {
      code_(".p2align 2");
      const int top = code_.here();
      const int64_t block_cycles = write_block(pixels, kBlockChannels, runs * blocks, blocks > 1);
      if (blocks > 1) code_("bne {}b", top);
      cycles += static_cast<double>(blocks * (block_cycles + 3));
    }
    if (const int64_t rest = shape_.channels % kBlockChannels; rest != 0) {
      cycles += static_cast<double>(write_block(pixels, rest, runs, false));
    }
    if (advance) {
      code_("ldr r0, [sp, #{}]", int{kStream});
      code_("ldr r1, [sp, #{}]", int{kTile});
      code_("ldr r2, [sp, #{}]", int{kOutput});
      code_("ldr r3, [sp, #{}]", int{kPixelsLeft});
      add_constant(code_, "r1", "r1", pixels * shape_.tile_step);
      add_constant(code_, "r2", "r2",
                   pixels * shape_.output_step - shape_.channels * rescale_.element_bytes());
    }
    return cycles;
  }

  Register load_input(Block& block, int64_t pixel, int64_t offset, bool moves) const {
    const int64_t far = pixel * shape_.tile_step;
    // Wide, so that the loads keep their alignment, and with it their pipelining.
    if (far + offset <= kMaxOffset) return block.load("ldr.w", "r1", far + offset, moves);
    constexpr int64_t kPage = 2048;
    const Register page = block.fresh();
    add_constant(block, page, "r1", far / kPage * kPage);
    return block.load("ldr.w", page, far % kPage + offset);
  }

  // Takes the tile in r1, and the last word of its first pixel in r2.
  int64_t write_input_sums(int64_t pixels) {
    constexpr int64_t kBody = 4;
    code_("mov r3, #0x00800080");
    for (int64_t p = 0; p < pixels; ++p) code_("mov {}, #0", kSums[p]);
    const auto add_steps = [&](int64_t count) {
      Block block({"r4", "r5", "r8", "r9", "r10", "r11", "r12", "lr"}, shape_.pipeline);
      for (int64_t step = 0; step < count; ++step) {
        for (int64_t p = 0; p < pixels; ++p) {
          block("smlad {0}, {1}, r3, {0}", kSums[p], load_input(block, p, 4 * step, false));
        }
      }
      add_constant(block, "r1", "r1", 4 * count);
      return block.emit(code_);
    };
    int64_t cycles = 6 + add_steps(steps_ % kBody);
    if (steps_ >= kBody) {
      const int top = code_.here();
      cycles += steps_ / kBody * (add_steps(kBody) + 4);
      code_("cmp r1, r2");
      code_("bls {}b", top);
    }
    for (int64_t p = 0; p < pixels; ++p) code_("str {}, [sp, #{}]", kSums[p], kInputSums + 4 * p);
    return cycles;
  }

  // The steps in the body of the depth loop, or 0 for no loop. Those left over come before it.
  int64_t loop_steps(int64_t pixels, int64_t channels, int64_t runs) const {
    constexpr int64_t kTurnCycles = 6;
    const int64_t step_bytes = 4 * (pixels * (1 + channels) + 2 * words(channels));
    const auto cost = [&](int64_t body) {
      const int64_t written = body == 0 ? steps_ : body + steps_ % body;
      if (written > kMostUnrolledSteps) return INT64_MAX;
      const int64_t cycles = body == 0 ? 0 : kTurnCycles * (steps_ / body) + channels;
      return runs * cycles + thumb::kCyclesPerFlashByte * step_bytes * written;
    };
    int64_t best = 0;
    for (int64_t body = 1; body <= std::min(steps_ / 2, kMostUnrolledSteps); ++body) {
      if (cost(body) < cost(best)) best = body;
    }
    return best;
  }

  // With `compare`, it leaves the flags equal after the last whole block.
  int64_t write_block(int64_t pixels, int64_t channels, int64_t runs, bool compare) {
    const auto sums = std::span(kSums).first(pixels * channels);
    std::vector<Register> free = {"r2", "r3", "r4", "r5"};
    free.insert(free.end(), kSums.begin() + std::ssize(sums), kSums.end());
    const int64_t body = loop_steps(pixels, channels, runs);
    const int64_t lead = body == 0 ? steps_ : steps_ % body;
    int64_t offset = 4 * channels + 4 * words(channels) * lead;

    Block head(free, shape_.pipeline);
    head("ldr r1, [sp, #{}]", int{kTile});
    for (int64_t c = 0; c < channels; ++c) head("ldr {}, [r0, #{}]", sums[c], 4 * c);
    for (int64_t c = 0; lead == 0 && pixels == 2 && c < channels; ++c) {
      head("mov {}, {}", sums[channels + c], sums[c]);
    }
    write_steps(head, sums, channels, lead, 4 * channels, Pass::First);
    if (body != 0) {
      // In the loop both pointers rest on the word that they last loaded.
      add_constant(head, "r0", "r0", std::exchange(offset, 4) - 4);
      add_constant(head, "r1", "r1", 4 * lead - 4);
    }
    int64_t cycles = head.emit(code_);

    if (body != 0) {
      Block loop(free, shape_.pipeline);
      write_steps(loop, sums, channels, body, 4, Pass::Loop);
      const Register stop = loop.load("ldr", "sp", kTileStop);
      loop("cmp r1, {}", stop);
      code_(".p2align 2");
      const int top = code_.here();
      cycles += (loop.emit(code_) + 3) * (steps_ / body) - 2;
      code_("bne {}b", top);
    }

    free.emplace_back("r1");
    Block tail(free, shape_.pipeline);
    write_finish(tail, sums, channels, offset, compare);
    return cycles + tail.emit(code_);
  }

  // In the first pass, only the first pixel's sums hold the biases yet. In the loop, the last loads
  // move the pointers.
  enum class Pass : uint8_t { First, Loop };
  void write_steps(Block& block, std::span<const Register> sums, int64_t channels, int64_t count,
                   int64_t offset, Pass pass) const {
    const int64_t pixels = std::ssize(sums) / channels;
    for (int64_t step = 0; step < count; ++step) {
      const bool moves = pass == Pass::Loop && step + 1 == count;
      const int64_t slot = 4 * (pass == Pass::Loop ? step + 1 : step);
      std::vector<Register> inputs(pixels);
      const auto input = [&](int64_t p) -> const Register& {
        if (inputs[p].empty()) inputs[p] = load_input(block, p, slot, moves && p == 0);
        return inputs[p];
      };
      // The M4 wants its wide loads side by side; the others, each load in the order of its use.
      input(pixels - 1);
      if (shape_.pipeline == Pipeline::GroupedLoads || !stacked_) input(0);
      const auto accumulate = [&](int64_t c, const Register& weights) {
        for (int64_t p = pixels; p-- > 0;) {
          const Register& sum = sums[p * channels + c];
          block("smlad {}, {}, {}, {}", sum, input(p), weights,
                pass == Pass::First && step == 0 ? sums[c] : sum);
        }
      };
      std::vector<Register> evens;
      for (int64_t c = 0; c < channels; c += 2) {
        const Register word = block.load("ldr", "r0", offset + 4 * (step * words(channels) + c / 2),
                                         moves && c + 2 >= channels);
        const bool has_odd = c + 1 < channels;
        if (stacked_) {
          if (has_odd) accumulate(c + 1, word);
          block("{0}xtb16 {1}, {1}", raised_ ? 'u' : 's', word);
          evens.push_back(word);  // used later, when the extension's latency has passed
          continue;
        }
        const Register odd = block.fresh();
        if (has_odd) block("sxtb16 {}, {}, ror #8", odd, word);
        block("sxtb16 {0}, {0}", word);
        if (has_odd) accumulate(c + 1, odd);
        accumulate(c, word);
      }
      for (int64_t i = 0; i < std::ssize(evens); ++i) accumulate(2 * i, evens[i]);
    }
  }

  void write_finish(Block& block, std::span<const Register> physical, int64_t channels,
                    int64_t offset, bool compare) const {
    std::vector<Register> sums;
    for (const Register& sum : physical) sums.push_back(block.adopt(sum));
    for (int64_t p = 0; p < std::ssize(sums) / channels; ++p) {
      const Register excess = raised_ ? block.load("ldr", "sp", kInputSums + 4 * p) : Register{};
      for (int64_t c = channels; c-- > 0;) {
        const int64_t i = p * channels + c;
        if (c % 2 == 1 ? stacked_ : raised_) {
          block("sub {0}, {0}, {1}", sums[i], c % 2 == 1 ? sums[i - 1] : excess);
        }
        rescale_.align(block, sums[i], c);
      }
    }
    const Register output = block.load("ldr", "sp", kOutput);
    Rescale::Constants constants;
    for (int64_t c = 0; c < channels; ++c) {
      constants = rescale_.load(block, "r0", offset, c, channels, constants);
      for (int64_t i = c; i < std::ssize(sums); i += channels) {
        rescale_.finish(block, sums[i], constants);
        const int64_t at = i / channels * shape_.output_step + c * rescale_.element_bytes();
        rescale_.store(block, sums[i], fmt::format("[{}, #{}]", output, at));
      }
    }
    const Register stop = compare ? block.load("ldr", "sp", kStreamStop) : Register{};
    add_constant(block, output, output, channels * rescale_.element_bytes());
    block("str {}, [sp, #{}]", output, int{kOutput});
    add_constant(block, "r0", "r0", offset + rescale_.packed_bytes(channels));
    if (compare) block("cmp r0, {}", stop);
  }

  const MultiplyShape& shape_;
  const Rescale& rescale_;
  bool stacked_;
  bool raised_;
  int64_t steps_;
  Assembly code_;
};

}  // namespace

std::optional<thumb::Multiplication> plan_multiplication(const MultiplyShape& shape,
                                                         const thumb::Filters& filters) {
  const Packing packing = choose_packing(shape, filters);
  std::vector<int> scales(shape.channels);
  for (size_t odd = 1; packing != Packing::Plain && odd < scales.size(); odd += 2)
    scales[odd] = kStackedScale;
  const auto rescale = Rescale::plan(filters, scales);
  if (!rescale) return std::nullopt;
  MultiplyWriter writer(shape, *rescale, packing);
  thumb::Multiplication result{.weights = writer.pack(filters)};
  writer.write(result);
  return result;
}

}  // namespace thimble::dsp
