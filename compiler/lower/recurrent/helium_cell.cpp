#include "compiler/lower/recurrent/helium_cell.h"

#include "compiler/lower/assembly.h"
#include "compiler/lower/immediates.h"
#include "compiler/ops/lstm.h"

namespace thimble {
namespace {

// r0 scratch and then h, r1 the table, r2 y, r10 one, r11 y's zero point, r12 its multiplier.
// LSTM: r3-r6 the gates, r7 c, r8 its limit. GRU: r3-r5 the gates from x, r6-r8 those from h.
// q0 the argument of a function, q1-q2 its temporaries, q3-q5 results; q6 and q7 are constants.
class HeliumCellWriter {
 public:
  explicit HeliumCellWriter(const CellShape& cell) : cell_(cell) {}

  Routine write() {
    const bool lstm = cell_.gates == Lstm::kGates;
    a_("push {{r4-r11, lr}}");
    a_("vpush {{d8-d15}}");
    for (int i = 0; i < (lstm ? 5 : 6); ++i) point(3 + i, (lstm ? cell_.gates : 0) + i);
    point(0, 2 * cell_.gates + 1);
    if (lstm) set_constant(a_, "r8", cell_.limit);
    set_constant(a_, "r10", 6 * recurrent::kOne);
    a_("vdup.32 q7, r10");
    a_("vmov.i32 q6, #0x1ff");
    set_constant(a_, "r10", recurrent::kOne);
    set_constant(a_, "r11", cell_.output.zero_point());
    set_constant(a_, "r12", cell_.to_output.multiplier);
    set_constant(a_, "lr", cell_.hidden);
    a_("dlstp.32 lr, lr");
    const int loop = a_.here();
    if (lstm) {
      lstm_step();
    } else {
      gru_step();
    }
    put();
    a_("letp lr, {}b", loop);
    a_("vpop {{d8-d15}}");
    a_("pop {{r4-r11, pc}}");
    return {lstm ? "lstm_cell" : "gru_cell", "scalar::recurrent::Update", a_.text()};
  }

 private:
  void point(int reg, int64_t strides) {
    set_constant(a_, "lr", 4 * strides * cell_.stride);
    a_("add r{}, r0, lr", reg);
  }

  void next(int vector, int pointer) { a_("vldrw.u32 q{}, [r{}], #16", vector, pointer); }

  void tanh(int result) {
    a_("vabs.s32 q1, q0");
    a_("vmin.u32 q1, q1, q7");
    a_("vshr.u32 q2, q1, #9");
    a_("vand q1, q1, q6");
    a_("vldrw.u32 q{}, [r1, q2, uxtw #2]", result);
    a_("vmullb.u16 q1, q1, q{}", result);
    a_("vshr.u32 q{0}, q{0}, #16", result);
    a_("vrshr.u32 q1, q1, #9");
    a_("vadd.i32 q{0}, q{0}, q1", result);
    a_("vpt.s32 lt, q0, zr");
    a_("vnegt.s32 q{0}, q{0}", result);
  }

  // value * sigmoid(2 * q0)
  void gated(int result, int value) {
    tanh(result);
    a_("vadd.i32 q{0}, q{0}, r10", result);
    a_("vshl.i32 q{0}, q{0}, #14", result);
    a_("vshl.i32 q1, q{}, #1", value);
    a_("vqrdmulh.s32 q{0}, q{0}, q1", result);
  }

  // Each leaves the new h in q4.
  void lstm_step() {
    next(0, 5);
    tanh(3);
    next(0, 3);
    gated(4, 3);
    next(0, 4);
    a_("vldrw.u32 q3, [r7]");
    gated(5, 3);
    a_("vdup.32 q1, r8");
    a_("vadd.i32 q0, q4, q5");
    a_("vmin.s32 q0, q0, q1");
    a_("vneg.s32 q1, q1");
    a_("vmax.s32 q0, q0, q1");
    a_("vstrw.32 q0, [r7], #16");
    tanh(3);
    next(0, 6);
    gated(4, 3);
  }

  void gru_step() {
    const auto gate = [&](int index) {
      next(0, 3 + index);
      next(1, 6 + index);
      a_("vadd.i32 q0, q0, q1");
    };
    gate(0);
    next(3, 8);
    gated(4, 3);
    next(0, 5);
    a_("vadd.i32 q0, q0, q4");
    tanh(5);
    a_("vldrh.s32 q3, [r0]");
    if (cell_.headroom > 0) a_("vshl.i32 q3, q3, #{}", cell_.headroom);
    a_("vsub.i32 q3, q3, q5");
    gate(1);
    gated(4, 3);
    a_("vadd.i32 q4, q4, q5");
  }

  void put() {
    if (cell_.headroom > 0) a_("vrshr.s32 q4, q4, #{}", cell_.headroom);
    a_("vqmovnb.s32 q4, q4");
    a_("vmovlb.s16 q4, q4");
    a_("vstrh.32 q4, [r0], #8");
    if (cell_.to_output.shift > 0) a_("vqshl.s32 q4, q4, #{}", cell_.to_output.shift);
    a_("vqrdmulh.s32 q4, q4, r12");
    a_("vadd.i32 q4, q4, r11");
    a_("vqmovnb.s32 q4, q4");
    if (cell_.output.dtype == DType::Int8) {
      a_("vqmovnb.s16 q4, q4");
      a_("vstrb.32 q4, [r2], #4");
    } else {
      a_("vstrh.32 q4, [r2], #8");
    }
  }

  const CellShape& cell_;
  Assembly a_;
};

}  // namespace

Routine helium_cell(const CellShape& cell) { return HeliumCellWriter(cell).write(); }

}  // namespace thimble
