#pragma once

#include <array>
#include <vector>

#include "compiler/lower/value.h"

namespace thimble::arithmetic {

// The fewest loops that go through an output and two inputs that are broadcast to it.
class Broadcast {
 public:
  struct Axis {
    int64_t extent = 1;  // of the outermost axis: in one row
    std::array<int64_t, 2> strides{};
  };

  // With `by_lines`, the last axis is left out: the loops go from line to line.
  Broadcast(const Shape& a, const Shape& b, bool by_lines = false);

  int rank() const { return static_cast<int>(axes_.size()); }
  // 0 is the innermost.
  const Axis& inner(int index = 0) const { return axes_.at(axes_.size() - 1 - index); }
  // A scalar::Walk whose body does the `depth` innermost loops, and counts the outermost of them.
  Fields walk(int depth) const;

 private:
  std::vector<Axis> axes_;
};

}  // namespace thimble::arithmetic
