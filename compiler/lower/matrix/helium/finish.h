#pragma once

// The second half of every Helium matrix kernel: from 32-bit sums in scratch to outputs.

#include <optional>
#include <vector>

#include "compiler/lower/matrix/helium/halves.h"
#include "compiler/lower/matrix/helium/lines.h"
#include "compiler/machine/code.h"

namespace thimble::helium {

using namespace machine;

// A pixel's sums for a block of channels. Narrowing two vectors into one interleaves their lanes,
// so the even channels come first and then the odd ones.
struct SumRow {
  int64_t channels;

  int64_t slots() const { return round_up(channels, 4); }
  int64_t bytes() const { return 4 * slots(); }
  int64_t slot_of(int64_t channel) const { return channel / 2 + channel % 2 * slots() / 2; }
  int64_t channel_in(int64_t slot) const { return slot % (slots() / 2) * 2 + slot / (slots() / 2); }
};

// Equal blocks that cover a layer's channels. The last one overlaps the one before, if need be.
struct ChannelBlocks {
  int64_t channels;
  int64_t size;

  // Few blocks, and few channels computed twice. With several, their size is a multiple of 4.
  static ChannelBlocks split(int64_t channels, int64_t largest);

  int64_t count() const { return ceil_div(channels, size); }
  int64_t first(int64_t block) const { return std::min(block * size, channels - size); }
};

class Finish {
 public:
  Finish(DType dtype, std::vector<int32_t> bias, std::vector<Multiplier> multipliers,
         int32_t zero_point, CodeRange clamp);
  // The products of `seedable_pixels` have time to spare for loading a bias.
  explicit Finish(const Convolution& conv, int64_t seedable_pixels = 0);

  // If so, each sum must start from its channel's seed, and a constant channel's must stay there.
  bool is_seeded() const { return seeded_; }
  int32_t seed(int64_t channel) const { return bias_[channel]; }
  bool is_constant(int64_t channel) const { return halves_ && is_constant_[channel]; }
  // write() then finds it at the routine's fifth argument: see PlacedConvolution::start_stream().
  bool has_table() const { return has_table_; }

  // Appends the constants that write() loads for these channels.
  void pack(PackedStream& stream, int64_t first, int64_t channels) const;

  // Where the bias of a group's first channel, or of its second, is among them.
  int64_t bias_position(int64_t channel) const;

  // Terms for each pixel take what registers are left.
  static constexpr int64_t kMostChannelsWithTerms = 48;
  int64_t most_pixels_with_terms() const { return scalars_.size() < 6 ? 3 : 2; }

  struct Tile {
    SumRow row;
    int64_t pixels;
    int64_t output_stride;  // bytes from pixel to pixel
    Mem sums;               // the word of the frame that holds their address
    int64_t runs;           // in a run of the model
    // The word that points at a term for each pixel, and is moved past them.
    std::optional<Mem> terms;
  };
  // r11 is the first output, and r1 is kept too. `stream` is a low register whose position 0 is at
  // the constants; it returns with position 0 after them.
  void write(Code& code, Cursor& stream, const Tile& tile) const;

 private:
  class Writer;
  enum Scalar : uint8_t { One, Mantissa, RightShift, Factor, Offset, Headroom, Restore };
  // The steps of one channel, any of which may be a shift by 0.
  struct Rescale {
    int32_t left_shift, mantissa, guard_shift, right_shift;
    bool operator==(const Rescale&) const = default;
  };

  bool fit_halves(const Convolution& conv);
  bool fit_lines(const Convolution& conv);
  // Of the constants of four channels, and of eight.
  int64_t half_bytes() const;
  int64_t group_bytes() const { return 2 * half_bytes() + (halves_ && !uniform_ ? 16 : 0); }

  bool wide_;
  bool seeded_ = false;
  bool has_table_ = false;
  std::vector<int32_t> bias_;
  std::vector<Rescale> rescales_;
  bool rounds_negatives_;
  bool shifts_left_ = false;
  bool guards_ = false;
  bool uniform_;
  bool full_range_;
  bool shifts_right_;  // if not, a 16-bit layer's mantissas hold their exponents
  std::vector<std::pair<Scalar, int32_t>> scalars_;
  // If set, the biases and mantissas are theirs, and `One` is their scale.
  std::optional<Lines> lines_;
  // Likewise, and no shifts are left.
  std::optional<Halves> halves_;
  std::vector<bool> is_constant_;
};

// A 16-bit layer's mantissas have 15 bits, so a word has room to give each its own exponent too.
// What is left is one shift for all channels, of at most 15. Nothing if they are too far apart.
std::optional<int> shared_shift(std::span<const Multiplier> factors);
// What the sum is multiplied by, in 31 bits of fraction, before that shift.
int32_t scaled_mantissa(const Multiplier& factor, int shift);

// Finish takes 32-bit sums. Those of the 8-bit reference wrap too, but the 16-bit one's have 64
// bits.
bool sums_fit(const Convolution& conv);

}  // namespace thimble::helium
