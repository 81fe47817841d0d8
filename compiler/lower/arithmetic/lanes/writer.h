#pragma once

// What the writers of loops share: the order of a body's steps, how long their values live, where
// the streams point, and the loop over runs.

#include <bit>
#include <cmath>
#include <map>

#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/machine/code.h"

namespace thimble::lanes {

using namespace machine;

inline const auto& load_of(DType dtype) {
  return dtype == DType::Bool ? ldrb : load_signed(byte_size(dtype));
}
inline Instruction vector_load(DType dtype, int bits, Vec to, const Mem& at) {
  return vldr(byte_size(dtype))(dtype == DType::Bool ? uN(bits) : sN(bits), to, at);
}
// What a total of such values starts from.
int32_t identity_of(Total total, int bits);
// Likewise of floats, as bits, and the instruction that adds a vector to such totals.
inline int32_t float_identity_of(Total total) {
  return std::bit_cast<int32_t>(total == Total::Sum     ? 0
                                : total == Total::Least ? HUGE_VALF
                                                        : -HUGE_VALF);
}
inline Instruction add_to_floats(Total total, Vec totals, Vec terms) {
  return (total == Total::Sum     ? vadd_float
          : total == Total::Least ? vminnm
                                  : vmaxnm)(f32, totals, totals, terms);
}
// Copies a value to each lane of a word.
int32_t in_every_lane(int32_t value, int bits);
// best = the greater or the lesser of the two, in each lane of a core register.
void choose(Code& code, bool greater, int bits, Reg best, Reg other);

// The choices that write_loop() tries.
struct Style {
  static constexpr int kMostThrift = 12;

  bool across = false;
  int64_t copies = 1;    // of the body in a pass of the loop
  int64_t together = 1;  // copies whose steps alternate, so that each hides the other's latencies
  int thrift = 0;        // the more, the fewer values stay in registers
  RegisterSet avoided = 0;
};

struct Job {
  Code& code;
  const LoopShape& shape;
  const Lanes& program;
  Style style;
};

class Writer {
 public:
  explicit Writer(const Job& job);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  void write();

 protected:
  // Takes the arguments. It is called last, and its code comes first.
  virtual void enter() = 0;
  virtual void write_step(const Step& step) = 0;
  virtual void open_total(const Step& step) = 0;
  virtual void close_total(const Step& /*step*/) {}
  virtual void reset_position() = 0;
  virtual void move(int stream, int64_t bytes) = 0;
  virtual void write_fixed_run() = 0;
  virtual void write_counted_run() = 0;
  virtual void repeat_runs(const Code::Body& run) = 0;

  // Bodies, each `width` elements after the last.
  void write_copies(int64_t copies, int64_t width);
  // Brings the streams to the next element.
  void catch_up();
  // As many whole passes as there are in `elements`, if that is 2 or more, under a loop that
  // `repeat` writes. Returns the elements that are left.
  int64_t write_passes(int64_t elements, int64_t width,
                       const std::function<void(int64_t, const Code::Body&)>& repeat);
  // After a loop: accounts for the passes beyond the one that was written.
  void count_further(int64_t passes, int64_t elements);
  // Writes code that is needed only once in a call or in a run to there.
  void hoist(Stage stage, const Code::Body& body);

  // In bytes, from where the stream points to the element that the step is at.
  int64_t displacement(int stream, int64_t offset = 0) const;
  // Whether the step that is being written may overwrite this operand.
  bool ends_here(Lane lane) const;
  // The register of a step's value, in the copy that is being written.
  int& value_of(Lane lane);
  Lane current() const { return {Lane::Kind::Computed, index_}; }
  int count_argument() const {
    return static_cast<int>(shape_.streams.size()) + shape_.other_arguments;
  }
  // Position is kept as one more stream, of bytes, that starts at zero.
  int position_stream() const { return static_cast<int>(shape_.streams.size()); }

  struct Pointer : Stream {
    int64_t stride = 0;
    int accesses = 0;
    bool restarts = false;  // at each run
    int64_t at = 0;         // the element that it is at, from the start of the run
  };
  struct Life {
    bool needed = false;
    bool outlasts_stage = false;
    int last_use = 0;
  };

  Code& code_;
  const LoopShape& shape_;
  const Lanes& program_;
  const std::vector<Step>& steps_;
  Style style_;
  int bits_;
  std::vector<Pointer> streams_;
  std::vector<Life> lives_;
  Stage stage_ = Stage::Call;
  int64_t position_ = 0;  // of the body that is being written
  int64_t width_ = 1;     // its elements

 private:
  void visit(Stage stage, const std::function<void(const Step&)>& write);
  void visit_totals(void (Writer::*write)(const Step&));

  int index_ = 0;
  int64_t copy_ = 0;
  std::vector<std::vector<int>> values_;
  std::array<Instructions, 2> early_;  // of Stage::Call and Stage::Run
};

void write_armv6m_loop(const Job& job);
void write_dsp_loop(const Job& job);
void write_helium_loop(const Job& job);

}  // namespace thimble::lanes
