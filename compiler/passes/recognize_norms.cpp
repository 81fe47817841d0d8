// Written out by hand or by an old exporter, a norm would square and divide in 8 bits.

#include <cmath>

#include "compiler/ops/binary.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/reshape.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/leading_steps.h"

namespace thimble {
namespace {

// F.normalize keeps its divisor above a floor, which acts as an epsilon if it is this small.
constexpr float kHighestFloor = 1e-6F;

TensorId before_reshape(Rewriter& r, TensorId id) {
  const Match<Reshape> reshape = r.match<Reshape>(id);
  return reshape ? reshape.input() : id;
}

// The mean or sum of each vector of `depth` elements.
Match<Reduce> match_statistic(Rewriter& r, TensorId id, int64_t depth) {
  const Match<Reduce> reduce = r.match<Reduce>(before_reshape(r, id));
  const bool fits = reduce && reduce->kind <= Reduce::Kind::Sum &&
                    r.type(reduce.input()).is_float() && r.shape(reduce.input()).back() == depth &&
                    reduce->end_axis == r.type(reduce.input()).rank() &&
                    r.type(id).elements() * depth == r.type(reduce.input()).elements();
  return fits ? reduce : Match<Reduce>();
}

// Whether `id` has one value for each vector along the last axis of `x`.
bool is_per_vector(Rewriter& r, TensorId id, TensorId x) {
  Shape shape = r.shape(x);
  shape.back() = 1;
  return r.shape(id) == shape;
}

// x, if the node takes x and its mean.
std::optional<TensorId> beside_its_mean(Rewriter& r, TensorId id, Binary::Kind kind) {
  const Match<Binary> op = r.match<Binary>(before_reshape(r, id));
  if (!op || op->kind != kind || op->alpha != 1 || op->clamp != Clamp{}) return std::nullopt;
  const TensorId x = op.input(0);
  if (r.shape(x).empty() || r.shape(x).back() != r.shape(id).back()) return std::nullopt;
  const Match<Reduce> mean = match_statistic(r, op.input(1), r.shape(x).back());
  if (!mean || mean->kind != Reduce::Kind::Mean || !is_per_vector(r, op.input(1), x) ||
      before_reshape(r, mean.input()) != before_reshape(r, x)) {
    return std::nullopt;
  }
  return before_reshape(r, x);
}

std::optional<TensorId> squared_tensor(Rewriter& r, TensorId id) {
  const Match<Pointwise> op = r.match<Pointwise>(before_reshape(r, id));
  if (!op || op->steps.empty()) return std::nullopt;
  std::span<const Pointwise::Step> steps = op->steps;
  int value = 0;
  if (steps.size() == 2 && steps[0].function == Function::Abs) {
    steps = steps.subspan(1);
    value = 1;
  }
  const bool squares = steps.size() == 1 && steps[0].x == value &&
                       ((steps[0].function == Function::Pow && steps[0].a == 2) ||
                        (steps[0].function == Function::Mul && steps[0].y == value));
  return squares ? std::optional(before_reshape(r, op.input())) : std::nullopt;
}

// factor * (scale * v + epsilon) ^ power
struct Root {
  float factor = 1;
  float scale = 1;
  float epsilon = 0;
  float power = 1;
};

std::optional<Root> as_root(const Pointwise& program) {
  const LeadingSteps line(program);
  if (line.scale <= 0 || line.shift < 0) return std::nullopt;
  Root root{1, line.scale, line.shift};
  const auto apply_floor = [&](float lowest, float highest) {
    const float floor = std::pow(std::max(lowest, 0.0F), 1 / root.power);
    root.epsilon += floor;
    return std::isinf(highest) && root.power > 0 && root.factor == 1 &&
           floor <= kHighestFloor * kHighestFloor;
  };
  if (!apply_floor(line.clamp.min, line.clamp.max)) return std::nullopt;
  int value = 0;
  for (const Pointwise::Step& step : line.rest.steps) {
    if (step.x != value++) return std::nullopt;
    float power = 1;
    if (step.function == Function::Sqrt) {
      power = 0.5F;
    } else if (step.function == Function::Rsqrt) {
      power = -0.5F;
    } else if (step.function == Function::Reciprocal) {
      power = -1;
    } else if (step.function == Function::Pow) {
      power = step.a;
    } else if (step.function == Function::Affine && step.a > 0 && step.b == 0) {
      root.factor *= step.a;
    } else if (step.function != Function::Clamp || !apply_floor(step.a, step.b)) {
      return std::nullopt;
    }
    root.factor = std::pow(root.factor, power);
    root.power *= power;
  }
  return root;
}

std::optional<TensorId> match_norm(Rewriter& r, const Node& node, TensorId x, TensorId spread,
                                   bool divides) {
  const Shape shape = r.shape(node.output());
  if (!r.type(x).is_float() || r.shape(x) != shape || !is_per_vector(r, spread, x))
    return std::nullopt;
  const Match<Pointwise> function = r.match<Pointwise>(before_reshape(r, spread));
  const std::optional<Root> root = function ? as_root(*function.op) : std::nullopt;
  if (!root || root->power != (divides ? 0.5F : -0.5F)) return std::nullopt;
  const int64_t depth = shape.back();
  const Match<Reduce> squares = match_statistic(r, function.input(), depth);
  if (!squares) return std::nullopt;

  const std::optional<TensorId> uncentred = beside_its_mean(r, x, Binary::Kind::Sub);
  if (squared_tensor(r, squares.input()) != before_reshape(r, x) &&
      (!uncentred ||
       beside_its_mean(r, squares.input(), Binary::Kind::SquaredDifference) != uncentred)) {
    return std::nullopt;
  }
  const float scale =
      root->scale * static_cast<float>(squares->kind == Reduce::Kind::Sum ? depth : 1);
  const float gain = (divides ? 1 / root->factor : root->factor) / std::sqrt(scale);
  Norm op;
  op.kind = uncentred ? Norm::Kind::Layer : Norm::Kind::Rms;
  op.epsilon = root->epsilon / scale;
  if (!std::isfinite(gain + op.epsilon)) return std::nullopt;
  return r.redo(node, make_op(op),
                {r.reshape(uncentred.value_or(x), shape),
                 r.constant(Array::from_floats({depth}, std::vector(depth, gain))),
                 r.constant(Array({DType::Float32, {depth}}))},
                {squares.node, function.node});
}

std::optional<TensorId> recognize_norm(Rewriter& r, const Node& node) {
  const auto* const op = node.as<Binary>();
  const TensorType type = r.type(node.output());
  if (op == nullptr || op->clamp != Clamp{} || !type.is_float() || type.rank() == 0 ||
      type.elements() == 0) {
    return std::nullopt;
  }
  const TensorId a = node.inputs[0];
  const TensorId b = node.inputs[1];
  if (op->kind == Binary::Kind::Div) return match_norm(r, node, a, b, true);
  if (op->kind != Binary::Kind::Mul) return std::nullopt;
  return r.shape(a) == type.shape ? match_norm(r, node, a, b, false)
                                  : match_norm(r, node, b, a, false);
}

}  // namespace

Graph recognize_norms(Graph graph) { return Rewriter::apply(std::move(graph), recognize_norm); }

}  // namespace thimble
