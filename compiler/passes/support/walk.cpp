#include "compiler/passes/support/walk.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

namespace thimble {
namespace {

// The loops' indices by falling stride. One that only repeats stays just inside the loop before it.
Permutation memory_order(const Walk::Loops& loops) {
  std::vector<int64_t> keys;
  for (const Walk::Loop& loop : loops) {
    const int64_t previous = keys.empty() ? INT64_MAX : keys.back();
    keys.push_back(loop.stride == 0 ? previous : std::abs(loop.stride));
  }
  Permutation order = identity_permutation(loops.size());
  std::ranges::stable_sort(order, [&](int a, int b) { return keys[a] > keys[b]; });
  return order;
}

}  // namespace

Walk::Walk(const Loops& nest, int64_t first) : start(first) {
  for (const Loop& loop : nest) {
    if (loop.count == 1) continue;
    if (!loops.empty() && loops.back().stride == loop.count * loop.stride) {
      loops.back() = {loops.back().count * loop.count, loop.stride};
    } else {
      loops.push_back(loop);
    }
  }
}

Walk Walk::strided(const Shape& shape, const std::vector<int64_t>& strides, int64_t first) {
  Loops nest;
  for (size_t axis = 0; axis < shape.size(); ++axis) nest.push_back({shape[axis], strides[axis]});
  return Walk(nest, first);
}

Walk Walk::transposing(const Shape& shape, const Permutation& permutation) {
  return strided(permuted(shape, permutation), permuted(contiguous_strides(shape), permutation));
}

int64_t Walk::size() const {
  int64_t steps = 1;
  for (const Loop& loop : loops) steps *= loop.count;
  return steps;
}

std::vector<int64_t> Walk::offsets() const {
  Shape counts;
  std::vector<int64_t> strides;
  for (const Loop& loop : loops) {
    counts.push_back(loop.count);
    strides.push_back(loop.stride);
  }
  return strided_offsets(counts, strides, start);
}

// A step's number has a digit for each of this walk's loops. Each loop of `next` is cut into pieces
// that move one digit each; the result holds if no digit ever carries.
std::optional<Walk> Walk::then(const Walk& next) const {
  if (size() == 0 || next.size() == 0) return std::nullopt;
  struct Digit {
    Loop loop;
    int64_t unit, lowest, highest;
  };
  std::vector<Digit> digits;
  int64_t first = start;
  int64_t unit = size();
  for (const Loop& loop : loops) {
    unit /= loop.count;
    const int64_t value = next.start / unit % loop.count;
    digits.push_back({loop, unit, value, value});
    first += value * loop.stride;
  }

  Loops pieces;  // innermost first
  for (Loop rest : std::views::reverse(next.loops)) {
    if (rest.stride == 0) pieces.push_back(rest);
    while (rest.stride != 0 && rest.count > 1) {
      const auto digit = std::ranges::find_if(
          digits, [&](const Digit& candidate) { return candidate.unit <= std::abs(rest.stride); });
      if (digit == digits.end() || rest.stride % digit->unit != 0) return std::nullopt;
      const int64_t step = rest.stride / digit->unit;
      const int64_t count = std::min(rest.count, ceil_div(digit->loop.count, std::abs(step)));
      (step < 0 ? digit->lowest : digit->highest) += (count - 1) * step;
      if (count < 2 || rest.count % count != 0 || digit->lowest < 0 ||
          digit->highest >= digit->loop.count) {
        return std::nullopt;
      }
      pieces.push_back({count, step * digit->loop.stride});
      rest = {rest.count / count, rest.stride * count};
    }
  }
  std::ranges::reverse(pieces);
  return Walk(pieces, first);
}

std::optional<std::vector<Walk::Loops>> Walk::by_axis(const Shape& shape) const {
  if (size() == 0) return std::nullopt;
  std::vector<Loops> axes(shape.size());
  Loops rest = loops;
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (int64_t extent = shape[axis]; extent > 1;) {
      Loop& loop = rest.back();
      const int64_t count = std::min(extent, loop.count);
      if (extent % count != 0 || loop.count % count != 0) return std::nullopt;
      axes[axis].insert(axes[axis].begin(), {count, loop.stride});
      extent /= count;
      loop = {loop.count / count, loop.stride * count};
      if (loop.count == 1) rest.pop_back();
    }
  }
  return axes;
}

Walk Walk::sorted() const {
  Loops nest;
  for (const int index : memory_order(loops)) nest.push_back(loops[index]);
  return Walk(nest, start);
}

Walk Walk::over_sorted() const {
  Loops nest = loops;
  int64_t stride = size();
  for (const int index : memory_order(loops)) {
    stride /= std::max<int64_t>(nest[index].count, 1);
    nest[index].stride = stride;
  }
  return Walk(nest);
}

}  // namespace thimble
