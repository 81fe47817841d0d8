#pragma once

// The kernels that a layer could have with other scratch, or in other calls. The search for a fit
// asks for the same ones many times, so each is lowered once.

#include <list>
#include <optional>
#include <vector>

#include "compiler/lower/select.h"

namespace thimble {

// The members of Layer that a plan decides.
struct Terms {
  int64_t scratch_budget = 0;
  bool scratch_is_spare = false;
  int64_t call_rows = 0;
};

struct Alternative {
  Terms terms;
  std::optional<Choice> choice;  // none if no kernel takes the layer on these terms
  bool is_scheduled = false;     // until then it is a draft, and has no parameters
};

class Alternatives {
 public:
  Alternatives(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), known_(graph.nodes.size()) {}

  // The fastest, in place of `usual`; null if there is none. It lasts as long as this object. Only
  // a new draft may want more scratch than `room`.
  Alternative* find(size_t node, const Terms& terms, int64_t room, const Choice& usual);
  const Choice& scheduled(size_t node, Alternative& alternative) const;

  // As a draft, in calls of so many rows.
  double time(size_t node, const Choice& choice, int64_t call_rows) const;

 private:
  Layer layer(size_t node, const Terms& terms) const;

  const Graph& graph_;
  const Target& target_;
  std::vector<std::list<Alternative>> known_;  // by node
};

}  // namespace thimble
