#pragma once

#include "compiler/ir/graph.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/passes/support/walk.h"

// Questions that several passes ask of an operator.
namespace thimble {

// A Reshape, Transpose or StridedCopy under which the codes keep their meaning.
bool is_rearrangement(const Graph& graph, const Node& node);

// The order in which such a node reads its input.
Walk walk_of(const Graph& graph, const Node& node);

// Each output element is a function of the one input's element in its place.
bool is_unary(const Node& node);

// Null if the operator has no fused clamp.
const Clamp* clamp_of(const Op& op);
OpPtr with_clamp(const Op& op, const Clamp& clamp);

}  // namespace thimble
