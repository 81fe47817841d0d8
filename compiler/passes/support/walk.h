#pragma once

#include <compare>
#include <optional>
#include <vector>

#include "compiler/ir/shape.h"

namespace thimble {

// An order in which to visit the elements of a block of memory: nested loops, outermost first.
// It has no shape of its own, so a reshape leaves it as it is.
struct Walk {
  struct Loop {
    int64_t count = 1;
    int64_t stride = 0;

    auto operator<=>(const Loop&) const = default;
  };
  using Loops = std::vector<Loop>;

  Walk() = default;
  // Drops loops that run once and merges those that continue each other, so equal walks compare so.
  explicit Walk(const Loops& nest, int64_t first = 0);
  static Walk in_order(int64_t elements) { return Walk({{elements, 1}}); }
  static Walk strided(const Shape& shape, const std::vector<int64_t>& strides, int64_t first = 0);
  static Walk transposing(const Shape& shape, const Permutation& permutation);

  int64_t size() const;
  std::vector<int64_t> offsets() const;

  // Visits step next[i] of this walk at step i, if loops can say so.
  std::optional<Walk> then(const Walk& next) const;
  // The loops of each axis when the steps fill `shape`, if no loop straddles two axes unevenly.
  std::optional<std::vector<Loops>> by_axis(const Shape& shape) const;
  // The loops reordered to go through memory as nearly in order as they can.
  Walk sorted() const;
  // This walk, over a copy that holds the elements in the order of sorted().
  Walk over_sorted() const;

  auto operator<=>(const Walk&) const = default;

  Loops loops;
  int64_t start = 0;
};

}  // namespace thimble
