// The routines of device/attention/pairs.h. A line's word is a0 - 2^16 a1 and a row's w1 - 2^16 w0,
// so the upper half of their product is -(a0 w0 + a1 w1), less a borrow that `adcs` returns. Four
// columns of two rows take 21 cycles.

#include "compiler/lower/arithmetic/lanes/writer.h"
#include "compiler/lower/attention/blocks.h"
#include "compiler/lower/costs.h"
#include "compiler/ops/attention.h"

namespace thimble::attention {
namespace {

// What the C++ does for two codes that it packs, for a row of those, for an output, and for a
// query.
constexpr Operations kPackedPair{.plain = 10, .loads = 2, .stores = 1, .branches = 1};
constexpr Operations kPackedRow{
    .plain = 20, .loads = 8, .stores = 1, .multiplies = 2, .branches = 3};
constexpr Operations kPairedOutput{
    .plain = 16, .loads = 4, .stores = 1, .multiplies = 3, .branches = 2};
constexpr Operations kPairedLine{
    .plain = 50, .loads = 25, .stores = 6, .multiplies = 3, .divides = 1, .branches = 8};

struct PairedRows : HeadMatrix {
  int64_t start;  // in words

  int64_t pairs() const { return ceil_div(depth, 2); }
  int64_t tiles() const { return ceil_div(rows, 2); }
  int64_t tile_words() const { return 2 * pairs() + 2; }
  int64_t end() const { return start + tiles() * tile_words(); }
  Fields fields(const Routine& multiply) const {
    return {{"rows", rows},
            {"depth", depth},
            {"row_stride", row_stride},
            {"start", start},
            {"tile_words", tile_words()},
            {"multiply", multiply}};
  }
};

Routine multiply_pairs(const Target& target, const PairedRows& matrix, int64_t runs,
                       bool finds_least) {
  Code code(
      target,
      "r0 the line, r1 the tiles, r2 and r3 of the line, r4 and r5 of rows, r6 and r7 sums; r8 "
      "the least, r10 the tiles' end, r12 the line's, lr its start");
  const auto step = [&](int64_t words) {
    code << ldm(r0, consecutive(r2, words));
    for (int64_t word = 0; word < words; ++word) {
      code << ldm(r1, {r4, r5});
      for (const int row : {0, 1}) {
        code << muls(r4 + row, r2 + word, r4 + row) << asrs(r4 + row, r4 + row, 16)
             << adcs(r6 + row, r6 + row, r4 + row);
      }
    }
  };
  const int64_t steps = matrix.pairs() / 2;
  const int64_t each = code.steps_per_pass(steps, runs * matrix.tiles(), 1, [&] { step(2); });
  const int64_t passes = steps > each ? steps / each : 0;
  code << mov(lr, r0);
  code.add(r2, r1, 4 * matrix.tiles() * matrix.tile_words());
  code << mov(r10, r2);
  if (passes != 0) {
    code.add(r2, r0, 8 * passes * each);
    code << mov(r12, r2);
  }
  if (finds_least) code << mov(r8, code.constant(INT32_MAX));
  code.loop_while(ne, matrix.tiles(), [&] {
    code << mov(r0, lr) << movs(r6, 0) << movs(r7, 0);
    if (passes != 0) {
      code.loop_while(ne, passes, [&] {
        for (int64_t i = 0; i < each; ++i) step(2);
        code << cmp(r0, r12);
      });
    }
    for (int64_t left = matrix.pairs() - 2 * passes * each; left > 0; left -= 2)
      step(std::min<int64_t>(left, 2));
    for (int row = 0; finds_least && row < 2; ++row) lanes::choose(code, false, 32, r8, r6 + row);
    code << stm(r1, {r6, r7}) << cmp(r1, r10);
  });
  if (finds_least) {
    code << mov(r0, r8);
    code.returns_value();
  }
  return code.finish("multiply_pairs", "attention::MultiplyPairs");
}

Routine weigh_pairs(const Target& target, const PairedRows& keys) {
  Code code(
      target,
      "r0 the tiles, r1 the line, r2 the total, r3 powers, r4 and r5 weights, r6 the slope, r7 "
      "centres two weights; r8 the last sum that counts, r10 the first index, r12 the line's end");
  const auto scaling = [](HeadField field) { return r3[field - kHeadPowers]; };
  const int shift = Attention::index_shift(DType::Int8);
  code << ldr(r4, scaling(kHeadLimit)) << ldr(r6, scaling(kHeadSlope))
       << ldr(r3, scaling(kHeadPowers)) << adds(r4, r4, r2) << mov(r8, r4) << muls(r2, r6, r2);
  code.set(r4, 1 << (shift - 1));
  code << subs(r4, r4, r2) << mov(r10, r4) << movs(r2, 0);
  code.add(r4, r1, 4 * (keys.rows / 2));
  code << mov(r12, r4);
  code.set(r7, (128 << 16) - 128);
  const auto tile = [&](int rows) {
    code.add(r0, 8 * keys.pairs(), r4);
    code << ldm(r0, {r4, r5});
    for (int row = 0; row < rows; ++row) {
      const Reg x = r4 + row;
      lanes::choose(code, false, 32, x, r8);
      code << muls(x, r6, x) << add(x, x, r10) << lsrs(x, x, shift) << ldrb(x, r3[x])
           << adds(r2, r2, x);
    }
    if (rows == 2) code << lsls(r5, r5, 16) << subs(r4, r4, r5);
    code << (rows == 2 ? adds(r4, r4, r7) : subs(r4, r4, 128)) << stm(r1, {r4});
  };
  if (keys.rows > 1) {
    code.loop_while(ne, keys.rows / 2, [&] {
      tile(2);
      code << cmp(r1, r12);
    });
  }
  if (keys.rows % 2 != 0) tile(1);
  code << mov(r0, r2);
  code.returns_value();
  return code.finish("weigh_pairs", "attention::WeighPairs");
}

}  // namespace

std::optional<Blocks> armv6m_blocks(const Target& target, const HeadShape& shape) {
  if (shape.dtype != DType::Int8) return std::nullopt;
  const PairedRows keys{shape.keys, ceil_div(std::max(shape.keys.depth, shape.keys.rows), 2)};
  const PairedRows values{shape.values, keys.end()};
  const int64_t runs = shape.heads * shape.queries;
  const Routine scores = multiply_pairs(target, keys, runs, true);
  const Routine weights = weigh_pairs(target, keys);
  const Routine sums = multiply_pairs(target, values, runs, false);
  const double pair = compiled_cycles(target, kPackedPair);
  double packing = 0;
  for (const PairedRows& matrix : {keys, values})
    packing += 2 * matrix.tiles() * (matrix.pairs() * pair + compiled_cycles(target, kPackedRow));
  const double line = scores.cycles() + weights.cycles() + sums.cycles() + keys.pairs() * pair +
                      values.rows * compiled_cycles(target, kPairedOutput) +
                      compiled_cycles(target, kPairedLine);
  return Blocks{Fields{{"keys", keys.fields(scores)},
                       {"values", values.fields(sums)},
                       {"totals_start", values.end()},
                       {"query_stride", shape.query_stride},
                       {"output_stride", shape.output_stride},
                       {"weigh", weights}},
                [=](int64_t queries) { return packing + queries * line; },
                4 * (values.end() + 2 * values.tiles()), "thimble::attention::PairedHead",
                "attention/pairs.h"};
}

}  // namespace thimble::attention
