#include "compiler/import/pt2/ports.h"

#include <algorithm>
#include <utility>

#include "compiler/import/pt2/converters.h"
#include "compiler/import/pt2/liveness.h"
#include "compiler/import/pt2/records.h"
#include "compiler/import/support/source.h"
#include "compiler/ops/convert.h"
#include "compiler/ops/fake_quantize.h"
#include "compiler/ops/transpose.h"

namespace thimble::pt2 {
namespace {

bool is_dequantized(const SourceProgram& program, const std::string& tensor) {
  return std::ranges::any_of(program.nodes, [&](const SourceNode& node) {
    return operator_name(node.target) == "quantized_decomposed.dequantize_per_tensor" &&
           tensors_read(node) == std::vector{tensor};
  });
}

}  // namespace

PortInput add_input_port(Context& context, const ProgramInput& input,
                         const ImportOptions& options) {
  Builder& b = context.builder;
  const TensorMeta& meta = context.program.meta(input.tensor);
  TensorType type = recorded_type(context, input.tensor);
  if (type.elements() == 0) user_error("the input '{}' is empty", input.name);
  if (auto fixed = source::fixed_value(input.name, type, options))
    return {b.constant(*std::move(fixed))};
  const Permutation order = memory_order(context.symbols, meta);
  if (!order.empty()) type.shape = permuted(type.shape, order);
  // Pixels or samples: the device takes them as they are, as the codes of a real tensor.
  const bool codes = is_narrow_integer(meta.type);
  if (codes) type.dtype = DType::Float32;

  TensorId tensor = b.input(input.name, type);
  b.graph().inputs.back().order = order;
  b.graph().inputs.back().source_unsigned = meta.type == ScalarType::UInt8;
  const bool holds_codes = codes && is_dequantized(context.program, input.tensor);
  if (holds_codes) {
    b.graph().inputs.back().source_float = false;
  } else if (codes) {
    FakeQuantize op;
    op.dtype = meta.type == ScalarType::Int16 ? DType::Int16 : DType::Int8;
    op.quantization = Quantization::per_tensor(1, meta.type == ScalarType::UInt8 ? INT8_MIN : 0);
    op.lowest = static_cast<int32_t>(lowest_value(op.dtype));
    op.highest = static_cast<int32_t>(highest_value(op.dtype));
    tensor = b.add(op, {tensor});
  }
  return {order.empty() ? tensor : b.transpose(tensor, inverse(order)), holds_codes};
}

void add_output_port(Context& context, const std::string& name, const std::string& source,
                     TensorId tensor) {
  Builder& b = context.builder;
  const TensorMeta& meta = context.program.meta(source);
  const Permutation order =
      context.misrecorded.contains(source) ? Permutation{} : memory_order(context.symbols, meta);
  b.output(name, order.empty() ? tensor : b.transpose(tensor, order));
  b.graph().outputs.back().order = order;
  b.graph().outputs.back().source_unsigned =
      meta.type == ScalarType::UInt8 && b.type(tensor).is_real();
}

void type_inputs_of_codes(Graph& graph) {
  const Uses uses(graph);
  std::vector<Node> conversions;
  for (Port& port : graph.inputs) {
    if (port.source_float || !graph[port.tensor].type.is_float()) continue;
    TensorId codes = port.tensor;
    while (!uses.readers(codes).empty() && graph.nodes[uses.readers(codes)[0]].as<Transpose>())
      codes = graph.nodes[uses.readers(codes)[0]].output();
    if (uses.readers(codes).empty()) continue;
    const auto* mark = graph.nodes[uses.readers(codes)[0]].as<FakeQuantize>();
    if (mark == nullptr) continue;
    const TensorType type{mark->dtype, graph[port.tensor].type.shape, mark->quantization};
    const TensorId reals = std::exchange(port.tensor, graph.add_tensor(port.name, type));
    conversions.push_back({port.name, make_op(thimble::Convert{}), {port.tensor}, {reals}});
  }
  graph.nodes.insert(graph.nodes.begin(), conversions.begin(), conversions.end());
}

}  // namespace thimble::pt2
