#include <algorithm>

#include "compiler/import/import.h"
#include "compiler/import/support/source.h"
#include "compiler/import/tflite/layer.h"
#include "compiler/ops/convert.h"

namespace thimble {
namespace tflite {
namespace {

const Converters& converters() {
  static const Converters kAll = [] {
    Converters all = network_converters();
    all.merge(arithmetic_converters());
    all.merge(movement_converters());
    return all;
  }();
  return kAll;
}

std::string why_unknown(schema::Builtin code, const std::string& name) {
  using enum schema::Builtin;
  if (code == CUSTOM) {
    if (name == "ethos-u" || name == "edgetpu-custom-op" || name.starts_with("Neutron")) {
      return "the model has been compiled for an NPU. Give the file that its compiler was given";
    }
    if (name.starts_with("Flex")) {
      return "it is a TensorFlow operator. Convert the model with TFLite's builtin operators only";
    }
    return "it is a custom operator. Cut the model before it, and compute it in the application";
  }
  if (code == IF || code == WHILE) {
    return "control flow cannot be compiled. Unroll it, or use an LSTM that the converter fuses";
  }
  return "Thimble has no such operator";
}

// The first of the names that the converter joined, from the first output.
std::string layer_name(const Scope& scope, const schema::Operator& op, size_t position) {
  std::string name;
  if (size_of(op.outputs()) > 0) name = to_name(scope.tensor(op.outputs()->Get(0)).name());
  name = name.substr(0, name.find(';'));
  return name.empty() ? fmt::format("operator_{}", position) : name;
}

// Users know a port by its name in the signature, where the file has one.
std::string port_name(const Scope& scope, int64_t index, bool is_input) {
  const auto* signatures = scope.file.model().signatures();
  if (size_of(signatures) > 0 && signatures->Get(0)->subgraph() == 0) {
    const auto* aliases = is_input ? signatures->Get(0)->inputs() : signatures->Get(0)->outputs();
    for (size_t i = 0; i < size_of(aliases); ++i) {
      if (aliases->Get(i)->tensor() == index) return to_name(aliases->Get(i)->name());
    }
  }
  return to_name(scope.tensor(index).name());
}

void add_inputs(Scope& scope, const ImportOptions& options) {
  const std::vector<int64_t> indices = to_vector(scope.subgraph.inputs());
  std::vector<source::DeclaredInput> declared;
  for (const int64_t index : indices) {
    const schema::Tensor& tensor = scope.tensor(index);
    Shape shape = to_vector(tensor.dynamic_shape());
    if (shape.empty()) shape = to_vector(tensor.shape());
    declared.push_back({port_name(scope, index, true), shape});
  }
  const std::vector<Shape> shapes = source::input_shapes(declared, options);
  for (size_t i = 0; i < indices.size(); ++i) {
    const TensorType type = scope.activation_type(indices[i]);
    scope.resized |= type.shape != shapes[i];
    scope.values[indices[i]] = scope.builder.input(declared[i].name, type.with_shape(shapes[i]));
    scope.builder.graph().inputs.back().source_unsigned =
        scope.tensor(indices[i]).type() == schema::ElementType::UInt8;
  }
}

void add_outputs(Scope& scope) {
  for (const int64_t index : to_vector(scope.subgraph.outputs())) {
    scope.builder.output(port_name(scope, index, false), scope.value(index));
    scope.builder.graph().outputs.back().source_unsigned =
        scope.tensor(index).type() == schema::ElementType::UInt8;
  }
  if (scope.builder.graph().outputs.empty()) user_error("the model has no output");
}

// Later layers can still be checked, against the types that the file declares.
void stand_in_for_outputs(Scope& scope, const schema::Operator& op) {
  for (const int64_t index : to_vector(op.outputs())) {
    TensorType type;
    try {
      type = scope.activation_type(index);
    } catch (const UserError&) {
      type.shape = to_vector(scope.tensor(index).shape());
    }
    scope.values[index] = scope.builder.graph().add_tensor(scope.builder.layer(), type);
  }
}

void add_operators(Scope& scope, std::vector<Unsupported>& unsupported) {
  const size_t count = size_of(scope.subgraph.operators());
  if (count > source::kMaxOperators) {
    user_error("the model has {} operators; the limit is {}", count, source::kMaxOperators);
  }
  for (size_t position = 0; position < count; ++position) {
    const schema::Operator& op = *scope.subgraph.operators()->Get(position);
    const schema::Builtin code = scope.file.builtin(op);
    const std::string name = scope.file.operator_name(op);
    scope.builder.set_layer(layer_name(scope, op, position));
    try {
      const auto converter = converters().find(code);
      if (converter == converters().end()) throw UserError(why_unknown(code, name));
      Layer layer(scope, op);
      converter->second(layer);
    } catch (const UserError& error) {
      unsupported.push_back({scope.builder.layer(), name, error.what()});
      stand_in_for_outputs(scope, op);
    }
  }
}

// The device takes and gives integers, so a conversion from or to float at an edge is the caller's.
void remove_float_edges(Graph& graph) {
  const Uses uses(graph);
  std::vector<bool> removed(graph.nodes.size());
  for (Port& port : graph.inputs) {
    const std::optional<int> reader = uses.sole_reader(port.tensor);
    if (!graph[port.tensor].type.is_float() || !reader || !graph.nodes[*reader].as<Convert>()) {
      continue;
    }
    port.tensor = graph.nodes[*reader].output();
    graph[port.tensor].name = port.name;
    removed[*reader] = true;
  }
  for (Port& port : graph.outputs) {
    const std::optional<int> writer = uses.producer(port.tensor);
    if (!graph[port.tensor].type.is_float() || !writer || !graph.nodes[*writer].as<Convert>()) {
      continue;
    }
    removed[*writer] = uses.readers(port.tensor).empty() &&
                       std::ranges::count(graph.states, port.tensor, &State::next) == 0;
    port.tensor = graph.nodes[*writer].inputs[0];
  }
  std::vector<Node> kept;
  for (size_t i = 0; i < removed.size(); ++i) {
    if (!removed[i]) kept.push_back(std::move(graph.nodes[i]));
  }
  graph.nodes = std::move(kept);
}

}  // namespace
}  // namespace tflite

Imported import_tflite(const std::filesystem::path& path, const ImportOptions& options) {
  const tflite::ModelFile file(path);
  Imported result{.format = "tflite"};
  Builder builder(result.graph);
  tflite::Scope scope{file, file.subgraph(0), builder};
  tflite::add_inputs(scope, options);
  tflite::add_operators(scope, result.unsupported);
  tflite::add_outputs(scope);
  tflite::remove_float_edges(result.graph);
  return result;
}

}  // namespace thimble
