#include "compiler/ops/support/products.h"

#include <Eigen/Core>
#include <algorithm>

namespace thimble {
namespace {

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <typename T>
using Lanes = Eigen::Array<T, Eigen::Dynamic, 1>;

// Calls visit(tap, pixel) for each tap of one window that lies inside an image of shape NHWC.
// `position` counts the pixels of `windows`, also NHWC, where each window has its place.
template <typename Visit>
void for_each_tap(const Window& window, const Shape& windows, int64_t position, const Shape& image,
                  const Visit& visit) {
  const int64_t batch = position / (windows[1] * windows[2]);
  for (int64_t ky = 0; ky < window.y.size; ++ky) {
    const int64_t y = window.y.tap(position / windows[2] % windows[1], ky);
    if (y < 0 || y >= image[1]) continue;
    for (int64_t kx = 0; kx < window.x.size; ++kx) {
      const int64_t x = window.x.tap(position % windows[2], kx);
      if (x < 0 || x >= image[2]) continue;
      visit(ky * window.x.size + kx, (batch * image[1] + y) * image[2] + x);
    }
  }
}

int64_t pixel_count(const Shape& nhwc) { return nhwc[0] * nhwc[1] * nhwc[2]; }

template <typename T>
std::vector<T> convolve_depthwise(const Array& x, const Array& weights, const Window& window,
                                  const Shape& output) {
  const int64_t channels = output[3];
  const std::vector<T> image = centred<T>(x);
  const std::vector<T> by_tap = centred<T>(transposed(weights, {1, 2, 3, 0}));
  std::vector<T> sums(element_count(output));
  for (int64_t position = 0; position < pixel_count(output); ++position) {
    Eigen::Map<Lanes<T>> sum(&sums[position * channels], channels);
    for_each_tap(window, output, position, x.shape(), [&](int64_t tap, int64_t pixel) {
      sum += Eigen::Map<const Lanes<T>>(&image[pixel * channels], channels) *
             Eigen::Map<const Lanes<T>>(&by_tap[tap * channels], channels);
    });
  }
  return sums;
}

}  // namespace

template <typename T>
std::vector<T> centred(const Array& array) {
  if constexpr (std::is_same_v<T, float>) {
    return {array.values<float>().begin(), array.values<float>().end()};
  } else {
    const int32_t zero_point = array.type().zero_point();
    std::vector<T> result(array.size());
    const auto centre = [&](int32_t code) { return static_cast<T>(code - zero_point); };
    if (array.dtype() == DType::Int8) {
      std::ranges::transform(array.values<int8_t>(), result.begin(), centre);
    } else {
      std::ranges::transform(array.values<int16_t>(), result.begin(), centre);
    }
    return result;
  }
}

template <typename T>
void multiply_transposed(const T* a, const T* b, T* output, const ProductShape& shape) {
  Eigen::Map<Matrix<T>, 0, Eigen::OuterStride<>> result(output, shape.rows, shape.columns,
                                                        Eigen::OuterStride<>(shape.output_stride));
  result.noalias() = Eigen::Map<const Matrix<T>>(a, shape.rows, shape.depth) *
                     Eigen::Map<const Matrix<T>>(b, shape.columns, shape.depth).transpose();
}

template <typename T>
std::vector<T> convolve(const Array& x, const Array& weights, const Window& window, int64_t groups,
                        const Shape& output) {
  const int64_t channels = x.shape()[3];
  if (groups == channels && groups == output[3]) {
    return convolve_depthwise<T>(x, weights, window, output);
  }
  constexpr int64_t kPatchesAtOnce = 256;
  const int64_t group_inputs = channels / groups;
  const int64_t group_outputs = output[3] / groups;
  const int64_t depth = window.taps() * group_inputs;
  const std::vector<T> image = centred<T>(x);
  const std::vector<T> filters = centred<T>(weights);
  std::vector<T> sums(element_count(output));
  std::vector<T> patches;
  for (int64_t first = 0; first < pixel_count(output); first += kPatchesAtOnce) {
    const int64_t count = std::min(kPatchesAtOnce, pixel_count(output) - first);
    for (int64_t group = 0; group < groups; ++group) {
      patches.assign(count * depth, 0);
      for (int64_t i = 0; i < count; ++i) {
        for_each_tap(window, output, first + i, x.shape(), [&](int64_t tap, int64_t pixel) {
          std::copy_n(&image[pixel * channels + group * group_inputs], group_inputs,
                      &patches[i * depth + tap * group_inputs]);
        });
      }
      multiply_transposed(patches.data(), &filters[group * group_outputs * depth],
                          &sums[first * output[3] + group * group_outputs],
                          {count, group_outputs, depth, output[3]});
    }
  }
  return sums;
}

template <typename T>
std::vector<T> convolve_transposed(const Array& x, const Array& weights, const Window& window,
                                   int64_t groups, const Shape& output) {
  const int64_t channels = x.shape()[3];
  const int64_t group_inputs = channels / groups;
  const int64_t group_outputs = output[3] / groups;
  const std::vector<T> image = centred<T>(x);
  const std::vector<T> filters = centred<T>(weights);
  std::vector<T> sums(element_count(output));
  std::vector<T> spread(output[3] * window.taps());  // what one input pixel adds: [O, taps]
  for (int64_t position = 0; position < pixel_count(x.shape()); ++position) {
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t columns = group_outputs * window.taps();
      multiply_transposed(&image[position * channels + group * group_inputs],
                          &filters[group * columns * group_inputs], &spread[group * columns],
                          {1, columns, group_inputs});
    }
    for_each_tap(window, x.shape(), position, output, [&](int64_t tap, int64_t pixel) {
      for (int64_t o = 0; o < output[3]; ++o) {
        sums[pixel * output[3] + o] += spread[o * window.taps() + tap];
      }
    });
  }
  return sums;
}

#define THIMBLE_INSTANTIATE(T)                                                                    \
  template std::vector<T> centred(const Array&);                                                  \
  template void multiply_transposed(const T*, const T*, T*, const ProductShape&);                 \
  template std::vector<T> convolve(const Array&, const Array&, const Window&, int64_t,            \
                                   const Shape&);                                                 \
  template std::vector<T> convolve_transposed(const Array&, const Array&, const Window&, int64_t, \
                                              const Shape&);
// NOLINTBEGIN(bugprone-macro-parentheses)
THIMBLE_INSTANTIATE(float)
THIMBLE_INSTANTIATE(double)
// NOLINTEND(bugprone-macro-parentheses)
#undef THIMBLE_INSTANTIATE

}  // namespace thimble
