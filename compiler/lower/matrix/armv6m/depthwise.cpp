// Armv6-M's DepthwiseRow routines (device/armv6m/depthwise.h).
//
// A group's sums stay in the high registers. Three taps at a time sit in low ones while the inputs
// pass, and each input is loaded once for them all.
//
// The stream holds, for each channel: biases, a word for every three taps, rescaling constants.

#include "compiler/lower/matrix/thumb/depthwise.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "compiler/lower/matrix/armv6m/lowerings.h"
#include "compiler/lower/matrix/armv6m/rescale.h"

namespace thimble::armv6m {
namespace {

constexpr std::array<std::string_view, 6> kGroupSums = {"r8", "r9", "r10", "r11", "r12", "lr"};
constexpr int64_t kTapsAtOnce = 3;
// `ldr` reaches this many biases.
constexpr int64_t kMostBiases = 32;
// Leaves room in the 400 bytes of stack for the driver.
constexpr int64_t kMostFrameBytes = 256;

Array pack_depthwise(const Convolution& conv, const thumb::Filters& filters, const Rescale& rescale,
                     const thumb::EdgeBiases& biases) {
  PackedStream stream;
  for (const thumb::Filter& filter : filters.channels) {
    for (const int32_t correction : biases.corrections(filter, conv.input_zero_point)) {
      stream.put(static_cast<uint32_t>(rescale.bias(filter)) + correction);
    }
    for (size_t first = 0; first < filter.weights.size(); first += kTapsAtOnce) {
      const auto weight = [&](size_t i) {
        return first + i < filter.weights.size() ? filter.weights[first + i] : int8_t{0};
      };
      for (const int8_t byte : {weight(0), weight(1), int8_t{0}, weight(2)}) stream.put(byte);
    }
    rescale.pack(stream, filter);
  }
  return stream.array();
}

class RowWriter {
 public:
  RowWriter(const Convolution& conv, const Rescale& rescale, const thumb::EdgeBiases& biases)
      : conv_(conv), rescale_(rescale), biases_(biases) {}

  // Fails if the frame grows too large.
  bool write(const thumb::RowPattern& pattern, thumb::DepthwiseCode& result) {
    code_.store("r0", stream_);
    code_.store("r1", output_);
    for (int64_t row = 0; row < conv_.window.y.size; ++row) {
      code_("ldm r2!, {{r3, r4}}");
      code_.store("r3", rows_ + 8 * row);
      code_.store("r4", rows_ + 8 * row + 4);
    }
    int64_t cycles = Writer::kCallCycles + code_.cycles();
    for (const thumb::Stretch& stretch : pattern) {
      if (stretch.lead_in != 0) move(stretch.lead_in);
      if (stretch.repeats > 1) {
        code_.set("r0", stretch.repeats);
        code_.store("r0", repeats_);
      }
      const int top = code_.here();
      const int64_t start = code_.cycles();
      const int64_t repeated = write_group(stretch);
      if (stretch.advance) {
        code_.load("r0", output_);
        code_.add("r0", (stretch.pixels() - 1) * conv_.output_channels, "r1");
        code_.store("r0", output_);
        move(*stretch.advance);
      }
      if (stretch.repeats > 1) code_.repeat_counting(top, repeats_, "r0");
      cycles += stretch.repeats * (code_.cycles() - start + repeated);
    }
    if (code_.reserve(0) > kMostFrameBytes) return false;
    result.code_bytes += code_.bytes();
    result.cycles.push_back(static_cast<double>(cycles));
    result.routines.push_back(code_.finish(
        "r0 window row, r1 channel, r2 input, r3 product, r4-r6 taps, r7 weights, r8 on: sums"));
    return true;
  }

 private:
  void move(int64_t columns) {
    code_.set("r0", columns * conv_.input_channels);
    for (int64_t row = 0; row < conv_.window.y.size; ++row) {
      code_.load("r1", rows_ + 8 * row);
      code_.load("r2", rows_ + 8 * row + 4);
      code_("ands r2, r0");
      code_("adds r1, r1, r2");
      code_.store("r1", rows_ + 8 * row);
    }
  }

  // All channels. Returns the cycles of all but the first.
  int64_t write_group(const thumb::Stretch& stretch) {
    // Without a depth multiplier the count needs no fraction.
    const thumb::ChannelDivision division(conv_);
    const bool multiplies = conv_.output_channels != conv_.input_channels;
    const int64_t step = multiplies ? division.step : 1;
    code_.load("r7", stream_);
    code_("movs r1, #0");
    const int top = code_.here();
    const int64_t start = code_.cycles();
    code_.store("r1", channel_);
    if (multiplies) code_("lsrs r1, r1, #{}", division.shift);
    int64_t loaded = -1;
    for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel) {
      const int64_t index = biases_.index(stretch.columns[pixel]);
      if (std::exchange(loaded, index) != index) code_("ldr r2, [r7, #{}]", 4 * index);
      code_("mov {}, r2", kGroupSums[pixel]);
    }
    code_("adds r7, #{}", 4 * biases_.size());
    row_ = -1;
    for (int64_t tap = 0; tap < conv_.window.taps(); tap += kTapsAtOnce) {
      write_taps(stretch, tap, std::min(kTapsAtOnce, conv_.window.taps() - tap));
    }
    rescale_.load(code_, "r7");
    code_.store("r7", next_stream_);
    code_.load("r7", output_);
    code_("adds r0, r7, #1");
    code_.store("r0", output_);
    rescale_.finish_all(code_, std::span(kGroupSums).first(stretch.pixels()), false,
                        conv_.output_channels);
    code_.load("r7", next_stream_);
    code_.load("r1", channel_);
    code_.add("r1", step, "r0");
    code_.set("r0", step * conv_.output_channels);
    code_("cmp r1, r0");
    code_.repeat_unless_equal(top);
    return (conv_.output_channels - 1) * (code_.cycles() - start);
  }

  // Taps of the whole window, which may lie in several of its rows.
  void write_taps(const thumb::Stretch& stretch, int64_t first, int64_t count) {
    code_("ldm r7!, {{r6}}");
    code_("sxtb r4, r6");
    if (count > 1) {
      code_("sxth r5, r6");
      code_("asrs r5, r5, #8");
    }
    if (count > 2) code_("asrs r6, r6, #24");
    struct Use {
      int64_t pixel, tap;
    };
    std::map<std::pair<int64_t, int64_t>, std::vector<Use>> inputs;  // by row and column
    const int64_t width = conv_.window.x.size;
    for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t column = stretch.columns[pixel][(first + i) % width];
        if (column >= 0) inputs[{(first + i) / width, column}].push_back({pixel, i});
      }
    }
    for (const auto& [place, uses] : inputs) {
      if (std::exchange(row_, place.first) != place.first) {
        code_.load("r0", rows_ + 8 * row_);
        column_ = 0;
      }
      code_.add("r0", (place.second - column_) * conv_.input_channels, "r2");
      column_ = place.second;
      code_("ldrsb r2, [r0, r1]");
      for (const Use& use : uses) {
        const int product = &use == &uses.back() ? 2 : 3;
        if (product == 3) code_("movs r3, r2");
        code_("muls r{0}, r{1}, r{0}", product, 4 + use.tap);
        code_("add {}, r{}", kGroupSums[use.pixel], product);
      }
    }
  }

  const Convolution& conv_;
  const Rescale& rescale_;
  const thumb::EdgeBiases& biases_;
  Writer code_;
  const int64_t stream_ = code_.reserve();
  const int64_t next_stream_ = code_.reserve();
  const int64_t output_ = code_.reserve();
  const int64_t channel_ = code_.reserve();
  const int64_t repeats_ = code_.reserve();
  const int64_t rows_ = code_.reserve(2 * conv_.window.y.size);  // as WindowRow
  // Where r0 points.
  int64_t row_ = -1;
  int64_t column_ = 0;
};

thumb::PatternWriter row_writer(const Convolution& conv, const thumb::Filters& filters) {
  const auto rescale = Rescale::plan(filters);
  if (!rescale) return {};
  return [&, rescale = *rescale](const auto& patterns) -> std::optional<thumb::DepthwiseCode> {
    const thumb::EdgeBiases biases(patterns);
    if (biases.size() > kMostBiases) return std::nullopt;
    thumb::DepthwiseCode code{.weights = pack_depthwise(conv, filters, rescale, biases)};
    for (const thumb::RowPattern& pattern : patterns) {
      if (!RowWriter(conv, rescale, biases).write(pattern, code)) return std::nullopt;
    }
    return code;
  };
}

}  // namespace

Lowering lower_depthwise(const Layer& layer) {
  if (layer.input().dtype != DType::Int8) return unsupported_sums();
  return thumb::lower_depthwise(layer, std::ssize(kGroupSums), row_writer);
}

Lowering lower_depthwise_1d(const Layer& layer) {
  if (layer.input().dtype != DType::Int8) return unsupported_sums();
  return thumb::lower_depthwise_1d(layer, std::ssize(kGroupSums), row_writer);
}

}  // namespace thimble::armv6m
