#include "compiler/lower/matrix/helium/patch_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "compiler/ir/shape.h"

namespace thimble::helium {
namespace {

// The inputs of some outputs along an axis, in an order that makes every window contiguous.
struct AxisOrder {
  AxisOrder(const WindowAxis& axis, int64_t outputs) : starts(outputs) {
    std::vector<int64_t> order(outputs);
    std::iota(order.begin(), order.end(), 0);
    // Dilated windows share inputs only with those of the same phase.
    std::ranges::stable_sort(order, {},
                             [&](int64_t out) { return out * axis.stride % axis.dilation; });
    for (const int64_t out : order) {
      const int64_t first = out * axis.stride;
      const int64_t ahead = inputs.empty() ? -1 : inputs.back() - first;
      const int64_t shared =
          ahead >= 0 && ahead % axis.dilation == 0 ? ahead / axis.dilation + 1 : 0;
      starts[out] = std::ssize(inputs) - shared;
      for (int64_t k = shared; k < axis.size; ++k) inputs.push_back(first + k * axis.dilation);
    }
  }

  std::vector<int64_t> inputs;
  std::vector<int64_t> starts;  // of each output's window among them
};

struct Patch {
  int64_t start;  // a word's first element
  std::vector<int64_t> shifts;
  std::vector<PatchLayout::Place> outputs;
};

// Gives up the register that is needed again last, but none of the previous product's: a load into
// one of those would have to wait.
void assign_slots(std::vector<PatchLayout::Product>& products) {
  const int64_t count = 2 * std::ssize(products);
  const auto factor = [&](int64_t i) -> PatchLayout::Factor& {
    return i % 2 == 0 ? products[i / 2].patch : products[i / 2].filter;
  };
  std::vector<int64_t> next_use(count);
  std::map<int64_t, int64_t> seen;
  for (int64_t i = count; i-- > 0;) {
    const auto entry = seen.try_emplace(2 * factor(i).position + i % 2, count).first;
    next_use[i] = std::exchange(entry->second, i);
  }
  struct Slot {
    int64_t wanted;
    int64_t used = -4;
  };
  std::array<Slot, 7> slots;
  slots.fill({count});
  for (int64_t i = 0; i < count; ++i) {
    auto* slot = std::ranges::find(slots, i, &Slot::wanted);
    factor(i).loads = slot == slots.end();
    if (factor(i).loads) {
      slot = std::ranges::max_element(slots, {}, [&](const Slot& each) {
        return std::tuple(each.used / 2 < i / 2 - 1, each.wanted, -each.used);
      });
    }
    *slot = {next_use[i], i};
    factor(i).slot = static_cast<int>(slot - slots.begin());
  }
}

}  // namespace

PatchLayout::PatchLayout(const Window& window, int64_t element_bytes, const PatchTile& tile) {
  const AxisOrder down(window.y, tile.band_rows);
  const AxisOrder across(window.x, tile.columns);
  height = std::ssize(down.inputs);
  filter_span = (window.x.size - 1) * height + window.y.size;
  std::map<int64_t, Place> windows;  // by their first element
  for (int64_t top = 0; top < tile.rows(); top += tile.band_rows) {
    for (int64_t y = 0; y < tile.band_rows; ++y) {
      for (int64_t x = 0; x < tile.columns; ++x)
        windows[std::ssize(inputs) + across.starts[x] * height + down.starts[y]] = {top + y, x};
    }
    for (const int64_t column : across.inputs) {
      for (const int64_t row : down.inputs) inputs.push_back({top * window.y.stride + row, column});
    }
  }

  const int64_t word = 4 / element_bytes;
  const int64_t lanes = 4 * word;
  const auto vectors = [&](int64_t shift) { return ceil_div(shift + filter_span, lanes); };
  // As many shifted filters as stay in registers.
  const size_t most_sharers = vectors(0) == 1 ? 4 : 2;
  std::vector<Patch> patches;
  for (const auto& [start, place] : windows) {
    const bool joins = !patches.empty() && patches.back().shifts.size() < most_sharers &&
                       vectors(start - patches.back().start) == vectors(start % word);
    if (!joins) patches.push_back({start / word * word});
    patches.back().shifts.push_back(start - patches.back().start);
    patches.back().outputs.push_back(place);
  }
  // Those with the same filters go together, and the first stays first.
  const std::vector<int64_t> leading = patches[0].shifts;
  std::ranges::stable_sort(patches, {}, [&](const Patch& patch) {
    return std::pair(patch.shifts != leading,
                     std::span(patch.shifts).front() * 64 + std::span(patch.shifts).back());
  });

  std::vector<std::pair<int64_t, int64_t>> placed;  // each output's patch and shift
  for (const Patch& patch : patches) {
    for (const int64_t shift : patch.shifts) {
      placed.emplace_back(patch.start, shift);
      zeros_before = std::max(zeros_before, shift);
      zeros_after = std::max(zeros_after, vectors(shift) * lanes - shift - filter_span);
    }
    outputs.insert(outputs.end(), patch.outputs.begin(), patch.outputs.end());
  }
  // A filter too long for the registers passes by several windows at a time.
  const int64_t batch = vectors(0) <= 2 ? 2 : kSums;
  for (int64_t first = 0; first < std::ssize(placed); first += batch) {
    for (int64_t vector = 0; vector < vectors(zeros_before); ++vector) {
      for (int64_t i = first; i < std::min<int64_t>(first + batch, std::ssize(placed)); ++i) {
        const auto [start, shift] = placed[i];
        if (vector >= vectors(shift)) continue;
        products.push_back({i,
                            {vector * lanes - shift},
                            {start + vector * lanes},
                            vector == 0,
                            vector == vectors(shift) - 1});
      }
    }
  }
  assign_slots(products);
}

int64_t PatchLayout::instructions() const {
  int64_t count = ceil_div(std::ssize(outputs), 2) + 2;
  for (const Product& product : products)
    count += 1 + (product.filter.loads ? 1 : 0) + (product.patch.loads ? 1 : 0);
  return count;
}

int64_t PatchLayout::cycles() const {
  const int64_t multiplies = std::ssize(products);
  const int64_t stores = ceil_div(std::ssize(outputs), 2);
  const int64_t loads = instructions() - multiplies - stores;
  return std::max({2 * multiplies, instructions(), 2 * loads + stores});
}

}  // namespace thimble::helium
