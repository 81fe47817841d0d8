#include "compiler/lower/recurrent/projections.h"

#include <cstdlib>

#include "compiler/lower/assembly.h"
#include "compiler/lower/immediates.h"

namespace thimble {
namespace {

constexpr const char* kProjectType = "scalar::recurrent::Project";

double products_cost(const GateRows& rows, int64_t depth, double per_product, double per_row) {
  return static_cast<double>(rows.rows()) * (static_cast<double>(depth) * per_product + per_row);
}

// For each group of rows: for each `chunk` columns, those of every row in the order of `columns`;
// then the rows' multipliers, times `factor`.
Array interleaved(const GateRows& rows, const std::vector<int64_t>& columns, int32_t factor) {
  PackedStream stream;
  for (int64_t first = 0; first < rows.rows(); first += kRecurrentRowGroup) {
    for (int64_t start = 0; start < rows.depth; start += std::ssize(columns)) {
      for (int64_t row = first; row < first + kRecurrentRowGroup; ++row) {
        for (const int64_t column : columns) stream.put(rows.at(row, start + column));
      }
    }
    for (int64_t row = first; row < first + kRecurrentRowGroup; ++row) {
      stream.put(rows.multipliers[row] * factor);
    }
  }
  return stream.array();
}

PackedProjection portable_projection(const GateRows& rows) {
  return {{{"rows", rows.rows()},
           {"depth", rows.depth},
           {"shift", rows.shift},
           {"weights", table(rows.weights)},
           {"multipliers", table(rows.multipliers)}},
          products_cost(rows, rows.depth, 11, 50)};
}

// r0 weights, r1 vector, r2 its element, r3 a product, r4-r7 sums; r8 the output, r9 the vector's
// start, r10 each sum's start, r11 the end of the output, r12 that of the vector.
Routine armv6m_row_sums(int64_t rows, int64_t depth) {
  Assembly a;
  const auto offset_from = [&](std::string_view target, std::string_view base, int64_t bytes) {
    a("movs r4, #{}", bytes >> 16);
    for (const int shift : {8, 0}) {
      a("lsls r4, r4, #8");
      a("adds r4, #{}", bytes >> shift & 0xFF);
    }
    a("adds r4, r4, {}", base);
    a("mov {}, r4", target);
  };
  a("push {{r4-r7, lr}}");
  for (int i = 0; i < 4; ++i) a("mov r{}, r{}", 4 + i, 8 + i);
  a("push {{r4-r7}}");
  a("mov r8, r3");
  a("mov r9, r1");
  a("mov r10, r2");
  offset_from("r11", "r3", 4 * rows);
  offset_from("r12", "r1", 2 * depth);
  const int group = a.here();
  a("mov r1, r9");
  for (int row = 0; row < kRecurrentRowGroup; ++row) a("mov r{}, r10", 4 + row);
  const int columns = a.here();
  const int64_t unrolled = depth % 8 == 0 ? 8 : 4;
  for (int64_t column = 0; column < unrolled; ++column) {
    a("ldrh r2, [r1, #{}]", 2 * column);
    a("sxth r2, r2");
    for (int row = 0; row < kRecurrentRowGroup; ++row) {
      a("ldrb r3, [r0, #{}]", kRecurrentRowGroup * column + row);
      a("muls r3, r2, r3");
      a("adds r{0}, r{0}, r3", 4 + row);
    }
  }
  a("adds r0, #{}", kRecurrentRowGroup * unrolled);
  a("adds r1, #{}", 2 * unrolled);
  a("cmp r1, r12");
  a("bne {}b", columns);
  a("mov r3, r8");
  a("stmia r3!, {{r4-r7}}");
  a("mov r8, r3");
  a("cmp r3, r11");
  const int done = a.new_label();
  a("beq {}f", done);
  a("b {}b", group);
  a.place(done);
  a("pop {{r4-r7}}");
  for (int i = 0; i < 4; ++i) a("mov r{}, r{}", 8 + i, 4 + i);
  a("pop {{r4-r7, pc}}");
  return {"row_sums", "armv6m::RowSums", a.text()};
}

PackedProjection armv6m_projection(const GateRows& rows) {
  const int64_t depth = round_up(rows.depth, 4);
  PackedStream stream;
  for (int64_t first = 0; first < rows.rows(); first += kRecurrentRowGroup) {
    for (int64_t column = 0; column < depth; ++column) {
      for (int64_t row = first; row < first + kRecurrentRowGroup; ++row) {
        stream.put(static_cast<uint8_t>(rows.at(row, column) + 128));
      }
    }
  }
  return {{{"rows", rows.rows()},
           {"depth", depth},
           {"shift", rows.shift},
           {"weights", stream.array()},
           {"multipliers", table(rows.multipliers)},
           {"row_sums", armv6m_row_sums(rows.rows(), depth)}},
          products_cost(rows, depth, 4.9, 55)};
}

// r0 weights, r1 vector, r2 addend, r3 output, r4-r7 sums, r8-r9 four elements of the vector,
// r10-r11 weights of two rows, r12 two of them widened, lr the chunks left; [sp] the groups left.
Routine dsp_project(int64_t rows, int64_t chunks, int shift) {
  constexpr int64_t kUnrolled = 8;
  Assembly a;
  const auto multiply = [&](int64_t count, bool starts) {
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      a("ldr r8, [r1, #{}]", 8 * chunk);
      a("ldr r9, [r1, #{}]", 8 * chunk + 4);
      for (int pair = 0; pair < kRecurrentRowGroup; pair += 2) {
        for (int i = 0; i < 2; ++i) a("ldr r{}, [r0, #{}]", 10 + i, 16 * chunk + 4 * (pair + i));
        for (int i = 0; i < 2; ++i) {
          a("sxtb16 r12, r{}", 10 + i);
          a("sxtb16 r{0}, r{0}, ror #8", 10 + i);
          if (starts && chunk == 0) {
            a("smuad r{}, r12, r8", 4 + pair + i);
          } else {
            a("smlad r{0}, r12, r8, r{0}", 4 + pair + i);
          }
          a("smlad r{0}, r{1}, r9, r{0}", 4 + pair + i, 10 + i);
        }
      }
    }
    a("add r0, r0, #{}", 16 * count);
  };
  a("push {{r3-r11, lr}}");
  set_constant(a, "lr", rows / kRecurrentRowGroup);
  const int group = a.here();
  a("str lr, [sp]");
  const int64_t head = (chunks - 1) % kUnrolled + 1;
  multiply(head, true);
  if (chunks > head) {
    a("add r1, r1, #{}", 8 * head);
    set_constant(a, "lr", (chunks - head) / kUnrolled);
    const int columns = a.here();
    multiply(kUnrolled, false);
    a("add r1, r1, #{}", 8 * kUnrolled);
    a("subs lr, lr, #1");
    a("bne {}b", columns);
    set_constant(a, "r12", 8 * chunks);
    a("sub r1, r1, r12");
  }
  a("ldm r0!, {{r8-r11}}");
  for (int pair = 0; pair < kRecurrentRowGroup; pair += 2) {
    a("ldm r2!, {{r12, lr}}");
    for (int row = pair; row < pair + 2; ++row) {
      if (shift > 0) a("lsl r{0}, r{0}, #{1}", 4 + row, shift);
      a("smmlar r{0}, r{0}, r{1}, {2}", 4 + row, 8 + row, row == pair ? "r12" : "lr");
    }
  }
  a("ldr lr, [sp]");
  a("stm r3!, {{r4-r7}}");
  a("subs lr, lr, #1");
  a("bne {}b", group);
  a("pop {{r3-r11, pc}}");
  return {"project", kProjectType, a.text()};
}

PackedProjection dsp_projection(const GateRows& rows) {
  THIMBLE_ASSERT(!rows.can_saturate());
  // sxtb16 takes bytes 0 and 2, and smmlar divides by 2^32.
  return {{{"weights", interleaved(rows, {0, 2, 1, 3}, 2)},
           {"project", dsp_project(rows.rows(), ceil_div(rows.depth, 4), rows.shift)}},
          products_cost(rows, round_up(rows.depth, 4), 1.55, 8)};
}

// r0 weights, r1 vector, r2 addend, r3 output, r4 r6 r8 r10 sums, r5 the groups left, r7 walks the
// vector; q0-q1 weights, and from q2 on the vector: all of it if it fits, else eight elements.
Routine helium_project(int64_t rows, int64_t chunks, int shift) {
  const bool resident = chunks <= 6;
  const bool saves = resident && chunks > 2;
  Assembly a;
  const auto multiply = [&](int64_t vector, bool starts) {
    if (!resident) a("vldrh.u16 q{}, [r7], #16", vector);
    for (int row = 0; row < kRecurrentRowGroup; ++row) {
      a("vldrb.s16 q{}, [r0], #8", row % 2);
      a("{}.s16 r{}, q{}, q{}", starts ? "vmlav" : "vmlava", 4 + 2 * row, row % 2, vector);
    }
  };
  a("push {{r4-r8, r10, lr}}");
  if (saves) a("vpush {{d8-d15}}");
  for (int64_t i = 0; resident && i < chunks; ++i) a("vldrh.u16 q{}, [r1, #{}]", 2 + i, 16 * i);
  set_constant(a, resident ? "lr" : "r5", rows / kRecurrentRowGroup);
  if (resident) a("dls lr, lr");
  const int group = a.here();
  if (resident) {
    for (int64_t i = 0; i < chunks; ++i) multiply(2 + i, i == 0);
  } else {
    a("mov r7, r1");
    set_constant(a, "lr", chunks - 1);
    multiply(2, true);
    a("dls lr, lr");
    const int columns = a.here();
    multiply(2, false);
    a("le lr, {}b", columns);
  }
  a("vmov q0[2], q0[0], r4, r8");
  a("vldrw.u32 q1, [r0], #16");
  a("vmov q0[3], q0[1], r6, r10");
  if (shift > 0) a("vqshl.s32 q0, q0, #{}", shift);
  a("vqrdmulh.s32 q0, q0, q1");
  a("vldrw.u32 q1, [r2], #16");
  a("vadd.i32 q0, q0, q1");
  a("vstrw.32 q0, [r3], #16");
  if (resident) {
    a("le lr, {}b", group);
  } else {
    a("subs r5, r5, #1");
    a("bne {}b", group);
  }
  if (saves) a("vpop {{d8-d15}}");
  a("pop {{r4-r8, r10, pc}}");
  return {"project", kProjectType, a.text()};
}

PackedProjection helium_projection(const GateRows& rows) {
  return {{{"weights", interleaved(rows, {0, 1, 2, 3, 4, 5, 6, 7}, 1)},
           {"project", helium_project(rows.rows(), ceil_div(rows.depth, 8), rows.shift)}},
          products_cost(rows, round_up(rows.depth, 8), 0.3, 3.5)};
}

}  // namespace

bool GateRows::can_saturate() const {
  for (int64_t row = 0; row < rows(); ++row) {
    int64_t total = 0;
    for (int64_t column = 0; column < depth; ++column) total += std::abs(at(row, column));
    if (total * vector_reach > INT32_MAX >> shift) return true;
  }
  return false;
}

std::string_view projection_type(InstructionSet set) {
  if (set == InstructionSet::Portable) return "scalar::recurrent::Projection";
  return set == InstructionSet::Armv6M ? "armv6m::RecurrentProjection"
                                       : "scalar::recurrent::RoutineProjection";
}

PackedProjection pack_projection(const GateRows& rows, InstructionSet set) {
  switch (set) {
    case InstructionSet::Portable:
      return portable_projection(rows);
    case InstructionSet::Armv6M:
      return armv6m_projection(rows);
    case InstructionSet::Dsp:
      return dsp_projection(rows);
    case InstructionSet::Helium:
      return helium_projection(rows);
  }
  internal_error("unknown instruction set");
}

}  // namespace thimble
