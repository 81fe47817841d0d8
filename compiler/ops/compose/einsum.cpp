#include <algorithm>
#include <cctype>
#include <string>

#include "compiler/ops/binary.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/strided_copy.h"

namespace thimble::compose {
namespace {

// A tensor with a label for each axis. The axes under "..." are labelled by digits, from the right.
struct Labelled {
  TensorId tensor = 0;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
};

std::string ellipsis_labels(int64_t count) {
  std::string labels;
  while (count-- > 0) labels += static_cast<char>('0' + count);
  return labels;
}

// The labels of a term, with "..." standing for `ellipsis` axes.
std::string spell_out(std::string term, int64_t ellipsis) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c) != 0; })) {
    user_error("the einsum term '{}' holds something other than letters and one '...'", term);
  }
  return dots == std::string::npos ? term : term.insert(dots, ellipsis_labels(ellipsis));
}

// Takes the diagonal where a label repeats.
Labelled without_repeats(Builder& b, const Labelled& x) {
  const Shape shape = b.shape(x.tensor);
  const std::vector<int64_t> strides = contiguous_strides(shape);
  StridedCopy diagonal;
  std::string labels;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const size_t seen = labels.find(x.labels[axis]);
    if (seen == std::string::npos) {
      labels += x.labels[axis];
      diagonal.shape.push_back(shape[axis]);
      diagonal.strides.push_back(strides[axis]);
    } else if (diagonal.shape[seen] == shape[axis]) {
      diagonal.strides[seen] += strides[axis];
    } else {
      user_error("the einsum label '{}' has two extents in {}", x.labels[axis], to_string(shape));
    }
  }
  return labels == x.labels ? x : Labelled{b.add(diagonal, {x.tensor}), labels};
}

// Drops the axes of extent 1, which broadcast.
Labelled squeezed(Builder& b, const Labelled& x) {
  const Shape shape = b.shape(x.tensor);
  Shape kept;
  std::string labels;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    kept.push_back(shape[axis]);
    labels += x.labels[axis];
  }
  return {b.reshape(x.tensor, kept), labels};
}

Labelled summed_down_to(Builder& b, const Labelled& x, const std::string& needed) {
  std::vector<int> axes;
  std::string labels;
  for (int axis = 0; axis < std::ssize(x.labels); ++axis) {
    if (needed.find(x.labels[axis]) == std::string::npos) {
      axes.push_back(axis);
    } else {
      labels += x.labels[axis];
    }
  }
  return axes.empty() ? x : Labelled{reduce(b, x.tensor, Reduce::Kind::Sum, axes, false), labels};
}

Shape extents_of(Builder& b, const Labelled& x, const std::string& labels) {
  Shape extents;
  for (const char label : labels) {
    extents.push_back(x.has(label) ? b.shape(x.tensor)[x.labels.find(label)] : 1);
  }
  return extents;
}

// With its axes in the order of `labels`, and an axis of extent 1 for each label that it lacks.
TensorId arranged(Builder& b, const Labelled& x, const std::string& labels) {
  Permutation order;
  for (const char label : labels) {
    if (x.has(label)) order.push_back(static_cast<int>(x.labels.find(label)));
  }
  return b.reshape(b.transpose(x.tensor, order), extents_of(b, x, labels));
}

Labelled contracted(Builder& b, const Labelled& x, const Labelled& y, const Labelled& output) {
  std::string batch;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char label : x.labels)
    (!y.has(label) ? rows : output.has(label) ? batch : depth) += label;
  for (const char label : y.labels) {
    if (!x.has(label)) columns += label;
  }
  if (extents_of(b, x, batch + depth) != extents_of(b, y, batch + depth)) {
    user_error("the einsum operands differ in the extents of the labels '{}'", batch + depth);
  }
  if (depth.empty()) {
    Binary multiply;
    multiply.kind = Binary::Kind::Mul;
    return {b.add(multiply, {arranged(b, x, output.labels), arranged(b, y, output.labels)}),
            output.labels};
  }
  const auto matrices = [&](const Labelled& z, const std::string& down, const std::string& across) {
    const auto count = [&](const std::string& of) { return element_count(extents_of(b, z, of)); };
    return b.reshape(arranged(b, z, batch + down + across),
                     {count(batch), count(down), count(across)});
  };
  const TensorId left = matrices(x, rows, depth);
  const TensorId right = b.transpose(matrices(y, columns, depth), {0, 2, 1});
  Shape shape = extents_of(b, x, batch + rows);
  for (const int64_t extent : extents_of(b, y, columns)) shape.push_back(extent);
  return {b.reshape(matmul(b, left, right), shape), batch + rows + columns};
}

// Without "->": the axes under "...", then the letters that appear once, in alphabetical order.
std::string implicit_output(std::string all_labels, int64_t ellipsis) {
  std::ranges::sort(all_labels);
  std::string labels = ellipsis_labels(ellipsis);
  for (const char label : all_labels) {
    if (label > '9' && std::ranges::count(all_labels, label) == 1) labels += label;
  }
  return labels;
}

}  // namespace

TensorId einsum(Builder& b, std::string_view equation, const std::vector<TensorId>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string terms = text.substr(0, arrow) + ",";
  if (operands.size() > 2 || std::ranges::count(terms, ',') != std::ssize(operands)) {
    user_error(
        "the einsum '{}' has {} operands; write it as einsums of one or two, a term for each",
        equation, operands.size());
  }

  std::vector<Labelled> inputs;
  std::string all_labels;
  int64_t ellipsis = 0;
  for (const TensorId operand : operands) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    const int rank = b.type(operand).rank();
    const int64_t unnamed = rank - std::ssize(spell_out(term, 0));
    const std::string labels = spell_out(term, unnamed);
    if (std::ssize(labels) != rank) {
      user_error("the einsum term '{}' does not fit {}", term, to_string(b.shape(operand)));
    }
    ellipsis = std::max(ellipsis, unnamed);
    all_labels += labels;
    inputs.push_back(squeezed(b, without_repeats(b, {operand, labels})));
  }

  const Labelled output{0, arrow == std::string::npos
                               ? implicit_output(all_labels, ellipsis)
                               : spell_out(text.substr(arrow + 2), ellipsis)};
  for (const char label : output.labels) {
    if (all_labels.find(label) == std::string::npos ||
        std::ranges::count(output.labels, label) > 1) {
      user_error("the output label '{}' of the einsum '{}' is repeated or in no operand", label,
                 equation);
    }
  }
  if (inputs.size() == 1)
    return arranged(b, summed_down_to(b, inputs[0], output.labels), output.labels);
  const Labelled x = summed_down_to(b, inputs[0], output.labels + inputs[1].labels);
  const Labelled y = summed_down_to(b, inputs[1], output.labels + inputs[0].labels);
  return arranged(b, contracted(b, x, y, output), output.labels);
}

}  // namespace thimble::compose
