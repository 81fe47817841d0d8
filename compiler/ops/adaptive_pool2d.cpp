#include "compiler/ops/adaptive_pool2d.h"

#include "compiler/ops/support/pooling.h"

namespace thimble {
namespace {

std::vector<pooling::Bin> adaptive_bins(int64_t inputs, int64_t outputs) {
  std::vector<pooling::Bin> bins;
  for (int64_t i = 0; i < outputs; ++i) {
    const RowRange range = AdaptivePool2d::bin(i, inputs, outputs);
    bins.push_back({range.begin, 1, range.size(), range.size()});
  }
  return bins;
}

}  // namespace

std::string AdaptivePool2d::attributes() const {
  return fmt::format("{} to {}x{}", kind == Pool2d::Kind::Max ? "max" : "average", height, width);
}

std::vector<TensorType> AdaptivePool2d::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1);
  pooling::check_image(inputs[0]);
  if (height < 1 || width < 1) user_error("it cannot pool to a size of {}x{}", height, width);
  const Shape shape{inputs[0].shape[0], height, width, inputs[0].shape[3]};
  check_limits(shape);
  return {inputs[0].with_shape(shape)};
}

void AdaptivePool2d::evaluate_float(Inputs inputs, Outputs outputs) const {
  const Shape& x = inputs[0].shape();
  pooling::pool({kind, adaptive_bins(x[1], height), adaptive_bins(x[2], width)}, inputs[0],
                outputs[0]);
}

void AdaptivePool2d::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole AdaptivePool2d::role(size_t /*input*/) const { return InputRole::Shared; }

}  // namespace thimble
