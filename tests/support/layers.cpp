#include "tests/support/layers.h"

#include <algorithm>
#include <cmath>

#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/tabled_layer.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::testing {
namespace {

TensorType type_that_holds(const Array& reals, DType dtype) {
  float lowest = 0;
  float highest = 0;
  for (const float value : reals.values<float>()) {
    if (!std::isfinite(value)) continue;
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  if (highest == lowest) highest = 1;
  if (dtype == DType::Int16) {
    return {dtype, reals.shape(), Quantization::per_tensor(std::max(-lowest, highest) / 32767)};
  }
  const float scale = (highest - lowest) / 255;
  const auto zero_point = static_cast<int32_t>(std::lround(-128 - lowest / scale));
  return {dtype, reals.shape(), Quantization::per_tensor(scale, zero_point)};
}

std::vector<TensorType> fitted_outputs(const Op& op, Inputs inputs, std::vector<TensorType> types) {
  std::optional<TensorType> shared;
  DType width = DType::Int8;
  for (size_t i = inputs.size(); i-- > 0;) {
    const TensorType& type = inputs[i].type();
    if (!type.is_quantized()) continue;
    width = type.dtype;
    if (op.role(i) == InputRole::Shared) shared = type;
  }
  std::vector<TensorType> as_float = types;
  for (TensorType& type : as_float) {
    if (type.is_real()) type = {DType::Float32, type.shape};
  }
  std::vector<Array> reals;
  for (size_t i = 0; i < types.size(); ++i) {
    if (!types[i].is_quantized()) continue;
    if (const auto given = shared ? shared : op.fixed_output(i, width)) {
      types[i] = given->with_shape(types[i].shape);
      continue;
    }
    if (reals.empty()) reals = evaluate(op, inputs, as_float);
    types[i] = type_that_holds(reals[i], width);
  }
  return types;
}

// x, weights and bias.
std::vector<Operand> weighted_operands(Random& random, const Shape& input, const Shape& weights,
                                       DType dtype, bool tiny_values) {
  const TensorType x_type = random.activation_type(input, dtype);
  Quantization weight_scales;
  Quantization bias_scales;
  const int64_t depth = element_count(weights) / weights[0];
  for (int64_t channel = 0; channel < weights[0]; ++channel) {
    weight_scales.scales.push_back(random.real(0.3F, 1) / 100 /
                                   std::sqrt(static_cast<float>(depth)));
    bias_scales.scales.push_back(weight_scales.scales.back() * x_type.scale());
  }
  const auto draw = [&](const TensorType& type, int64_t lowest, int64_t highest) {
    std::vector<int64_t> values(type.elements());
    for (int64_t& value : values) value = random.integer(lowest, highest);
    return Array::from_integers(type, values);
  };
  const TensorType weight_type{DType::Int8, weights, weight_scales};
  const TensorType bias_type{
      dtype == DType::Int8 ? DType::Int32 : DType::Int64, {weights[0]}, bias_scales};
  if (tiny_values) {
    const int64_t centre = std::clamp(x_type.zero_point(), -124, 123);
    return {{draw(x_type, centre - 4, centre + 4)},
            {draw(weight_type, -1, 1), true},
            {draw(bias_type, -9, 9), true}};
  }
  const int64_t bias_bound = 100 * highest_value(dtype);
  return {{random.array(x_type)},
          {random.array(weight_type), true},
          {draw(bias_type, -bias_bound, bias_bound), true}};
}

}  // namespace

TestLayer make_layer(OpPtr op, const std::vector<Operand>& operands, Types outputs) {
  TestLayer layer;
  Graph& graph = layer.graph;
  Node node{"layer", std::move(op)};
  std::vector<Array> values;
  for (const auto& [value, constant] : operands) {
    values.push_back(value);
    node.inputs.push_back(constant ? graph.add_constant("constant", value)
                                   : graph.add_tensor("input", value.type()));
    if (constant) continue;
    graph.inputs.push_back({{fmt::format("input_{}", graph.inputs.size())}, node.inputs.back()});
    layer.inputs.push_back(value);
  }
  std::vector<TensorType> types = node.op->infer(graph.types(node.inputs));
  if (outputs.empty()) types = fitted_outputs(*node.op, values, types);
  for (size_t i = 0; i < types.size(); ++i) {
    node.outputs.push_back(graph.add_tensor(
        "output", outputs.empty() ? types[i] : outputs[i].with_shape(types[i].shape)));
    graph.outputs.push_back({{fmt::format("output_{}", i)}, node.outputs.back()});
  }
  graph.nodes.push_back(std::move(node));
  return layer;
}

TestLayer conv_layer(Random& random, const ConvSpec& spec) {
  const auto configured = [&](auto op) {
    op.window = spec.window;
    op.groups = spec.groups;
    op.clamp = spec.clamp;
    return make_op(op);
  };
  const Shape weights{spec.output_channels, spec.window.y.size, spec.window.x.size,
                      spec.input[3] / spec.groups};
  return make_layer(spec.transposed ? configured(TransposedConv2d{}) : configured(Conv2d{}),
                    weighted_operands(random, spec.input, weights, spec.dtype, spec.tiny_values));
}

TestLayer linear_layer(Random& random, const Shape& input, int64_t output_channels, Clamp clamp,
                       DType dtype) {
  Linear op;
  op.clamp = clamp;
  return make_layer(
      make_op(op), weighted_operands(random, input, {output_channels, input.back()}, dtype, false));
}

void edit_constant(TestLayer& layer, size_t input,
                   const std::function<void(std::vector<int64_t>&)>& edit) {
  Tensor& tensor = layer.graph[layer.graph.nodes.at(0).inputs.at(input)];
  std::vector<int64_t> values = tensor.constant.value().integers();
  edit(values);
  tensor.constant = Array::from_integers(tensor.type, values);
}

TestLayer with_varied_constants(Random& random, TestLayer layer) {
  Graph& graph = layer.graph;
  const Node& node = graph.nodes[0];
  Tensor& weights = graph[node.inputs[1]];
  std::vector<float>& scales = weights.type.quantization.value().scales;
  const int64_t channel = random.integer(0, std::ssize(scales) - 1);
  int64_t huge_bias = 0;
  switch (random.integer(0, 7)) {
    case 0:  // per tensor
      std::ranges::fill(scales, scales[0]);
      break;
    case 1:  // a dead channel, or one that is nearly so
      scales[channel] = std::ldexp(scales[channel], -static_cast<int>(random.integer(6, 24)));
      huge_bias = random.integer(-(1 << 30), 1 << 30);
      break;
    case 2:  // exponents far apart
      for (float& scale : scales)
        scale = std::ldexp(scale, static_cast<int>(random.integer(-7, 1)));
      break;
    case 3: {  // powers of two, which meet every tie
      const float unit = graph[node.output()].type.scale() / graph[node.inputs[0]].type.scale();
      for (float& scale : scales) scale = unit * std::exp2(std::round(std::log2(scale / unit)));
      break;
    }
    default:
      break;
  }
  const bool symmetric = random.chance(0.75F);
  edit_constant(layer, 1, [&](std::vector<int64_t>& values) {
    for (int64_t& value : values) value = std::max<int64_t>(value, symmetric ? -127 : -128);
  });
  edit_constant(layer, 2, [&](std::vector<int64_t>& values) { values[channel] += huge_bias; });
  return layer;
}

TestLayer with_table(TestLayer layer) {
  Node& node = layer.graph.nodes.back();
  TensorType& output = layer.graph[node.output()].type;
  TabledLayer op;
  op.layer = node.op;
  op.between = output;
  op.function.steps = {{Function::Affine, 1 / output.scale(), 0.3F},
                       {.function = Function::Sin, .x = 1}};
  node.op = make_op(op);
  output.quantization = Quantization::per_tensor(1.0F / 120, 3);
  return layer;
}

TestLayer in_float(TestLayer layer) {
  layer.graph = dequantized(layer.graph);
  for (Array& input : layer.inputs) {
    if (input.type().is_quantized()) input = to_float(input);
  }
  return layer;
}

ConvSpec as_transposed(Random& random, ConvSpec spec) {
  spec.transposed = true;
  for (WindowAxis* axis : {&spec.window.y, &spec.window.x}) {
    axis->pad_before = random.integer(0, axis->span() / 2);
    axis->pad_after = random.integer(-1, (axis->span() - 1) / 2);
  }
  return spec;
}

Window same_window(const Shape& input, int64_t size, int64_t stride) {
  const WindowAxis axis{size, stride};
  return {axis.padded_same(input[1]), axis.padded_same(input[2])};
}

Clamp random_clamp(Random& random) {
  return random.pick<Clamp>({{}, {}, {.min = 0}, {.min = 0}, {0, 6}, {-1, 1.5F}, {0.25F, 2}});
}

WindowAxis random_axis(Random& random, int64_t input_extent) {
  WindowAxis axis{random.pick<int64_t>({1, 2, 3, 3, 4, 5}),
                  random.pick<int64_t>({1, 1, 1, 2, 2, 3}), random.pick<int64_t>({1, 1, 1, 2, 3})};
  if (random.chance(0.4F)) return axis.padded_same(input_extent);
  if (random.chance(0.6F)) {
    axis.pad_before = random.integer(0, axis.span());
    axis.pad_after = random.integer(0, axis.span());
  }
  axis.pad_after = std::max(axis.pad_after, axis.span() - input_extent - axis.pad_before);
  return axis;
}

}  // namespace thimble::testing
