#pragma once

// The routine behind every Helium kernel but the depthwise one: each of a run of pixels, a vector
// of `depth` inputs, times a matrix. Up to three pixels meet two filters at a time, which leaves
// five loads for six multiplies, so the multiplier never waits.

#include <functional>
#include <vector>

#include "compiler/lower/matrix/helium/finish.h"

namespace thimble::helium {

struct GemmShape {
  DType dtype;
  int64_t depth;
  int64_t channels;
  // Bytes from pixel to pixel. The vectors of two pixels may overlap.
  int64_t input_stride;
  int64_t output_stride;
  // The pixels of a call: the usual number first, then others, enough to show every remainder.
  std::vector<int64_t> runs;
  int64_t total_pixels;
};

// What one multiply takes of a pixel and of a filter.
struct Chunk {
  int64_t first;  // the last chunk steps back rather than read past the pixel
  int64_t lanes;
  int64_t fresh;  // the first element that no earlier chunk had
};

class Gemm {
 public:
  Gemm(const GemmShape& shape, Finish finish);

  // Appends the stream that the routine reads for channels from `first` on.
  using Weight = std::function<int8_t(int64_t channel, int64_t k)>;
  void pack(PackedStream& stream, int64_t first, const Weight& weight) const;

  Routine routine() const { return {"gemm", "helium::Gemm", text_}; }
  int64_t scratch_bytes() const;
  double cycles(int64_t pixels) const { return overhead_ + tiles_.cycles(pixels); }
  int64_t tile_pixels() const { return tile_pixels_; }
  // If so, a tile's inputs are all read before any of its outputs is written.
  bool has_one_block() const { return blocks_.count() == 1; }

 private:
  void write_tile(Code& code, int64_t pixels, int64_t stream_slot) const;

  GemmShape shape_;
  Finish finish_;
  std::vector<Chunk> chunks_;
  ChannelBlocks blocks_;
  int64_t tile_pixels_;
  int64_t tile_channels_;
  std::string text_;
  TileLoop tiles_;
  double overhead_ = 0;
};

}  // namespace thimble::helium
