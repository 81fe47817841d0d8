// The DSP's MatmulLines routine (device/armv6m/matmul.h): two tiled lines by two streamed ones.
//
// The tile holds the lines' words in turn, and a whole word for each value past the last four. The
// streamed zero point times a tiled line's sum is where that line's sums start. 16-bit operands
// have no zero points, and are summed in 64 bits.

#include <array>
#include <utility>

#include "compiler/lower/matrix/dsp/rescale.h"
#include "compiler/lower/matrix/thumb/family.h"

namespace thimble::dsp {
namespace {

class LinesWriter {
 public:
  LinesWriter(const Target& target, const thumb::LinesShape& shape, std::optional<Rescale> rescale)
      : shape_(shape),
        rescale_(std::move(rescale)),
        bytes_(byte_size(shape.output.dtype)),
        code_(target, "r0 input, r1 tile, r2-r5 operands, r6-r12 and lr sums", Aliasing::None) {}

  thumb::LinesCode write() {
    code_ << str(r1, streamed_) << str(r2, output_) << str(r3, tile_);
    write_copy();
    code_.fence();
    code_ << ldr(r0, streamed_);
    if (const int64_t pairs = shape_.streamed_lines / 2; pairs > 0) {
      code_.add(r2, r0, 2 * pairs * shape_.depth * bytes_);
      code_ << str(r2, streamed_);
      code_.loop_while(ne, pairs, [&] {
        write_products(2, pairs);
        code_ << cmp(r0, code_.load(streamed_));
      });
    }
    if (shape_.streamed_lines % 2 == 1) write_products(1, 1);
    return {code_.finish("matmul", "armv6m::MatmulLines"), tile_bytes(shape_.depth)};
  }

 private:
  bool wide() const { return !rescale_; }
  int64_t tile_bytes(int64_t depth) const {
    return shape_.tiled_lines * (depth / 4 * 8 + depth % 4 * 4);
  }
  // Of a line's word, in the tile from depth k on.
  int64_t tile_offset(int64_t k, int64_t line) const { return tile_bytes(k) + 4 * line; }

  // Runs `write(depth)` over the whole depth, in a loop and then the rest, with r1 in the tile.
  // Returns the depth that the loop took, for each value of which it moves r0 by `step`.
  int64_t write_depth(int64_t runs, int64_t step, const std::function<void(int64_t)>& write) {
    // The sums' starts, the last values and the rescaling are in the same loop over lines.
    constexpr int64_t kAroundBytes = 320;
    const int64_t body = 4 * code_.steps_per_pass(shape_.depth / 4, shape_.calls * runs, 5,
                                                  [&] { write(4); }, {.other_bytes = kAroundBytes});
    const int64_t looped = shape_.depth < 2 * body ? 0 : shape_.depth / body * body;
    if (looped > 0) {
      code_.add(r2, r1, tile_bytes(looped));
      code_ << str(r2, tile_stop_);
      code_.loop_while(ne, looped / body, [&] {
        write(body);
        code_.add(r0, body * step);
        code_.add(r1, tile_bytes(body));
        code_ << cmp(r1, code_.load(tile_stop_));
      });
    }
    write(shape_.depth - looped);
    return looped;
  }

  // Four values of a line from `offset` on, as the two words that the streamed ones will meet.
  std::array<Reg, 2> load_four(LongBuffer& input, int64_t offset) {
    const auto load = [&](int64_t bytes, int64_t k) {
      return code_.load(input[offset + k * shape_.tiled_depth_step], load_signed(bytes));
    };
    if (shape_.tiled_depth_step == bytes_) {
      if (wide()) return {load(4, 0), load(4, 2)};
      const std::array<Reg, 2> words = {load(4, 0), code_.fresh()};
      code_ << sxtab16(words[1], r11, words[0].ror(8)) << sxtab16(words[0], r11, words[0]);
      return words;
    }
    std::array values = {load(bytes_, 0), load(bytes_, 1), load(bytes_, 2), load(bytes_, 3)};
    if (wide()) std::swap(values[1], values[2]);
    for (const size_t i : {0, 1}) {
      code_ << pkhbt(values[i], values[i], values[i + 2].lsl(16));
      if (!wide()) code_ << sadd16(values[i], values[i], r11);
    }
    return {values[0], values[1]};
  }

  // r11 holds the negated zero point twice, r10 the streamed one likewise, r12 and lr the starts.
  void write_copy() {
    const std::array<Reg, kLinesAtOnce> starts = {r12, lr};
    const bool sums = shape_.streamed_zero_point != 0;
    code_ << mov(r1, r3) << mov(r12, 0) << mov(lr, 0);
    code_.set(r11, (-shape_.tiled_zero_point & 0xFFFF) * int64_t{0x10001});
    code_.set(r10, (-shape_.streamed_zero_point & 0xFFFF) * int64_t{0x10001});
    write_depth(1, shape_.tiled_depth_step, [&](int64_t depth) {
      for (int64_t line = 0; line < shape_.tiled_lines; ++line) {
        LongBuffer input(code_, r0);
        for (int64_t k = 0; k < depth; k += k + 4 <= depth ? 4 : 1) {
          const int64_t offset = line * shape_.tiled_line_step + k * shape_.tiled_depth_step;
          const auto put = [&](Reg word, int64_t place) {
            code_ << str(word, r1[tile_offset(k, place)]);
            if (sums)
              code_ << (k + 4 <= depth ? smlad : smlabb)(starts[line], word, r10, starts[line]);
          };
          if (k + 4 <= depth) {
            const auto [first, second] = load_four(input, offset);
            put(first, line);
            put(second, line + shape_.tiled_lines);
            continue;
          }
          const Reg value = code_.load(input[offset], load_signed(bytes_));
          code_.add(value, -shape_.tiled_zero_point);
          put(value, line);
        }
      }
    });
    for (int64_t line = 0; line < shape_.tiled_lines; ++line)
      code_ << str(starts[line], starts_ + 4 * line);
  }

  // `sums` are by streamed line, then tiled line; a 64-bit one has two, the low half first.
  void write_steps(std::span<const Reg> sums, int64_t streamed, int64_t depth) {
    const int64_t lines = shape_.tiled_lines;
    std::vector<LongBuffer> inputs(streamed, LongBuffer(code_, r0));
    const auto load = [&](int64_t bytes, int64_t k) {
      std::array<Reg, kLinesAtOnce> values;
      for (int64_t s = 0; s < streamed; ++s)
        values[s] = code_.load(inputs[s][(s * shape_.depth + k) * bytes_], load_signed(bytes));
      return values;
    };
    // One tile word of each tiled line, by one value or pair of each streamed line.
    const auto accumulate = [&](int64_t at, bool pair, std::array<Reg, kLinesAtOnce> values) {
      for (int64_t t = 0; t < lines; ++t) {
        const Reg word = code_.load(r1[at + 4 * t]);
        for (int64_t s = 0; s < streamed; ++s) {
          const Reg* sum = &sums[(s * lines + t) * bytes_];
          code_ << (wide() ? (pair ? smlald : smlalbb)(sum[0], sum[1], word, values[s])
                           : (pair ? smlad : smlabb)(*sum, word, values[s], *sum));
        }
      }
    };
    for (int64_t k = 0; k < depth; k += k + 4 <= depth ? 4 : 1) {
      const bool four = k + 4 <= depth;
      const std::array first = load(four ? 4 : bytes_, k);
      const std::array odd = {code_.fresh(), code_.fresh()};
      for (int64_t s = 0; four && !wide() && s < streamed; ++s)
        code_ << sxtb16(odd[s], first[s].ror(8)) << sxtb16(first[s], first[s]);
      accumulate(tile_offset(k, 0), four, first);
      if (four) accumulate(tile_offset(k, lines), true, wide() ? load(4, k + 2) : odd);
    }
  }

  // (sum * mantissa + half) >> shift, clamped, in `high`.
  void finish_wide(Reg low, Reg high) {
    const thumb::Filters& output = shape_.output;
    const Multiplier& factor = output.channels[0].multiplier;
    const int shift = 15 - factor.exponent;
    const int64_t addend =
        (1 - 2 * int64_t{clamp_origin(output.dtype, output.clamp)}) * (int64_t{1} << (shift - 1));
    const Reg mantissa = code_.constant(factor.short_mantissa());
    const Reg result = code_.constant(addend);
    code_ << mla(high, high, mantissa, code_.constant(addend >> 32))
          << umlal(result, high, low, mantissa);
    if (shift < 32)
      code_ << ssat(high, shift, high) << lsl(high, high, 32 - shift)
            << orr(high, high, result.lsr(shift));
    saturate(code_, high, std::max(shift - 32, 0), output.dtype, output.clamp);
  }

  // Of one or two streamed lines, `runs` times in a call.
  void write_products(int64_t streamed, int64_t runs) {
    static constexpr std::array kSums = {r9, r6, r7, r8, r10, r11, r12, lr};
    const int64_t count = streamed * shape_.tiled_lines;
    const auto sums = std::span(kSums).last(count * bytes_);
    code_ << ldr(r1, tile_);
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      code_ << ldr(sums[i], starts_ + 4 * (i % shape_.tiled_lines));
    const int64_t looped =
        write_depth(runs, bytes_, [&](int64_t depth) { write_steps(sums, streamed, depth); });
    code_.fence();
    const Reg output = code_.load(output_);
    LongBuffer outputs(code_, output);
    const auto constants = wide() ? Rescale::Constants{} : rescale_->load(code_, {}, 0, 0, 1, {});
    for (int64_t i = 0; i < count; ++i) {
      const Reg value = sums[(i + 1) * bytes_ - 1];
      if (wide()) {
        finish_wide(sums[2 * i], value);
      } else {
        rescale_->align(code_, value, 0);
        rescale_->finish(code_, {&value, 1}, constants);
      }
      code_ << store_sized(bytes_)(value,
                                   outputs[i / shape_.tiled_lines * shape_.output_streamed_step +
                                           i % shape_.tiled_lines * shape_.output_tiled_step]);
    }
    code_.add(output, streamed * shape_.output_streamed_step);
    code_ << str(output, output_);
    code_.add(r0, (streamed * shape_.depth - looped) * bytes_);
  }

  const thumb::LinesShape& shape_;
  std::optional<Rescale> rescale_;  // for 8 bits
  int64_t bytes_;
  Code code_;
  // `streamed_` is that operand's start at first, and later the end of its last pair of lines.
  const Mem streamed_ = code_.slot(), output_ = code_.slot(), tile_ = code_.slot(),
            tile_stop_ = code_.slot(), starts_ = code_.slot(kLinesAtOnce);
};

}  // namespace

std::optional<thumb::LinesCode> write_lines(const Target& target, const thumb::LinesShape& shape) {
  if (shape.output.dtype == DType::Int8)
    return LinesWriter(target, shape, Rescale::plan(shape.output, {0})).write();
  const thumb::Filter& channel = shape.output.channels[0];
  const bool fits = channel.multiplier.mantissa >= 0 && channel.multiplier.exponent <= 12 &&
                    channel.sums.bound() < int64_t{1} << 47;
  return fits ? std::optional(LinesWriter(target, shape, std::nullopt).write()) : std::nullopt;
}

}  // namespace thimble::dsp
