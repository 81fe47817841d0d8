#include "compiler/import/pt2/values.h"

#include <algorithm>

#include "compiler/import/support/shorthand.h"

namespace thimble::pt2 {

size_t Values::index_of(const std::string& name) const {
  const auto found = names_.find(name);
  if (found == names_.end()) user_error("it reads '{}', which nothing defines", name);
  return found->second;
}

void Values::define(const std::string& name, TensorId tensor) {
  names_[name] = values_.size();
  values_.push_back({.tensor = tensor, .base = values_.size()});
}

void Values::define_view(const std::string& name, const std::string& parent, TensorId tensor,
                         View view) {
  const size_t from = index_of(parent);
  const size_t base = values_[from].base;
  names_[name] = values_.size();
  values_.push_back({tensor, base, from, std::move(view), values_[base].version});
}

void Values::define_synonym(const std::string& name, const std::string& other) {
  const size_t index = index_of(other);
  names_[name] = index;
}

bool Values::written(const std::string& name) const {
  return contains(name) && values_[values_[index_of(name)].base].version > 0;
}

std::vector<size_t> Values::chain(size_t index,
                                  const std::function<bool(const Value&)>& good) const {
  std::vector<size_t> views;
  for (; values_[index].view && !good(values_[index]); index = values_[index].parent) {
    views.push_back(index);
  }
  std::ranges::reverse(views);
  return views;
}

TensorId Values::read(const std::string& name) {
  const size_t index = index_of(name);
  const int version = values_[values_[index].base].version;
  for (const size_t stale : chain(index, [&](const Value& v) { return v.version == version; })) {
    Value& value = values_[stale];
    value.tensor = value.view(values_[value.parent].tensor);
    value.version = version;
  }
  return values_[index].tensor;
}

void Values::write(const std::string& name, TensorId tensor) {
  const size_t index = index_of(name);
  Value& value = values_[index];
  Value& base = values_[value.base];
  if (value.version == base.version && value.tensor == tensor) return;  // such as dropout_
  if (value.view) {
    TensorId offsets = source::offsets_of(builder_, base.tensor);
    for (const size_t step : chain(index, [](const Value&) { return false; })) {
      offsets = values_[step].view(offsets);
    }
    std::pair write(builder_.value(offsets).value(), tensor);
    // `x[i] += y` adds in place through one view, and then copies the sum to a second one.
    if (write == base.last_write) return;
    base.tensor = source::overwrite(builder_, base.tensor, write.first, tensor);
    base.last_write = std::move(write);
  } else {
    base.last_write.reset();
  }
  value.tensor = tensor;
  value.version = ++base.version;
}

}  // namespace thimble::pt2
