#pragma once

#include "../scalar/pool.h"
#include "reduce.h"

namespace thimble {
namespace lanes {

// Adjacent output pixels whose windows have the same taps inside the input.
using Windows = void(const void* first_tap, void* output, int32_t pixels);

// The words that stand for a stretch of such positions along an axis. Down the image, the first tap
// is counted from y * stride. The taps and those that an average counts are as in scalar::Bin.
enum StretchWord { kStretchEnd, kFirstTap, kTapsInside, kTapsCounted, kWindowKind, kStretchWords };

// A routine for each kind of window, with its taps written out.
template <int kKinds>
struct WrittenWindows {
  Windows* routines[kKinds];

  void operator()(const int32_t* down, const int32_t* across, const uint8_t* first, uint8_t* output,
                  int32_t pixels, int32_t /*pixel_bytes*/, void* /*scratch*/) const {
    routines[down[kWindowKind] + across[kWindowKind]](first, output, pixels);
  }
};

// Turns one pixel's totals into outputs: for an average, (total + start) * inverse / 2^31.
using FinishPixel = void(const void* totals, void* output, int32_t start, int32_t inverse);

// For any window. Each pixel goes through the totals in scratch.
template <bool kAverages>
struct TotalledWindows {
  int32_t tap_row;  // the bytes from a row of taps to the next, and from a window to the next
  int32_t step;
  Columns* columns;
  FinishPixel* finish;
  scalar::Averaging averaging;

  void operator()(const int32_t* down, const int32_t* across, const uint8_t* first, uint8_t* output,
                  int32_t pixels, int32_t pixel_bytes, void* scratch) const {
    const scalar::Patch<uint8_t> patch = {first,
                                          down[kTapsInside],
                                          across[kTapsInside],
                                          0,
                                          0,
                                          down[kTapsCounted] * across[kTapsCounted]};
    const int32_t start = kAverages ? averaging.start(patch) : 0;
    const int32_t inverse = kAverages ? scalar::Averaging::inverse(averaging.divisor(patch)) : 0;
    for (int32_t x = 0; x < pixels; ++x) {
      for (int32_t row = 0; row < patch.height; ++row)
        columns(first + x * step + row * tap_row, scratch, patch.width, row);
      finish(scratch, output + x * pixel_bytes, start, inverse);
    }
  }
};

template <typename AnyWindows>
struct Pool {
  int32_t stride;  // down the image; both 0 for an adaptive pool
  int32_t pad;
  int32_t row_bytes;  // of the input
  int32_t pixel_bytes;
  int32_t width;
  const int32_t* down;
  const int32_t* across;
  AnyWindows windows;
};

template <typename AnyWindows>
inline void pool(const Pool<AnyWindows>& p, const void* input, void* output, void* scratch,
                 Rows rows) {
  const int32_t origin = max<int32_t>(rows.begin * p.stride - p.pad, 0);
  auto* to = static_cast<uint8_t*>(output);
  const int32_t* down = p.down;
  for (int32_t y = rows.begin; y < rows.end; ++y) {
    while (y >= down[kStretchEnd]) down += kStretchWords;
    const uint8_t* const row = static_cast<const uint8_t*>(input) +
                               (y * p.stride + down[kFirstTap] - origin) * p.row_bytes;
    int32_t x = 0;
    for (const int32_t* across = p.across; x != p.width; across += kStretchWords) {
      const int32_t pixels = across[kStretchEnd] - x;
      p.windows(down, across, row + across[kFirstTap] * p.pixel_bytes, to, pixels, p.pixel_bytes,
                scratch);
      to += pixels * p.pixel_bytes;
      x += pixels;
    }
  }
}

template <int kKinds>
inline void pool(const Pool<WrittenWindows<kKinds>>& p, const void* input, void* output,
                 Rows rows) {
  pool(p, input, output, nullptr, rows);
}

// Where every window lies inside the input. Strides are in bytes.
struct WholePool {
  int32_t input_stride;
  int32_t output_stride;
  int32_t width;
  WrittenWindows<1> windows;
};

inline void whole_pool(const WholePool& p, const void* input, void* output, Rows rows) {
  for (int32_t y = 0; y < rows.end - rows.begin; ++y) {
    p.windows.routines[0](static_cast<const int8_t*>(input) + y * p.input_stride,
                          static_cast<int8_t*>(output) + y * p.output_stride, p.width);
  }
}

}  // namespace lanes
}  // namespace thimble
