#include "compiler/lower/arithmetic/lanes/columns.h"

#include "compiler/lower/arithmetic/lanes/writer.h"

namespace thimble::lanes {
namespace {

class ColumnWriter : Columns {
 public:
  ColumnWriter(const Columns& columns, const Target& target)
      : Columns(columns),
        code_(target,
              "r0 the input, r1 the totals, r2 the pixels, r3 nonzero to add to the totals that "
              "are there") {}

  Routine write(InstructionSet set) {
    if (set == InstructionSet::Helium) {
      const int64_t lanes = 128 / bits_;
      code_.set(r12, identity_);
      groups(2 * lanes, [&] { helium_group(2, false); });
      groups(lanes, [&] { helium_group(1, false); });
      if (channels != 0) code_ << vctp(iN(bits_), code_.constant(channels));
      groups(channels, [&] { helium_group(1, true); });
    } else if (set == InstructionSet::Dsp) {
      if (totals != DType::Int32) groups(8 / size_, [&] { packed_group(); });
      for (const int64_t width : {int64_t{4}, channels % 4})
        groups(width, [&] { plain_group(width); });
    } else if (input == DType::Int8 && totals == DType::Int16 && channels % 4 == 0) {
      armv6m_words();
    } else {
      armv6m_pairs();
    }
    return code_.finish("columns", "lanes::Columns");
  }

 private:
  // Covers as many of the channels that are left as it can.
  void groups(int64_t width, const Code::Body& group) {
    if (width == 0) return;
    const int64_t count = std::exchange(channels, channels % width) / width;
    code_.count_down(counter_, count, [&] {
      group();
      if (count == 1 && channels == 0) return;
      code_.add(r0, width * size_);
      code_.add(r1, width * bits_ / 8);
    });
  }

  // Merges the totals that are there, if they count, and stores the new ones.
  void put(int64_t count, const std::function<void(int)>& merge,
           const std::function<Instruction(int)>& store) {
    const Label afresh = code_.label();
    code_.jump(cbz(r3, afresh), 0.5);
    for (int i = 0; i < count; ++i) merge(i);
    code_.place(afresh);
    for (int i = 0; i < count; ++i) code_ << store(i);
  }

  // r4 the pixel, r12 what totals start from; q0 and q1 totals.
  void helium_group(int vectors, bool partial) {
    const auto take = [&](int i, DType dtype, const Mem& at) {
      const auto& combine = total == Total::Sum ? vadd : total == Total::Least ? vmin : vmax;
      code_ << predicated(vector_load(dtype, bits_, q2 + i, at), partial)
            << (input == DType::Float32 ? add_to_floats(total, q0 + i, q2 + i)
                                        : combine(sN(bits_), q0 + i, q0 + i, q2 + i));
    };
    for (int i = 0; i < vectors; ++i) code_ << vdup(iN(bits_), q0 + i, r12);
    code_ << mov(r4, r0);
    code_.repeat(r2, std::identity(), [&] {
      if (vectors == 2) take(1, input, r4[128 / bits_ * size_]);
      take(0, input, pixel_stride <= kByteReach ? r4.then(stride_) : r4[0]);
      if (pixel_stride > kByteReach) code_.add(r4, stride_);
    });
    put(
        vectors, [&](int i) { take(i, totals, r1[16 * i]); },
        [&](int i) { return predicated(vstr(bits_ / 8)(iN(bits_), q0 + i, r1[16 * i]), partial); });
  }

  // r4 to r7 totals, r10 the pixel, r11 the pixels left. Each of `loads` values, `bytes` apart, is
  // given to `take`.
  void pixel_loop(int64_t count, int32_t start, int64_t loads, int64_t bytes,
                  const std::function<void(int64_t, Reg)>& take) {
    code_.set(r4, start);
    for (int i = 1; i < count; ++i) code_ << mov(r4 + i, r4);
    code_ << mov(r10, r0) << mov(r11, r2);
    code_.loop_while(ne, std::identity(), [&] {
      for (int64_t i = loads - 1; i >= 0; --i) {
        const Mem at = i == 0 && stride_ < 256 ? r10.then(stride_) : r10[i * bytes];
        take(i, code_.load(at, load_signed(bytes)));
      }
      if (stride_ >= 256) code_.add(r10, stride_);
      code_ << subs(r11, r11, 1);
    });
  }

  void combine(int bits, Reg into, Reg value) {
    if (total != Total::Sum) return choose(code_, total == Total::Greatest, bits, into, value);
    code_ << (bits == 32 ? add : sadd16)(into, into, value);
  }

  // Two words. Sums keep the even and the odd bytes of each apart until the end.
  void packed_group() {
    const int words = total == Total::Sum ? 4 : 2;
    pixel_loop(words, in_every_lane(identity_, bits_), 2, 4, [&](int64_t i, Reg value) {
      if (words == 2) return combine(bits_, r4 + i, value);
      const Reg even = r4 + 2 * i;
      code_ << sxtab16(even, even, value) << sxtab16(even + 1, even + 1, value.ror(8));
    });
    for (Reg even = r4; words == 4 && even != r8; even = even + 2) {
      code_ << pkhbt(r8, even, (even + 1).lsl(16)) << pkhtb(even + 1, even + 1, even.asr(16))
            << mov(even, r8);
    }
    put(
        words, [&](int i) { combine(bits_, r4 + i, code_.load(r1[4 * i])); },
        [&](int i) { return str(r4 + i, r1[4 * i]); });
  }

  void plain_group(int64_t width) {
    const int64_t bytes = bits_ / 8;
    pixel_loop(width, identity_, width, size_, [&](int64_t i, Reg x) { combine(32, r4 + i, x); });
    put(
        width, [&](int i) { combine(32, r4 + i, code_.load(r1[i * bytes], load_signed(bytes))); },
        [&](int i) { return store_sized(bytes)(r4 + i, r1[i * bytes]); });
  }

  // Four codes a word, made unsigned. r4 sums whole words, r5 their odd bytes; the even ones are
  // the difference. r1 a mask, r2 the offset of the pixel, r3 the stride, r6 0x80808080, r7 a
  // value, r8 the last offset, r10 the totals, r11 the groups' end, r12 what making codes unsigned
  // adds, lr the old r3.
  void armv6m_words() {
    code_ << mov(r10, r1) << mov(lr, r3) << lsls(r4, r2, 7) << mov(r12, r4);
    code_.set(r3, stride_);
    code_.add(r4, r0, channels);
    code_ << mov(r11, r4) << subs(r2, r2, 1) << muls(r2, r3, r2) << mov(r8, r2);
    code_.set(r6, 0x80808080);
    code_.loop_while(ne, channels / 4, [&] {
      code_.set(r1, 0x00FF00FF);
      code_ << movs(r4, 0) << movs(r5, 0) << mov(r2, r8);
      code_.loop_while(hs, std::identity(), [&] {
        code_ << ldr(r7, r0[r2]) << eors(r7, r7, r6) << adds(r4, r4, r7) << lsrs(r7, r7, 8)
              << ands(r7, r7, r1) << adds(r5, r5, r7) << subs(r2, r2, r3);
      });
      code_ << mov(r1, r10) << lsls(r7, r5, 8) << subs(r4, r4, r7);
      for (int channel = 0; channel < 4; ++channel) {
        const Reg sums = r4 + channel % 2;
        code_ << (channel < 2 ? mov(r7, sums) : lsrs(r7, sums, 16)) << mov(r2, r12)
              << subs(r7, r7, r2) << mov(r2, lr) << cmp(r2, 0);
        code_.skip_if(eq, 0.5, [&] { code_ << ldrh(r2, r1[2 * channel]) << adds(r7, r7, r2); });
        code_ << strh(r7, r1[2 * channel]);
      }
      code_ << adds(r0, r0, 4) << adds(r1, r1, 8) << mov(r10, r1) << cmp(r0, r11);
    });
  }

  // r0 and r6 two channels, r4 and r5 their totals, r2 the offset of the pixel, r3 the stride, r7 a
  // value, r8 the last offset, r10 the pairs' end, r12 the old r3.
  void armv6m_pairs() {
    const int64_t bytes = bits_ / 8;
    const auto take = [&](Reg into) {
      if (total != Total::Sum) return choose(code_, total == Total::Greatest, 32, into, r7);
      code_ << adds(into, into, r7);
    };
    const auto group = [&](int width) {
      code_.set(r4, identity_);
      code_ << mov(r5, r4) << adds(r6, r0, size_) << mov(r2, r8);
      code_.loop_while(hs, std::identity(), [&] {
        for (int i = 0; i < width; ++i) {
          code_ << load_signed(size_)(r7, (i == 0 ? r0 : r6)[r2]);
          take(r4 + i);
        }
        code_ << subs(r2, r2, r3);
      });
      code_ << mov(r2, r12) << cmp(r2, 0);
      code_.skip_if(eq, 0.5, [&] {
        for (int i = 0; i < width; ++i) {
          code_ << movs(r2, i * bytes) << load_signed(bytes)(r7, r1[r2]);
          take(r4 + i);
        }
      });
      for (int i = 0; i < width; ++i) code_ << store_sized(bytes)(r4 + i, r1[i * bytes]);
    };
    code_ << mov(r12, r3);
    code_.set(r3, stride_);
    code_.add(r4, r0, channels / 2 * 2 * size_);
    code_ << mov(r10, r4) << subs(r2, r2, 1) << muls(r2, r3, r2) << mov(r8, r2);
    if (channels > 1) {
      code_.loop_while(ne, channels / 2, [&] {
        group(2);
        code_ << adds(r0, r0, 2 * size_) << adds(r1, r1, 2 * bytes) << cmp(r0, r10);
      });
    }
    if (channels % 2 != 0) group(1);
  }

  Code code_;
  int64_t size_ = byte_size(input);
  int64_t stride_ = pixel_stride * size_;  // in bytes
  int bits_ = bits_of(totals);
  int32_t identity_ =
      input == DType::Float32 ? float_identity_of(total) : identity_of(total, bits_of(input));
  Reg counter_ = code_.fresh();
};

}  // namespace

Routine Columns::write(const Target& target, InstructionSet set) const {
  return ColumnWriter(*this, target).write(set);
}

}  // namespace thimble::lanes
