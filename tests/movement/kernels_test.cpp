#include <gtest/gtest.h>

#include <limits>

#include "compiler/ops/cast.h"
#include "compiler/ops/compare.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/convert.h"
#include "compiler/ops/gather.h"
#include "compiler/ops/pad.h"
#include "compiler/ops/scatter.h"
#include "compiler/ops/splice.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/strided_update.h"
#include "compiler/ops/transpose.h"
#include "compiler/ops/where.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

class MovementCases {
 public:
  explicit MovementCases(uint32_t seed) : random_(seed) {}

  std::vector<TestLayer> copies(int rounds) {
    for (int i = 0; i < rounds; ++i) {
      const TensorType type = any_type();
      transpose(type, random_.permutation(type.shape.size()));
      strided(any_type());
      concat(any_type());
      pad(any_type(), static_cast<Pad::Mode>(i % 4));
      indexed(any_type());
    }
    // Strides past each kind of immediate and each width of gather offset; several passes of rows.
    transpose(random_.activation_type({1, 3, 20, 33}), {0, 2, 3, 1});
    transpose(random_.activation_type({1, 19, 37, 3}), {0, 3, 1, 2});
    transpose(random_.activation_type({17, 300}), {1, 0});
    transpose(random_.activation_type({2, 9400}), {1, 0});
    transpose(random_.activation_type({2, 22000}), {1, 0});
    transpose(random_.activation_type({9, 4, 72}), {1, 0, 2});
    pad(random_.activation_type({1, 14, 12, 16}), Pad::Mode::Constant);
    concat(random_.activation_type({1, 12, 9, 20}));
    for (const int64_t count : {1, 5, 12, 40}) {
      const TensorType type = random_.activation_type({1, 6, 5, 2 * count});
      Splice op;
      op.parts = {{count, 0, 1, 0, 2}, {count, 2 * count - 1, -2, 1, 2}};
      add(op, {{random_.array(type)}, {random_.array(type)}});
    }
    return std::exchange(layers_, {});
  }

  std::vector<TestLayer> conversions(int rounds) {
    for (int i = 0; i < rounds; ++i) {
      const TensorType from =
          random_.activation_type(any_shape(), i % 2 == 0 ? DType::Int8 : DType::Int16);
      TensorType to = random_.activation_type({}, i % 4 < 2 ? DType::Int8 : DType::Int16);
      // A ratio of two makes every other result a tie.
      if (i % 3 == 0) to.quantization->scales = {2 * from.scale()};
      layers_.push_back(make_layer(make_op(Convert{}), {{random_.array(from)}}, {&to, 1}));
    }
    return std::exchange(layers_, {});
  }

  std::vector<TestLayer> logic(int rounds) {
    for (int i = 0; i < rounds; ++i) {
      compare(static_cast<Compare::Kind>(i % 8), any_type());
      gather_elements(any_type());
      const TensorType type = any_type();
      add(Where{}, {{random_.array({DType::Bool, narrowed(type.shape)})},
                    {random_.array(type)},
                    {random_.array(type.with_shape(narrowed(type.shape))), random_.chance(0.5F)}});
    }
    const TensorType codes{DType::Int8, {3, 7}, Quantization::per_tensor(0.25F, -3)};
    const TensorType wide{DType::Int16, {3, 7}, Quantization::per_tensor(0.001F)};
    const std::vector<TensorType> types{
        codes, wide, {DType::Float32, {3, 7}}, {DType::Int32, {3, 7}}, {DType::Bool, {3, 7}}};
    for (const TensorType& from : types) {
      for (const TensorType& to : types) {
        Cast op;
        op.to = to.is_real() ? DType::Float32 : to.dtype;
        const Array x = from.is_float() ? awkward_floats() : random_.array(from);
        if (from.is_float() && to.is_float()) continue;
        layers_.push_back(make_layer(make_op(op), {{x}}, {&to, 1}));
      }
    }
    return std::exchange(layers_, {});
  }

  // Without floats, which only the portable kernels compare.
  std::vector<TestLayer> choices(int rounds) {
    for (int i = 0; i < rounds; ++i) {
      TensorType type = any_type();
      if (!type.is_float()) compare(static_cast<Compare::Kind>(i % 8), type);
      type.shape = {random_.integer(1, 9), random_.pick<int64_t>({2, 3, 19, 70})};
      if (!type.is_float()) compare(static_cast<Compare::Kind>(i % 6), type);
      // Any byte but 0 is true.
      Array mask = random_.array({DType::Bool, narrowed(type.shape)});
      for (uint8_t& byte : mask.mutable_values<uint8_t>())
        byte *= random_.pick<uint8_t>({1, 128, 255});
      add(Where{},
          {{mask}, {random_.array(type.with_shape(narrowed(type.shape)))}, {random_.array(type)}});
    }
    return std::exchange(layers_, {});
  }

 private:
  template <typename T>
  void add(const T& op, const std::vector<Operand>& operands) {
    layers_.push_back(make_layer(make_op(op), operands));
  }

  Shape any_shape() {
    Shape shape(random_.integer(1, 5));
    do {
      for (int64_t& extent : shape) extent = random_.pick({1, 1, 2, 3, 4, 5, 8, 12, 19, 32, 70});
    } while (element_count(shape) > 500);
    return shape;
  }

  TensorType any_type() {
    using enum DType;
    const DType dtype = random_.pick({Int8, Int8, Int8, Int16, Int32, Float32, Bool});
    if (dtype == Int8 || dtype == Int16) return random_.activation_type(any_shape(), dtype);
    return {dtype, any_shape()};
  }

  Shape narrowed(Shape shape) {
    for (int64_t& extent : shape) extent = random_.chance(0.3F) ? 1 : extent;
    return shape;
  }

  Array indices(Shape shape, int64_t extent) {
    std::vector<int64_t> values(element_count(shape));
    for (int64_t& value : values) value = random_.integer(-extent, extent - 1);
    return Array::from_integers({DType::Int32, std::move(shape)}, values);
  }

  static Array awkward_floats() {
    using Limits = std::numeric_limits<float>;
    std::vector<float> values{0.125F, -0.125F, 0.375F, -0.375F, 0.12499F, 0,
                              -0.0F,  1.9F,    -1.9F,  31.7F,   -40,      3e9F,
                              -3e9F,  1e-30F,  32.4F,  -31.2F,  7,        0.0005F};
    values.insert(values.end(), {Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()});
    return Array::from_floats({3, 7}, values);
  }

  void transpose(const TensorType& type, const Permutation& order) {
    Transpose op;
    op.permutation = order;
    add(op, {{random_.array(type)}});
  }

  // Slices, steps, flips and repeats.
  void strided(const TensorType& type) {
    StridedCopy op;
    op.shape = type.shape;
    op.strides = contiguous_strides(type.shape);
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (random_.chance(0.5F)) continue;
      const int64_t step = random_.pick({1, 2, 3, -1, -2, 0});
      const int64_t margin = random_.integer(0, type.shape[axis] / 4);
      const int64_t first = step < 0 ? type.shape[axis] - 1 - margin : margin;
      op.shape[axis] = step == 0 ? 3 : ceil_div(type.shape[axis] - margin, std::abs(step));
      op.start += first * op.strides[axis];
      op.strides[axis] *= step;
    }
    add(op, {{random_.array(type)}});
    StridedUpdate update;
    update.strides = op.strides;
    update.start = op.start;
    add(update, {{random_.array(type)}, {random_.array(type.with_shape(op.shape))}});
  }

  void concat(TensorType type) {
    Concat op;
    op.axis = static_cast<int>(random_.integer(0, type.rank() - 1));
    std::vector<Operand> parts;
    for (int64_t i = random_.integer(2, 3); i > 0; --i) {
      parts.push_back({random_.array(type), !parts.empty() && random_.chance(0.3F)});
      type.shape[op.axis] = random_.integer(1, type.shape[op.axis]);
    }
    add(op, parts);
  }

  void pad(const TensorType& type, Pad::Mode mode) {
    Pad op;
    op.mode = mode;
    op.value = random_.pick({0.0F, 1.0F, -0.7F});
    for (const int64_t extent : type.shape) {
      const int64_t most = random_.chance(0.6F) ? std::min<int64_t>(extent - 1, 3) : 0;
      op.before.push_back(random_.integer(0, most));
      op.after.push_back(random_.integer(0, most));
    }
    add(op, {{random_.array(type)}});
  }

  void indexed(const TensorType& type) {
    Gather gather;
    gather.axis = static_cast<int>(random_.integer(0, type.rank() - 1));
    const int64_t extent = type.shape[gather.axis];
    add(gather, {{random_.array(type), random_.chance(0.3F)}, {indices({2, 2}, extent)}});
    Scatter scatter;
    scatter.axis = gather.axis;
    TensorType updates = type;
    updates.shape[gather.axis] = 3;
    add(scatter, {{random_.array(type)}, {indices({3}, extent)}, {random_.array(updates)}});
  }

  void compare(Compare::Kind kind, TensorType type) {
    Compare op;
    op.kind = kind;
    if (kind >= Compare::Kind::And) type = {DType::Bool, type.shape};
    TensorType other = type.with_shape(narrowed(type.shape));
    if (type.is_quantized()) {
      op.exact_constant = random_.chance(0.4F);
      if (random_.chance(0.5F)) other = random_.activation_type(other.shape, type.dtype);
      if (op.exact_constant) other = {DType::Float32, other.shape};
    }
    add(op, {{random_.array(type)}, {random_.array(other), op.exact_constant}});
  }

  void gather_elements(const TensorType& type) {
    Gather gather;
    gather.elementwise = true;
    gather.axis = static_cast<int>(random_.integer(0, type.rank() - 1));
    add(gather, {{random_.array(type)}, {indices(narrowed(type.shape), type.shape[gather.axis])}});
  }

  Random random_;
  std::vector<TestLayer> layers_;
};

void check_movement(std::string_view target, const std::string& family, uint32_t seed,
                    const SimulatorOptions& simulator = {}) {
  MovementCases cases(seed);
  std::vector<TestLayer> layers = cases.copies(20);
  const auto append = [&](const std::vector<TestLayer>& more) {
    layers.insert(layers.end(), more.begin(), more.end());
  };
  if (family != "armv6m") append(cases.conversions(12));
  if (family == "scalar") append(cases.logic(16));
  check_kernels(target, layers, {.prefix = family, .simulator = simulator});
}

TEST(MovementKernels, Portable) { check_movement("cortex-m0plus", "scalar", 1); }
TEST(MovementKernels, Armv6M) { check_movement("cortex-m0plus", "armv6m", 2); }
TEST(MovementKernels, Dsp) { check_movement("cortex-m4", "dsp", 3); }
TEST(MovementKernels, Helium) { check_movement("cortex-m55", "helium", 4); }

TEST(MovementKernels, ComparisonsAndChoices) {
  for (const auto& [target, seed] : {std::pair("cortex-m0plus", 6), std::pair("cortex-m55", 7)})
    check_kernels(target, MovementCases(seed).choices(32));
}

TEST(MovementKernels, HeliumWithClangUnderInterrupts) {
  SimulatorOptions simulator;
  simulator.compiler = "clang";
  simulator.interrupts = true;
  check_movement("cortex-m55", "helium", 5, simulator);
  check_kernels("cortex-m55", MovementCases(6).logic(16),
                {.prefix = "scalar", .simulator = simulator});
}

}  // namespace
}  // namespace thimble::testing
