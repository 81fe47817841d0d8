#include "compiler/passes/pipeline.h"

#include "compiler/passes/passes.h"

namespace thimble {

std::vector<Pass> simplify_passes(const PassOptions& options) {
  std::vector<Pass> passes{
      {"fold constants", fold_constants},
      {"remove edge conversions", remove_edge_conversions},
  };
  if (options.nhwc_io) passes.push_back({"use NHWC ports", use_nhwc_ports});
  // With the transposes gone, the layers that fuse stand next to each other.
  passes.insert(passes.end(), {
                                  {"choose layouts", choose_layouts},
                                  {"share subexpressions", share_subexpressions},
                                  {"merge pointwise", merge_pointwise},
                                  {"fold affine", fold_affine},
                                  {"fuse clamps", fuse_clamps},
                              });
  return passes;
}

std::vector<Pass> integer_passes(const PassOptions& /*options*/) { return {}; }

}  // namespace thimble
