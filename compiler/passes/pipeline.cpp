#include "compiler/passes/pipeline.h"

#include "compiler/passes/passes.h"

namespace thimble {

std::vector<Pass> simplify_passes(const PassOptions& options) {
  std::vector<Pass> passes;
  const auto add = [&](std::string name, Graph (*pass)(Graph)) {
    passes.push_back({std::move(name), pass});
  };
  add("fold constants", fold_constants);
  add("round averages once", round_averages_once);
  add("remove edge conversions", remove_edge_conversions);
  if (!options.states.empty()) {
    passes.push_back({"keep state", [pairs = options.states](Graph graph) {
                        return keep_state(std::move(graph), pairs);
                      }});
  }
  if (options.nhwc_io) add("use NHWC ports", use_nhwc_ports);
  add("unstack caches", unstack_caches);
  add("choose state layouts", choose_state_layouts);
  add("simplify gathers", simplify_gathers);
  add("share subexpressions", share_subexpressions);
  add("merge pointwise", merge_pointwise);
  if (options.recognize_transforms) add("recognize transforms", recognize_transforms);
  add("fuse frames", fuse_frames);
  add("fuse spectra", fuse_spectra);
  add("fuse masks", fuse_masks);
  add("tabulate positions", tabulate_positions);
  if (options.fuse_transformers) add("fuse rotary", fuse_rotary);
  add("fuse log-softmax", fuse_log_softmax);
  add("fold padding", fold_padding);

  // With the transposes gone, the layers that fuse stand next to each other. Each round of folding
  // can remove a copy that kept others apart, so layouts are chosen again after it.
  add("choose layouts", choose_layouts);
  add("share subexpressions", share_subexpressions);
  add("fold padding", fold_padding);
  // Before a norm's gains fold into the output layer, and make its weights differ.
  if (options.fuse_transformers) add("tie embeddings", tie_embeddings);
  add("fold affine", fold_affine);
  add("select filters", select_filters);

  add("choose layouts", choose_layouts);
  add("merge pointwise", merge_pointwise);
  add("recognize norms", recognize_norms);
  add("fold affine", fold_affine);
  add("fuse clamps", fuse_clamps);
  add("merge affine", merge_affine);
  add("hoist slices", hoist_slices);
  add("unstack last rounds", unstack_last_rounds);
  add("select filters", select_filters);

  add("choose layouts", choose_layouts);
  if (options.fuse_transformers) {
    add("fuse attention", fuse_attention);
    add("transpose caches", transpose_caches);
    add("choose layouts", choose_layouts);
    add("order attention", order_attention);
  }
  add("split states", split_states);
  return passes;
}

std::vector<Pass> integer_passes(const PassOptions& options, bool is_streamed) {
  // The quantizer has removed the fake quantizations that stood between these layers.
  std::vector<Pass> passes{{"fold padding", fold_padding}, {"fuse clamps", fuse_clamps}};
  // Calibration has seen every step by now, so the result is the same to the byte.
  if (!is_streamed) passes.push_back({"cut unread steps", cut_unread_steps});
  if (!is_streamed) passes.push_back({"trim windows", trim_windows});
  if (options.fold_constant_channels)
    passes.push_back({"fold constant channels", fold_constant_channels});
  if (!is_streamed) passes.push_back({"fold channel orders", fold_channel_orders});
  if (!is_streamed) passes.push_back({"splice channels", splice_channels});
  passes.push_back({"widen transposed", widen_transposed});
  if (options.fuse_transformers && !is_streamed) passes.push_back({"fuse gates", fuse_gates});
  passes.push_back({"check before writing", check_before_writing});
  return passes;
}

}  // namespace thimble
