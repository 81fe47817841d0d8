// The DSP's DepthwiseRow routines (device/armv6m/depthwise.h).
//
// A group's sums stay in registers while the rows of the window pass. Two neighbouring inputs are
// packed into a word, which `smlad` multiplies by a pair of taps for each pixel that sees both.
//
// The stream holds, for each channel: biases, pairs of taps, rescaling constants.

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "compiler/lower/matrix/dsp/rescale.h"
#include "compiler/lower/matrix/thumb/family.h"

namespace thimble::dsp {
namespace {

using thumb::RowPattern;
using thumb::Stretch;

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
                  const std::vector<RowPattern>& patterns)
      : conv_(conv), rescale_(rescale), biases_(patterns) {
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
  std::optional<Routine> write(const Target& target, const RowPattern& pattern) const {
    Code code(target, "r0 weights, r1 output; on the stack, how far each window row is from r1",
              Aliasing::None);
    const Frame frame{code.slot(), code.slot(), code.slot(),
                      code.slot(), code.slot(), code.slot(2 * conv_.window.y.size)};
    const bool moves = pattern[0].lead_in != 0 || pattern[0].advance;
    if (conv_.table) code << str(r3, frame.lookup);
    const Reg stop = code.fresh();
    code.add(stop, r0, conv_.output_channels * channel_bytes());
    code << str(r0, frame.stream) << str(stop, frame.stream_stop);
    for (int64_t row = 0; row < conv_.window.y.size; ++row) {
      const Reg input = code.load(r2[8 * row]);
      if (!multiplies()) code << sub(input, input, r1);
      code << str(input, frame.rows + 8 * row);
      if (moves && conv_.window.y.padded())
        code << str(code.load(r2[8 * row + 4]), frame.rows + 8 * row + 4);
    }
    for (const Stretch& stretch : pattern) {
      if (stretch.lead_in != 0) move(code, frame, stretch.lead_in, 0);
      code.count_down(frame.repeats, stretch.repeats, [&] {
        if (multiplies()) code << str(code.constant(0), frame.channel);
        code.loop_while(ne, conv_.output_channels, [&] { write_channel(code, frame, stretch); });
        if (stretch.advance) move(code, frame, *stretch.advance, stretch.pixels());
      });
    }
    return code.try_finish("depthwise", "armv6m::DepthwiseRow");
  }

 private:
  // Each row has its distance from r1 and its step mask. With a depth multiplier it has its address
  // instead, and `channel` counts input channels in fixed point.
  struct Frame {
    Mem stream, stream_stop, repeats, channel, lookup, rows;
  };

  struct Part {
    int64_t begin, end;
  };

  // What write_channel() has in registers.
  struct Held {
    std::vector<Reg> sums;
    std::map<int64_t, Reg> stream_words;  // by offset
    std::map<int64_t, Reg> pairs;         // by index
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
  void move(Code& code, const Frame& frame, int64_t columns, int64_t pixels) const {
    const int64_t bytes = rescale_.element_bytes();
    const int64_t input_step = columns * conv_.input_channels * bytes;
    const int64_t pixel_bytes = conv_.output_channels * bytes;
    const int64_t output_step = multiplies() ? 0 : pixels * pixel_bytes;
    const bool masked = conv_.window.y.padded() && input_step != 0;
    if (pixels != 0) {
      code << ldr(r0, frame.stream);
      code.add(r1, (pixels - 1) * pixel_bytes);
    }
    const Reg step = masked ? code.constant(-input_step) : Reg{};
    for (int64_t row = 0; row < conv_.window.y.size && (masked || input_step != output_step);
         ++row) {
      const Reg distance = code.load(frame.rows + 8 * row);
      if (masked) code << mla(distance, code.load(frame.rows + 8 * row + 4), step, distance);
      code.add(distance, (masked ? 0 : input_step) - output_step);
      code << str(distance, frame.rows + 8 * row);
    }
  }

  static Reg stream_word(Code& code, Held& held, int64_t offset) {
    Reg& word = held.stream_words[offset];
    if (!word) word = code.load(r0[offset]);
    return word;
  }

  Reg tap_pair(Code& code, Held& held, int64_t index) const {
    Reg& pair = held.pairs[index];
    if (pair) return pair;
    const Reg word = stream_word(code, held, 4 * (biases_.size() + index / 2));
    code << sxtb16(pair = code.fresh(), word.ror(index % 2 * 8));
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

  void write_word(Code& code, Held& held, LongBuffer& input, const Stretch& stretch, int64_t row,
                  const InputWord& word) const {
    const int64_t bytes = rescale_.element_bytes();
    const auto load = [&](int64_t column) {
      return code.load(input[column * conv_.input_channels * bytes], load_signed(bytes));
    };
    const bool packed = std::ranges::any_of(word.products, &Product::pair);
    std::map<int64_t, Reg> values;
    if (packed) {
      const Reg lower = load(word.column);
      const int64_t next = word.column + conv_.window.x.dilation;
      code << pkhbt(lower, lower, load(next).lsl(16));
      values = {{word.column, lower}, {next, lower}};
    }
    for (const Product& product : word.products) {
      Reg& value = values[product.column];
      if (!value) value = load(product.column);
      const int64_t tap = row * conv_.window.x.size + product.tap;
      const int64_t index = pair_with(held, tap, product.pair);
      const Reg weights = tap_pair(code, held, index);
      Reg& sum = held.sums[product.pixel];
      const Reg before = sum ? sum : bias(code, held, stretch, product.pixel);
      if (!sum) sum = code.fresh();
      const bool bottom = pairs_[index][0] == tap;
      const auto& halves = packed && product.column != word.column ? (bottom ? smlatb : smlatt)
                                                                   : (bottom ? smlabb : smlabt);
      code << (product.pair ? smlad : halves)(sum, value, weights, before);
    }
  }

  Reg bias(Code& code, Held& held, const Stretch& stretch, int64_t pixel) const {
    return stream_word(code, held, 4 * biases_.index(stretch.columns[pixel]));
  }

  // One channel of a group. It leaves the flags equal after the last channel.
  void write_channel(Code& code, const Frame& frame, const Stretch& stretch) const {
    const int64_t bytes = rescale_.element_bytes();
    const Reg channel = multiplies() ? code.fresh() : r1;
    if (multiplies()) {
      const thumb::ChannelDivision division(conv_);
      const Reg counter = code.load(frame.channel);
      code << lsr(channel, counter, division.shift);
      if (bytes == 2) code << lsl(channel, channel, 1);
      code.add(counter, division.step);
      code << str(counter, frame.channel);
    }
    Held held{std::vector<Reg>(stretch.pixels())};
    for (int64_t row = 0; row < conv_.window.y.size; ++row) {
      const Reg address = code.load(frame.rows + 8 * row);
      code << add(address, address, channel);
      LongBuffer input(code, address);
      for (const auto [begin, end] : parts_) {
        for (const InputWord& word : input_words(stretch, conv_.window.x, begin, end))
          write_word(code, held, input, stretch, row, word);
      }
    }
    for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel) {
      if (!held.sums[pixel])
        code << mov(held.sums[pixel] = code.fresh(), bias(code, held, stretch, pixel));
    }
    for (const Reg sum : held.sums) rescale_.align(code, sum, 0);
    rescale_.finish(code, held.sums, rescale_.load(code, r0, constants_offset(), 0, 1, {}));
    rescale_.look_up(code, held.sums, frame.lookup);
    LongBuffer output(code, r1);
    for (int64_t pixel = 0; pixel < stretch.pixels(); ++pixel)
      code << store_sized(bytes)(held.sums[pixel], output[pixel * conv_.output_channels * bytes]);
    code.add(r0, channel_bytes());
    code.add(r1, bytes);
    code << cmp(r0, code.load(frame.stream_stop));
  }

  const Convolution& conv_;
  const Rescale& rescale_;
  thumb::EdgeBiases biases_;
  std::vector<Part> parts_;
  std::vector<std::array<int64_t, 2>> pairs_;  // taps of the whole window; -1 for none
};

}  // namespace

thumb::PatternWriter pattern_writer(const Target& target, const Convolution& conv,
                                    const thumb::Filters& filters) {
  const auto rescale = Rescale::plan(filters, {0});
  if (!rescale) return {};
  return [&, rescale = *rescale](const auto& patterns) -> std::optional<thumb::DepthwiseCode> {
    const DepthwiseWriter writer(conv, rescale, patterns);
    thumb::DepthwiseCode code;
    for (const RowPattern& pattern : patterns) {
      const auto routine = writer.write(target, pattern);
      if (!routine) return std::nullopt;
      code.routines.push_back(*routine);
    }
    code.weights = writer.pack(filters);
    return code;
  };
}

}  // namespace thimble::dsp
