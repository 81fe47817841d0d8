// Operators that remember: resource variables, LSTM and SVDF.

#include <algorithm>
#include <cfloat>
#include <utility>

#include "compiler/import/support/shaping.h"
#include "compiler/import/support/weights.h"
#include "compiler/import/tflite/layer.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/lstm.h"
#include "compiler/ops/quantized_lstm.h"
#include "compiler/ops/svdf.h"

namespace thimble::tflite {
namespace {

// Before any assignment, this is what the last run left.
TensorId read(Scope& scope, const std::string& name, const TensorType& type) {
  Variable& variable = scope.variables[name];
  if (variable.value) return *variable.value;
  Array initial = variable.initial.value_or(zeros(type));
  if (initial.dtype() != type.dtype || initial.size() != type.elements() || initial.size() == 0) {
    user_error("the variable '{}' starts as {}, but is read as {}", name, to_string(initial.type()),
               to_string(type));
  }
  Graph& graph = scope.builder.graph();
  variable.value = graph.add_tensor(name, type);
  variable.state = graph.states.size();
  graph.states.push_back({name, *variable.value, *variable.value, initial.reinterpreted(type)});
  return *variable.value;
}

void assign(Scope& scope, const std::string& name, TensorId value) {
  Builder& b = scope.builder;
  Variable& variable = scope.variables[name];
  if (variable.state) {
    const TensorType type = b.type(b.graph().states[*variable.state].current);
    value = relabel(b, b.reshape(value, type.shape), type);
  }
  variable.value = value;
}

void variable_handle(Layer& layer) {
  const auto& options = layer.options<schema::VariableOptions>();
  const std::string container = flatbuffers::GetString(options.container());
  layer.scope().handles[layer.output_index(0)] =
      (container.empty() ? "" : container + "/") + flatbuffers::GetString(options.name());
}

std::string handled_name(Layer& layer) {
  const auto found = layer.scope().handles.find(layer.input_index(0));
  if (found == layer.scope().handles.end()) user_error("its input 0 is not from a VAR_HANDLE");
  return found->second;
}

void read_variable(Layer& layer) {
  const std::string name = handled_name(layer);
  TensorType type = layer.output_type();
  // Some converters leave the shape out.
  const std::optional<Array> initial = layer.scope().variables[name].initial;
  if (initial && type.shape.empty()) type.shape = initial->shape();
  layer.set_output(read(layer.scope(), name, type));
}

void assign_variable(Layer& layer) { assign(layer.scope(), handled_name(layer), layer.input(1)); }

void call_once(Layer& layer) {
  const auto call = std::exchange(layer.scope().call_once, nullptr);
  if (!call) user_error("a model may have only one");
  call(layer.options<schema::CallOnceOptions>().subgraph());
}

// An input that the operator itself updates.
struct KeptTensor {
  KeptTensor(Layer& layer, size_t input)
      : type(layer.scope().activation_type(layer.input_index(input))) {
    const schema::Tensor& stored = layer.scope().tensor(layer.input_index(input));
    check_centred(type);
    if (!stored.is_state()) user_error("its input {} is not a variable tensor", input);
    name = fmt::format("{}:{}", to_name(stored.name()), layer.input_index(input));
  }

  TensorType type;
  std::string name;
};

bool is_symmetric(const TensorType& type, DType dtype) {
  return type.dtype == dtype && type.quantization && !type.quantization->per_channel() &&
         type.zero_point() == 0;
}

// A float SVDF is a linear layer, a history of its results, and a grouped convolution over that.
void float_svdf(Layer& layer, int64_t units, const Clamp& clamp) {
  Builder& b = layer.builder();
  const Array times = to_float(layer.constant(2, "time weights"));
  const int64_t filters = times.shape()[0];
  const int64_t memory = times.shape()[1];
  TensorId history =
      b.add(Linear{}, source::weighted_inputs(b, layer.input(0), layer.constant(1, "weights"), {}));
  history = source::reshape(b, history, {-1, 1, 1, filters});
  if (memory > 1) {
    const std::string name = KeptTensor(layer, 4).name;
    const TensorType kept{DType::Float32, {b.shape(history)[0], memory - 1, 1, filters}};
    history = compose::concat(b, {read(layer.scope(), name, kept), history}, 1);
    assign(layer.scope(), name, compose::slice(b, history, 1, 1, memory - 1));
  }
  Conv2d op;
  op.window.y.size = memory;
  op.groups = units;
  op.clamp = clamp;
  const Array taps = transposed(reshaped(times, {units, filters / units, 1, memory}), {0, 3, 2, 1});
  const TensorId y = b.add(op, source::weighted_inputs(b, history, taps, layer.bias(3)));
  layer.set_output(source::reshape(b, y, {-1, units}));
}

void svdf(Layer& layer) {
  Builder& b = layer.builder();
  const auto& options = layer.options<schema::SvdfOptions>();
  const Array times = layer.constant(2, "time weights");
  if (times.shape().size() != 2 || times.size() == 0 || options.rank() < 1 ||
      times.shape()[0] % options.rank() != 0) {
    user_error("its rank {} does not fit its time weights {}", options.rank(),
               to_string(times.shape()));
  }
  const int64_t units = times.shape()[0] / options.rank();
  Svdf op;
  op.clamp = to_clamp(options.activation());
  layer.check_arithmetic(layer.input(0));
  if (layer.output_type().is_float()) return float_svdf(layer, units, op.clamp);

  const KeptTensor history(layer, 4);
  const Array bias = layer.bias(3).value_or(Array({DType::Int32, {units}}));
  if (layer.output_type().dtype != DType::Int8 || bias.dtype() != DType::Int32 ||
      !is_symmetric(layer.constant(1, "weights").type(), DType::Int8) ||
      !is_symmetric(times.type(), history.type.dtype)) {
    user_error(
        "it needs int8 activations, an int32 bias, and symmetric weights with one scale, "
        "those over time as wide as the state");
  }
  const float step = std::clamp(history.type.scale() * times.type().scale(), FLT_MIN, FLT_MAX);
  const std::vector<TensorId> inputs{
      layer.input(0), read(layer.scope(), history.name, history.type), layer.input(1),
      layer.input(2),
      b.constant(bias.reinterpreted({DType::Int32, bias.shape(), Quantization::per_tensor(step)}))};
  const std::vector<TensorType> like{layer.output_type(), history.type};
  Svdf::multipliers(b.graph().types(inputs), like[0]);
  const std::vector<TensorId> outputs = b.add_node(make_op(op), inputs, like);
  assign(layer.scope(), history.name, outputs[1]);
  layer.set_output(outputs[0]);
}

// The positions of an LSTM's inputs. Each of the first three is that of four gates: i, f, g, o.
constexpr size_t kInputWeights = 1;
constexpr size_t kHiddenWeights = 5;
constexpr size_t kGateBiases = 12;
constexpr size_t kHiddenState = 18;
constexpr size_t kCellState = 19;

void check_lstm_features(Layer& layer, const schema::LstmOptions& options) {
  if (!layer.has_input(kInputWeights)) user_error("its input and forget gates are coupled (CIFG)");
  if (layer.has_input(9) || layer.has_input(10) || layer.has_input(11)) {
    user_error("it has peephole connections");
  }
  if (layer.has_input(16) || layer.has_input(17)) user_error("it has a projection");
  for (size_t i = kCellState + 1; i < layer.input_count(); ++i) {
    if (layer.has_input(i)) user_error("it has layer normalization");
  }
  if (options.diagonal_recurrence()) user_error("it has diagonal_recurrent_tensors");
  if (options.activation() != schema::Activation::Tanh) {
    user_error("its activation is {}, not Tanh", schema::EnumNameActivation(options.activation()));
  }
}

// Four equal blocks as one, with a scale for each row if they are quantized.
TensorId stack_gates(Builder& b, const std::vector<Array>& gates) {
  TensorType type = gates[0].type();
  std::vector<std::byte> bytes;
  std::vector<float> scales;
  for (const Array& gate : gates) {
    if (gate.shape() != type.shape || gate.dtype() != type.dtype || type.shape.empty()) {
      user_error("its gates have unlike weights, {} and {}", to_string(type),
                 to_string(gate.type()));
    }
    bytes.insert(bytes.end(), gate.bytes().begin(), gate.bytes().end());
    for (int64_t row = 0; type.quantization && row < type.shape[0]; ++row) {
      scales.push_back(gate.type().quantization->scale(row));
    }
  }
  type.shape[0] *= std::ssize(gates);
  if (type.quantization) type.quantization = Quantization{scales};
  return b.constant(Array(type, bytes));
}

void lstm(Layer& layer) {
  Builder& b = layer.builder();
  Scope& scope = layer.scope();
  const auto& options = layer.options<schema::LstmOptions>();
  check_lstm_features(layer, options);
  layer.check_arithmetic(layer.input(0));
  const bool quantized = layer.output_type().is_quantized();
  const Permutation order = options.time_major() ? Permutation{0, 1, 2} : Permutation{1, 0, 2};
  const TensorId x = b.transpose(layer.input(0), order);
  if (b.type(x).rank() != 3) user_error("its input {} should have 3 axes", to_string(b.shape(x)));

  std::vector<Array> input_weights;
  std::vector<Array> hidden_weights;
  std::vector<Array> biases;
  const auto weights = [&](size_t i) {
    const Array matrix = layer.constant(i, "weights");
    if (quantized && !is_symmetric(matrix.type(), DType::Int8)) {
      user_error("its weights, {}, are not symmetric int8 with one scale",
                 to_string(matrix.type()));
    }
    return quantized ? matrix : to_float(matrix);
  };
  for (size_t gate = 0; gate < Lstm::kGates; ++gate) {
    input_weights.push_back(weights(kInputWeights + gate));
    hidden_weights.push_back(weights(kHiddenWeights + gate));
    const auto operands =
        source::weighted_inputs(b, x, input_weights.back(), layer.bias(kGateBiases + gate));
    biases.push_back(*b.value(operands[2]));
  }
  const KeptTensor h(layer, kHiddenState);
  const KeptTensor c(layer, kCellState);
  if (h.type.dtype != b.type(x).dtype ||
      c.type.dtype != (quantized ? DType::Int16 : DType::Float32)) {
    user_error("its states {} and {} do not suit its input", to_string(h.type), to_string(c.type));
  }
  const Shape state{b.shape(x)[1], biases[0].size()};
  const std::vector<TensorId> inputs{x,
                                     read(scope, h.name, h.type.with_shape(state)),
                                     read(scope, c.name, c.type.with_shape(state)),
                                     stack_gates(b, input_weights),
                                     stack_gates(b, hidden_weights),
                                     stack_gates(b, biases)};
  Lstm real;
  QuantizedLstm exact;
  real.cell_clip = exact.cell_clip = std::max(0.0F, options.cell_clip());
  const std::vector<TensorId> outputs =
      b.add_node(quantized ? make_op(exact) : make_op(real), inputs);
  if (quantized) exact.scaling(b.graph().types(inputs));
  assign(scope, h.name, outputs[1]);
  assign(scope, c.name, outputs[2]);
  layer.set_output(b.transpose(outputs[0], order));
}

}  // namespace

Converters state_converters() {
  using enum schema::Builtin;
  return {
      {ASSIGN_VARIABLE, assign_variable},   {CALL_ONCE, call_once},
      {READ_VARIABLE, read_variable},       {SVDF, svdf},
      {UNIDIRECTIONAL_SEQUENCE_LSTM, lstm}, {VAR_HANDLE, variable_handle},
  };
}

}  // namespace thimble::tflite
