#pragma once

// Convolutions as matrix products.

#include "../copy.h"
#include "gemm.h"
#include "sweep.h"

namespace thimble {
namespace helium {

// Every window is contiguous in the input.
struct DirectConv {
  Gemm* gemm;
  const int8_t* stream;
  int32_t width;
  int32_t input_row_step;  // 0 if the pixels of all rows are evenly spaced
  int32_t output_row_bytes;
};

inline void convolve(const DirectConv& p, const void* input, void* output, void* scratch,
                     Rows rows) {
  const int32_t count = rows.end - rows.begin;
  if (p.input_row_step == 0) {
    p.gemm(input, output, count * p.width, scratch, p.stream);
    return;
  }
  for (int32_t y = 0; y < count; ++y) {
    p.gemm(static_cast<const int8_t*>(input) + y * p.input_row_step,
           static_cast<int8_t*>(output) + y * p.output_row_bytes, p.width, scratch, p.stream);
  }
}

// A one-dimensional DirectConv with padding. Only the windows at its ends are copied, a tile at a
// time, to scratch after the sums.
struct LineConv {
  DirectConv direct;
  int32_t input_bytes;
  int32_t window_bytes;
  int32_t step;  // from window to window
  int32_t pad_bytes;
  int32_t zero_point;
  int32_t tile;
  int32_t pass_rows;
  int32_t sums_bytes;
};

inline void convolve(const LineConv& p, const void* input, void* output, void* scratch, Rows rows) {
  const int32_t first = max<int32_t>(rows.begin * p.step - p.pad_bytes, 0);
  int8_t* const staged = static_cast<int8_t*>(scratch) + p.sums_bytes;
  for (int32_t y = rows.begin, count = 0; y < rows.end; y += count) {
    const int32_t start = y * p.step - p.pad_bytes;
    const int32_t room = p.input_bytes - p.window_bytes - start;
    const int8_t* windows = staged;
    if (start >= 0 && room >= 0) {
      count = min(rows.end - y, room / p.step + 1);
      // The routine's tiles must not straddle passes, for the output may overlap the input.
      const int32_t begun = (y - rows.begin) % p.pass_rows;
      if (begun != 0) count = min(count, p.pass_rows - begun);
      windows = static_cast<const int8_t*>(input) + (start - first);
    } else {
      count = min(rows.end - y, p.tile);
      const int32_t bytes = (count - 1) * p.step + p.window_bytes;
      const int32_t from = max<int32_t>(start, 0);
      const int32_t inside = min(start + bytes, p.input_bytes) - from;
      fill_vectors(staged, p.zero_point, bytes);
      if (inside > 0) {
        copy_down(staged + (from - start), static_cast<const int8_t*>(input) + (from - first),
                  inside);
      }
    }
    p.direct.gemm(windows,
                  static_cast<int8_t*>(output) + (y - rows.begin) * p.direct.output_row_bytes,
                  count, scratch, p.direct.stream);
  }
}

// Copies one group's channels, for one or more taps of one or more columns.
using CopyColumns = void(int8_t* to, const int8_t* from, int32_t columns, int32_t taps);

// Scratch holds the sums, and then the strip as [column][tap][channel].
struct StagedConv {
  Sweep sweep;
  CopyColumns* copy;
  Gemm* gemm;
  const int8_t* stream;
  int32_t sums_bytes;
  int32_t piece_bytes;  // of a group's input channels
  int32_t groups;
  int32_t group_output_bytes;
  int32_t group_stream_bytes;
};

inline void convolve(const StagedConv& p, const void* input, void* output, void* scratch,
                     Rows rows) {
  int8_t* const staged = static_cast<int8_t*>(scratch) + p.sums_bytes;
  const auto visit = [&](const Run& run) {
    const int32_t taps = run.end_tap - run.first_tap;
    if (taps < p.sweep.taps) {
      fill_vectors(run.target, p.sweep.zero_point, run.columns * p.sweep.column_bytes);
    }
    for (int32_t group = 0; group < p.groups; ++group) {
      if (taps > 0 && run.columns > 0) {
        p.copy(run.target + run.first_tap * p.piece_bytes, run.source + group * p.piece_bytes,
               run.columns, taps);
      }
      p.gemm(staged, run.output + group * p.group_output_bytes, run.pixels, scratch,
             p.stream + group * p.group_stream_bytes);
    }
  };
  p.sweep.for_each_run(static_cast<const int8_t*>(input), static_cast<int8_t*>(output), staged,
                       rows, visit);
}

// A StagedConv of one strip and one group, whose windows overlap from row to row. Moving the strip
// on by a few taps makes each column's last taps its first, so only the new ones are copied.
struct SlidingConv {
  StagedConv staged;
  int32_t most_slides;  // before the strip reaches the end of scratch
};

inline void convolve(const SlidingConv& sliding, const void* input, void* output, void* scratch,
                     Rows rows) {
  const StagedConv& p = sliding.staged;
  const Sweep& sweep = p.sweep;
  const Strip strip{sweep.strips};
  const int32_t first_row = sweep.first_input_row(rows.begin);
  const int32_t kept = sweep.taps - sweep.stride;
  const int32_t inside_bytes = strip.columns() * sweep.column_bytes;
  const int32_t slide = sweep.stride * p.piece_bytes;
  auto* to = static_cast<int8_t*>(output);
  for (int32_t y = rows.begin; y < rows.end;) {
    int32_t top = y * sweep.stride - sweep.pad;
    int8_t* staged = static_cast<int8_t*>(scratch) + p.sums_bytes;
    int32_t first_tap = max<int32_t>(-top, 0);
    const int32_t end_tap = min(sweep.taps, sweep.height - top);
    if (end_tap - first_tap < sweep.taps)
      fill_vectors(staged + strip.bytes_before(), sweep.zero_point, inside_bytes);
    const int32_t end = min(rows.end, y + 1 + sliding.most_slides);
    do {
      int8_t* const inside = staged + strip.bytes_before();
      fill_vectors(staged, sweep.zero_point, strip.bytes_before());
      fill_vectors(inside + inside_bytes, sweep.zero_point, strip.bytes_after());
      p.copy(
          inside + first_tap * p.piece_bytes,
          static_cast<const int8_t*>(input) + (top + first_tap - first_row) * sweep.input_row_bytes,
          strip.columns(), end_tap - first_tap);
      p.gemm(staged, to, strip.pixels(), scratch, p.stream);
      to += sweep.output_row_bytes;
      staged += slide;
      top += sweep.stride;
      first_tap = kept;
    } while (++y < end && top + sweep.taps <= sweep.height);
  }
}

}  // namespace helium
}  // namespace thimble
