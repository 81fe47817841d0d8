#include "tests/graphs/moves.h"

#include <array>
#include <cmath>

#include "compiler/ops/adaptive_pool2d.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/cast.h"
#include "compiler/ops/compare.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/gather.h"
#include "compiler/ops/gru.h"
#include "compiler/ops/lstm.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/resize.h"
#include "compiler/ops/scatter.h"
#include "compiler/ops/strided_update.h"
#include "compiler/ops/transposed_conv2d.h"
#include "compiler/ops/where.h"
#include "tests/support/layers.h"

namespace thimble::testing {
namespace {

int any_axis(Workshop& w, TensorId x) {
  return static_cast<int>(w.random.integer(0, w.b.type(x).rank() - 1));
}

int64_t any_divisor(Random& random, int64_t n) {
  int64_t divisor = random.integer(1, n);
  while (n % divisor != 0) --divisor;
  return divisor;
}

// Rows of very different sizes, and at times many that are all zero.
TensorId weights(Workshop& w, const Shape& shape) {
  Array values = w.random.floats(shape);
  const int64_t depth = values.size() / shape[0];
  const float dead = w.random.pick({0.0F, 0.0F, 0.0F, 0.5F});
  for (int64_t row = 0; row < shape[0]; ++row) {
    const float size =
        row > 0 && w.random.chance(dead) ? 0 : w.random.pick({2.0F, 2.0F, 1.0F, 0.02F});
    for (float& value : values.mutable_values<float>().subspan(row * depth, depth))
      value *= size / std::sqrt(static_cast<float>(depth));
  }
  return w.b.constant(values);
}

TensorId small_constant(Workshop& w, const Shape& shape) {
  return w.b.constant(w.random.floats(shape));
}

TensorId activate(Workshop& w, TensorId x) {
  if (w.random.chance(0.25F))
    return w.b.add(Pointwise::of(w.random.pick({Function::HardSwish, Function::Gelu})), {x});
  const Clamp clamp = random_clamp(w.random);
  return clamp == Clamp{} ? x : w.b.add(Pointwise::of(Function::Clamp, clamp.min, clamp.max), {x});
}

// Another tensor that broadcasts to x: an earlier result, a reduction of x, or a constant.
TensorId partner(Workshop& w, TensorId x) {
  Shape shape = w.b.shape(x);
  for (const TensorId other : w.reals) {
    if (other != x && w.b.shape(other) == shape && w.random.chance(0.6F)) return other;
  }
  if (w.random.chance(0.3F))
    return compose::reduce(w.b, x, Reduce::Kind::Mean, {any_axis(w, x)}, true);
  for (int64_t& extent : shape) extent = w.random.chance(0.5F) ? 1 : extent;
  return small_constant(w, shape);
}

// Applies `layer` to x as NHWC.
template <typename Layer>
TensorId spatial(Workshop& w, TensorId x, const Layer& layer) {
  const int rank = w.b.type(x).rank();
  if (rank != 3 && rank != 4) user_error("no image");
  const TensorId image = compose::to_nhwc(w.b, x);
  const Shape shape = w.b.shape(image);
  Window window{random_axis(w.random, shape[1]), random_axis(w.random, shape[2])};
  if (w.random.chance(0.5F)) {
    const int64_t size = w.random.pick({1, 3, 3});
    window = same_window(shape, size, w.random.pick({1, 1, 2}));
  }
  if (rank == 3) window.x = {};
  return compose::from_nhwc(w.b, layer(image, shape, window), rank);
}

// A bottleneck whose middle is wide enough for Winograd's method to pay.
TensorId wide_three_by_three(Workshop& w, TensorId x) {
  return spatial(w, x, [&](TensorId image, const Shape& shape, const Window&) {
    for (const auto& [size, channels] : {std::pair<int64_t, int64_t>(1, w.random.pick({16, 20})),
                                         {3, w.random.pick({16, 22, 32})},
                                         {1, shape[3]}}) {
      Conv2d op;
      op.window = same_window(shape, size, 1);
      if (shape[2] == 1) op.window.x = {};
      const Shape filters{channels, size, op.window.x.size, w.b.shape(image)[3]};
      image = w.b.add(op, {image, weights(w, filters), small_constant(w, {channels})});
    }
    return image;
  });
}

template <typename Convolution>
TensorId convolve(Workshop& w, TensorId x) {
  TensorId y = spatial(w, x, [&](TensorId image, const Shape& shape, const Window& window) {
    Convolution op;
    op.window = window;
    if (std::is_same_v<Convolution, TransposedConv2d>) {
      op.window = as_transposed(w.random, {.window = window}).window;
      if (w.b.type(x).rank() == 3) op.window.x = {};
    }
    op.groups =
        w.random.pick<int64_t>({1, 1, 1, shape[3], shape[3], any_divisor(w.random, shape[3])});
    const int64_t channels = op.groups > 1           ? op.groups * w.random.pick({1, 1, 1, 2, 3})
                             : w.random.chance(0.3F) ? shape[3]
                                                     : awkward_channels(w.random);
    return w.b.add(
        op, {image, weights(w, {channels, window.y.size, window.x.size, shape[3] / op.groups}),
             small_constant(w, {channels})});
  });
  if (w.random.chance(0.3F)) {
    const Shape channels{w.b.shape(y)[1]};
    y = compose::channel_affine(w.b, y, 1, w.random.floats(channels), w.random.floats(channels));
  }
  if (w.b.shape(y) == w.b.shape(x) && w.random.chance(0.6F)) y = w.b.add(Binary{}, {y, x});
  return activate(w, y);
}

TensorId pool(Workshop& w, TensorId x) {
  return spatial(w, x, [&](TensorId image, const Shape&, const Window& window) {
    Pool2d op;
    op.kind = w.random.pick({Pool2d::Kind::Average, Pool2d::Kind::Max});
    op.window = window;
    for (WindowAxis* axis : {&op.window.y, &op.window.x}) {
      *axis = {axis->size, axis->stride, 1, std::min(axis->pad_before, axis->size / 2),
               std::min(axis->pad_after, axis->size / 2)};
    }
    op.count_padding = op.kind == Pool2d::Kind::Average && w.random.chance(0.5F);
    return w.b.add(op, {image});
  });
}

TensorId rescale_image(Workshop& w, TensorId x) {
  return spatial(w, x, [&](TensorId image, const Shape& shape, const Window&) {
    const auto sized = [&](auto op, int64_t most) {
      op.height = w.random.integer(1, most * shape[1]);
      op.width = w.b.type(x).rank() == 3 ? 1 : w.random.integer(1, most * shape[2]);
      return w.b.add(op, {image});
    };
    if (w.random.chance(0.4F)) {
      AdaptivePool2d op;
      op.kind = w.random.pick({Pool2d::Kind::Average, Pool2d::Kind::Max});
      return sized(op, 1);
    }
    using enum Resize::Coordinates;
    Resize op;
    op.kind = w.random.pick({Resize::Kind::Nearest, Resize::Kind::Bilinear});
    op.coordinates = w.random.pick({Asymmetric, HalfPixel, AlignCorners});
    return sized(op, 2);
  });
}

TensorId linear(Workshop& w, TensorId x) {
  const Shape shape = w.b.shape(x);
  if (w.random.chance(0.4F)) x = w.b.reshape(x, {shape[0], element_count(shape) / shape[0]});
  const int64_t channels = awkward_channels(w.random);
  return activate(w, compose::linear(w.b, x, weights(w, {channels, w.b.shape(x).back()}),
                                     small_constant(w, {channels})));
}

TensorId softmax(Workshop& w, TensorId x) {
  Softmax op;
  op.log = w.random.chance(0.2F);
  return compose::softmax(w.b, x, any_axis(w, x), op);
}

TensorId attend(Workshop& w, TensorId x) {
  const int rank = w.b.type(x).rank();
  if (rank < 2) user_error("no matrix");
  Permutation swap = identity_permutation(rank);
  std::swap(swap[rank - 1], swap[rank - 2]);
  const Shape shape = w.b.shape(x);
  const TensorId keys = w.random.chance(0.3F) ? small_constant(w, shape) : activate(w, x);
  TensorId scores = compose::matmul(w.b, x, w.b.transpose(keys, swap));
  if (w.random.chance(0.3F)) return scores;
  if (w.random.chance(0.4F)) {
    const int64_t tokens = shape[rank - 2];
    std::vector<float> causal(tokens * tokens);
    for (int64_t i = 0; i < tokens * tokens; ++i)
      causal[i] = i % tokens > i / tokens ? -INFINITY : 0;
    scores =
        w.b.add(Binary{}, {scores, w.b.constant(Array::from_floats({tokens, tokens}, causal))});
  }
  return compose::matmul(w.b, compose::softmax(w.b, scores, rank - 1, {}), x);
}

TensorId combine(Workshop& w, TensorId x) {
  using enum Binary::Kind;
  Binary op;
  op.kind =
      w.random.pick({Add, Add, Sub, Mul, Mul, Div, Minimum, Maximum, SquaredDifference, PRelu});
  if (op.kind == Add || op.kind == Sub) op.alpha = w.random.pick({1.0F, 1.0F, -0.3F, 4.0F});
  TensorId y = partner(w, x);
  if (op.kind == Div) {
    y = w.b.add(Pointwise::of(Function::Affine, 1, 0.5F),
                {w.b.add(Pointwise::of(Function::Abs), {y})});
  } else if (op.kind != PRelu && w.random.chance(0.3F)) {
    std::swap(x, y);
  }
  return activate(w, w.b.add(op, {x, y}));
}

// Each result is rounded once, so every core gives the same floats.
TensorId combine_in_float(Workshop& w, TensorId x) {
  Binary op;
  op.kind = w.random.pick({Binary::Kind::Mul, Binary::Kind::Maximum});
  const TensorId y = partner(w, x);
  const std::string layer = w.b.layer();
  w.b.set_layer(kFloatLayer);
  TensorId result = w.b.add(op, {x, y});
  if (w.random.chance(0.4F)) result = w.b.add(Pointwise::of(Function::LeakyRelu, 0.3F), {result});
  if (w.b.type(result).rank() == 4 && w.random.chance(0.4F)) {
    Pool2d greatest;
    greatest.kind = Pool2d::Kind::Max;
    greatest.window = same_window(w.b.shape(result), 3, 1);
    result = w.b.add(greatest, {result});
  } else if (w.random.chance(0.3F)) {
    result = compose::reduce(w.b, result, Reduce::Kind::Max, {any_axis(w, result)}, true);
  }
  w.b.set_layer(layer);
  return result;
}

TensorId apply_function(Workshop& w, TensorId x) {
  using enum Function;
  const auto of = [&](TensorId y, Function function, float a = 0, float b = 0) {
    return w.b.add(Pointwise::of(function, a, b), {y});
  };
  switch (w.random.integer(0, 7)) {
    case 0:
      return of(of(of(x, Abs), Affine, 1, 0.1F), w.random.pick({Log, Sqrt, Rsqrt, Reciprocal}));
    case 1:
      return of(of(x, Clamp, -6, 3), Exp);
    case 2:
      return of(x, w.random.pick({LeakyRelu, Elu, Affine}), 0.3F, 1);
    case 3: {
      Binary product;
      product.kind = Binary::Kind::Mul;
      return w.b.add(product, {x, of(x, Sigmoid)});
    }
    default:
      return of(x, w.random.pick({Gelu, GeluTanh, HardSwish, Sigmoid, Silu, Tanh, Erf, Abs}));
  }
}

TensorId reduce(Workshop& w, TensorId x) {
  using enum Reduce::Kind;
  if (w.random.chance(0.2F)) {
    w.outputs.push_back(
        compose::reduce(w.b, x, w.random.pick({ArgMax, ArgMin}), {any_axis(w, x)}, true));
    return x;
  }
  std::vector<int> axes{any_axis(w, x)};
  if (const int other = any_axis(w, x); other != axes[0]) axes.push_back(other);
  if (w.b.type(x).rank() == 4 && w.random.chance(0.5F)) axes = {2, 3};
  const bool keep = std::ssize(axes) == w.b.type(x).rank() || w.random.chance(0.6F);
  return compose::reduce(w.b, x, w.random.pick({Mean, Mean, Sum, Max, Min}), axes, keep);
}

TensorId normalize(Workshop& w, TensorId x) {
  const int64_t channels = w.b.shape(x).back();
  Norm op;
  op.kind = w.random.pick({Norm::Kind::Layer, Norm::Kind::Rms, Norm::Kind::Group});
  if (op.kind == Norm::Kind::Group) op.groups = any_divisor(w.random, channels);
  // Over fewer values, rounding decides the result.
  if (channels / op.groups < 4) user_error("too narrow");
  return w.b.add(op, {x, small_constant(w, {channels}), small_constant(w, {channels})});
}

TensorId recur(Workshop& w, TensorId x) {
  const Shape shape = w.b.shape(x);
  if (shape.size() < 2 || element_count(shape) > 24 * shape.back()) user_error("no sequence");
  const int64_t steps = element_count(shape) / shape.back() / shape[0];
  const int64_t hidden = w.random.pick({1, 3, 8, 13, 16, 17});
  const TensorId sequence =
      w.b.transpose(w.b.reshape(x, {shape[0], steps, shape.back()}), {1, 0, 2});
  const auto initial = [&] { return small_constant(w, {shape[0], hidden}); };
  std::vector<TensorId> results;
  if (w.random.chance(0.5F)) {
    Lstm op;
    op.reverse = w.random.chance(0.3F);
    results = w.b.add_node(make_op(op),
                           {sequence, initial(), initial(), weights(w, {4 * hidden, shape.back()}),
                            weights(w, {4 * hidden, hidden}), small_constant(w, {4 * hidden})});
  } else {
    Gru op;
    op.reset_after = w.random.chance(0.7F);
    results = w.b.add_node(make_op(op),
                           {sequence, initial(), weights(w, {3 * hidden, shape.back()}),
                            weights(w, {3 * hidden, hidden}), small_constant(w, {3 * hidden}),
                            small_constant(w, {3 * hidden})});
  }
  return results[w.random.integer(0, std::ssize(results) - 1)];
}

TensorId rearrange(Workshop& w, TensorId x) {
  Shape shape = w.b.shape(x);
  if (w.random.chance(0.5F)) return w.b.transpose(x, w.random.permutation(shape.size()));
  const int axis = any_axis(w, x);
  if (shape.size() >= 4 && axis > 0) {
    shape[axis - 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
  } else {
    const int64_t part = any_divisor(w.random, shape[axis]);
    shape[axis] /= part;
    shape.insert(shape.begin() + axis, part);
  }
  return w.b.reshape(x, shape);
}

TensorId slice(Workshop& w, TensorId x) {
  const int axis = any_axis(w, x);
  const int64_t extent = w.b.shape(x)[axis];
  if (w.random.chance(0.2F)) {
    std::vector<int64_t> repeats(w.b.type(x).rank(), 1);
    repeats[axis] = w.random.integer(2, 3);
    return compose::tile(w.b, x, repeats);
  }
  const int64_t step = w.random.pick({1, 1, 1, 2, -1, -3});
  const int64_t start = w.random.integer(0, extent - 1);
  const int64_t most = ceil_div(step > 0 ? extent - start : start + 1, std::abs(step));
  return compose::slice(w.b, x, axis, start, w.random.integer(ceil_div(most, 2), most), step);
}

TensorId join(Workshop& w, TensorId x) {
  const int axis = w.random.chance(0.5F) && w.b.type(x).rank() > 1 ? 1 : any_axis(w, x);
  std::vector<TensorId> parts{x};
  for (const TensorId other : w.reals) {
    Shape shape = w.b.shape(other);
    if (std::ssize(shape) > axis) shape[axis] = w.b.shape(x)[axis];
    if (other != x && shape == w.b.shape(x) && parts.size() < 4) parts.push_back(other);
  }
  if (parts.size() == 1) parts.push_back(apply_function(w, x));
  return compose::concat(w.b, parts, axis);
}

TensorId pad(Workshop& w, TensorId x) {
  using enum Pad::Mode;
  Pad op;
  op.mode = w.random.pick({Constant, Constant, Constant, Reflect, Replicate, Circular});
  op.value = w.random.pick({0.0F, 0.0F, 0.5F});
  const bool image_axes = w.random.chance(0.6F);
  for (const int64_t extent : w.b.shape(x)) {
    const bool padded = image_axes ? op.before.size() >= 2 : w.random.chance(0.4F);
    const int64_t most = padded ? std::min<int64_t>(2, op.mode == Constant ? 2 : extent - 1) : 0;
    op.before.push_back(w.random.integer(most > 0 && extent > 3 ? -1 : 0, most));
    op.after.push_back(w.random.integer(0, most));
  }
  return compose::pad(w.b, x, op);
}

TensorId choose(Workshop& w, TensorId x) {
  using enum Compare::Kind;
  Compare compare;
  compare.kind = w.random.pick({Less, LessEqual, Greater, GreaterEqual});
  const TensorId mask = w.b.add(compare, {x, small_constant(w, {w.b.shape(x).back()})});
  if (w.random.chance(0.2F)) w.outputs.push_back(mask);
  if (w.random.chance(0.2F)) return w.b.add(Binary{}, {x, w.b.add(Cast{}, {mask})});
  return w.b.add(Where{}, {mask, x, partner(w, x)});
}

TensorId index(Workshop& w, TensorId x) {
  const int axis = any_axis(w, x);
  const int64_t extent = w.b.shape(x)[axis];
  std::vector<int64_t> picked(w.random.integer(1, extent));
  for (int64_t& at : picked) at = w.random.integer(-extent, extent - 1);
  const TensorId indices =
      w.b.constant(Array::from_integers({DType::Int32, {std::ssize(picked)}}, picked));
  Gather gather;
  gather.axis = axis;
  switch (w.random.integer(0, 3)) {
    case 0:
      return w.b.add(gather, {x, indices});
    case 1:  // by indices that are known only at run time
      gather.elementwise = true;
      return w.b.add(gather, {x, compose::reduce(w.b, x, Reduce::Kind::ArgMax, {axis}, true)});
    case 2: {
      Scatter scatter;
      scatter.axis = axis;
      return w.b.add(scatter, {x, indices, compose::slice(w.b, x, axis, 0, std::ssize(picked))});
    }
    default: {
      StridedUpdate update;
      update.strides = contiguous_strides(w.b.shape(x));
      update.start = (extent - std::ssize(picked)) * update.strides[axis];
      return w.b.add(update,
                     {x, apply_function(w, compose::slice(w.b, x, axis, 0, std::ssize(picked)))});
    }
  }
}

}  // namespace

TensorId power(Workshop& w, TensorId x) {
  // Shifted, or all that a ReLU has silenced would be the logarithm's lowest code.
  const auto term = [&] {
    const TensorId shifted = w.b.add(Binary{}, {x, small_constant(w, w.b.shape(x))});
    return w.b.add(Pointwise::of(Function::Pow, 2), {shifted});
  };
  TensorId sum = term();
  if (w.random.chance(0.5F)) sum = w.b.add(Binary{}, {sum, term()});
  if (w.random.chance(0.5F)) {
    Array bank = w.random.floats({w.random.integer(1, 5), w.b.shape(x).back()});
    for (float& weight : bank.mutable_values<float>()) weight = std::max(weight + 0.5F, 0.0F);
    sum = compose::linear(w.b, sum, w.b.constant(bank), std::nullopt);
  } else if (w.random.chance(0.7F)) {
    sum = compose::reduce(w.b, sum, w.random.pick({Reduce::Kind::Sum, Reduce::Kind::Mean}),
                          {any_axis(w, x)}, true);
  }
  sum = w.b.add(Pointwise::of(Function::Affine, 1, 1e-4F), {sum});
  return w.b.add(Pointwise::of(w.random.pick({Function::Log, Function::Sqrt})), {sum});
}

std::span<const Move> all_moves() {
  constexpr Move kConv = convolve<Conv2d>;
  static constexpr auto kMoves = std::to_array<Move>({kConv,
                                                      kConv,
                                                      kConv,
                                                      kConv,
                                                      kConv,
                                                      kConv,
                                                      wide_three_by_three,
                                                      convolve<TransposedConv2d>,
                                                      pool,
                                                      pool,
                                                      rescale_image,
                                                      linear,
                                                      linear,
                                                      softmax,
                                                      attend,
                                                      rotate_pairs,
                                                      decode_step,
                                                      attend_to_all,
                                                      tied_table,
                                                      combine,
                                                      combine,
                                                      apply_function,
                                                      reduce,
                                                      normalize,
                                                      front_end,
                                                      recur,
                                                      rearrange,
                                                      last_steps,
                                                      shuffle_channels,
                                                      slice,
                                                      join,
                                                      pad,
                                                      choose,
                                                      index,
                                                      selection,
                                                      selection,
                                                      selection,
                                                      quantized_layer,
                                                      quantized_layer,
                                                      combine_in_float});
  return kMoves;
}

std::span<const Move> image_moves() {
  constexpr Move kConv = convolve<Conv2d>;
  static constexpr auto kMoves = std::to_array<Move>(
      {kConv, kConv, kConv, wide_three_by_three, pool, combine, apply_function, join, pad, reduce});
  return kMoves;
}

int64_t awkward_channels(Random& random) {
  return random.pick({1, 2, 3, 4, 5, 7, 8, 8, 9, 11, 12, 13, 15, 16, 16, 17, 24, 31, 32, 33, 65});
}

}  // namespace thimble::testing
