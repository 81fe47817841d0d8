#include "compiler/lower/tflite/rescaled_rows.h"

#include "compiler/lower/assembly.h"
#include "compiler/lower/fields.h"
#include "compiler/lower/immediates.h"

namespace thimble {
namespace {

constexpr int64_t kGroup = RescaledRows::kGroup;

int64_t group_count(const RescaledRows& rows) { return ceil_div(std::ssize(rows.bias), kGroup); }
int64_t depth_of(const RescaledRows& rows) { return rows.weights.shape()[1]; }

int64_t bias_at(const RescaledRows& rows, int64_t row) {
  return row < std::ssize(rows.bias) ? rows.bias[row] : 0;
}

// For each run of columns, those of every row of the group, in the order of `columns`.
void put_group(PackedStream& stream, const RescaledRows& rows, int64_t group,
               const std::vector<int64_t>& columns) {
  const int64_t depth = depth_of(rows);
  const std::span<const int8_t> weights = rows.weights.values<int8_t>();
  for (int64_t start = 0; start < depth; start += std::ssize(columns)) {
    for (int64_t row = group * kGroup; row < (group + 1) * kGroup; ++row) {
      for (const int64_t column : columns) {
        const bool exists = row < std::ssize(rows.bias) && start + column < depth;
        stream.put(exists ? weights[row * depth + start + column] : int8_t{0});
      }
    }
  }
}

// Each group's biases, then its weights.
Array with_groups(PackedStream stream, const RescaledRows& rows,
                  const std::vector<int64_t>& columns) {
  for (int64_t group = 0; group < group_count(rows); ++group) {
    for (int64_t i = 0; i < kGroup; ++i) {
      stream.put(static_cast<int32_t>(bias_at(rows, group * kGroup + i)));
    }
    put_group(stream, rows, group, columns);
  }
  return stream.array();
}

Fields lane_multipliers(const RescaledRows& rows) {
  const bool wide = rows.vector.dtype == DType::Int16;
  Fields fields;
  for (const Multiplier& m : rows.multipliers) {
    fields.push_back({"", multiplier_fields({wide ? m.short_mantissa() : m.mantissa, m.exponent})});
  }
  return fields;
}

double cost(const RescaledRows& rows, int64_t chunk, double per_product, double per_row) {
  return static_cast<double>(group_count(rows) * kGroup) *
         (static_cast<double>(round_up(depth_of(rows), chunk)) * per_product + per_row);
}

// Writes body(count) for all of `chunks`: unrolled, and in a loop on lr if they are many.
template <typename Body>
void repeat_chunks(Assembly& a, int64_t chunks, const Body& body) {
  constexpr int64_t kUnrolled = 8;
  if (chunks >= 2 * kUnrolled) {
    set_constant(a, "lr", chunks / kUnrolled);
    const int top = a.here();
    body(kUnrolled);
    a("subs lr, lr, #1");
    a("bne {}b", top);
    chunks %= kUnrolled;
  }
  body(chunks);
}

PackedRows portable_rows(const RescaledRows& rows) {
  const bool wide = rows.vector.dtype == DType::Int16;
  PackedStream weights;
  std::vector<int64_t> bias = rows.bias;
  bias.resize(group_count(rows) * kGroup);
  for (int64_t group = 0; group < group_count(rows); ++group) put_group(weights, rows, group, {0});
  return {fmt::format("scalar::RescaledRows<{}>", wide ? "int64_t" : "int32_t"),
          {{"groups", group_count(rows)},
           {"depth", depth_of(rows)},
           {"weights", weights.array()},
           {"bias", wide ? table(bias) : table(std::vector<int32_t>(bias.begin(), bias.end()))},
           {"multipliers", lane_multipliers(rows)}},
          0,
          cost(rows, 1, 5, 30)};
}

// r0 the stream, r1 the vector, r2 the sums' place, r3 the groups left, r4-r7 sums, r8-r9 four
// elements of the vector, r10-r11 weights of two rows, r12 two of them widened.
Routine dsp_raw_sums(int64_t groups, int64_t chunks) {
  Assembly a;
  a("push {{r4-r11, lr}}");
  set_constant(a, "r3", groups);
  const int group = a.here();
  a("ldm r0!, {{r4-r7}}");
  repeat_chunks(a, chunks, [&](int64_t count) {
    for (int64_t half = 0; half < 2 * count; ++half) {
      if (half % 2 == 0) a("ldm r1!, {{r8, r9}}");
      a("ldm r0!, {{r10, r11}}");
      for (int64_t i = 0; i < 2; ++i) {
        const int64_t sum = 4 + half % 2 * 2 + i;
        a("sxtb16 r12, r{}", 10 + i);
        a("sxtb16 r{0}, r{0}, ror #8", 10 + i);
        a("smlad r{0}, r12, r8, r{0}", sum);
        a("smlad r{0}, r{1}, r9, r{0}", sum, 10 + i);
      }
    }
  });
  set_constant(a, "r12", 8 * chunks);
  a("sub r1, r1, r12");
  a("stm r2!, {{r4-r7}}");
  a("subs r3, r3, #1");
  a("bne {}b", group);
  a("pop {{r4-r11, pc}}");
  return {"raw_row_sums", "dsp::RawRowSums", a.text()};
}

PackedRows dsp_rows(const RescaledRows& rows) {
  const int64_t chunks = ceil_div(depth_of(rows), 4);
  return {"dsp::RescaledRows",
          {{"groups", group_count(rows)},
           {"depth", depth_of(rows)},
           {"stream", with_groups({}, rows, {0, 2, 1, 3})},  // sxtb16 takes bytes 0 and 2
           {"sum_rows", dsp_raw_sums(group_count(rows), chunks)},
           {"multipliers", lane_multipliers(rows)}},
          8 * chunks,
          cost(rows, 4, 1.6, 22)};
}

// r0 the stream, r1 the vector, r2 the results, r3 the groups left, r4 r6 r8 r10 sums, r7 walks the
// vector; q0-q1 weights, q2 the vector, q3 its last partial chunk, q4-q6 each lane's left shift,
// mantissa and right shift (negated).
Routine helium_rescale(int64_t groups, int64_t depth) {
  Assembly a;
  const auto multiply = [&](int vector) {
    for (int row = 0; row < kGroup; ++row) {
      a("vldrb.u8 q{}, [r0], #16", row % 2);
      a("vmlava.s8 r{}, q{}, q{}", 4 + 2 * row, row % 2, vector);
    }
  };
  a("push {{r4, r6-r8, r10, lr}}");
  a("vpush {{d8-d13}}");
  for (int q = 4; q <= 6; ++q) a("vldrw.u32 q{}, [r0], #16", q);
  if (depth % 16 != 0) {
    set_constant(a, "r7", depth / 16 * 16);
    a("add r7, r7, r1");
    a("movs r3, #{}", depth % 16);
    a("vctp.8 r3");
    a("vpst");
    a("vldrbt.u8 q3, [r7]");
  }
  set_constant(a, "r3", groups);
  const int group = a.here();
  a("ldm r0!, {{r4, r6, r8, r10}}");
  a("mov r7, r1");
  repeat_chunks(a, depth / 16, [&](int64_t count) {
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      a("vldrb.u8 q2, [r7], #16");
      multiply(2);
    }
  });
  if (depth % 16 != 0) multiply(3);
  a("vmov q0[2], q0[0], r4, r8");
  a("vmov q0[3], q0[1], r6, r10");
  a("vshl.s32 q0, q0, q4");
  a("vqrdmulh.s32 q0, q0, q5");
  a.comment("one less where a negative value is shifted, so that its ties round away from zero");
  a("vand q1, q0, q6");
  a("vshr.s32 q1, q1, #31");
  a("vqadd.s32 q0, q0, q1");
  a("vrshl.s32 q0, q0, q6");
  a("vstrw.32 q0, [r2], #16");
  a("subs r3, r3, #1");
  a("bne {}b", group);
  a("vpop {{d8-d13}}");
  a("pop {{r4, r6-r8, r10, pc}}");
  return {"rescale_rows", "helium::RescaleRows", a.text()};
}

PackedRows helium_rows(const RescaledRows& rows) {
  PackedStream stream;
  for (const Multiplier& m : rows.multipliers) stream.put(int32_t{std::max(m.exponent, 0)});
  for (const Multiplier& m : rows.multipliers) stream.put(m.mantissa);
  for (const Multiplier& m : rows.multipliers) stream.put(int32_t{std::min(m.exponent, 0)});
  const Permutation lanes = identity_permutation(16);
  return {"helium::RescaledRows",
          {{"stream", with_groups(std::move(stream), rows, {lanes.begin(), lanes.end()})},
           {"routine", helium_rescale(group_count(rows), depth_of(rows))}},
          0,
          cost(rows, 16, 0.16, 6)};
}

}  // namespace

PackedRows pack_rescaled_rows(const RescaledRows& rows, InstructionSet set) {
  if (set == InstructionSet::Portable) return portable_rows(rows);
  THIMBLE_ASSERT(rows.vector.dtype == DType::Int8);
  return set == InstructionSet::Helium ? helium_rows(rows) : dsp_rows(rows);
}

}  // namespace thimble
