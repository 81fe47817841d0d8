#include "compiler/ops/tabled_layer.h"

#include "compiler/ops/support/evaluate.h"

namespace thimble {
namespace {

Array looked_up(const TabledLayer& op, Inputs inputs, const TensorType& between,
                const TensorType& output) {
  return evaluate(op.function, evaluate(*op.layer, inputs, {&between, 1}), {&output, 1})[0];
}

}  // namespace

std::string TabledLayer::attributes() const {
  return fmt::format("{} as {}; {}", layer->attributes(), to_string(between),
                     function.attributes());
}

void TabledLayer::evaluate_float(Inputs inputs, Outputs outputs) const {
  outputs[0] = looked_up(*this, inputs, outputs[0].type(), outputs[0].type());
}

void TabledLayer::evaluate_integer(Inputs inputs, Outputs outputs) const {
  outputs[0] = looked_up(*this, inputs, between, outputs[0].type());
}

}  // namespace thimble
