#pragma once

// Sums of products for the references. T is float, or double for integer layers: their sums stay
// below 2^53, so doubles hold them exactly and one routine serves both.

#include <span>
#include <vector>

#include "compiler/ir/array.h"
#include "compiler/ops/support/window.h"

namespace thimble {

// Floats as they are; codes as doubles, less their zero point.
template <typename T>
std::vector<T> centred(const Array& array);

struct ProductShape {
  int64_t rows, columns, depth;
  int64_t output_stride = columns;
};

// output[m, n] = the sum over k of a[m, k] * b[n, k].
template <typename T>
void multiply_transposed(const T* a, const T* b, T* output, const ProductShape& shape);

// Without the bias. See Conv2d and TransposedConv2d for the layouts.
template <typename T>
std::vector<T> convolve(const Array& x, const Array& weights, const Window& window, int64_t groups,
                        const Shape& output);
template <typename T>
std::vector<T> convolve_transposed(const Array& x, const Array& weights, const Window& window,
                                   int64_t groups, const Shape& output);

}  // namespace thimble
