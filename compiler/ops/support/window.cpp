#include "compiler/ops/support/window.h"

#include <cstdlib>

namespace thimble {

void WindowAxis::check() const {
  if (std::min({size, stride, dilation}) < 1 ||
      std::max({size, stride, dilation, pad_before, pad_after}) > kMaxElements ||
      std::min(pad_before, pad_after) < -kMaxElements || span() > kMaxElements) {
    user_error("kernel size {}, stride {}, dilation {} and padding {}, {} make no window", size,
               stride, dilation, pad_before, pad_after);
  }
}

int64_t WindowAxis::output_extent(int64_t input) const {
  check();
  if (pad_before < 0 || pad_after < 0) {
    user_error("the padding {}, {} is negative", pad_before, pad_after);
  }
  const int64_t padded_input = input + pad_before + pad_after;
  if (padded_input < span()) {
    user_error("a window that spans {} does not fit in an input of {} with its padding", span(),
               padded_input);
  }
  return (padded_input - span()) / stride + 1;
}

WindowAxis WindowAxis::padded_same(int64_t input) const {
  check();
  const int64_t total =
      std::max<int64_t>(0, (ceil_div(input, stride) - 1) * stride + span() - input);
  return {size, stride, dilation, total / 2, total - total / 2};
}

std::string to_string(const Window& window) {
  const auto& [y, x] = window;
  std::string text = fmt::format("{}x{}", y.size, x.size);
  if (y.stride != 1 || x.stride != 1) text += fmt::format(" stride={}x{}", y.stride, x.stride);
  if (y.dilation != 1 || x.dilation != 1) {
    text += fmt::format(" dilation={}x{}", y.dilation, x.dilation);
  }
  if (y.padded() || x.padded()) {
    text += fmt::format(" pad={},{},{},{}", y.pad_before, y.pad_after, x.pad_before, x.pad_after);
  }
  return text;
}

}  // namespace thimble
