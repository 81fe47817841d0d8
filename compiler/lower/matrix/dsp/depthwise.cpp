// The DSP's DepthwiseRow routines (device/armv6m/depthwise.h).
//
// A group's sums stay in registers while the rows of the window pass. Two neighbouring inputs are
// packed into a word, which `smlad` multiplies by a pair of taps for each pixel that sees both.
//
// The stream holds, for each channel: biases, pairs of taps, rescaling constants.

#include "compiler/lower/matrix/thumb/depthwise.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "compiler/lower/matrix/dsp/lowerings.h"
#include "compiler/lower/matrix/dsp/rescale.h"

namespace thimble::dsp {
namespace {

using thumb::RowPattern;
using thumb::Stretch;

constexpr int64_t kMostGroupPixels = 8;
// Longer window rows are taken in parts, for want of registers.
constexpr int64_t kMostTapsAtOnce = 5;

// One instruction's worth of products: one tap, or that and the next.
struct Product {
  int64_t pixel;
  int64_t tap;  // in the window's row
  int64_t column;
  bool pair;
};

// The products that one packed word takes part in; its lower half is `column`.
struct InputWord {
  int64_t column;
  std::vector<Product> products;
};

// For the taps [begin, end) of any window row. Each column belongs to one word.
std::vector<InputWord> input_words(const Stretch& stretch, const WindowAxis& axis, int64_t begin,
                                   int64_t end) {
  // At an even stride all pixels can pair the same taps; at an odd one, pair from the first column.
  int64_t anchor = -1;
  for (const auto& columns : stretch.columns) {
    for (int64_t k = begin; k < end && anchor < 0; ++k) {
      if (columns[k] < 0) continue;
      anchor = columns[k] / axis.dilation + (axis.stride % 2 == 0 ? k - begin : 0);
    }
  }
  std::map<int64_t, std::vector<Product>> words;
  for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel) {
    const std::vector<int64_t>& columns = stretch.columns[pixel];
    for (int64_t k = begin; k < end; ++k) {
      if (columns[k] < 0) continue;
      const bool lower = (columns[k] / axis.dilation + anchor) % 2 == 0;
      const bool pair = lower && k + 1 < end && columns[k + 1] >= 0;
      words[lower ? columns[k] : columns[k] - axis.dilation].push_back(
          {pixel, k, columns[k], pair});
      if (pair) ++k;
    }
  }
  std::vector<InputWord> result;
  for (auto& [column, products] : words) result.push_back({column, std::move(products)});
  return result;
}

class DepthwiseWriter {
 public:
  DepthwiseWriter(const Convolution& conv, const Rescale& rescale,
                  const std::vector<RowPattern>& patterns, Pipeline pipeline)
      : conv_(conv), rescale_(rescale), pipeline_(pipeline), biases_(patterns) {
    const int64_t width = conv.window.x.size;
    const int64_t part = ceil_div(width, ceil_div(width, kMostTapsAtOnce));
    for (int64_t k = 0; k < width; k += part) parts_.push_back({k, std::min(k + part, width)});
    choose_tap_pairs(patterns);
  }

  Array pack(const thumb::Filters& filters) const {
    PackedStream stream;
    for (int64_t c = 0; c < conv_.output_channels; ++c) {
      const thumb::Filter& filter = filters.channels[c];
      for (const int32_t correction : biases_.corrections(filter, conv_.input_zero_point)) {
        stream.put(rescale_.bias(c) + correction);
      }
      // A word holds two pairs, as `sxtb16` takes them apart.
      for (size_t first = 0; first < pairs_.size(); first += 2) {
        for (const size_t half : {0, 1}) {
          for (const size_t pair : {first, first + 1}) {
            const int64_t tap = pair < pairs_.size() ? pairs_[pair][half] : -1;
            stream.put(tap < 0 ? int8_t{0} : filter.weights[tap]);
          }
        }
      }
      rescale_.pack(stream, c, 1);
    }
    return stream.array();
  }

  // Fails if the registers do not suffice.
  bool write(const RowPattern& pattern, thumb::DepthwiseCode& result) const {
    const int64_t rows = conv_.window.y.size;
    const bool moves = pattern[0].lead_in != 0 || pattern[0].advance;
    const int64_t frame = round_up(kRows + 8 * rows + 4, 8) - 4;
    Assembly code;
    code.comment("r0 weights, r1 output; on the stack, how far each window row is from r1");
    code("push {{r4-r11, lr}}");
    code("sub sp, #{}", frame);
    Block entry({"r3", "r4", "r5", "r6", "r7", "r12"}, pipeline_);
    entry("str r0, [sp, #{}]", int{kStream});
    const Register stop = entry.fresh();
    add_constant(entry, stop, "r0", conv_.output_channels * channel_bytes());
    entry("str {}, [sp, #{}]", stop, int{kStreamStop});
    for (int64_t row = 0; row < rows; ++row) {
      const Register input = entry.load("ldr", "r2", 8 * row);
      if (!multiplies()) entry("sub {0}, {0}, r1", input);
      entry("str {}, [sp, #{}]", input, kRows + 8 * row);
      if (moves && conv_.window.y.padded()) {
        entry("str {}, [sp, #{}]", entry.load("ldr", "r2", 8 * row + 4), kRows + 8 * row + 4);
      }
    }
    int64_t cycles = 24 + entry.emit(code);
    for (const Stretch& stretch : pattern) {
      if (stretch.lead_in != 0) cycles += move(code, stretch.lead_in, 0);
      const Block block = channel_block(stretch);
      if (!block.fits()) return false;
      result.code_bytes += 4 * block.size() + 16 * rows;

      if (stretch.repeats > 1) {
        code("movs r2, #0");
        add_constant(code, "r2", "r2", stretch.repeats);
      }
      const int group_top = code.here();
      if (stretch.repeats > 1) code("str r2, [sp, #{}]", int{kRepeats});
      if (multiplies()) {
        code("movs r2, #0");
        code("str r2, [sp, #{}]", int{kChannel});
      }
      code(".p2align 2");
      const int channel_top = code.here();
      int64_t group_cycles = conv_.output_channels * (block.emit(code) + 3);
      code("bne {}b", channel_top);
      if (stretch.advance) group_cycles += move(code, *stretch.advance, stretch.pixels());
      if (stretch.repeats > 1) {
        code("ldr r2, [sp, #{}]", int{kRepeats});
        code("subs r2, #1");
        code("bne {}b", group_top);
      }
      cycles += stretch.repeats * (group_cycles + 6);
    }
    code("add sp, #{}", frame);
    code("pop {{r4-r11, pc}}");
    result.routines.push_back(code.text());
    result.cycles.push_back(static_cast<double>(cycles));
    return true;
  }

 private:
  // The frame. Each row has its distance from r1 and its step mask. With a depth multiplier it has
  // its address instead, and kChannel counts input channels in fixed point.
  enum Slot : uint8_t { kStream = 0, kStreamStop = 4, kRepeats = 8, kChannel = 12, kRows = 16 };

  struct Part {
    int64_t begin, end;
  };

  // What channel_block() has in registers.
  struct Held {
    std::vector<Register> sums;
    std::map<int64_t, Register> stream_words;  // by offset
    std::map<int64_t, Register> pairs;         // by index
  };

  bool multiplies() const { return conv_.output_channels != conv_.input_channels; }
  int64_t constants_offset() const {
    return 4 * (biases_.size() + ceil_div(std::ssize(pairs_), 2));
  }
  int64_t channel_bytes() const { return constants_offset() + rescale_.packed_bytes(1); }

  // The pairs that `smlad` needs, then the remaining taps two by two.
  void choose_tap_pairs(const std::vector<RowPattern>& patterns) {
    std::set<int64_t> paired;
    for (const RowPattern& pattern : patterns) {
      for (const Stretch& stretch : pattern) {
        for (const auto [begin, end] : parts_) {
          for (const InputWord& word : input_words(stretch, conv_.window.x, begin, end)) {
            for (const Product& product : word.products) {
              if (product.pair) paired.insert(product.tap);
            }
          }
        }
      }
    }
    std::optional<size_t> open;
    for (int64_t tap = 0; tap < conv_.window.taps(); ++tap) {
      const int64_t k = tap % conv_.window.x.size;
      if (paired.contains(k)) {
        pairs_.push_back({tap, tap + 1});
      } else if (!paired.contains(k - 1) && open) {
        pairs_[*std::exchange(open, std::nullopt)][1] = tap;
      } else if (!paired.contains(k - 1)) {
        open = pairs_.size();
        pairs_.push_back({tap, -1});
      }
    }
  }

  // On to another input column, after `pixels` outputs whose channels r1 has gone through.
  int64_t move(Assembly& code, int64_t columns, int64_t pixels) const {
    const int64_t bytes = rescale_.element_bytes();
    const int64_t input_step = columns * conv_.input_channels * bytes;
    const int64_t pixel_bytes = conv_.output_channels * bytes;
    const int64_t output_step = multiplies() ? 0 : pixels * pixel_bytes;
    const bool masked = conv_.window.y.padded() && input_step != 0;
    Block block({"r2", "r3", "r4", "r5", "r6", "r7", "r8", "r12"}, pipeline_);
    if (pixels != 0) {
      block("ldr r0, [sp, #{}]", int{kStream});
      add_constant(block, "r1", "r1", (pixels - 1) * pixel_bytes);
    }
    const Register step = masked ? block.constant(static_cast<int32_t>(-input_step)) : Register{};
    for (int64_t row = 0; row < conv_.window.y.size && (masked || input_step != output_step);
         ++row) {
      const Register distance = block.load("ldr", "sp", kRows + 8 * row);
      if (masked) {
        block("mla {0}, {1}, {2}, {0}", distance, block.load("ldr", "sp", kRows + 8 * row + 4),
              step);
      }
      add_constant(block, distance, distance, (masked ? 0 : input_step) - output_step);
      block("str {}, [sp, #{}]", distance, kRows + 8 * row);
    }
    return block.emit(code);
  }

  static Register stream_word(Block& block, Held& held, int64_t offset) {
    Register& word = held.stream_words[offset];
    if (word.empty()) word = block.load("ldr", "r0", offset);
    return word;
  }

  Register tap_pair(Block& block, Held& held, int64_t index) const {
    Register& pair = held.pairs[index];
    if (!pair.empty()) return pair;
    const Register word = stream_word(block, held, 4 * (biases_.size() + index / 2));
    pair = block.fresh();
    block("sxtb16 {}, {}{}", pair, word, index % 2 == 1 ? ", ror #8" : "");
    return pair;
  }

  // A pair that has the tap, as its lower half if `lower`; one that is in a register, if possible.
  int64_t pair_with(const Held& held, int64_t tap, bool lower) const {
    int64_t found = -1;
    for (int64_t i = 0; i < std::ssize(pairs_); ++i) {
      const bool has = lower ? pairs_[i] == std::array{tap, tap + 1}
                             : pairs_[i][0] == tap || pairs_[i][1] == tap;
      if (has && (found < 0 || held.pairs.contains(i))) found = i;
    }
    return found;
  }

  void write_word(Block& block, Held& held, Cursor& input, const Stretch& stretch, int64_t row,
                  const InputWord& word) const {
    const auto load = [&](int64_t column) {
      return input.load(conv_.dtype == DType::Int8 ? "ldrsb" : "ldrsh",
                        column * conv_.input_channels * rescale_.element_bytes());
    };
    const bool packed = std::ranges::any_of(word.products, &Product::pair);
    std::map<int64_t, Register> values;
    if (packed) {
      const Register lower = load(word.column);
      const int64_t next = word.column + conv_.window.x.dilation;
      block("pkhbt {0}, {0}, {1}, lsl #16", lower, load(next));
      values = {{word.column, lower}, {next, lower}};
    }
    for (const Product& product : word.products) {
      Register& value = values[product.column];
      if (value.empty()) value = load(product.column);
      const int64_t tap = row * conv_.window.x.size + product.tap;
      const int64_t index = pair_with(held, tap, product.pair);
      const Register weights = tap_pair(block, held, index);
      Register& sum = held.sums[product.pixel];
      const Register before = sum.empty() ? bias(block, held, stretch, product.pixel) : sum;
      if (sum.empty()) sum = block.fresh();
      const std::string halves = {packed && product.column != word.column ? 't' : 'b',
                                  pairs_[index][0] == tap ? 'b' : 't'};
      block("smla{} {}, {}, {}, {}", product.pair ? "d" : halves, sum, value, weights, before);
    }
  }

  Register bias(Block& block, Held& held, const Stretch& stretch, int64_t pixel) const {
    return stream_word(block, held, 4 * biases_.index(stretch.columns[pixel]));
  }

  // One channel of a group. It leaves the flags equal after the last channel.
  Block channel_block(const Stretch& stretch) const {
    Block block({"r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr"},
                pipeline_);
    const int64_t bytes = rescale_.element_bytes();
    Register channel = "r1";
    if (multiplies()) {
      const thumb::ChannelDivision division(conv_);
      const Register counter = block.load("ldr", "sp", kChannel);
      channel = block.fresh();
      block("lsr {}, {}, #{}", channel, counter, division.shift);
      if (bytes == 2) block("lsl {0}, {0}, #1", channel);
      add_constant(block, counter, counter, division.step);
      block("str {}, [sp, #{}]", counter, int{kChannel});
    }
    Held held{std::vector<Register>(stretch.pixels())};
    for (int64_t row = 0; row < conv_.window.y.size; ++row) {
      const Register address = block.load("ldr", "sp", kRows + 8 * row);
      block("add {0}, {0}, {1}", address, channel);
      Cursor input(block, address);
      for (const auto [begin, end] : parts_) {
        for (const InputWord& word : input_words(stretch, conv_.window.x, begin, end)) {
          write_word(block, held, input, stretch, row, word);
        }
      }
    }
    for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel) {
      if (!held.sums[pixel].empty()) continue;
      held.sums[pixel] = block.fresh();
      block("mov {}, {}", held.sums[pixel], bias(block, held, stretch, pixel));
    }
    const Rescale::Constants constants = rescale_.load(block, "r0", constants_offset(), 0, 1, {});
    Cursor output(block, "r1");
    for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel) {
      const Register& sum = held.sums[pixel];
      rescale_.align(block, sum, 0);
      rescale_.finish(block, sum, constants);
      rescale_.store(block, sum, output.at(pixel * conv_.output_channels * bytes));
    }
    const Register stop = block.load("ldr", "sp", kStreamStop);
    add_constant(block, "r0", "r0", channel_bytes());
    add_constant(block, "r1", "r1", bytes);
    block("cmp r0, {}", stop);
    return block;
  }

  const Convolution& conv_;
  const Rescale& rescale_;
  Pipeline pipeline_;
  thumb::EdgeBiases biases_;
  std::vector<Part> parts_;
  std::vector<std::array<int64_t, 2>> pairs_;  // taps of the whole window; -1 for none
};

thumb::PatternWriter pattern_writer(Pipeline pipeline, const Convolution& conv,
                                    const thumb::Filters& filters) {
  const auto rescale = Rescale::plan(filters, {0});
  if (!rescale) return {};
  return [&, pipeline,
          rescale = *rescale](const auto& patterns) -> std::optional<thumb::DepthwiseCode> {
    const DepthwiseWriter writer(conv, rescale, patterns, pipeline);
    thumb::DepthwiseCode code;
    for (const RowPattern& pattern : patterns) {
      if (!writer.write(pattern, code)) return std::nullopt;
    }
    code.weights = writer.pack(filters);
    return code;
  };
}

}  // namespace

Lowering lower_depthwise(const Layer& layer) {
  return thumb::lower_depthwise(layer, kMostGroupPixels,
                                std::bind_front(pattern_writer, pipeline_of(layer.target)));
}

Lowering lower_depthwise_1d(const Layer& layer) {
  return thumb::lower_depthwise_1d(layer, kMostGroupPixels,
                                   std::bind_front(pattern_writer, pipeline_of(layer.target)));
}

}  // namespace thimble::dsp
