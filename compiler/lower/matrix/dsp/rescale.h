#pragma once

// From 32-bit sums to output codes, in as few instructions as a layer's constants allow.
//
// Where no negative value survives the clamp, the two roundings are nested floors, and so one:
// (x * mantissa + constant) >> n. With x scaled up by a few bits the constant falls in the high
// word of the product, and `smmla` and one shift give the exact result, zero point included.
// line_fit.h goes further, and does without the scaling and without a shift for each channel.

#include <optional>
#include <span>
#include <vector>

#include "compiler/lower/matrix/dsp/buffer.h"
#include "compiler/lower/matrix/thumb/filters.h"

namespace thimble::dsp {

// The code that saturate() expects to be given as zero.
int32_t clamp_origin(DType dtype, CodeRange clamp);
// Shifts `value` right and clamps it, in place.
void saturate(Code& code, Reg value, int shift, DType dtype, CodeRange clamp);

class Rescale {
 public:
  // One channel's.
  struct Constants {
    Reg multiplier, addend;
    std::optional<Mem> shift;  // loaded only when those two are done with
    int fixed_shift = 0;
  };

  // The kernel's sums come multiplied by 2^scales[channel % scales.size()]. With `field_bits`,
  // which they must fit, their biases raise them to unsigned numbers of that size. Only 16-bit
  // layers whose sums may not fit 32 bits have no plan.
  static std::optional<Rescale> plan(const thumb::Filters& filters, const std::vector<int>& scales,
                                     int field_bits = 0);

  // What the channel's sum starts from, at the kernel's scale.
  uint32_t bias(int64_t channel) const { return channels_[channel].bias; }
  int64_t element_bytes() const { return byte_size(dtype_); }

  // The constants of `count` channels lie together in a kernel's stream, and are a multiple of four
  // bytes.
  void pack(PackedStream& stream, int64_t first, int64_t count) const;
  int64_t packed_bytes(int64_t count) const;
  // Loads those of channel `index` of `count`. Constants that all channels share are kept from
  // `previous`, which is empty at first.
  Constants load(Code& code, Reg stream, int64_t offset, int64_t index, int64_t count,
                 const Constants& previous) const;

  // Brings the sum of channel `index` of a block to the scale that finish() expects.
  void align(Code& code, Reg sum, int64_t index) const;
  // The same for sums that were planned with `field_bits`. `minus_field` holds -2^field_bits.
  void align_fields(Code& code, std::span<const Reg> sums, Reg minus_field) const;
  // Turns sums of one channel into output codes, in place; or into indices, if the layer has a
  // table.
  void finish(Code& code, std::span<const Reg> sums, const Constants& constants) const;
  // Turns those into codes, by the table whose address is at `table`.
  void look_up(Code& code, std::span<const Reg> sums, const Mem& table) const;

 private:
  enum class Form : uint8_t {
    Floor,   // as above; also the single rounding of 16-bit layers
    Signed,  // the same on 2x, with the addend one less for a negative sum
    Literal  // the reference's steps one by one, for any constants
  };

  struct Channel {
    uint32_t bias = 0;
    int left = 0;  // from the kernel's scale to this form's
    int32_t multiplier = 0;
    int32_t addend = 0;
    int shift = 0;
  };

  Rescale(const thumb::Filters& filters, Form form, int field_bits);

  // Each appends a channel whose sum comes at `given`; the first two fail if a constant overflows.
  bool add_fitted(const thumb::Filters& filters, const thumb::Filter& filter, int given, int shift);
  bool add_shifted(const thumb::Filter& filter, int given, int scale);
  void add_literal(const thumb::Filter& filter, int given);
  int32_t origin() const { return looks_up_ ? INT8_MIN : clamp_origin(dtype_, clamp_); }
  void write_literal(Code& code, Reg sum, const Constants& constants, Reg shift) const;

  Form form_;
  DType dtype_;
  int32_t zero_point_;
  CodeRange clamp_;
  bool per_tensor_;
  bool looks_up_;
  int field_bits_;
  int32_t lift_;  // of each sum, which align_fields() takes off again
  // Each place in a block has one shift, which `ssat` then does for free.
  bool fixed_shifts_ = false;
  std::vector<Channel> channels_;
};

}  // namespace thimble::dsp
