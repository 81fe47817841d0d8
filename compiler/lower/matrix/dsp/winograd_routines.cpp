#include "compiler/lower/matrix/dsp/winograd_routines.h"

#include <array>

#include "compiler/lower/matrix/dsp/multiply.h"

namespace thimble::dsp {
namespace {

using Line = std::vector<Reg>;
constexpr int64_t kSumsBytes = 4 * WinogradShape::kSums;
// The order in which the rows of a filter are needed.
constexpr std::array<int64_t, 3> kFilterRows = {0, 2, 1};

// Both halves of a word at once.
Reg halves(Code& code, const Form<Out, In, AnyIn>& how, Reg a, Reg b) {
  const Reg result = code.fresh();
  code << how(result, a, b);
  return result;
}

Reg widened(Code& code, Reg word, int64_t half) {
  const Reg result = code.fresh();
  code << sxtb16(result, word.ror(8 * half));
  return result;
}

int64_t taps_in_row(const WinogradShape& shape) { return shape.width == 1 ? 1 : 3; }
int64_t channel_bytes(const Rescale& rescale) { return 4 + rescale.packed_bytes(1); }
// In flash.
int64_t filter_block_bytes(const WinogradShape& shape, const Rescale& rescale) {
  return shape.block *
         (3 * taps_in_row(shape) * shape.inputs / (shape.nibbles ? 2 : 1) + channel_bytes(rescale));
}

// Four weights, each in a byte of a word. Of nibbles, a halfword holds the third, the first, the
// fourth and the second, from its low end.
void put_four(PackedStream& stream, const WinogradShape& shape, const std::array<int8_t, 4>& w) {
  if (shape.nibbles)
    return stream.put(static_cast<uint16_t>((w[2] & 15) | (w[0] & 15) << 4 | (w[3] & 15) << 8 |
                                            (w[1] & 15) << 12));
  for (const int8_t weight : w) stream.put(weight);
}

Reg load_four(Code& code, const WinogradShape& shape, int64_t index) {
  if (!shape.nibbles) return code.load(r0[4 * index]);
  const Reg word = code.load(r0[2 * index], ldrh);
  code << orr(word, word, word.lsl(20)) << and_(word, word, 0xF0F0F0F0);
  return word;
}

// One step of one channel. `next` gives its taps.
void transform_filter(Code& code, const WinogradShape& shape, const std::function<Reg()>& next,
                      int64_t offset) {
  const auto across = [&]() -> Line {
    if (shape.width == 1) return {next()};
    const Reg first = next(), middle = next(), last = next();
    const Reg ends = halves(code, sadd16, first, last);
    const Reg sum = halves(code, sadd16, ends, middle);
    return {first, sum, halves(code, ssub16, ends, middle), last};
  };
  LongBuffer staged(code, r1);
  const auto store = [&](int64_t row, int64_t column, Reg value) {
    code << str(value, staged[(row * shape.width + column) * shape.place_bytes() + offset]);
  };
  Line ends = across();
  for (int64_t x = 0; x < shape.width; ++x) store(0, x, ends[x]);
  const Line last = across();
  for (int64_t x = 0; x < shape.width; ++x) {
    store(3, x, last[x]);
    ends[x] = halves(code, sadd16, ends[x], last[x]);
  }
  const Line middle = across();
  for (int64_t x = 0; x < shape.width; ++x) store(1, x, halves(code, sadd16, ends[x], middle[x]));
  for (int64_t x = 0; x < shape.width; ++x) store(2, x, halves(code, ssub16, ends[x], middle[x]));
}

Routine write_filter_transform(const Target& target, const WinogradShape& shape,
                               const Rescale& rescale) {
  Code code(target, "r0 filters, r1 staged weights", Aliasing::None);
  const Mem table_stop = code.slot(), block_stop = code.slot();
  const int64_t words = 3 * taps_in_row(shape);  // of two channels
  code << add(r2, r2, r0) << str(r2, table_stop);
  code.loop_while(ne, groups_of(filter_block_bytes(shape, rescale)), [&] {
    code.add(r2, r1, 4 * shape.block * shape.steps());
    code << str(r2, block_stop);
    const auto two_channels = [&](int64_t index) {
      Reg word;
      int64_t tap = 0;
      const auto next = [&] {
        if (tap % 2 == 0) word = load_four(code, shape, index * words + tap / 2);
        return widened(code, word, tap++ % 2);
      };
      for (const int64_t channel : {0, 1})
        transform_filter(code, shape, next, 8 * index + 4 * channel);
    };
    const int64_t body = shape.width == 1 ? shape.block : 1;
    code.loop_while(ne, shape.block / 2 * shape.steps() / body, [&] {
      for (int64_t i = 0; i < body; ++i) two_channels(i);
      code.add(r0, (shape.nibbles ? 2 : 4) * words * body);
      code.add(r1, 8 * body);
      code << cmp(r1, code.load(block_stop));
    });
    code.add(r1, (shape.places() - 1) * shape.place_bytes() + kSumsBytes);
    for (int64_t word = 0; word < channel_bytes(rescale) / 4; ++word)
      code << ldm(r0, consecutive(r2, shape.block)) << stm(r1, consecutive(r2, shape.block));
    code << cmp(r0, code.load(table_stop));
  });
  return code.finish("transform_filters", "armv6m::Stage");
}

class PatchProductsWriter {
 public:
  PatchProductsWriter(const Target& target, const WinogradShape& shape, const Rescale& rescale)
      : shape_(shape),
        rescale_(rescale),
        sums_(sum_registers(target)),
        // Where a second row is missing, the first must be stored after it.
        code_(target,
              "r0 weights, r1 tile; the high registers and those just below them, sums. Then r0 "
              "constants, r2 sums, r3-r4 rows of outputs",
              Aliasing::Any) {}

  Routine write(bool all_cached) {
    const Mem first_group = code_.slot(), groups = code_.slot(), groups_left = code_.slot(),
              output_stop = code_.slot();
    const int64_t blocks = shape_.outputs / shape_.block;
    const int64_t products_bytes = shape_.places() * shape_.place_bytes();
    code_ << str(r1, first_group) << str(r2, output_) << str(r3, groups)
          << ldr(r3, Code::argument(4)) << add(r2, r2, r3) << str(r2, output_stop);
    code_.loop_while(ne, blocks, [&] {
      code_.add(r2, r0, products_bytes);
      code_.add(r3, r2, shape_.block * channel_bytes(rescale_));
      code_ << str(r2, constants_) << str(r3, block_end_) << ldr(r1, first_group)
            << str(code_.load(groups), groups_left);
      code_.loop_while(ne, groups_of(1), [&] {
        code_.loop_while(ne, shape_.places(), [&] {
          write_place(shape_.groups() * blocks * shape_.places(), all_cached);
          code_ << cmp(r0, code_.load(constants_));
        });
        write_outputs(shape_.groups() * blocks);
        code_.add(r0, -products_bytes);
        code_ << ldr(r2, groups_left) << subs(r2, r2, 1) << str(r2, groups_left);
      });
      code_ << ldr(r0, block_end_) << ldr(r2, output_) << add(r2, r2, shape_.block)
            << str(r2, output_) << cmp(r2, code_.load(output_stop));
    });
    return code_.finish("multiply_patches", "dsp::MultiplyPatches");
  }

 private:
  // In this order four registers suffice to load each operand two multiplies ahead.
  void write_step(int64_t step, bool first) {
    const bool by_channels = shape_.block == 4;
    const Reg few = by_channels ? r1 : r0, many = by_channels ? r0 : r1;
    const std::array held = {code_.load(few[8 * step]), code_.load(few[8 * step + 4])};
    const auto multiply = [&](int64_t a, int64_t b, Reg passing) {
      const Reg sum = sums_[by_channels ? 4 * a + b : 2 * b + a];
      code_ << (first ? smuad(sum, held[a], passing) : smlad(sum, held[a], passing, sum));
    };
    const auto load = [&](int64_t b) { return code_.load(many[16 * step + 4 * b]); };
    // Without r9 there are only three.
    const int64_t together = code_.target().conventions.reserves_r9 ? 1 : 2;
    for (int64_t next = 0; next < 4; next += together) {
      const std::array passing = {load(next), together == 2 ? load(next + 1) : Reg{}};
      for (int64_t i = 0; i < 2 * together; ++i) {
        const bool by_held = next == 2 && together == 2;
        const int64_t b = by_held ? i % 2 : i / 2;
        multiply(by_held ? i / 2 : i % 2, next + b, passing[b]);
      }
    }
  }

  void write_steps(int64_t count, bool first) {
    for (int64_t step = 0; step < count; ++step) write_step(step, first && step == 0);
    code_.add(r0, 4 * shape_.block * count);
    code_.add(r1, 4 * shape_.group() * count);
  }

  void write_place(int64_t runs, bool all_cached) {
    constexpr int64_t kLoopsBytes = 40, kOutputsBytes = 380;
    const int64_t rest = shape_.steps() - 1;
    const auto step = [&] { write_step(0, false); };
    const int64_t body = code_.steps_per_pass(
        rest, runs, 4, step,
        {.other_bytes = kLoopsBytes + (all_cached ? kOutputsBytes + code_.bytes_of(step) : 0)});
    const int64_t looped = body == rest ? 0 : rest / body * body;
    if (looped > 0) {
      code_.add(r2, r1, 4 * shape_.group() * shape_.steps());
      code_ << str(r2, place_stop_);
    }
    write_steps(shape_.steps() - looped, true);
    if (looped > 0) {
      code_.loop_while(ne, looped / body, [&] {
        write_steps(body, false);
        code_ << cmp(r1, code_.load(place_stop_));
      });
    }
    RegisterSet all = 0;
    for (const Reg sum : sums_) all |= bit(sum.number);
    code_ << stm(r0, RegisterList(all));
  }

  // Of a group. It leaves r0 at the constants, and r1 at the next group.
  void write_outputs(int64_t runs) {
    const int64_t body = code_.steps_per_pass(
        shape_.block, shape_.group() * runs, 6, [&] { write_channel(0); },
        {.most = shape_.width == 1 || has_ample_cache(code_.target()) ? shape_.block : 1,
         .evenly = true});
    code_.add(r2, r0, -(shape_.places() - 1) * shape_.place_bytes() - kSumsBytes);
    code_.count_down(patches_left_, shape_.group(), [&] {
      const Reg output = code_.load(output_);
      code_ << ldm(r1, {r3, r4}) << str(r1, next_) << add(r3, r3, output) << add(r4, r4, output);
      const auto pass = [&] {
        for (int64_t c = 0; c < body; ++c) write_channel(c);
        code_.add(r0, body * channel_bytes(rescale_));
        code_.add(r2, 4 * body);
        code_ << add(r3, r3, body) << add(r4, r4, body);
      };
      if (body == shape_.block) {
        pass();
      } else {
        code_.loop_while(ne, shape_.block / body, [&] {
          pass();
          code_ << cmp(r0, code_.load(block_end_));
        });
      }
      code_ << ldr(r0, constants_) << ldr(r1, next_);
    });
  }

  void write_channel(int64_t c) {
    const int64_t constants = c * channel_bytes(rescale_);
    LongBuffer products(code_, r2);
    const auto across = [&](int64_t row) -> Line {
      Line m;
      for (int64_t x = 0; x < shape_.width; ++x)
        m.push_back(code_.load(products[(row * shape_.width + x) * shape_.place_bytes() + 4 * c]));
      // This place adds to every output once.
      const Reg centre = m[shape_.width == 1 ? 0 : 1];
      if (row == 1) code_ << add(centre, centre, code_.load(r0[constants]));
      if (shape_.width == 1) return m;
      code_ << add(m[1], m[1], m[2]) << add(m[0], m[1], m[0].lsl(1)) << sub(m[1], m[1], m[2].lsl(1))
            << sub(m[1], m[1], m[3].lsl(1));
      return {m[0], m[1]};
    };
    const auto each_column = [&](const auto& write) {
      for (int64_t x = 0; x < shape_.columns(); ++x) write(x);
    };
    const Line upper = across(0), lower = across(1);
    each_column([&](int64_t x) { code_ << add(upper[x], lower[x], upper[x].lsl(1)); });
    const Line third = across(2);
    each_column([&](int64_t x) {
      code_ << add(upper[x], upper[x], third[x]) << sub(lower[x], lower[x], third[x]);
    });
    const Line last = across(3);
    each_column([&](int64_t x) { code_ << sub(lower[x], lower[x], last[x].lsl(1)); });
    std::vector<Reg> sums;
    for (const Line& line : {lower, upper})
      each_column([&](int64_t x) { sums.push_back(line[x]); });
    for (const Reg sum : sums) rescale_.align(code_, sum, 0);
    rescale_.finish(code_, sums, rescale_.load(code_, r0, constants + 4, 0, 1, {}));
    rescale_.look_up(code_, sums, Code::argument(5));
    for (const auto& [line, row] : {std::pair(lower, r4), std::pair(upper, r3)})
      each_column([&](int64_t x) { code_ << strb(line[x], row[x * shape_.outputs + c]); });
  }

  const WinogradShape& shape_;
  const Rescale& rescale_;
  std::vector<Reg> sums_;
  Code code_;
  const Mem output_ = code_.slot(), constants_ = code_.slot(), block_end_ = code_.slot(),
            place_stop_ = code_.slot(), patches_left_ = code_.slot(), next_ = code_.slot();
};

}  // namespace

thumb::BlockedWeights pack_winograd(const Target& target, const WinogradShape& shape,
                                    const thumb::Filters& filters, const Rescale& rescale) {
  const int64_t across = taps_in_row(shape);
  PackedStream stream;
  for (int64_t first = 0; first < shape.outputs; first += shape.block) {
    // `sxtb16` takes every other byte, of inputs and of weights alike.
    std::vector<std::array<int8_t, 2>> taps;
    for (int64_t step = 0; step < shape.steps(); ++step) {
      const int64_t input = step / 2 * 4 + step % 2;
      for (int64_t c = first; c < first + shape.block; ++c) {
        for (int64_t tap = 0; tap < 3 * across; ++tap) {
          const int64_t k =
              (kFilterRows[tap / across] * across + tap % across) * shape.inputs + input;
          taps.push_back({filters.channels[c].weights[k], filters.channels[c].weights[k + 2]});
        }
      }
    }
    for (size_t i = 0; i < taps.size(); i += 2)
      put_four(stream, shape, {taps[i][0], taps[i + 1][0], taps[i][1], taps[i + 1][1]});
    for (int64_t c = first; c < first + shape.block; ++c) {
      stream.put(rescale.bias(c));
      rescale.pack(stream, c, 1);
    }
  }
  return {.table = stream.array(),
          .channels = shape.outputs,
          .block_channels = shape.block,
          .block_bytes = filter_block_bytes(shape, rescale),
          .unpack = write_filter_transform(target, shape, rescale),
          .unpacked_block_bytes =
              shape.places() * shape.place_bytes() + shape.block * channel_bytes(rescale)};
}

Routine write_spread(const Target& target, const WinogradShape& shape) {
  Code code(target, "r0 patch, r1 the bytes of its rows, r2 tile", Aliasing::None);
  code.count_down(code.slot(), shape.inputs / 4, [&] {
    for (const int64_t half : {0, 1}) {
      const auto across = [&](int64_t row) -> Line {
        const Reg at = row == 0 ? r0 : code.fresh();
        if (row > 0) code << add(at, r0, r1.lsl(row / 2));
        if (row == 3) code << add(at, at, r1);
        Line d;
        for (int64_t x = 0; x < shape.width; ++x) d.push_back(code.load(at[x * shape.inputs]));
        for (Reg& each : d) each = widened(code, each, half);
        if (shape.width == 1) return d;
        const Reg first = halves(code, ssub16, d[0], d[2]), last = halves(code, ssub16, d[1], d[3]);
        const Reg sum = halves(code, sadd16, d[1], d[2]);
        return {first, sum, halves(code, ssub16, d[2], d[1]), last};
      };
      LongBuffer tile(code, r2);
      const auto down = [&](int64_t row, const auto& how, const Line& a, const Line& b) {
        for (int64_t x = 0; x < shape.width; ++x) {
          const Reg value = halves(code, how, a[x], b[x]);
          code << str(value,
                      tile[4 * shape.group() * ((row * shape.width + x) * shape.steps() + half)]);
        }
      };
      const Line first = across(0), third = across(2);
      down(0, ssub16, first, third);
      const Line second = across(1);
      down(1, sadd16, second, third);
      down(2, ssub16, third, second);
      down(3, ssub16, second, across(3));
    }
    code << add(r0, r0, 4) << add(r2, r2, 8 * shape.group());
  });
  return code.finish("spread", "dsp::Spread");
}

Routine write_patch_products(const Target& target, const WinogradShape& shape,
                             const Rescale& rescale, bool all_cached) {
  return PatchProductsWriter(target, shape, rescale).write(all_cached);
}

}  // namespace thimble::dsp
