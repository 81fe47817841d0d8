// New tensors, and Python numbers read from constants.

#include <algorithm>

#include "compiler/import/pt2/converters.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/support/budget.h"

namespace thimble::pt2 {
namespace {

// The file records the shape and dtype that these arguments come to.
void accept_shape_and_dtype(Call& c) {
  c.accept({"self", "size", "stride", "physical_layout", "dtype"});
}

Convert fill_with(double value) {
  return [value](Call& c) {
    accept_shape_and_dtype(c);
    return filled(c.builder(), c.result_dtype(), c.result_shape(), value);
  };
}

Convert fill_from(std::string_view name) {
  return [name](Call& c) {
    accept_shape_and_dtype(c);
    const TensorId values = c.converted(name);
    return compose::expand(c.builder(), values, c.result_shape());
  };
}

// start, start + step, ...: as many as the file records.
TensorId progression(Call& c, double start, double step) {
  c.accept({"dtype"});
  check_computed_size(c.result_shape());
  std::vector<double> values(element_count(c.result_shape()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  return constant_of(c.builder(), c.result_dtype(), c.result_shape(), values);
}

Results arange(Call& c) {
  c.accept({"end"});
  return progression(c, c.number("start", 0), c.number("step", 1));
}

Results linspace(Call& c) {
  const double start = c.number("start");
  return progression(c, start, (c.number("end") - start) / std::max(c.number("steps") - 1, 1.0));
}

Results eye(Call& c) {
  Builder& b = c.builder();
  c.accept({"dtype"});
  const TensorId rows = unsqueeze(b, counting(b, c.integer("n")), 1);
  return compare(b, Compare::Kind::Equal, rows, counting(b, c.integer("m", c.integer("n"))));
}

Results item(Call& c) {
  const std::optional<Array> known = c.builder().value(c.self());
  const std::vector<Argument>& results = c.node().results;
  if (!known || known->size() != 1 || results.size() != 1) throw DataDependent();
  if (results[0].kind == Argument::Kind::Symbolic) {
    c.symbols().solve(results[0].text, numbers_in(*known)[0]);
  }
  return std::vector<TensorId>{};
}

}  // namespace

Converters creation_converters() {
  return {
      {"arange", arange},
      {"copy", fill_from("src")},
      {"empty empty_like empty_permuted empty_strided new_empty new_empty_strided", fill_with(0)},
      {"eye", eye},
      {"fill", fill_from("value")},
      {"full full_like new_full", fill_from("fill_value")},
      {"item _local_scalar_dense", item},
      {"linspace", linspace},
      {"ones ones_like new_ones", fill_with(1)},
      {"scalar_tensor", fill_from("s")},
      {"zero zeros zeros_like new_zeros", fill_with(0)},
  };
}

}  // namespace thimble::pt2
