// Recognises a normalization that an exporter has spelled out, as they do before opset 17.

#include <algorithm>

#include "compiler/import/onnx/layer.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/reduce.h"

namespace thimble::onnx {
namespace {

// Each of these matches the last step of a spelled-out normalization, and gives its operand.
using Operand = std::optional<TensorId>;

Operand function_of(const Graph& graph, Operand y, Function function, float a = 0) {
  const Node* node = y ? writer(graph, *y) : nullptr;
  const Pointwise* op = node ? node->as<Pointwise>() : nullptr;
  if (!op || op->steps.size() != 1 || op->steps[0].function != function || op->steps[0].a != a) {
    return std::nullopt;
  }
  return node->inputs[0];
}

const Node* binary_giving(const Graph& graph, Operand y, Binary::Kind kind) {
  const Node* node = y ? writer(graph, *y) : nullptr;
  return node && node->as<Binary>() && node->as<Binary>()->kind == kind ? node : nullptr;
}

std::optional<float> number_in(const Tensor& tensor) {
  if (!tensor.constant || !tensor.type.is_float() || tensor.type.elements() != 1) return {};
  return tensor.constant->values<float>()[0];
}

Operand last_axis_mean_of(const Graph& graph, TensorId y) {
  const Node* node = writer(graph, y);
  const Reduce* op = node ? node->as<Reduce>() : nullptr;
  if (!op || op->kind != Reduce::Kind::Mean || op->first_axis != graph[y].type.rank() - 1)
    return {};
  return node->inputs[0];
}

Operand root_of(const Graph& graph, TensorId y, bool inverted) {
  if (!inverted) return function_of(graph, y, Function::Sqrt);
  if (const Operand x = function_of(graph, y, Function::Pow, -0.5F)) return x;
  const Node* quotient = binary_giving(graph, y, Binary::Kind::Div);
  const bool is_inverse = quotient && number_in(graph[quotient->inputs[0]]) == 1.0F;
  return function_of(graph,
                     is_inverse ? quotient->inputs[1] : function_of(graph, y, Function::Reciprocal),
                     Function::Sqrt);
}

Operand square_of(const Graph& graph, Operand y) {
  const Node* product = binary_giving(graph, y, Binary::Kind::Mul);
  if (product && product->inputs[0] == product->inputs[1]) return product->inputs[0];
  return function_of(graph, y, Function::Pow, 2);
}

// x, if y is x less its mean.
Operand centred_of(const Graph& graph, Operand y) {
  const Node* difference = binary_giving(graph, y, Binary::Kind::Sub);
  if (!difference || last_axis_mean_of(graph, difference->inputs[1]) != difference->inputs[0]) {
    return std::nullopt;
  }
  return difference->inputs[0];
}

}  // namespace

std::optional<TensorId> as_normalization(Builder& b, TensorId x, TensorId divisor, bool inverted) {
  const Graph& graph = b.graph();
  const Node* sum = binary_giving(graph, root_of(graph, divisor, inverted), Binary::Kind::Add);
  if (!sum) return std::nullopt;
  const std::optional<float> epsilon = number_in(graph[sum->inputs[1]]);
  const Operand squared = square_of(graph, last_axis_mean_of(graph, sum->inputs[0]));
  const Operand uncentred = centred_of(graph, x);
  if (!epsilon || !(*epsilon >= 0) || !squared || b.type(divisor).rank() != b.type(x).rank() ||
      (*squared != x && (!uncentred || centred_of(graph, squared) != uncentred))) {
    return std::nullopt;
  }
  Norm op;
  op.kind = uncentred ? Norm::Kind::Layer : Norm::Kind::Rms;
  op.epsilon = *epsilon;
  const Shape channels{b.shape(x).back()};
  return b.add(op, {uncentred.value_or(x), source::filled(b, DType::Float32, channels, 1),
                    source::filled(b, DType::Float32, channels, 0)});
}

}  // namespace thimble::onnx
