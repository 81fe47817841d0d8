#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace thimble {

// If the node is a strided copy that takes the same indices of the last axis from every pixel, and
// leaves the pixels in their order: those indices. Its own shape may split them over several axes.
std::optional<std::vector<int64_t>> channel_picks(const Graph& graph, const Node& node);

}  // namespace thimble
