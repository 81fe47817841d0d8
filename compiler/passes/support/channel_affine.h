#pragma once

#include <optional>
#include <vector>

#include "compiler/passes/support/rewriter.h"

namespace thimble {

// scale * x + shift, by index of one axis.
struct ChannelAffine {
  TensorId x = 0;
  std::vector<float> scale;
  std::vector<float> shift;
  bool is_all = true;  // the node does nothing more

  bool shifts() const;
  // If it is one positive factor and no shift.
  std::optional<float> factor() const;
};

// What a float Binary or Pointwise does first, before it clamps or applies another function.
// `axis` counts back from the last.
std::optional<ChannelAffine> leading_affine(Rewriter& r, const Node& node, int axis = 0);

// What such a node has left to do, given the result of its leading_affine().
TensorId after_affine(Rewriter& r, const Node& node, TensorId x);

}  // namespace thimble
