#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ops/support/builder.h"

namespace thimble::pt2 {

// What each of the program's tensors holds, as the nodes run. PyTorch's tensors share memory and
// are written in place; the graph's are not. So a view remembers how it was taken: a write through
// it makes a new value of its base, and the base's other views are taken anew when next read.
class Values {
 public:
  // Takes a view of the tensor that it is given.
  using View = std::function<TensorId(TensorId)>;

  explicit Values(Builder& builder) : builder_(builder) {}

  bool contains(const std::string& name) const { return names_.contains(name); }
  void define(const std::string& name, TensorId tensor);
  void define_view(const std::string& name, const std::string& parent, TensorId tensor, View view);
  void define_synonym(const std::string& name, const std::string& other);

  Shape shape(const std::string& name) const {
    return builder_.shape(values_[index_of(name)].tensor);
  }
  TensorId read(const std::string& name);
  void write(const std::string& name, TensorId tensor);
  // Whether anything has been written to the memory of this tensor.
  bool written(const std::string& name) const;

 private:
  struct Value {
    TensorId tensor = 0;
    size_t base = 0;  // the value that owns the memory; itself, unless it is a view
    size_t parent = 0;
    View view;
    int version = 0;  // the writes to the base that `tensor` reflects
    // Of a base: the offsets and the values of the latest write through a view.
    std::optional<std::pair<Array, TensorId>> last_write;
  };

  size_t index_of(const std::string& name) const;
  // The views from the base down to this value, leaving out those that are `good` and above.
  std::vector<size_t> chain(size_t index, const std::function<bool(const Value&)>& good) const;

  Builder& builder_;
  std::vector<Value> values_;
  std::map<std::string, size_t> names_;
};

}  // namespace thimble::pt2
