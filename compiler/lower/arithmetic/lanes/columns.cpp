// Arguments: r0 the input, r1 the totals, r2 the pixels, r3 nonzero to add to the totals that are
// there. Each group of channels moves r0 and r1 on.

#include "compiler/lower/arithmetic/lanes/columns.h"

#include "compiler/lower/arithmetic/lanes/helium_access.h"
#include "compiler/lower/arithmetic/lanes/writer.h"

namespace thimble::lanes {
namespace {

class ColumnWriter {
 public:
  explicit ColumnWriter(const Columns& columns)
      : c_(columns), size_(byte_size(c_.input)), stride_(c_.pixel_stride * size_) {}

  // r4 the pixel, r5 the groups left, r12 a constant; q0 and q1 totals, q2 and q3 values.
  Loop helium() {
    const int64_t lanes = 16 / byte_size(c_.totals);
    code_("push {{r4, r5, lr}}");
    lines(set_constant("r12", identity()));
    const int64_t rest =
        groups("r5", c_.channels, 2 * lanes, [&] { return helium_group(2, false); });
    if (groups("r5", rest, lanes, [&] { return helium_group(1, false); }) != 0) {
      code_("movs r5, #{}", rest % lanes);
      code_("vctp.{} r5", bits_of(c_.totals));
      groups("r5", 1, 1, [&] { return helium_group(1, true); });
    }
    code_("pop {{r4, r5, pc}}");
    return finished();
  }

  // r4 to r7 totals, r8 and r9 values, r10 the pixel, r11 the pixels left, r12 the groups left.
  Loop dsp() {
    code_("push {{r4-r11, lr}}");
    int64_t rest = c_.channels;
    if (c_.totals != DType::Int32)
      rest = groups("r12", rest, 8 / size_, [&] { return packed_group(); });
    rest = groups("r12", rest, 4, [&] { return plain_group(4); });
    if (rest != 0) groups("r12", rest, rest, [&] { return plain_group(rest); });
    code_("pop {{r4-r11, pc}}");
    return finished();
  }

  // Four codes a word, made unsigned. r4 sums whole words, r5 their odd bytes; the even ones are
  // the difference. r2 the offset of the pixel, r3 the stride, r6 0x80808080, r7 a value, r8 the
  // last offset, r9 what making codes unsigned adds, r10 the old r3, r11 the groups' end, r12 a
  // mask.
  Loop armv6m() {
    lines({"push {r4-r7, lr}", "mov r4, r8", "mov r5, r9", "mov r6, r10", "mov r7, r11",
           "push {r4-r7}", "mov r10, r3", "lsls r4, r2, #7", "mov r9, r4"});
    code_("ldr r3, ={}", stride_);
    code_("ldr r4, ={}", c_.channels);
    lines({"adds r4, r0", "mov r11, r4", "subs r2, #1", "muls r2, r3, r2", "mov r8, r2",
           "ldr r6, =0x80808080", "ldr r4, =0x00FF00FF", "mov r12, r4"});
    const int group = code_.here();
    lines({"push {r1}", "mov r1, r12", "movs r4, #0", "movs r5, #0", "mov r2, r8"});
    const int pixel = code_.here();
    lines({"ldr r7, [r0, r2]", "eors r7, r6", "adds r4, r7", "lsrs r7, #8", "ands r7, r1",
           "adds r5, r7", "subs r2, r3"});
    code_("bhs {}b", pixel);
    lines({"pop {r1}", "lsls r7, r5, #8", "subs r4, r7"});
    for (int channel = 0; channel < 4; ++channel) {
      const int fresh = code_.new_label();
      code_("{} r7, r{}{}", channel < 2 ? "movs" : "lsrs", 4 + channel % 2,
            channel < 2 ? "" : ", #16");
      lines({"mov r2, r9", "subs r7, r2", "mov r2, r10", "cmp r2, #0"});
      code_("beq {}f", fresh);
      code_("ldrh r2, [r1, #{}]", 2 * channel);
      code_("adds r7, r2");
      code_.place(fresh);
      code_("strh r7, [r1, #{}]", 2 * channel);
    }
    lines({"adds r0, #4", "adds r1, #8", "cmp r0, r11"});
    code_("bne {}b", group);
    lines({"pop {r4-r7}", "mov r8, r4", "mov r9, r5", "mov r10, r6", "mov r11, r7",
           "pop {r4-r7, pc}"});
    const auto channels = static_cast<double>(c_.channels);
    return {code_.text(), 50 + 13 * channels, 2.5 * channels};
  }

 private:
  void lines(const Lines& text) {
    for (const std::string& line : text) code_("{}", line);
  }

  Loop finished() {
    loop_.text = code_.text();
    loop_.cycles_per_call += 20;
    return loop_;
  }

  int32_t identity() const {
    const CodeRange range = whole_range(c_.input);
    return c_.total == Total::Sum ? 0 : c_.total == Total::Greatest ? range.lowest : range.highest;
  }

  // Covers what it can of `channels`, and returns the rest. `group` returns its cycles a pixel.
  int64_t groups(const std::string& counter, int64_t channels, int64_t width,
                 const std::function<double()>& group) {
    const int64_t count = channels / width;
    if (count == 0) return channels;
    if (count > 1) lines(set_constant(counter, count));
    const int top = code_.here();
    loop_.cycles_per_count += group() * static_cast<double>(count);
    loop_.cycles_per_call += 18 * static_cast<double>(count);
    lines(add_constant("r0", "r0", width * size_));
    lines(add_constant("r1", "r1", width * byte_size(c_.totals)));
    if (count > 1) {
      code_("subs {0}, {0}, #1", counter);
      code_("bne {}b", top);
    }
    return channels % width;
  }

  // Writes `merge` so that it runs only when the totals that are there count.
  void if_continuing(const std::function<void()>& merge) {
    const int fresh = code_.new_label();
    code_("cbz r3, {}f", fresh);
    merge();
    code_.place(fresh);
  }

  double helium_group(int vectors, bool partial) {
    const int bits = bits_of(c_.totals);
    const auto access = [&](std::string mnemonic, int vector, const std::string& address) {
      if (partial) {
        code_("vpst");
        mnemonic.insert(mnemonic.find('.'), "t");
      }
      code_("{} q{}, {}", mnemonic, vector, address);
    };
    const auto combine = [&](int i) {
      code_("{0}{1} q{2}, q{2}, q{3}",
            c_.total == Total::Sum        ? "vadd.i"
            : c_.total == Total::Greatest ? "vmax.s"
                                          : "vmin.s",
            bits, i, i + 2);
    };
    for (int i = 0; i < vectors; ++i) code_("vdup.{} q{}, r12", bits, i);
    code_("mov r4, r0");
    code_("dls lr, r2");
    const int top = code_.here();
    const bool near = c_.pixel_stride <= kVectorReach;
    for (int i = vectors - 1; i >= 0; --i) {
      access(vector_load(c_.input, bits), i + 2,
             i == 0 && near ? fmt::format("[r4], #{}", stride_)
                            : fmt::format("[r4, #{}]", i * 128 / bits * size_));
      combine(i);
    }
    if (!near) lines(add_constant("r4", "r4", stride_));
    code_("le lr, {}b", top);
    if_continuing([&] {
      for (int i = 0; i < vectors; ++i) {
        access(vector_load(c_.totals, bits), i + 2, fmt::format("[r1, #{}]", 16 * i));
        combine(i);
      }
    });
    for (int i = 0; i < vectors; ++i)
      access(vector_store(c_.totals, bits), i, fmt::format("[r1, #{}]", 16 * i));
    return 2 * vectors + (near ? 0 : 1) + (partial ? 1 : 0);
  }

  void pixel_loop(int totals, int64_t start, const std::function<void()>& body) {
    lines(set_constant("r4", start));
    for (int i = 1; i < totals; ++i) code_("mov r{}, r4", 4 + i);
    lines({"mov r10, r0", "mov r11, r2"});
    const int top = code_.here();
    body();
    code_("subs r11, r11, #1");
    code_("bne {}b", top);
  }

  // The last load of a pixel, which moves on to the next.
  void load_and_step(const std::string& mnemonic, int to) {
    if (stride_ < 256) return code_("{} r{}, [r10], #{}", mnemonic, to, stride_);
    code_("{} r{}, [r10]", mnemonic, to);
    lines(add_constant("r10", "r10", stride_));
  }

  // Two words. Sums keep the even and the odd bytes of each apart until the end.
  double packed_group() {
    const bool sums = c_.total == Total::Sum;
    const auto choose = [&](int total, int value) {
      code_("ssub{} lr, r{}, r{}", 8 * size_, c_.total == Total::Greatest ? total : value,
            c_.total == Total::Greatest ? value : total);
      code_("sel r{0}, r{0}, r{1}", total, value);
    };
    const int64_t start = size_ == 1 ? (identity() & 0xFF) * int64_t{0x01010101}
                                     : (identity() & 0xFFFF) * int64_t{0x10001};
    const int words = sums ? 4 : 2;
    pixel_loop(words, start, [&] {
      code_("ldr r9, [r10, #4]");
      load_and_step("ldr", 8);
      for (int i = 0; i < words; ++i) {
        if (sums)
          code_("sxtab16 r{0}, r{0}, r{1}{2}", 4 + i, 8 + i / 2, i % 2 == 1 ? ", ror #8" : "");
        if (!sums) choose(4 + i, 8 + i);
      }
    });
    for (int even = 4; sums && even < 8; even += 2) {
      code_("pkhbt r8, r{}, r{}, lsl #16", even, even + 1);
      code_("pkhtb r{0}, r{0}, r{1}, asr #16", even + 1, even);
      code_("mov r{}, r8", even);
    }
    if_continuing([&] {
      for (int i = 0; i < words; ++i) {
        code_("ldr r8, [r1, #{}]", 4 * i);
        if (sums) code_("sadd16 r{0}, r{0}, r8", 4 + i);
        if (!sums) choose(4 + i, 8);
      }
    });
    for (int i = 0; i < words; ++i) code_("str r{}, [r1, #{}]", 4 + i, 4 * i);
    return 11;
  }

  double plain_group(int64_t width) {
    const auto combine = [&](int64_t total, int64_t value) {
      if (c_.total == Total::Sum) return code_("add r{0}, r{0}, r{1}", total, value);
      code_("cmp r{0}, r{1}\n  it {2}\n  mov{2} r{0}, r{1}", total, value,
            c_.total == Total::Greatest ? "lt" : "gt");
    };
    pixel_loop(static_cast<int>(width), identity(), [&] {
      // Downwards, in pairs of loads.
      for (int64_t high = width - 1; high >= 0; high -= 2) {
        const int64_t low = std::max<int64_t>(high - 1, 0);
        for (int64_t i = high; i >= low; --i) {
          if (i == 0) load_and_step(load_mnemonic(c_.input), 8);
          if (i != 0) code_("{} r{}, [r10, #{}]", load_mnemonic(c_.input), 8 + i % 2, i * size_);
        }
        for (int64_t i = high; i >= low; --i) combine(4 + i, 8 + i % 2);
      }
    });
    const int64_t size = byte_size(c_.totals);
    if_continuing([&] {
      for (int64_t i = 0; i < width; ++i) {
        code_("{} r8, [r1, #{}]", load_mnemonic(c_.totals), i * size);
        combine(4 + i, 8);
      }
    });
    for (int64_t i = 0; i < width; ++i)
      code_("{} r{}, [r1, #{}]", store_mnemonic(c_.totals), 4 + i, i * size);
    return 4 + static_cast<double>(width) * (c_.total == Total::Sum ? 2.5 : 4.5);
  }

  const Columns& c_;
  int64_t size_;
  int64_t stride_;  // in bytes
  Assembly code_;
  Loop loop_;
};

}  // namespace

Columns::Columns(Total kind, DType dtype, int64_t count, int64_t width, int64_t stride)
    : total(kind), input(dtype), totals(dtype), channels(width), pixel_stride(stride) {
  if (kind == Total::Sum)
    totals = dtype == DType::Int8 && count <= 256 ? DType::Int16 : DType::Int32;
}

bool Columns::suits(InstructionSet set) const {
  return set != InstructionSet::Armv6M ||
         (input == DType::Int8 && totals == DType::Int16 && channels % 4 == 0);
}

Loop Columns::write(InstructionSet set) const {
  ColumnWriter writer(*this);
  return set == InstructionSet::Helium ? writer.helium()
         : set == InstructionSet::Dsp  ? writer.dsp()
                                       : writer.armv6m();
}

}  // namespace thimble::lanes
