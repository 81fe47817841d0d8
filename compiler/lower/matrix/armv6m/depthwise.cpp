// Armv6-M's DepthwiseRow routines (device/armv6m/depthwise.h).
//
// A group's sums stay in the high registers. Three taps at a time sit in low ones while the inputs
// pass, and each input is loaded once for them all.
//
// The stream holds, for each channel: biases, a word for every three taps, rescaling constants.

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/thumb/family.h"

namespace thimble::armv6m {
namespace {

constexpr std::array kGroupSums = {r8, r10, r11, r12, lr, r9};
constexpr int64_t kTapsAtOnce = 3;
// `ldr` reaches this many biases.
constexpr int64_t kMostBiases = 32;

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
  RowWriter(const Target& target, const Convolution& conv, const Rescale& rescale,
            const thumb::EdgeBiases& biases)
      : conv_(conv),
        rescale_(rescale),
        biases_(biases),
        code_(target,
              "r0 window row, r1 channel, r2 input, r3 product, r4-r6 taps, r7 weights, r8 on: "
              "sums") {}

  Routine write(const thumb::RowPattern& pattern) {
    code_ << str(r0, stream_) << str(r1, output_);
    if (conv_.table) code_ << str(r3, lookup_);
    for (int64_t row = 0; row < conv_.window.y.size; ++row)
      code_ << ldm(r2, {r3, r4}) << str(r3, rows_ + 8 * row) << str(r4, rows_ + 8 * row + 4);
    for (const thumb::Stretch& stretch : pattern) {
      if (stretch.lead_in != 0) move(stretch.lead_in);
      code_.count_down(repeats_, stretch.repeats, [&] {
        code_ << ldr(r7, stream_) << movs(r1, 0);
        code_.loop_while(ne, conv_.output_channels, [&] { write_channel(stretch); });
        if (!stretch.advance) return;
        code_ << ldr(r0, output_);
        code_.add(r0, (stretch.pixels() - 1) * conv_.output_channels * bytes_, r1);
        code_ << str(r0, output_);
        move(*stretch.advance);
      });
    }
    return code_.finish("depthwise", "armv6m::DepthwiseRow");
  }

 private:
  void move(int64_t columns) {
    code_.set(r0, columns * conv_.input_channels * bytes_);
    for (int64_t row = 0; row < conv_.window.y.size; ++row) {
      const Mem input = rows_ + 8 * row;
      code_ << ldr(r1, input) << ldr(r2, input + 4) << ands(r2, r2, r0) << adds(r1, r1, r2)
            << str(r1, input);
    }
  }

  // It leaves the flags equal after the last.
  void write_channel(const thumb::Stretch& stretch) {
    // Without a depth multiplier the count needs no fraction.
    const thumb::ChannelDivision division(conv_);
    const bool multiplies = conv_.output_channels != conv_.input_channels;
    const int64_t step = multiplies ? division.step : bytes_;
    code_ << str(r1, channel_);
    if (multiplies) code_ << lsrs(r1, r1, division.shift);
    if (multiplies && bytes_ == 2) code_ << adds(r1, r1, r1);
    int64_t loaded = -1;
    for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel) {
      const int64_t index = biases_.index(stretch.columns[pixel]);
      if (std::exchange(loaded, index) != index) code_ << ldr(r2, r7[4 * index]);
      code_ << mov(kGroupSums[pixel], r2);
    }
    code_.add(r7, 4 * biases_.size());
    row_ = -1;
    for (int64_t tap = 0; tap < conv_.window.taps(); tap += kTapsAtOnce)
      write_taps(stretch, tap, std::min(kTapsAtOnce, conv_.window.taps() - tap));
    rescale_.load(code_, r7);
    code_ << str(r7, next_stream_) << ldr(r7, output_) << adds(r0, r7, bytes_) << str(r0, output_);
    rescale_.finish_all(code_, std::span(kGroupSums).first(stretch.pixels()),
                        conv_.output_channels * bytes_, lookup_);
    code_ << ldr(r7, next_stream_) << ldr(r1, channel_);
    code_.add(r1, step, r0);
    code_.set(r0, step * conv_.output_channels);
    code_ << cmp(r1, r0);
  }

  // Taps of the whole window, which may lie in several of its rows.
  void write_taps(const thumb::Stretch& stretch, int64_t first, int64_t count) {
    code_ << ldm(r7, {r6}) << sxtb(r4, r6);
    if (count > 1) code_ << sxth(r5, r6) << asrs(r5, r5, 8);
    if (count > 2) code_ << asrs(r6, r6, 24);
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
        code_ << ldr(r0, rows_ + 8 * row_);
        column_ = 0;
      }
      code_.add(
          r0, (place.second - std::exchange(column_, place.second)) * conv_.input_channels * bytes_,
          r2);
      code_ << load_signed(bytes_)(r2, r0[r1]);
      for (const Use& use : uses) {
        const Reg product = &use == &uses.back() ? r2 : r3;
        const Reg sum = kGroupSums[use.pixel];
        if (product == r3) code_ << movs(r3, r2);
        code_ << muls(product, r4 + use.tap, product) << add(sum, sum, product);
      }
    }
  }

  const Convolution& conv_;
  const Rescale& rescale_;
  const thumb::EdgeBiases& biases_;
  int64_t bytes_ = byte_size(conv_.dtype);
  Code code_;
  const Mem stream_ = code_.slot(), next_stream_ = code_.slot(), output_ = code_.slot(),
            channel_ = code_.slot(), repeats_ = code_.slot(), lookup_ = code_.slot();
  const Mem rows_ = code_.slot(2 * conv_.window.y.size);  // as WindowRow
  // Where r0 points.
  int64_t row_ = -1;
  int64_t column_ = 0;
};

}  // namespace

thumb::PatternWriter row_writer(const Target& target, const Convolution& conv,
                                const thumb::Filters& filters) {
  const auto rescale = Rescale::plan(filters, Sums::High);
  if (!rescale) return {};
  return [&, rescale = *rescale](const auto& patterns) -> std::optional<thumb::DepthwiseCode> {
    const thumb::EdgeBiases biases(patterns);
    if (biases.size() > kMostBiases) return std::nullopt;
    thumb::DepthwiseCode code{.weights = pack_depthwise(conv, filters, rescale, biases)};
    for (const thumb::RowPattern& pattern : patterns) {
      code.routines.push_back(RowWriter(target, conv, rescale, biases).write(pattern));
    }
    return code;
  };
}

}  // namespace thimble::armv6m
