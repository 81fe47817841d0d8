#pragma once

// Stops a small model file from unfolding into a huge graph, or into hours of constant folding.
// docs/limits.md gives these limits to users.

#include <cstdint>
#include <string_view>
#include <unordered_set>

#include "compiler/ir/op.h"

namespace thimble {

inline constexpr int64_t kMaxOperators = 100'000;

// Refuses a constant that is to be computed, if it is far larger than the `source_elements` that it
// comes from. Call it before allocating.
void check_computed_size(const Shape& shape, int64_t source_elements = 0);

// Each charge raises a UserError once any part of the budget is spent, and so do all later ones: an
// importer that goes on past a refused layer stops at the next.
class Budget {
 public:
  // A larger file may hold and compute more.
  explicit Budget(int64_t file_bytes);

  // One of the file's, each time that it is inlined.
  void charge_operator(size_t operands);
  // One of the graph's.
  void charge_node(std::string_view name, size_t operands);
  void charge_bytes(int64_t bytes);
  // Free if its bytes are those of an earlier one, which must still exist.
  void charge_constant(const Array& value);
  // Ahead of evaluating an operator on constants.
  void charge_folding(const Op& op, Types inputs, Types outputs);

 private:
  void check() const;

  int64_t most_bytes_;
  int64_t most_steps_;
  int64_t operators_ = 0;
  int64_t nodes_ = 0;
  int64_t operands_ = 0;
  int64_t bytes_ = 0;
  double steps_ = 0;
  std::unordered_set<const void*> paid_;
};

}  // namespace thimble
