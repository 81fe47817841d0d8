// A few channels at a time go along the row. Their running sum moves from each output's place to
// the next by multiples of the slope: the difference between two neighbours' blends with the row
// below.

#include "compiler/lower/arithmetic/sliding_blend.h"

#include <bit>

#include "compiler/machine/code.h"
#include "compiler/ops/resize.h"

namespace thimble::arithmetic {
namespace {

using namespace machine;

// The fewest that hold every weight.
int weight_bits(const ResizeAxis& axis) {
  unsigned all = 1 << Resize::kWeightBits;
  for (const int16_t weight : axis.weights) all |= static_cast<unsigned>(weight);
  return Resize::kWeightBits - std::countr_zero(all);
}

// Adjacent sources whose outputs have the same weights.
struct LikeSources {
  std::vector<int> weights;
  int64_t count = 1;
};

std::vector<LikeSources> like_sources(const ResizeAxis& x) {
  std::vector<std::vector<int>> by_source(x.sources.back() + 1);
  for (size_t i = 0; i < x.sources.size(); ++i)
    by_source[x.sources[i]].push_back(x.weights[i] >> (Resize::kWeightBits - weight_bits(x)));
  std::vector<LikeSources> runs;
  for (const std::vector<int>& weights : by_source) {
    if (runs.empty() || runs.back().weights != weights) runs.push_back({weights, 0});
    ++runs.back().count;
  }
  return runs;
}

class SlidingBlend {
 public:
  // The DSP extension's sums fill their halves, so that the outputs are their high bytes.
  SlidingBlend(const Layer& layer, bool helium, int y_bits, int x_bits)
      : helium_(helium),
        x_bits_(x_bits),
        y_bits_(helium ? y_bits : 8 - x_bits),
        channels_(layer.input().shape[3]),
        below_(layer.input().shape[1] > 1 ? layer.input().shape[2] * channels_ : 0),
        code_(layer.target,
              helium ? "r0 and r4 two rows, r2 and r3 their weights, r1 the output; q0 the sum, "
                       "q1 a blend, q2 the slope"
                     : "r0 a row, r2 and r3 two rows' weights, r1 the output; of even and odd "
                       "channels, r4 and r5 the sum, r6 and r7 the slope, r10 and r11 a blend",
              Aliasing::None) {}

  Routine write(const std::vector<LikeSources>& runs) {
    const int64_t lanes = helium_ ? 8 : 4;
    const Mem step = code_.slot();
    code_ << lsr(r3, r3, Resize::kWeightBits - y_bits_) << rsb(r2, r3, 1 << y_bits_)
          << str(code_.constant((channels_ - 1) % lanes + 1), step);
    code_.set(r8, helium_ ? kTiesAway + (1 << (15 - x_bits_ - y_bits_)) : 0x00010001);
    // The first two groups of channels may overlap.
    code_.count_down(code_.slot(), ceil_div(channels_, lanes), [&] {
      int64_t inputs = 1, outputs = 0;
      start();
      for (const auto& [weights, count] : runs) {
        const auto pass = [&, &weights = weights] { take_source(weights); };
        helium_ ? code_.overlap(count, pass) : code_.count_down(r9, count, pass);
        inputs += count;
        outputs += count * std::ssize(weights);
      }
      const Reg further = code_.load(step);
      code_ << add(r0, r0, further) << add(r1, r1, further) << str(code_.constant(lanes), step);
      code_.add(r0, -inputs * channels_);
      code_.add(r1, -outputs * channels_);
    });
    return code_.finish("sliding_blend", "lanes::ResizeRow");
  }

 private:
  // A factor that is this much too high sends ties away from zero. Up to so many bits of a sum's
  // fraction, it changes nothing else.
  static constexpr int kTiesAway = 1, kMostBitsByFactor = 4;

  // `access` is given the pixel that the pointer is at, which then moves to the next.
  void at_pixel(Reg pointer, const std::function<Instruction(const Mem&)>& access) {
    code_ << access(channels_ <= kByteReach ? pointer.then(channels_) : pointer[0]);
    if (channels_ > kByteReach) code_.add(pointer, channels_);
  }

  // Of the next pixel with the one below it, into the slope's registers.
  void blend() {
    if (helium_) {
      at_pixel(r0, [](const Mem& at) { return vldrb(s16, q2, at); });
      at_pixel(r4, [](const Mem& at) { return vldrb(s16, q3, at); });
      code_ << vmul(i16, q2, q2, r2) << vmla(s16, q2, q3, r3);
      return;
    }
    const Reg upper = code_.fresh(), lower = code_.fresh();
    const bool is_near = below_ < 4096;
    if (!is_near) code_.add(lower, r0, below_);
    code_ << ldr(lower, is_near ? r0[below_] : lower[0]);
    at_pixel(r0, [&](const Mem& at) { return ldr(upper, at); });
    code_ << eor(upper, upper, kSigns) << eor(lower, lower, kSigns) << uxtb16(r6, upper)
          << uxtb16(r7, lower) << mul(r6, r6, r2) << mla(r6, r7, r3, r6) << uxtb16(r7, upper.ror(8))
          << uxtb16(lower, lower.ror(8)) << mul(r7, r7, r2) << mla(r7, lower, r3, r7);
  }

  void start() {
    if (helium_) code_.add(r4, r0, below_);
    blend();
    if (helium_) {
      code_ << vand(q1, q2, q2) << vshl(s16, q0, q2, x_bits_);
      return;
    }
    // Just under a half. put() adds the rest where the sum is not negative.
    for (const int half : {0, 1}) {
      code_ << mov(r10 + half, r6 + half) << lsl(r4 + half, r6 + half, x_bits_)
            << add(r4 + half, r4 + half, 0x007F007F);
    }
  }

  void take_source(const std::vector<int>& weights) {
    blend();
    if (helium_) code_ << vsub(i16, q2, q2, q1) << vadd(i16, q1, q1, q2);
    for (int half = 0; !helium_ && half < 2; ++half)
      code_ << sub(r6 + half, r6 + half, r10 + half) << add(r10 + half, r10 + half, r6 + half);
    int place = 0;
    for (const int weight : weights) {
      slide(weight - std::exchange(place, weight));
      put();
    }
    slide((1 << x_bits_) - place);
  }

  void slide(int distance) {
    if (helium_) {
      if (distance > 1) code_ << mov(r5, distance) << vmla(s16, q0, q2, r5);
      if (distance == 1) code_ << vadd(i16, q0, q0, q2);
      return;
    }
    for (int bit = 0; distance >> bit != 0; ++bit) {
      if ((distance >> bit & 1) != 0) code_ << add(r4, r4, r6.lsl(bit)) << add(r5, r5, r7.lsl(bit));
    }
  }

  void put() {
    if (helium_) {
      const int bits = x_bits_ + y_bits_;
      if (bits <= kMostBitsByFactor) {
        code_ << vqrdmulh(s16, q4, q0, r8);
      } else {
        code_ << vshr(s16, q4, q0, 15) << vqadd(s16, q4, q4, q0) << vrshr(s16, q4, q4, bits);
      }
      return at_pixel(r1, [](const Mem& at) { return vstrb(u16, q4, at); });
    }
    const Reg even = code_.fresh(), odd = code_.fresh();
    code_ << and_(even, r8, r4.lsr(15)) << add(even, even, r4) << uxtb16(even, even.ror(8))
          << and_(odd, r8, r5.lsr(15)) << add(odd, odd, r5) << and_(odd, odd, 0xFF00FF00)
          << orr(even, even, odd) << eor(even, even, kSigns);
    at_pixel(r1, [&](const Mem& at) { return str(even, at); });
  }

  // The DSP extension blends unsigned codes, so that no half borrows from the other.
  static constexpr int64_t kSigns = 0x80808080;

  bool helium_;
  int x_bits_, y_bits_;
  int64_t channels_, below_;
  Code code_;
};

}  // namespace

std::optional<Routine> sliding_blend(const Layer& layer, InstructionSet set, const ResizeAxis& y,
                                     const ResizeAxis& x) {
  // Each is written out.
  constexpr size_t kMostPixels = 48;
  const bool helium = set == InstructionSet::Helium;
  const Shape& shape = layer.input().shape;
  const int bits = weight_bits(y) + weight_bits(x);
  if (set < InstructionSet::Dsp || layer.input().dtype != DType::Int8 || bits == 0 || bits > 8 ||
      shape[2] < 2 || shape[3] < (helium ? 8 : 4))
    return std::nullopt;
  const std::vector<LikeSources> runs = like_sources(x);
  size_t pixels = 0;
  for (const LikeSources& run : runs) pixels += 1 + run.weights.size();
  if (pixels > kMostPixels) return std::nullopt;
  return SlidingBlend(layer, helium, weight_bits(y), weight_bits(x)).write(runs);
}

}  // namespace thimble::arithmetic
