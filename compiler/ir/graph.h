#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/op.h"
#include "compiler/ir/port.h"

namespace thimble {

// An index into Graph::tensors.
using TensorId = int;

struct Tensor {
  std::string name;
  TensorType type;
  std::optional<Array> constant;  // of the same type
};

struct Node {
  // The source model's name for the layer, such as "features.3.conv". Nodes made from one source
  // layer share it.
  std::string name;
  OpPtr op;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  // The source layers that passes folded into this one, for the report.
  std::vector<std::string> fused;

  TensorId output() const { return outputs.at(0); }
  template <typename T>
  const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }
};

struct Port : PortInfo {
  TensorId tensor = 0;
};

// A value kept from one run to the next. Nodes read `current`; after the run it takes the value of
// `next`, whose type is the same.
struct State {
  std::string name;
  TensorId current = 0;
  TensorId next = 0;
  Array initial;
};

// Each tensor is written once: it is an input, a state, a constant or one node's output. Nodes are
// in an order in which they can run. Tensors that nothing mentions are harmless.
struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<State> states;
  // The source format keeps images as NCHW, so `--io-layout nhwc` has something to change.
  bool channels_first = false;

  const Tensor& operator[](TensorId id) const { return tensors.at(id); }
  Tensor& operator[](TensorId id) { return tensors.at(id); }

  // These invalidate references to tensors.
  TensorId add_tensor(std::string name, TensorType type);
  TensorId add_constant(std::string name, Array value);

  std::vector<TensorType> types(const std::vector<TensorId>& ids) const;
  std::vector<Buffer> buffers(const std::vector<Port>& ports) const;
  int64_t macs(const Node& node) const { return node.op->macs(types(node.inputs)); }
  // Whether the node writes floats, or reads any that are not constant.
  bool runs_in_float(const Node& node) const;
};

// Who writes and who reads each tensor, by node index, as the graph stood at construction.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  std::optional<int> producer(TensorId id) const { return producers_.at(id); }
  // A node that reads the tensor twice is listed twice.
  const std::vector<int>& readers(TensorId id) const { return readers_.at(id); }
  // Whether it is an output of the graph, or the next value of a state.
  bool escapes(TensorId id) const { return escapes_.at(id); }
  // The reader, if there is just one and the tensor does not escape.
  std::optional<int> sole_reader(TensorId id) const;

 private:
  std::vector<std::optional<int>> producers_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> escapes_;
};

// Raises an InternalError if the graph breaks a rule above or an operator's shape rule.
void verify(const Graph& graph);

std::string to_string(const Graph& graph);

}  // namespace thimble
