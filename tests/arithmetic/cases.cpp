#include "tests/arithmetic/cases.h"

#include <numeric>

#include "compiler/ops/adaptive_pool2d.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/resize.h"
#include "compiler/ops/softmax.h"

namespace thimble::testing {
namespace {

DType any_width(Random& random) { return random.pick({DType::Int8, DType::Int8, DType::Int16}); }

// Below, at and past the widths of vectors and unrolled loops.
int64_t any_channels(Random& random) {
  return random.pick<int64_t>(
      {1, 3, 4, 8, 16, 20, 64, random.integer(2, 12), random.integer(13, 70)});
}

Shape any_shape(Random& random) {
  Shape shape;
  for (int64_t left = random.integer(0, 3); left > 0; --left) shape.push_back(random.integer(1, 4));
  if (random.chance(0.5F)) shape.insert(shape.begin(), 1);
  shape.push_back(any_channels(random));
  return shape;
}

Shape any_broadcast_of(Random& random, Shape shape) {
  for (int64_t& extent : shape) {
    if (random.chance(0.4F)) extent = 1;
  }
  shape.erase(shape.begin(), shape.begin() + random.integer(0, std::ssize(shape) - 1));
  return shape;
}

// Often with the output at the other width, or narrowed so that its ends saturate.
TestLayer with_any_output(Random& random, const OpPtr& op, const std::vector<Operand>& operands) {
  TestLayer layer = make_layer(op, operands);
  TensorType output = layer.graph[layer.graph.nodes[0].output()].type;
  if (!output.is_quantized() || op->role(0) == InputRole::Shared || random.chance(0.6F))
    return layer;
  float& scale = output.quantization->scales[0];
  scale *= random.real(0.4F, 1.2F);
  if (random.chance(0.5F)) {
    const bool narrow = output.dtype == DType::Int16;
    output.dtype = narrow ? DType::Int8 : DType::Int16;
    scale *= narrow ? 256 : 1.0F / 128;
    output.quantization->zero_point = narrow ? static_cast<int32_t>(random.integer(-128, 20)) : 0;
  }
  return make_layer(op, operands, {&output, 1});
}

template <typename Make>
std::vector<TestLayer> layers_of(int count, const Make& make) {
  std::vector<TestLayer> layers;
  for (int i = 0; i < count; ++i) layers.push_back(make(i));
  return layers;
}

TensorType coded(DType dtype, Shape shape, float scale, int32_t zero_point = 0) {
  return {dtype, std::move(shape), Quantization::per_tensor(scale, zero_point)};
}

template <typename AnyOp>
TestLayer typed_layer(Random& random, const AnyOp& op, const std::vector<TensorType>& inputs,
                      const TensorType& output) {
  std::vector<Operand> operands;
  for (const TensorType& type : inputs) operands.push_back({random.array(type)});
  return make_layer(make_op(op), operands, {&output, 1});
}

// Output scales from one that saturates nearly every value to one that leaves them all zero.
void add_extreme_scales(Random& random, std::vector<TestLayer>& layers) {
  for (const float scale : {1e-12F, 3e-5F, 0.25F, 1e9F}) {
    const DType dtype = random.pick({DType::Int8, DType::Int16});
    const int32_t zero_point = dtype == DType::Int8 ? 127 : 0;
    const TensorType input = coded(dtype, {2, 21}, 0.125F, -zero_point);
    const TensorType output = coded(dtype, input.shape, scale, zero_point);
    for (const Binary::Kind kind : {Binary::Kind::Sub, Binary::Kind::Mul, Binary::Kind::PRelu}) {
      Binary op;
      op.kind = kind;
      layers.push_back(typed_layer(random, op, {input, input}, output));
    }
    layers.push_back(typed_layer(random, Pointwise(), {input}, output));
    layers.push_back(typed_layer(random, Reduce(), {input}, output.with_shape({1, 21})));
    layers.push_back(typed_layer(random, Softmax(), {input}, output));
    layers.push_back(typed_layer(random, Softmax(), {coded(dtype, input.shape, scale)},
                                 Softmax().fixed_output(0, dtype).value().with_shape(input.shape)));
    layers.push_back(make_layer(
        make_op(Norm()),
        {{random.array(input)}, {random.floats({21}), true}, {random.floats({21}), true}},
        {&output, 1}));
  }
}

void add_large_shapes(Random& random, std::vector<TestLayer>& layers) {
  const auto pool = [&](Pool2d::Kind kind, const Window& window, const Shape& shape, DType dtype) {
    Pool2d op;
    op.kind = kind;
    op.window = window;
    layers.push_back(make_layer(make_op(op), {{random.activations(shape, dtype)}}));
  };
  for (const Pool2d::Kind kind : {Pool2d::Kind::Average, Pool2d::Kind::Max}) {
    pool(kind, {{2, 2}, {2, 2}}, {1, 4, 14, 300}, DType::Int8);
    pool(kind, {{3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}}, {1, 5, 6, 140}, DType::Int16);
    pool(kind, {{16}, {16}}, {1, 16, 16, 12}, DType::Int8);
    pool(kind, {{3}, {3}}, {1, 3, 3, 260}, DType::Int8);
    pool(kind, {{20}, {20}}, {1, 20, 20, 3}, DType::Int16);
  }
  pool(Pool2d::Kind::Max, {{2}, {2, kMaxElements}}, {1, 3, 3, 80}, DType::Int16);
  layers.push_back(make_layer(make_op(Softmax()), {{random.activations({1, 1001})}}));
  layers.push_back(make_layer(make_op(Softmax()), {{random.activations({4500})}}));
  layers.push_back(make_layer(make_op(Binary()),
                              {{random.activations({1, 3, 2, 333})}, {random.activations({333})}}));
  layers.push_back(make_layer(make_op(Binary()), {{random.activations({2, 1, 3, 1, 2, 5})},
                                                  {random.activations({2, 1, 2, 1, 5})}}));
}

// The largest sums that are accepted, of the codes that make them largest.
void add_fullest_sums(Random& random, std::vector<TestLayer>& layers) {
  const auto lowest = [](const TensorType& type) {
    std::vector<int64_t> codes(type.elements(), lowest_value(type.dtype));
    codes.back() = highest_value(type.dtype);
    return Operand{Array::from_integers(type, codes)};
  };
  for (const TensorType& input :
       {coded(DType::Int8, {256, 12}, 0.5F, 127), coded(DType::Int8, {257, 4}, 0.5F, 127),
        coded(DType::Int16, {65535}, 0.5F)}) {
    layers.push_back(make_layer(make_op(Reduce()), {lowest(input)}, {&input, 1}));
  }
  const TensorType line = coded(DType::Int8, {4095}, 1e-4F);
  layers.push_back(make_layer(make_op(Softmax()), {lowest(line)}));
  layers.push_back(make_layer(make_op(Softmax()), {lowest(line.with_shape({9000}))}));
  Norm norm;
  norm.kind = Norm::Kind::Group;
  layers.push_back(make_layer(make_op(norm), {lowest(coded(DType::Int16, {1, 64, 64, 16}, 0.5F)),
                                              {random.floats({16}), true},
                                              {random.floats({16}), true}}));
}

// Functions that equal segments cannot follow, on both ends of the range and all around zero.
void add_steps_and_poles(std::vector<TestLayer>& layers) {
  std::vector<int64_t> codes;
  for (int64_t code = -100; code <= 100; ++code) codes.push_back(code);
  for (int64_t code = INT16_MIN; code <= INT16_MAX; code += 257) codes.push_back(code);
  const Array x = Array::from_integers(coded(DType::Int16, {std::ssize(codes)}, 3e-4F), codes);
  for (const TensorType& output :
       {coded(DType::Int16, x.shape(), 4e-4F), coded(DType::Int8, x.shape(), 0.1F, -9)}) {
    for (const Function function : {Function::Reciprocal, Function::Floor}) {
      layers.push_back(make_layer(make_op(Pointwise::of(function)), {{x}}, {&output, 1}));
    }
  }
}

// Enough lines to fill batches and leave some over, at depths that take each form of the loops.
void add_many_lines(Random& random, std::vector<TestLayer>& layers) {
  for (const int64_t depth : {2, 5, 17, 32, 67}) {
    const Shape shape{random.integer(3, 7), 23, depth};
    Softmax softmax;
    layers.push_back(
        make_layer(make_op(softmax), {{random.activations(shape, any_width(random))}}));
    softmax.log = true;
    std::vector<Operand> operands{{random.activations(shape, any_width(random))}};
    layers.push_back(make_layer(make_op(softmax), operands));
    softmax.log = depth == 5;
    operands.push_back({random.array({DType::Bool, {23, depth}})});
    const TensorType output =
        coded(DType::Int8, shape, softmax.log ? 0x1p-4F : 0x1p-8F, softmax.log ? 127 : -128);
    layers.push_back(make_layer(make_op(softmax), operands, {&output, 1}));
    Norm norm;
    norm.kind = depth % 2 == 0 ? Norm::Kind::Rms : Norm::Kind::Layer;
    layers.push_back(make_layer(make_op(norm), {{random.activations(shape, any_width(random))},
                                                {random.floats({depth}), true},
                                                {random.floats({depth}), true}}));
    Reduce reduce;
    reduce.kind = random.pick({Reduce::Kind::Mean, Reduce::Kind::ArgMax, Reduce::Kind::ArgMin});
    reduce.first_axis = 2;
    reduce.end_axis = 3;
    layers.push_back(make_layer(make_op(reduce), {{random.activations(shape, any_width(random))}}));
  }
  // Groups that share a batch of channels unevenly, and groups wider than one.
  for (const auto& [groups, channels] : {std::pair(37, 1), std::pair(9, 5), std::pair(2, 41)}) {
    Norm norm;
    norm.kind = Norm::Kind::Group;
    norm.groups = groups;
    const int64_t width = int64_t{groups} * channels;
    layers.push_back(
        make_layer(make_op(norm), {{random.activations({1, 7, 5, width}, any_width(random))},
                                   {random.floats({width}), true},
                                   {random.floats({width}), true}}));
  }
}

// Every divisor, zero among them, by slopes and in the long form. Equal scales make exact ties.
void add_divisions(Random& random, std::vector<TestLayer>& layers) {
  Binary op;
  op.kind = Binary::Kind::Div;
  std::vector<int64_t> codes(256);
  std::iota(codes.begin(), codes.end(), INT8_MIN);
  for (const DType dtype : {DType::Int8, DType::Int16}) {
    for (const float scale : {1.0F, 0.0137F}) {
      const int32_t zero_point = dtype == DType::Int8 ? 9 : 0;
      const TensorType output = coded(dtype, {256, 9}, scale, -zero_point);
      const Array divisors = Array::from_integers(coded(dtype, {256, 1}, 0.25F, zero_point), codes);
      layers.push_back(make_layer(make_op(op),
                                  {{random.array(coded(dtype, output.shape, 0.25F))}, {divisors}},
                                  {&output, 1}));
    }
  }
}

}  // namespace

std::vector<TestLayer> line_layers(Random& random) {
  std::vector<TestLayer> layers;
  add_many_lines(random, layers);
  add_divisions(random, layers);
  return layers;
}

std::vector<TestLayer> edge_layers(Random& random) {
  std::vector<TestLayer> layers;
  add_extreme_scales(random, layers);
  add_large_shapes(random, layers);
  add_fullest_sums(random, layers);
  add_steps_and_poles(layers);
  // A constant with few channels, on either side.
  for (const bool first : {false, true}) {
    Binary op;
    op.kind = first ? Binary::Kind::Sub : Binary::Kind::Mul;
    std::vector<Operand> operands{{random.activations({1, 3, 20, 3})},
                                  {random.activations({3}), true}};
    if (first) std::swap(operands[0], operands[1]);
    layers.push_back(make_layer(make_op(op), operands));
  }
  for (const DType dtype : {DType::Int8, DType::Int16}) {
    Resize op;
    op.height = 7;
    op.width = dtype == DType::Int8 ? 8 : 12;
    layers.push_back(make_layer(make_op(op), {{random.activations({1, 3, 4, 19}, dtype)}}));
  }
  // A step just short of one repeats a row, though there are no more rows than before.
  Resize barely;
  barely.height = 6;
  barely.width = 4;
  barely.step_y = 0.9F;
  layers.push_back(make_layer(make_op(barely), {{random.activations({1, 6, 4, 8})}}));
  // Enlargements by weights of few bits. Each comes twice, so that both candidates have their turn.
  for (const auto& [factor, channels] : {std::pair(2, 16), {2, 13}, {4, 9}, {8, 4}, {2, 1030}}) {
    Resize op;
    op.kind = Resize::Kind::Bilinear;
    op.coordinates =
        channels == 13 ? Resize::Coordinates::Asymmetric : Resize::Coordinates::HalfPixel;
    const Shape shape{1, random.integer(1, 3), random.integer(5, 7), channels};
    op.height = factor * shape[1];
    op.width = factor * shape[2];
    layers.insert(layers.end(), 2,
                  make_layer(make_op(op), {{random.activations(shape, DType::Int8)}}));
  }
  // Products of whole vectors: by a gate for each channel, and of like shapes.
  for (const Shape& other : {Shape{8}, Shape{1, 40}, Shape{1, 1, 72}, Shape{3, 5, 24}}) {
    Binary op;
    op.kind = Binary::Kind::Mul;
    op.clamp = other.size() == 2 ? Clamp{-0.3F, 0.4F} : random_clamp(random);
    layers.push_back(make_layer(
        make_op(op), {{random.activations({3, 5, other.back()})}, {random.activations(other)}}));
  }
  // A sum with ties on both sides of zero, which has no linear form.
  const TensorType half = coded(DType::Int8, {200}, 0.5F, 3);
  layers.push_back(typed_layer(random, Binary(), {half, half}, coded(DType::Int8, {200}, 1, -20)));
  return layers;
}

std::vector<TestLayer> binary_layers(Random& random, int count) {
  return layers_of(count, [&](int i) {
    Binary op;
    op.kind = static_cast<Binary::Kind>(i % 11 % 8);
    if (op.kind <= Binary::Kind::Sub) op.alpha = random.pick({1.0F, 1.0F, 2.0F, -0.3F});
    op.clamp = random_clamp(random);
    const Shape shape = any_shape(random);
    const auto operand_shape = [&](float chance) {
      return random.chance(chance) ? any_broadcast_of(random, shape) : shape;
    };
    const Array a = random.activations(operand_shape(0.25F), any_width(random));
    TensorType b = a.type().with_shape(operand_shape(0.6F));
    if (op.role(1) != InputRole::Shared && random.chance(0.85F)) {
      b = random.activation_type(b.shape, random.chance(0.1F) ? any_width(random) : b.dtype);
    }
    const std::vector<Operand> operands{{a}, {random.array(b), random.chance(0.3F)}};
    if (op.kind != Binary::Kind::Div) return with_any_output(random, make_op(op), operands);
    const TensorType output =
        random.activation_type(broadcast_shapes(a.shape(), b.shape), a.dtype());
    return make_layer(make_op(op), operands, {&output, 1});
  });
}

std::vector<TestLayer> pointwise_layers(Random& random, int count) {
  const std::vector<Pointwise> functions{
      Pointwise(),
      Pointwise::of(Function::Gelu),
      Pointwise::of(Function::Clamp, -0.5F, 1.5F),
      Pointwise::of(Function::Sigmoid),
      Pointwise::of(Function::LeakyRelu, 0.1F),
      Pointwise::of(Function::Sin),
      Pointwise::of(Function::LeakyRelu, -1.7F),
      Pointwise::of(Function::Abs),
      Pointwise::of(Function::Affine, -3),
  };
  return layers_of(count, [&](int i) {
    return with_any_output(
        random, make_op(functions[i % functions.size()]),
        {{random.activations(any_shape(random), i % 2 ? DType::Int16 : DType::Int8)}});
  });
}

std::vector<TestLayer> reduce_layers(Random& random, int count) {
  return layers_of(count, [&](int i) {
    Reduce op;
    op.kind = static_cast<Reduce::Kind>(i % 9 % 6);
    Shape shape = any_shape(random);
    op.first_axis = static_cast<int>(random.integer(0, std::ssize(shape) - 1));
    op.end_axis = static_cast<int>(random.integer(op.first_axis + 1, std::ssize(shape)));
    if (i % 2 == 0) {
      shape = {random.pick({1, 1, 1, 2}), random.integer(2, 7), random.pick({2, 5, 45}),
               any_channels(random)};
      if (shape[2] > 5) shape[3] = random.integer(1, 20);
      op.first_axis = 1;
      op.end_axis = 3;
    }
    return with_any_output(random, make_op(op), {{random.activations(shape, any_width(random))}});
  });
}

std::vector<TestLayer> pool_layers(Random& random, int count) {
  return layers_of(count, [&](int i) {
    const Shape shape{random.pick({1, 1, 1, 2}), random.integer(1, 8), random.integer(1, 8),
                      any_channels(random)};
    const Operand input{random.activations(shape, any_width(random))};
    const Pool2d::Kind kind = i % 2 ? Pool2d::Kind::Max : Pool2d::Kind::Average;
    if (i % 7 == 6) {
      AdaptivePool2d op;
      op.kind = kind;
      op.height = random.integer(1, 5);
      op.width = random.integer(1, 5);
      return make_layer(make_op(op), {input});
    }
    Pool2d op;
    op.kind = kind;
    op.clamp = random_clamp(random);
    op.window = {{shape[1]}, {shape[2]}};
    if (i % 7 > 1) op.window = {random_axis(random, shape[1]), random_axis(random, shape[2])};
    if (kind == Pool2d::Kind::Average && i % 7 > 1) {
      op.count_padding = random.chance(0.5F);
      op.overhang = {random.integer(0, op.window.y.pad_after),
                     random.integer(0, op.window.x.pad_after)};
      if (random.chance(0.2F)) op.divisor = random.pick<int64_t>({1, 6, 3000});
    }
    return make_layer(make_op(op), {input});
  });
}

std::vector<TestLayer> resize_layers(Random& random, int count) {
  return layers_of(count, [&](int i) {
    Resize op;
    op.kind = i % 3 == 0 ? Resize::Kind::Nearest : Resize::Kind::Bilinear;
    op.height = random.integer(1, 9);
    op.width = random.integer(1, 6);
    op.coordinates = static_cast<Resize::Coordinates>(random.integer(0, 2));
    op.rounding = static_cast<Resize::Rounding>(random.integer(0, 3));
    op.tflite_arithmetic = random.chance(0.3F);
    const Shape shape{random.pick({1, 1, 2}), random.integer(1, 5), random.integer(1, 5),
                      any_channels(random)};
    return make_layer(make_op(op), {{random.activations(shape, any_width(random))}});
  });
}

std::vector<TestLayer> softmax_layers(Random& random, int count) {
  return layers_of(count, [&](int i) {
    Softmax op;
    op.log = i % 4 == 3;
    op.beta = random.pick({1.0F, 0.3F, 4.0F, 20.0F});
    const Shape shape = any_shape(random);
    std::vector<Operand> operands{{random.activations(shape, any_width(random))}};
    if (!op.log && random.chance(0.5F)) {
      operands.push_back(
          {random.array({DType::Bool, any_broadcast_of(random, shape)}), random.chance(0.5F)});
    }
    return with_any_output(random, make_op(op), operands);
  });
}

std::vector<TestLayer> norm_layers(Random& random, int count) {
  return layers_of(count, [&](int i) {
    Norm op;
    op.kind = static_cast<Norm::Kind>(i % 3);
    Shape shape = any_shape(random);
    if (op.kind == Norm::Kind::Group) {
      op.groups = random.integer(1, 3);
      shape = {random.pick({1, 1, 2}), random.integer(1, 4), random.integer(2, 3),
               op.groups * random.pick({1, 4, 7, 16})};
    }
    return with_any_output(random, make_op(op),
                           {{random.activations(shape, any_width(random))},
                            {random.floats({shape.back()}), true},
                            {random.floats({shape.back()}), true}});
  });
}

}  // namespace thimble::testing
