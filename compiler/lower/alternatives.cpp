#include "compiler/lower/alternatives.h"

#include <algorithm>
#include <utility>

#include "compiler/lower/registry.h"

namespace thimble {
namespace {

// What is best for a larger budget is best for a smaller one that it keeps to, unless it spent the
// rest on keeping its output farther from its input.
bool serves(const Alternative& known, const Terms& terms, int64_t room, const Kernel& usual) {
  if (known.terms.scratch_is_spare != terms.scratch_is_spare ||
      known.terms.call_rows != terms.call_rows || known.terms.scratch_budget < terms.scratch_budget)
    return false;
  if (known.terms.scratch_budget == terms.scratch_budget || !known.choice) return true;
  const Kernel& kernel = known.choice->kernel;
  return kernel.scratch_bytes.value_or(0) <= std::min(terms.scratch_budget, room) &&
         kernel.rows_per_pass == usual.rows_per_pass && kernel.in_place == usual.in_place;
}

}  // namespace

Alternative* Alternatives::find(size_t node, const Terms& terms, int64_t room,
                                const Choice& usual) {
  std::list<Alternative>& known = known_[node];
  auto found = std::ranges::find_if(
      known, [&](const Alternative& each) { return serves(each, terms, room, usual.kernel); });
  if (found == known.end()) {
    std::vector<std::string> refusals;
    found = known.insert(
        found, {terms, fastest_draft(layer(node, terms), thimble_kernels(), refusals, usual.set)});
    if (found->choice) {
      found->choice->kernel.params = {};
      found->choice->refusals = usual.refusals;
    }
  }
  return found->choice ? &*found : nullptr;
}

const Choice& Alternatives::scheduled(size_t node, Alternative& alternative) const {
  Choice& choice = alternative.choice.value();
  if (!std::exchange(alternative.is_scheduled, true))
    choice = thimble::scheduled(layer(node, alternative.terms), thimble_kernels(), choice);
  return choice;
}

double Alternatives::time(size_t node, const Choice& choice, int64_t call_rows) const {
  return time_in_calls(layer(node, {.call_rows = call_rows}), choice.kernel) -
         choice.kernel.time() + choice.draft_time;
}

Layer Alternatives::layer(size_t node, const Terms& terms) const {
  return {graph_, graph_.nodes[node],     target_,        terms.scratch_budget,
          {},     terms.scratch_is_spare, terms.call_rows};
}

}  // namespace thimble
