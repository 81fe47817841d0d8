#include "compiler/ops/support/budget.h"

#include "compiler/ops/gather.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/strided_copy.h"

namespace thimble {
namespace {

constexpr int64_t kMaxGrowth = int64_t{1} << 22;
constexpr int64_t kMaxGraphNodes = 2 * kMaxOperators;
constexpr int64_t kMaxOperands = 20 * kMaxOperators;

int64_t total_elements(Types types) {
  int64_t count = 0;
  for (const TensorType& type : types) count += type.elements();
  return count;
}

// A step is the reading or writing of one element, which takes as long as several products.
double folding_steps(const Op& op, Types inputs, Types outputs) {
  const auto written = static_cast<double>(total_elements(outputs));
  if (dynamic_cast<const StridedCopy*>(&op) || dynamic_cast<const Gather*>(&op)) return 2 * written;
  auto products = static_cast<double>(op.macs(inputs));
  if (const auto* pool = dynamic_cast<const Pool2d*>(&op)) {
    products = written * static_cast<double>(pool->window.y.size * pool->window.x.size);
  }
  return static_cast<double>(total_elements(inputs)) + written + products / 8;
}

}  // namespace

void check_computed_size(const Shape& shape, int64_t source_elements) {
  check_limits(shape);
  if (element_count(shape) > source_elements + kMaxGrowth) {
    user_error(
        "it computes a constant of shape {}, past the limit of {} elements more than it is given. "
        "Store that constant in the model",
        to_string(shape), kMaxGrowth);
  }
}

Budget::Budget(int64_t file_bytes)
    : most_bytes_((int64_t{128} << 20) + 8 * file_bytes),
      most_steps_((int64_t{1} << 26) + 8 * file_bytes) {}

void Budget::charge_operator(size_t operands) {
  ++operators_;
  operands_ += static_cast<int64_t>(operands);
  check();
}

void Budget::charge_node(std::string_view name, size_t operands) {
  ++nodes_;
  bytes_ += std::ssize(name);
  operands_ += static_cast<int64_t>(operands);
  check();
}

void Budget::charge_bytes(int64_t bytes) {
  bytes_ += std::min(bytes, most_bytes_ + 1);  // a damaged file may declare any size
  check();
}

void Budget::charge_constant(const Array& value) {
  if (paid_.insert(value.bytes().data()).second) charge_bytes(value.type().bytes());
}

void Budget::charge_folding(const Op& op, Types inputs, Types outputs) {
  for (const TensorType& type : outputs) check_computed_size(type.shape, total_elements(inputs));
  steps_ += folding_steps(op, inputs, outputs);
  check();
}

void Budget::check() const {
  if (operators_ > kMaxOperators) {
    user_error("the model is past the limit of {} operators", kMaxOperators);
  }
  if (nodes_ > kMaxGraphNodes) {
    user_error("the model's operators unfold past the limit of {} layers", kMaxGraphNodes);
  }
  if (operands_ > kMaxOperands) {
    user_error("the model's operators are past the limit of {} operands in all", kMaxOperands);
  }
  if (bytes_ > most_bytes_) {
    user_error(
        "the model's constants, unpacked or computed, are past the limit of {} MiB for a file of "
        "its size",
        most_bytes_ >> 20);
  }
  if (steps_ > static_cast<double>(most_steps_)) {
    user_error(
        "computing the model's constants is past the limit of {} steps for a file of its size. "
        "Store the results in the model",
        most_steps_);
  }
}

}  // namespace thimble
