#pragma once

// Depthwise convolutions by tiles of several rows. All sizes and offsets are in bytes.

#include "../kernel.h"

namespace thimble {
namespace helium {

// What a routine needs for one tile. It reads padding in place of any pixel outside the input, and
// writes no pixel outside the output.
struct PatchCall {
  const int32_t* table;
  int32_t origin;  // from `input` to the tile's first tap
  const void* input;
  int32_t input_bytes;
  uintptr_t padding;     // from `input` too
  int32_t output_bytes;  // 0 if the offsets of the last tile's outputs, in scratch, still hold
  int8_t* output;
  const int8_t* stream;
};

using Patches = void(const PatchCall* call, void* scratch);

// The tiles of some rows, from side to side.
struct PatchPass {
  Patches* routine;
  // For each strip its offsets in an input and an output row, and the index here of its table.
  const int32_t* strips;
  int32_t rows;
};

struct PatchConv {
  PatchPass tall;
  PatchPass low;
  int32_t most_low_rows;  // that are left to do, for `low` to be the faster
  const int8_t* stream;
  const int8_t* padding;  // a pixel of zero points
  int32_t strip_count;
  int32_t height;
  int32_t span;  // this and the next two are the window's, vertically
  int32_t stride;
  int32_t pad;
  int32_t input_row_bytes;
  int32_t output_row_bytes;
};

inline void convolve(const PatchConv& p, const void* input, void* output, void* scratch,
                     Rows rows) {
  const int32_t first = clamp<int32_t>(rows.begin * p.stride - p.pad, 0, p.height);
  const int32_t end = clamp<int32_t>((rows.end - 1) * p.stride - p.pad + p.span, 0, p.height);
  PatchCall call;
  call.input = input;
  call.input_bytes = (end - first) * p.input_row_bytes;
  call.padding = reinterpret_cast<uintptr_t>(p.padding) - reinterpret_cast<uintptr_t>(input);
  call.stream = p.stream;
  const PatchPass* last = nullptr;
  for (int32_t y = rows.begin; y < rows.end;) {
    const PatchPass& pass = rows.end - y > p.most_low_rows ? p.tall : p.low;
    const int32_t top = (y * p.stride - p.pad - first) * p.input_row_bytes;
    int8_t* const row = static_cast<int8_t*>(output) + (y - rows.begin) * p.output_row_bytes;
    const bool alike = &pass == last && rows.end - y >= pass.rows;
    call.output_bytes = alike ? 0 : (rows.end - y) * p.output_row_bytes;
    for (int32_t i = 0; i < 3 * p.strip_count; i += 3) {
      call.origin = top + pass.strips[i];
      call.output = row + pass.strips[i + 1];
      call.table = pass.strips + pass.strips[i + 2];
      pass.routine(&call, scratch);
      call.output_bytes = 0;
    }
    last = &pass;
    y += pass.rows;
  }
}

}  // namespace helium
}  // namespace thimble
