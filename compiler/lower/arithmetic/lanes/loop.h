#pragma once

// Element-wise loops, described once and written out for Armv6-M, the DSP extension or Helium. A
// body says what happens to one element. What does not change from element to element moves out of
// the loop; the rest gets lanes, is unrolled as far as that pays, and touches no byte past an end.

#include <array>

#include "compiler/lower/kernel.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/multiplier.h"

namespace thimble::lanes {

// A pointer argument that the loop goes through.
struct Stream {
  DType dtype = DType::Int8;  // Bool for unsigned bytes
  int64_t run_stride = 0;     // in elements, from the start of one run to that of the next
  bool steps = true;          // if not, one element serves a whole run
  // The values that each element has. Those of one vector's lanes lie together, field by field.
  int64_t fields = 1;
};

// The arguments are the streams, then any others, then the count.
struct LoopShape {
  std::string type;  // of the routine, declared in device/lanes
  std::vector<Stream> streams;
  int other_arguments = 0;
  int64_t length = 0;  // of a run; 0 for one run of `count` elements
  // What a typical call counts, by which the loop is unrolled. 0 for one run, and no argument.
  int64_t count = 0;
  // The narrowest lanes that will do. Narrow ones only load, store, choose, and take totals.
  // Helium's also look bytes up.
  int lane_bits = 32;
  int64_t elements = 0;  // in a run of the model, if not those of the layer's output
  int64_t stride = 1;    // from one element of a run to the next, in each stream that steps
  // Helium may give each of kRunsAtOnce runs a lane, which suits short or strided ones. The stores
  // of one can then come before the loads of another.
  bool interleaves = false;
};

inline constexpr int64_t kRunsAtOnce = 4;

// One value for each element.
struct Lane {
  enum class Kind : uint8_t { Computed, Constant, Argument };
  Kind kind = Kind::Constant;
  int32_t value = 0;  // the index of its step, itself, or the index of the argument

  Lane(int32_t constant) : value(constant) {}  // NOLINT(google-explicit-constructor)
  Lane(Kind from, int32_t number) : kind(from), value(number) {}

  bool is_constant() const { return kind == Kind::Constant; }
  bool is_computed() const { return kind == Kind::Computed; }
  auto operator<=>(const Lane&) const = default;
};

inline Lane argument(int index) { return {Lane::Kind::Argument, index}; }

// Of x, y and z, modulo 2^32.
enum class Operation : uint8_t {
  Add,
  Subtract,
  Multiply,
  MultiplyLow,    // of their low halves, which are below 2^15
  MultiplyHigh,   // x * y / 2^31, ties upward
  AddProduct,     // x + y * z
  Affine,         // x * y + z
  TopAdd,         // (x * y >> 32) + z
  RoundedTopAdd,  // likewise, ties upward
  UnsignedTop,    // x * y >> 32
  Minimum,
  Maximum,
  WithSignOf,           // -x where y is negative
  ShiftLeftCapped,      // by a constant; saturates near 2^30
  ShiftLeftSaturating,  // likewise, but exactly, which is slow without Helium
  ShiftLeft,            // these by up to 127
  ShiftRight,
  ShiftRightUnsigned,
  ShiftRightRounding,  // ties upward, plus z; a y that is not a constant is at least 1
  ShiftRightRoundingUnsigned,
  LowBits,   // the y lowest, y being a constant
  HighHalf,  // unsigned; these of x alone
  LowHalf,   // signed
  AddSign,   // x - 1 where it is negative, after which rounding sends ties away from zero
  Absolute,
  PositivePart,
  NegativePart,
  Saturate16,
  LeadingZeros,  // of a value that is not zero
  LeadingSigns,  // how far x can be shifted left; 31 or more for 0

  // Those that only members of Lanes write.
  Load,
  Store,
  StartAt,
  LookUp,    // y[x]
  Position,  // in the run
  Select,    // x >= y ? z : w
  Narrow,    // x >> y, saturated to the step's type; it can only be stored
  ToFloat,
  ToInteger,  // ties away from zero; it saturates, and NaN gives 0
  Sum,        // of x / 2^y, ties upward
  Greatest,
  Least,
  Squares,      // the low word
  SquaresHigh,  // of the Squares x
};

enum class Total : uint8_t { Sum, Greatest, Least };

// When a step is taken: once in a call, before each run, for each element, or after each run.
enum class Stage : uint8_t { Call, Run, Element, End };

struct Bounds {
  int64_t lowest = INT32_MIN;
  int64_t highest = INT32_MAX;

  int64_t magnitude() const { return std::max(-lowest, highest); }
};

struct Step {
  Operation operation{};
  std::array<Lane, 4> operands{0, 0, 0, 0};
  int stream = -1;
  int64_t offset = 0;
  DType dtype{};  // of what is looked up or narrowed to
  Stage stage = Stage::Call;
  bool varies = false;  // from lane to lane
  bool is_float = false;
  Bounds bounds;

  bool is_total() const { return operation >= Operation::Sum && operation <= Operation::Squares; }
  Stage ready_at() const { return is_total() ? Stage::End : stage; }
};

// What a body is written with. It keeps the steps, in the operations that the instruction set has.
class Lanes {
 public:
  // With `across`, a lane is a run; otherwise it is an element.
  Lanes(const LoopShape& shape, InstructionSet set, bool across);

  Lane load(int stream, int64_t offset = 0);
  // Of a value that fits. A stream that does not step takes one value of each run.
  void store(int stream, Lane x, int64_t offset = 0);
  // x >> shift, clamped to a range within the stream's type.
  void clamp_and_store(int stream, Lane x, CodeRange clamp, int shift = 0);
  // Each run of the stream starts so many elements after its argument.
  void start_at(int stream, Lane elements);
  // The element `index + bias` of the table. A bias that serves a whole run costs nothing.
  Lane look_up(int table_argument, DType dtype, Lane index, Lane bias = 0);
  Lane position();
  // Over a run. Of a Sum, each term is first divided by 2^shift, ties upward.
  Lane total(Total total, Lane x, int shift = 0);
  // The low and the high word of their sum. That of bytes must stay below 2^32.
  std::array<Lane, 2> squares(Lane x);

  Lane operator()(Operation operation, Lane x, Lane y = 0, Lane z = 0);
  Lane if_at_least(Lane x, Lane y, Lane then, Lane otherwise);
  // For Helium with a floating-point unit, on the bits of floats: Add, Subtract, Multiply, a fused
  // Affine, Minimum and Maximum that pass over NaN, the conversions, and a Select by x > y.
  Lane in_float(Operation operation, Lane x, Lane y = 0, Lane z = 0, Lane w = 0);
  Lane float_total(Total total, Lane x);
  // A promise, which can make what follows cheaper.
  Lane within(Lane x, Bounds promised);

  // fixed_point::rescale, of an x whose magnitude is at most `bound`. Results past 2^18 may differ.
  Lane rescale(Lane x, int64_t bound, Multiplier factor);
  // Likewise, then adds the zero point, clamps and stores.
  void finish(int stream, Lane x, int64_t bound, Multiplier factor, int32_t zero_point,
              CodeRange clamp);
  // x / 2^shift, ties away from zero.
  Lane divide(Lane x, int shift);
  // fixed_point::interpolate, of a code plus 32768. The ends start at `first` in the table.
  Lane interpolate(Lane x, int table_argument, int32_t first = 0);

  const std::vector<Step>& steps() const { return steps_; }
  int lane_bits() const { return bits_; }
  Bounds bounds(Lane x) const;
  bool varies(Lane x) const { return x.is_computed() && steps_[x.value].varies; }
  Stage ready_at(Lane x) const {
    return x.is_computed() ? steps_[x.value].ready_at() : Stage::Call;
  }

 private:
  Lane append(Step step);
  Lane append_total(Operation operation, Lane x, int shift = 0);
  // The first rounding of a rescale, which updates the bound.
  Lane multiply(Lane x, int64_t& bound, Multiplier factor);

  const LoopShape& shape_;
  InstructionSet set_;
  bool across_;
  int bits_;
  std::vector<Step> steps_;
};

using Body = std::function<void(Lanes&)>;

// `set` is any but Portable. The body is called once or twice.
Routine write_loop(const Layer& layer, InstructionSet set, const LoopShape& shape,
                   const Body& body);

inline CodeRange whole_range(DType dtype) {
  return {static_cast<int32_t>(lowest_value(dtype)), static_cast<int32_t>(highest_value(dtype))};
}
inline int bits_of(DType dtype) { return 8 * static_cast<int>(byte_size(dtype)); }

}  // namespace thimble::lanes
