#pragma once

// The routine behind every Helium kernel but the depthwise one: each of a run of pixels, a vector
// of `depth` inputs, times a matrix.

#include <functional>
#include <memory>
#include <vector>

#include "compiler/lower/matrix/helium/finish.h"
#include "compiler/lower/matrix/helium/quad_finish.h"
#include "compiler/lower/matrix/matmul.h"
#include "compiler/lower/matrix/nibbles.h"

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
  // A word for each pixel is added to its sums. They follow the routine's own scratch.
  bool pixel_terms = false;
  // The chunks of two filters alternate in the stream, even for a lone pixel.
  bool in_pairs = false;
  // Set for 4-bit weights, which a TiledGemm then holds so.
  std::optional<NibblePairs> nibbles;
};

class Gemm {
 public:
  virtual ~Gemm() = default;

  // Appends the stream that the routine reads for channels from `first` on.
  using Weight = std::function<int8_t(int64_t channel, int64_t k)>;
  virtual void pack(PackedStream& stream, int64_t first, const Weight& weight) const = 0;

  Routine routine;  // its count is of pixels
  int64_t tile_pixels = 1;
  int64_t scratch_bytes = 0;
  // A tile's inputs are all read before any of its outputs is written.
  bool reads_first = false;
};

// A loop over a number of pixels that is known at run time, in tiles of `largest` and then of what
// each of `runs` leaves over. The count is in `slot`, and is used up. Uses r0 between tiles.
void for_each_tile(Code& code, const Mem& slot, int64_t largest, const std::vector<int64_t>& runs,
                   const std::function<void(int64_t pixels)>& tile);

// What one multiply takes of a pixel and of a filter.
struct Chunk {
  int64_t first;  // the last chunk steps back rather than read past the pixel
  int64_t lanes;
  int64_t fresh;  // the first element that no earlier chunk had
};

std::vector<Chunk> split_depth(DType dtype, int64_t depth);

// With 32-bit sums. Up to three pixels meet two filters at a time, which leaves five loads for six
// multiplies, so the multiplier never waits.
class TiledGemm final : public Gemm {
 public:
  // Of a tile, whose sums wait in scratch.
  static constexpr int64_t kMostPixels = 3;
  static constexpr int64_t kMostChannels = 128;

  TiledGemm(const Target& target, const GemmShape& shape, Finish finish);

  void pack(PackedStream& stream, int64_t first, const Weight& weight) const override;

 private:
  struct Frame {
    Mem pixels, sums, blocks, terms;
  };
  void write_tile(Code& code, const Frame& frame, int64_t pixels) const;

  GemmShape shape_;
  Finish finish_;
  std::vector<Chunk> chunks_;
  ChannelBlocks blocks_;
  int64_t tile_channels_;
};

// With 32-bit sums, and filters that mostly stay in registers.
class QuadGemm final : public Gemm {
 public:
  static bool takes(const GemmShape& shape);
  // Its products have time to spare for loading each sum's bias.
  static bool can_seed(const GemmShape& shape);
  // A tile has up to `most_pixels`, in whole rows of `row_pixels`, which are no more than that.
  // `groups` are those of all of the layer's channels.
  QuadGemm(const Target& target, const GemmShape& shape, ChannelGroups groups, QuadFinish finish,
           int64_t most_pixels, int64_t row_pixels);

  void pack(PackedStream& stream, int64_t first, const Weight& weight) const override;

 private:
  // Neighbours are loaded and stored in pairs.
  struct Frame {
    Mem input, output, pixels, left, quads;
  };
  int64_t groups_per_call() const { return ceil_div(shape_.channels, groups_.size); }
  Times per_tile(const std::function<int64_t(int64_t pixels)>& count) const;
  void write(const Target& target);
  void multiply(Code& code, const Frame& frame) const;

  GemmShape shape_;
  ChannelGroups groups_;
  QuadFinish finish_;
  std::vector<Chunk> chunks_;
  int64_t together_;  // filters
  int64_t held_;      // of their chunks, in registers
};

// For 16-bit inputs whose sums need 64 bits, or that meet other 16-bit values. Its makers give
// nothing for a factor of a quarter or more, or one that lets a sum reach 2^30 codes.
class WideGemm final : public Gemm {
 public:
  // Of a matmul's block, whose sums wait in scratch.
  static constexpr int64_t kMostColumns = 124;

  static std::unique_ptr<WideGemm> of_layer(const Target& target, const GemmShape& shape,
                                            const Convolution& conv);
  // Its stream has the 16-bit chunks of two columns in turn, and nothing else.
  static std::unique_ptr<WideGemm> of_matmul(const Target& target, const GemmShape& shape,
                                             const Matmul& matmul);

  void pack(PackedStream& stream, int64_t first, const Weight& weight) const override;

 private:
  struct Rescale {
    static std::optional<Rescale> of(const Multiplier& factor, int64_t bound);
    int32_t multiplier;
    int shift;
  };
  struct Channel {
    int64_t bias;
    Rescale rescale;
    bool constant;
  };
  // Neighbours are loaded and stored in pairs.
  struct Frame {
    Mem input, output, pixels, sums;
  };

  WideGemm(const GemmShape& shape, CodeRange clamp);
  int64_t block_size() const;
  int64_t row_bytes() const { return round_up(block_size(), 4) * (narrow_ ? 4 : 8); }
  void write(const Target& target);
  void multiply(Code& code, const Frame& frame, int64_t pixels, int64_t channels) const;
  void finish(Code& code, const Frame& frame, int64_t pixels, int64_t channels) const;

  GemmShape shape_;
  CodeRange clamp_;
  std::vector<Chunk> chunks_;
  std::vector<Channel> channels_;  // of a layer
  std::optional<Rescale> shared_;  // of a matmul
  bool narrow_ = false;            // its sums fit 32 bits after all
};

}  // namespace thimble::helium
