#pragma once

// How a windowed kernel crosses its input. Each output row is cut into strips. The input columns
// that a strip needs are copied to scratch with their padding, each column's taps together, so
// that every window is contiguous and neighbours share columns.

#include <vector>

#include "compiler/lower/matrix/convolution.h"

namespace thimble::helium {

// A convolution and where its outputs go, in bytes. Those of a transposed one's phase have gaps.
struct PlacedConvolution : Convolution {
  int64_t pixel_stride;
  int64_t row_stride;

  // A routine's stream starts with the layer's table, if it has one, in the order of unsigned
  // bytes.
  PackedStream start_stream() const;
};
inline constexpr int64_t kTableBytes = 256;

// An output that overlaps its input must lead it by a whole pass of rows, and along a chain of
// layers those leads add up. So a pass has only as many rows as the budget excuses.
int64_t most_pass_rows(const Layer& layer, const PlacedConvolution& conv);

struct Strip {
  int64_t source;  // bytes into an input row
  int64_t output;  // bytes into an output row
  int64_t before;  // columns of padding
  int64_t columns;
  int64_t after;
  int64_t pixels;
};

class Sweep {
 public:
  explicit Sweep(const PlacedConvolution& conv);

  // The most pixels that one strip could have.
  int64_t width() const;
  int64_t columns_for(int64_t pixels) const { return (pixels - 1) * advance + conv_.window.x.size; }
  // Into strips of whole tiles and at most so many columns, or else of one tile.
  void cut(int64_t most_columns, int64_t tile);

  // Of device/helium/sweep.h's struct, for columns of this many bytes in scratch.
  Fields fields(int64_t column_bytes) const;
  // As GemmShape::runs.
  std::vector<int64_t> runs() const;
  // Of the whole layer, given those of a visit to a strip.
  double cycles(const Target& target, int64_t column_bytes,
                const std::function<double(int64_t columns, int64_t pixels)>& visit) const;
  int64_t merged_rows() const { return tall_ ? strips[0].pixels : 1; }

  // Bytes from one column to the next in the input, and from one pixel to the next in the output.
  int64_t column_step;
  int64_t pixel_step;
  int64_t advance;  // columns from one pixel to the next
  std::vector<Strip> strips;

 private:
  const PlacedConvolution& conv_;
  // The output is one pixel wide, so its rows stand in for the pixels of a strip.
  bool tall_;
  // A dilated window is a dense one on every so-manyth column.
  int64_t phases_;
};

}  // namespace thimble::helium
