// A block is two queries, and a tile takes them against four rows: 15 cycles for 16 products.
//
// For that a head's keys and values are first stacked in scratch. Each half of a word is 256 * odd
// row + even row + 128. The odd row multiplies by the word as it is, and takes the even one's sum
// away at the end, which leaves 256 times its own. Both sums start from -128 times the line's.
//
// A tile of stacked rows has four words for each four columns, and then its eight sums. The lines
// likewise have four words for each four columns, in 16 bits. Columns are in the order 0, 2, 1, 3.

#include <array>

#include "compiler/lower/attention/blocks.h"

namespace thimble::attention {
namespace {

// A matrix in scratch.
struct StackedRows : HeadMatrix {
  int64_t start;

  int64_t tiles() const { return ceil_div(rows, 4); }
  int64_t sums_offset() const { return 16 * ceil_div(depth, 4); }
  int64_t tile_bytes() const { return sums_offset() + 32; }
  int64_t end() const { return start + tiles() * tile_bytes(); }
};

class DspBlocks {
 public:
  DspBlocks(const Target& target, const HeadShape& shape)
      : shape_(shape), code_(target, "r0 the head, which the frame keeps", Aliasing::None) {}

  Blocks write() {
    code_ << str(r0, head_);
    stack(keys_, kHeadKeys);
    stack(values_, kHeadValues);
    for_each_block(
        code_, shape_, 2, [&] { return code_.load(head_); },
        [&] {
          take_queries();
          multiply(keys_, true);
          for (const int64_t line : {0, 1}) weigh(line);
          multiply(values_, false);
          for (const int64_t line : {0, 1}) rescale(line);
        });
    return Blocks::of(code_.finish("attend", "attention::AttendHead"), values_.end());
  }

 private:
  // `some` takes so many steps, and then `turn` instructions to move on.
  void in_passes(int64_t steps, int64_t runs, int turn, Reg counter,
                 const std::function<void(int64_t)>& some) {
    const int64_t each = code_.steps_per_pass(steps, runs, turn, [&] { some(1); });
    code_.count_down(counter, steps / each, [&] { some(each); });
    if (steps % each != 0) some(steps % each);
  }

  // The bytes of a row that whole words leave over, which `at` points to, and zeros above them.
  Reg last_bytes(Reg at, int64_t depth) {
    const Reg word = code_.load(at[depth % 4 - 4]);
    code_ << lsr(word, word, 32 - 8 * (depth % 4));
    return word;
  }

  // The last row stands in for any that a tile lacks.
  void stack(const StackedRows& matrix, HeadField field) {
    code_.comment("r1 and r2 two rows, r3 their words; r8 the first, r10 the last, r11 the step");
    const int64_t fours = matrix.depth / 4;
    code_ << ldr(r0, head_) << ldr(r8, r0[field]) << ldr(r3, r0[kHeadScratch]) << mov(r11, 4);
    code_.add(r3, matrix.start);
    code_.add(r10, r8, (matrix.rows - 1) * matrix.row_stride);
    const auto put = [&](Reg even, Reg odd, int64_t offset) {
      const Reg low = code_.fresh(), high = code_.fresh();
      code_ << eor(even, even, 0x80808080) << uxtb16(low, even) << uxtb16(high, odd)
            << orr(low, low, high.lsl(8)) << str(low, r3[offset]) << uxtb16(even, even.ror(8))
            << and_(odd, odd, 0xFF00FF00) << orr(even, even, odd) << str(even, r3[offset + 8]);
    };
    code_.count_down(r12, 2 * matrix.tiles(), [&] {
      for (const Reg row : {r1, r2}) {
        code_ << cmp(r8, r10) << when(hi, mov(r8, r10)) << mov(row, r8);
        code_.add(r8, matrix.row_stride);
      }
      in_passes(fours, 2 * matrix.tiles() * shape_.heads, 4, r0, [&](int64_t count) {
        for (int64_t i = 0; i < count; ++i) {
          const Reg even = code_.load(r1[4 * i]);
          put(even, code_.load(r2[4 * i]), 16 * i);
        }
        for (const Reg row : {r1, r2}) code_.add(row, 4 * count);
        code_.add(r3, 16 * count);
      });
      if (matrix.depth % 4 != 0) {
        const Reg even = last_bytes(r1, matrix.depth);
        put(even, last_bytes(r2, matrix.depth), 0);
      }
      code_.add(r3, -16 * fours);
      code_ << add(r3, r3, r11) << sub(r11, code_.constant(matrix.tile_bytes()), r11);
    });
    code_.fence();
  }

  void take_queries() {
    code_.comment("r1 and r2 queries, r3 their copies, r4 and r5 what their sums start from");
    code_ << ldr(r0, head_) << ldr(r1, r0[kHeadQueries]) << ldr(r3, r0[kHeadScratch])
          << ldr(r4, r0[kHeadLines]);
    code_.add(r2, r1, shape_.query_stride);
    code_ << cmp(r4, 1) << when(eq, mov(r2, r1)) << mov(r4, 0) << mov(r5, 0);
    code_.set(r6, 0xFF80FF80);
    const auto put = [&](Reg word, int64_t line, int64_t offset) {
      for (const int64_t half : {0, 1}) {
        const Reg pair = code_.fresh();
        code_ << sxtb16(pair, word.ror(8 * half)) << smlad(r4 + line, pair, r6, r4 + line)
              << str(pair, r3[offset + 8 * half + 4 * line]);
      }
    };
    in_passes(keys_.depth / 4, blocks_, 4, r0, [&](int64_t count) {
      for (int64_t i = 0; i < 2 * count; ++i)
        put(code_.load((r1 + i % 2)[i / 2 * 4]), i % 2, i / 2 * 16);
      for (const Reg query : {r1, r2}) code_.add(query, 4 * count);
      code_.add(r3, 16 * count);
    });
    for (const int64_t line : {0, 1}) {
      if (keys_.depth % 4 != 0) put(last_bytes(r1 + line, keys_.depth), line, 0);
      code_ << str(r4 + line, starts_ + 4 * line)
            << str(code_.constant(INT32_MIN), greatest_ + 4 * line);
    }
    code_.fence();
  }

  // The sums of odd rows, and the greatest ones, are stored 256 times too high.
  void multiply(const StackedRows& matrix, bool finds_greatest) {
    code_.comment("r0 the lines, r1 the tile; r5 to r8 and r10 to r12 and lr, sums");
    const std::array<std::array<Reg, 4>, 2> sums{{{r5, r6, r7, r8}, {r10, r11, r12, lr}}};
    // A step is two columns.
    const auto steps = [&](int64_t count, bool starts) {
      for (int64_t step = 0; step < count; ++step) {
        const std::array lines{code_.load(r0[8 * step]), code_.load(r0[8 * step + 4])};
        for (int64_t line = 0; starts && step == 0 && line < 2; ++line)
          code_ << ldr(sums[line][2], starts_ + 4 * line);
        for (const int64_t pair : {0, 1}) {
          const Reg word = code_.load(r1[8 * step + 4 * pair]);
          for (const int64_t row : {2 * pair + 1, 2 * pair}) {
            if (row % 2 == 0) code_ << uxtb16(word, word);
            for (const int64_t line : {0, 1}) {
              const Reg before = sums[line][starts && step == 0 ? 2 : row];
              code_ << smlad(sums[line][row], word, lines[line], before);
            }
          }
        }
      }
    };
    const int64_t all = matrix.depth / 4 * 2 + std::min<int64_t>(matrix.depth % 4, 2);
    // The chip's cache must also hold the first step, and the end of a tile.
    const Unrolling limits{.other_bytes = 256};
    const int64_t each = code_.steps_per_pass(
        all - 1, blocks_ * matrix.tiles(), 5, [&] { steps(1, false); }, limits);
    const int64_t passes = all - 1 > each ? (all - 1) / each : 0;
    const int64_t moved = passes == 0 ? 0 : 8 * all;
    const auto pass = [&](int64_t count, bool starts) {
      steps(count, starts);
      for (const Reg pointer : {r0, r1}) code_.add(pointer, passes == 0 ? 0 : 8 * count);
    };
    code_ << ldr(r0, code_.load(head_)[kHeadScratch]);
    code_.add(r1, r0, matrix.start);
    code_.add(r2, r0, matrix.end());
    code_ << str(r2, tiles_end_);
    if (passes != 0) code_ << add(r2, r0, moved) << str(r2, lines_end_);
    code_.loop_while(ne, matrix.tiles(), [&] {
      pass(all - passes * each, true);
      if (passes != 0) {
        code_.loop_while(ne, passes, [&] {
          pass(each, false);
          code_ << cmp(r0, code_.load(lines_end_));
        });
        code_.add(r0, -moved);
      }
      const Reg end = code_.load(tiles_end_);
      for (const int64_t line : {0, 1}) {
        const Reg best = finds_greatest ? code_.load(greatest_ + 4 * line) : Reg{};
        for (int64_t row = 0; row < 4; ++row) {
          const Reg sum = sums[line][row];
          const Shifted scaled = sum.lsl(row % 2 == 0 ? 8 : 0);
          if (row % 2 != 0) code_ << sub(sum, sum, sums[line][row - 1]);
          code_ << str(sum, r1[matrix.sums_offset() - moved + 16 * line + 4 * row]);
          if (best) code_ << cmp(best, scaled) << when(lt, mov(best, scaled));
        }
        if (best) code_ << str(best, greatest_ + 4 * line);
      }
      code_.add(r1, matrix.tile_bytes() - moved);
      code_ << cmp(r1, end);
    });
  }

  // Goes through a line's sums with r1. `tile` gets those of one tile, and its index in the pass.
  // `move` follows each pass.
  void for_each_tile(const StackedRows& matrix, int64_t line, Reg scratch,
                     const std::function<void(std::span<const Reg>, int64_t)>& tile,
                     const std::function<void(int64_t)>& move) {
    const auto take = [&](int64_t rows, int64_t index) {
      std::vector<Reg> sums(rows);
      for (int64_t row = 0; row < rows; ++row)
        sums[row] = code_.load(r1[index * matrix.tile_bytes() + 4 * row]);
      tile(sums, index);
    };
    code_.add(r1, scratch, matrix.start + matrix.sums_offset() + 16 * line);
    const int64_t each = code_.steps_per_pass(
        matrix.rows / 4, blocks_, 3, [&] { take(4, 0); }, 4000 / matrix.tile_bytes() - 1);
    const int64_t passes = matrix.rows / 4 / each;
    code_.count_down(lr, passes, [&] {
      for (int64_t i = 0; i < each; ++i) take(4, i);
      code_.add(r1, each * matrix.tile_bytes());
      move(each);
    });
    for (int64_t row = 0, left = matrix.rows - 4 * each * passes; row < left; row += 4)
      take(std::min<int64_t>(left - row, 4), row / 4);
  }

  void weigh(int64_t line) {
    code_.comment("r0 weights, r2 powers, r8 the greatest, r10 twice the slope, r11 two totals");
    code_ << ldr(r1, head_) << ldr(r8, greatest_ + 4 * line) << ldr(r0, r1[kHeadScratch])
          << ldr(r2, r1[kHeadPowers]) << ldr(r10, r1[kHeadSlope]) << lsl(r10, r10, 1)
          << mov(r11, 0);
    const auto tile = [&](std::span<const Reg> x, int64_t index) {
      for (size_t i = 0; i < x.size(); ++i) {
        code_ << sub(x[i], r8, x[i].lsl(i % 2 == 0 ? 8 : 0)) << smmulr(x[i], x[i], r10)
              << usat(x[i], 8, x[i]) << ldrb(x[i], r2[x[i]]);
      }
      for (size_t i = 0; i < std::min<size_t>(x.size(), 2); ++i) {
        if (i + 2 < x.size()) code_ << orr(x[i], x[i], x[i + 2].lsl(16));
        code_ << add(r11, r11, x[i]) << str(x[i], r0[16 * index + 8 * i + 4 * line]);
      }
    };
    for_each_tile(keys_, line, r0, tile, [&](int64_t tiles) { code_.add(r0, 16 * tiles); });
    code_ << add(r11, r11, r11.lsl(16)) << lsr(r11, r11, 16) << rsb(r11, r11, 0) << lsl(r11, r11, 7)
          << str(r11, starts_ + 4 * line);
    code_.fence();
  }

  // As normalize() in device/attention/steps.h, and then the outputs.
  void rescale(int64_t line) {
    code_.comment("r0 the output, r7 its shift, r8 its offset, r10 factor, r11 unit, r12 bias");
    code_ << ldr(r1, head_) << ldr(r12, starts_ + 4 * line) << ldr(r0, r1[kHeadOutput])
          << ldr(r2, r1[kHeadScratch]) << ldr(r3, r1[kHeadValueZero]) << ldr(r7, r1[kHeadShift])
          << ldr(r8, r1[kHeadOffset]) << ldr(r10, r1[kHeadMantissa]);
    if (line == 1) {
      code_ << cmp(code_.load(r1[kHeadLines]), 1)
            << when(ne, add(r0, r0, code_.constant(shape_.output_stride)));
    }
    // The start is -128 times the total.
    code_ << rsb(r12, r12, 0) << clz(r4, r12) << lsl(r12, r12, r4) << lsr(r5, r12, 16)
          << udiv(r10, r10, r5) << lsl(r10, r10, 15) << sub(r4, r4, 2) << mov(r11, 1)
          << lsl(r11, r11, r4) << lsr(r12, r12, 9) << rsb(r3, r3, 0) << mul(r12, r12, r3);
    const auto tile = [&](std::span<const Reg> sums, int64_t index) {
      for (int64_t row = 0; const Reg x : sums) {
        if (row % 2 != 0) code_ << asr(x, x, 8);
        code_ << mla(x, x, r11, r12) << smmlar(x, x, r10, r8) << asr(x, x, r7) << ssat(x, 8, x)
              << strb(x, r0[4 * index + row++]);
      }
    };
    for_each_tile(values_, line, r2, tile, [&](int64_t tiles) { code_.add(r0, 4 * tiles); });
    code_.fence();
  }

  const HeadShape& shape_;
  Code code_;
  // The lines come first.
  StackedRows keys_{shape_.keys, 4 * round_up(std::max(shape_.keys.depth, shape_.keys.rows), 4)};
  StackedRows values_{shape_.values, keys_.end()};
  int64_t blocks_ = shape_.heads * ceil_div(shape_.queries, 2);
  const Mem head_ = code_.slot(), starts_ = code_.slot(2), greatest_ = code_.slot(2),
            tiles_end_ = code_.slot(), lines_end_ = code_.slot();
};

}  // namespace

std::optional<Blocks> dsp_blocks(const Target& target, const HeadShape& shape) {
  // Rows are read in words, and 256 times a sum fits in one, as does twice the slope.
  const auto fits = [](const HeadMatrix& matrix) {
    return matrix.depth >= 4 && matrix.depth <= 256;
  };
  if (shape.dtype != DType::Int8 || !fits(shape.keys) || !fits(shape.values) ||
      shape.slope >= 1 << 30)
    return std::nullopt;
  return DspBlocks(target, shape).write();
}

}  // namespace thimble::attention
