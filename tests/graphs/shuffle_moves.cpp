#include "compiler/ops/compose/compose.h"
#include "compiler/ops/conv2d.h"
#include "tests/graphs/moves.h"

namespace thimble::testing {

TensorId shuffle_channels(Workshop& w, TensorId x) {
  if (w.b.type(x).rank() != 4) user_error("it is no image");
  const int64_t half = 2 * w.random.integer(1, 7);
  const auto convolve = [&](TensorId input, int64_t outputs, int64_t groups) {
    Conv2d op;
    op.groups = groups;
    const int64_t depth = w.b.shape(input)[1] / groups;
    Array filters = w.random.floats({outputs, 1, 1, depth});
    for (float& weight : filters.mutable_values<float>()) weight /= static_cast<float>(depth);
    const TensorId y = w.b.add(op, {compose::to_nhwc(w.b, input), w.b.constant(filters),
                                    w.b.constant(w.random.floats({outputs}))});
    return compose::from_nhwc(w.b, y, 4);
  };
  const auto shuffled = [&](TensorId kept, TensorId worked) {
    const TensorId joined = compose::concat(w.b, {kept, convolve(worked, half, 1)}, 1);
    const Shape shape = w.b.shape(joined);
    const TensorId pairs = w.b.reshape(joined, {shape[0], 2, half, shape[2], shape[3]});
    return w.b.reshape(w.b.transpose(pairs, {0, 2, 1, 3, 4}), shape);
  };
  x = shuffled(convolve(x, half, 1), x);
  for (int64_t blocks = w.random.integer(0, 2); blocks > 0; --blocks)
    x = shuffled(compose::slice(w.b, x, 1, 0, half), compose::slice(w.b, x, 1, half, half));
  return w.random.chance(0.3F) ? x : convolve(convolve(x, 2 * half, 2 * half), half, 1);
}

}  // namespace thimble::testing
