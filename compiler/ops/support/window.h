#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "compiler/ir/op.h"

namespace thimble {

// A sliding window along one axis.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  // From the first tap to the last.
  int64_t span() const { return (size - 1) * dilation + 1; }
  // The input position of a tap; outside the input, it is padding.
  int64_t tap(int64_t output, int64_t k) const {
    return output * stride + k * dilation - pad_before;
  }
  bool padded() const { return pad_before != 0 || pad_after != 0; }
  // Refuses a size, stride or dilation below 1, and absurdly large values.
  void check() const;
  // Also refuses negative padding, and a window that does not fit.
  int64_t output_extent(int64_t input) const;
  // With TensorFlow's SAME padding: the odd element goes after.
  WindowAxis padded_same(int64_t input) const;
  RowWindow rows() const { return {span(), stride, pad_before}; }
  bool operator==(const WindowAxis&) const = default;
};

// One-dimensional layers put their axis on y, so that it can be streamed: [N, T, 1, C].
struct Window {
  WindowAxis y;
  WindowAxis x;

  int64_t taps() const { return y.size * x.size; }
  bool operator==(const Window&) const = default;
};

// "3x3 stride=2x2 pad=0,1,0,1": defaults are left out.
std::string to_string(const Window& window);

}  // namespace thimble
