// Changes a JSON document. All three model formats can be written as one.

#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "tests/fuzz/mutators.h"

namespace thimble::fuzz {
namespace {

// FlatBuffers wants a union's type ahead of its value.
using Tree = nlohmann::ordered_json;

// A document's values by their kind, which is the last two keys on the way to them.
using Kinds = std::map<std::string, std::vector<Tree*>>;

void collect(Tree& value, const std::string& outer, const std::string& key, Kinds& kinds) {
  kinds[outer + "/" + key].push_back(&value);
  if (value.is_array()) {
    for (Tree& item : value) collect(item, outer, key + "[]", kinds);
  } else if (value.is_object()) {
    const bool keys_are_names = key == "tensor_values" || key == "config";
    for (const auto& item : value.items()) {
      collect(item.value(), key, keys_are_names ? "*" : item.key(), kinds);
    }
  }
}

// Protobuf writes 64-bit integers as strings.
std::optional<int64_t> as_integer(const Tree& value) {
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_string()) return std::nullopt;
  const auto& text = value.get_ref<const std::string&>();
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

// Values from all documents so far: the names of operators, whole attributes, whole nodes.
const Tree& remembered(const std::string& kind, const Tree& value, Mutation& mutation) {
  constexpr size_t kMostKept = 400;
  static std::map<std::string, std::vector<Tree>> memory;
  std::vector<Tree>& values = memory[kind];
  if (std::ranges::count(values, value) == 0) {
    (values.size() < kMostKept ? values.emplace_back() : values[mutation.below(kMostKept)]) = value;
  }
  return values[mutation.below(values.size())];
}

// Changes one extent in every shape, so that the shapes still fit each other.
void change_everywhere(const Kinds& kinds, int64_t from, int64_t to) {
  for (const auto& [kind, values] : kinds) {
    if (kind != "sizes[]/as_int" && !kind.ends_with("shape[]") && !kind.ends_with("/dimValue")) {
      continue;
    }
    for (Tree* value : values) {
      if (as_integer(*value) == from) *value = to;
    }
  }
}

void change_container(Tree& value, const Tree& other, Mutation& mutation) {
  if (!other.empty() && other.type() == value.type() && mutation.one_in(2)) {
    const auto item = std::next(other.begin(), static_cast<int>(mutation.below(other.size())));
    (value.is_array() ? value.emplace_back() : value[item.key()]) = *item;
  } else if (!value.empty()) {
    const auto item = std::next(value.begin(), static_cast<int>(mutation.below(value.size())));
    if (value.is_array() && mutation.one_in(3)) {
      std::swap(*item, value.front());
    } else {
      value.erase(item);
    }
  }
}

void change_one_value(Tree& document, Mutation& mutation) {
  Kinds kinds;
  collect(document, "", "", kinds);
  // By kind first, or a model's many weights would take all the attention. Changes to the upper
  // levels seldom leave a model, so those are passed over most of the time.
  auto kind = kinds.begin();
  for (int attempt = 0; attempt == 0 || (attempt < 3 && kind->second[0]->is_structured());
       ++attempt) {
    kind = std::next(kinds.begin(), static_cast<int>(mutation.below(kinds.size())));
  }
  const std::vector<Tree*>& peers = kind->second;
  Tree& value = *peers[mutation.below(peers.size())];
  const Tree other = mutation.one_in(3) ? *peers[mutation.below(peers.size())]
                                        : remembered(kind->first, value, mutation);
  if (const std::optional<int64_t> integer = as_integer(value)) {
    const int64_t changed = mutation.integer(*integer);
    if (mutation.one_in(3)) change_everywhere(kinds, *integer, changed);
    value = mutation.one_in(6) ? other : Tree(changed);
  } else if (value.is_number()) {
    value = mutation.real(value.get<double>());
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_structured() && !mutation.one_in(3)) {
    change_container(value, other, mutation);
  } else if (value.is_string() && mutation.one_in(5)) {
    value = mutate_bytes(value.get<std::string>(), mutation);
  } else {
    value = other;
  }
}

}  // namespace

std::string mutate_json(const std::string& contents, Mutation& mutation) {
  Tree document = Tree::parse(contents, nullptr, false);
  if (document.is_discarded() || mutation.one_in(50)) return mutate_bytes(contents, mutation);
  change_one_value(document, mutation);
  return document.dump(-1, ' ', false, Tree::error_handler_t::replace);
}

}  // namespace thimble::fuzz
