// Reductions over any axes, and softmax.

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/import/pt2/converters.h"
#include "compiler/ops/compose/compose.h"

namespace thimble::pt2 {
namespace {

using Reduction = Reduce::Kind;

// An absent or empty `dim` means all axes.
std::vector<int> reduced_axes(Call& c, TensorId x) {
  const size_t rank = c.builder().shape(x).size();
  const std::vector<int> axes = c.axes("dim", rank);
  return axes.empty() || rank == 0 ? identity_permutation(rank) : axes;
}

TensorId reduced(Call& c, Reduction kind, TensorId x) {
  return compose::reduce(c.builder(), x, kind, reduced_axes(c, x), c.flag("keepdim"));
}

TensorId reduced_keeping_axes(Call& c, Reduction kind, TensorId x) {
  return compose::reduce(c.builder(), x, kind, reduced_axes(c, x), true);
}

// PyTorch converts the input to the result's dtype first.
TensorId converted_input(Call& c) {
  c.accept({"dtype"});
  return c.converted("self");
}

void refuse_wrapping_sum(Call& c, TensorId x) {
  Builder& b = c.builder();
  c.refuse_narrow_result(x);
  if (!b.value(x) || kind_of(b, x) != DType::Int32) return;
  const TensorId sums = reduced_keeping_axes(c, Reduction::Sum, cast(b, x, DType::Float32));
  std::ranges::for_each(numbers_in(b.value(sums).value()), device_integer);
}

Convert reduction(Reduction kind) {
  return [kind](Call& c) {
    const TensorId x = converted_input(c);
    if (kind == Reduction::Sum) refuse_wrapping_sum(c, x);
    return reduced(c, kind, x);
  };
}

Convert truth_reduction(Reduction kind) {
  return [kind](Call& c) { return reduced(c, kind, c.operand("self", DType::Bool)); };
}

Convert position_of(Reduction kind) {
  return [kind](Call& c) { return reduced(c, kind, c.self()); };
}

// max(x), max(x, dim) with its indices, or max(x, other).
Convert extreme(Reduction value, Reduction position, Binary::Kind of_two) {
  return [=](Call& c) -> Results {
    const TensorId x = converted_input(c);
    if (c.has("other")) return binary(c.builder(), of_two, x, c.operand("other", c.result_dtype()));
    const TensorId values = reduced(c, value, x);
    return c.result_needed(1) ? Results({values, reduced(c, position, x)}) : values;
  };
}

// The variance or, with `root`, the standard deviation; and then the mean.
Convert spread(bool root) {
  return [root](Call& c) {
    Builder& b = c.builder();
    const TensorId x = c.real("self");
    const TensorId mean = reduced_keeping_axes(c, Reduction::Mean, x);
    const TensorId squares = squared(b, binary(b, Binary::Kind::Sub, x, mean));
    const TensorId biased = reduced(c, Reduction::Mean, squares);
    const double count =
        static_cast<double>(b.type(x).elements()) / static_cast<double>(b.type(mean).elements());
    const double correction = c.number("correction", c.flag("unbiased", true) ? 1 : 0);
    const TensorId variance = scaled(b, biased, count / std::max(count - correction, 0.0));
    return std::vector{root ? pointwise(b, variance, Function::Sqrt) : variance,
                       b.reshape(mean, b.shape(variance))};
  };
}

TensorId vector_length(Call& c, TensorId x, double order, bool keep_axes) {
  Builder& b = c.builder();
  const auto over_axes = [&](Reduction kind, TensorId terms) {
    return compose::reduce(b, terms, kind, reduced_axes(c, x), keep_axes);
  };
  if (order == 2) return pointwise(b, over_axes(Reduction::Sum, squared(b, x)), Function::Sqrt);
  const TensorId sizes = pointwise(b, x, Function::Abs);
  if (std::isinf(order)) return over_axes(order > 0 ? Reduction::Max : Reduction::Min, sizes);
  if (order == 0) return over_axes(Reduction::Sum, pointwise(b, sizes, Function::Sign));
  if (order == 1) return over_axes(Reduction::Sum, sizes);
  const TensorId powers = pointwise(b, sizes, Function::Pow, static_cast<float>(order));
  return pointwise(b, over_axes(Reduction::Sum, powers), Function::Pow,
                   static_cast<float>(1 / order));
}

Convert vector_norm(std::string_view order) {
  return [order](Call& c) {
    return vector_length(c, converted_input(c), c.number(order, 2), c.flag("keepdim"));
  };
}

Results cosine_similarity(Call& c) {
  Builder& b = c.builder();
  const std::array<TensorId, 2> given{c.real("x1"), c.real("x2")};
  const Shape shape = broadcast_shapes(b.shape(given[0]), b.shape(given[1]));
  const std::vector<int> axis{c.axis("dim", shape.size(), 1)};
  const auto unit = [&](TensorId x) {
    x = compose::expand(b, x, shape);
    const TensorId squares = compose::reduce(b, squared(b, x), Reduction::Sum, axis, true);
    const TensorId length = pointwise(b, pointwise(b, squares, Function::Sqrt), Function::Clamp,
                                      c.scalar("eps", 1e-8), INFINITY);
    return binary(b, Binary::Kind::Div, x, length);
  };
  const TensorId first = unit(given[0]);
  const TensorId products = binary(b, Binary::Kind::Mul, first, unit(given[1]));
  return compose::reduce(b, products, Reduction::Sum, axis, false);
}

Results log_sum_exp(Call& c) {
  Builder& b = c.builder();
  const TensorId x = c.real("self");
  const TensorId greatest = reduced_keeping_axes(c, Reduction::Max, x);
  const TensorId powers = pointwise(b, binary(b, Binary::Kind::Sub, x, greatest), Function::Exp);
  const TensorId rest = pointwise(b, reduced(c, Reduction::Sum, powers), Function::Log);
  return binary(b, Binary::Kind::Add, rest, b.reshape(greatest, b.shape(rest)));
}

Results cumulative_sum(Call& c) {
  Builder& b = c.builder();
  TensorId x = converted_input(c);
  refuse_wrapping_sum(c, x);
  const size_t rank = b.shape(x).size();
  const int axis = c.axis("dim", rank);
  const int64_t count = extent_of(b, x, axis);
  if (b.type(x).is_real() && !b.value(x)) {  // one product rounds once
    const TensorId positions = counting(b, count);
    const TensorId before =
        compare(b, Compare::Kind::LessEqual, unsqueeze(b, positions, 1), positions);
    const TensorId last = swap_axes(b, x, axis, -1);
    return swap_axes(b, compose::matmul(b, last, cast(b, before, DType::Float32)), axis, -1);
  }
  // Each round doubles the number of terms in every sum.
  for (int64_t distance = 1; distance < count; distance *= 2) {
    Pad shift;
    shift.before = shift.after = Integers(rank);
    shift.before[axis] = distance;
    shift.after[axis] = -distance;
    x = binary(b, Binary::Kind::Add, x, compose::pad(b, x, shift));
  }
  return x;
}

Convert softmax(bool log) {
  return [log](Call& c) {
    c.accept({"half_to_float"});
    const TensorId x = converted_input(c);
    Softmax op;
    op.log = log;
    return compose::softmax(c.builder(), x, c.axis("dim", c.builder().shape(x).size()), op);
  };
}

}  // namespace

Converters reduction_converters() {
  using enum Reduce::Kind;
  return {
      {"all", truth_reduction(Min)},
      {"amax", reduction(Max)},
      {"amin", reduction(Min)},
      {"any", truth_reduction(Max)},
      {"argmax", position_of(ArgMax)},
      {"argmin", position_of(ArgMin)},
      {"cosine_similarity", cosine_similarity},
      {"cumsum", cumulative_sum},
      {"linalg_vector_norm", vector_norm("ord")},
      {"log_softmax _log_softmax", softmax(true)},
      {"logsumexp", log_sum_exp},
      {"max", extreme(Max, ArgMax, Binary::Kind::Maximum)},
      {"mean", reduction(Mean)},
      {"min", extreme(Min, ArgMin, Binary::Kind::Minimum)},
      {"norm", vector_norm("p")},
      {"softmax _softmax _safe_softmax", softmax(false)},
      {"std std_mean", spread(true)},
      {"sum", reduction(Sum)},
      {"var var_mean", spread(false)},
  };
}

}  // namespace thimble::pt2
