// A block is four queries, and between the two products each has a lane. So no loop has a tail,
// and no maximum crosses lanes. The scratch holds four sums for each key or channel, and then the
// four lines' queries or weights, as far as the registers do not.

#include "compiler/lower/attention/blocks.h"
#include "compiler/ops/attention.h"

namespace thimble::attention {
namespace {

class HeliumBlocks {
 public:
  static constexpr int64_t kLines = 4;

  HeliumBlocks(const Target& target, const HeadShape& shape)
      : shape_(shape),
        code_(target, "r0 the head, r3 the middle of the lines; r4 and on, a sum of each line",
              Aliasing::None) {}

  Blocks write() {
    code_.add(r3, code_.load(r0[kHeadScratch]), sums_bytes_ + 2 * line_bytes_);
    for_each_block(
        code_, shape_, kLines, [] { return r0; },
        [&] {
          take_queries();
          multiply(keys_, kHeadKeys);
          find_greatest();
          weigh();
          take_weights();
          divide();
          multiply(values_, kHeadValues);
          rescale();
        });
    return Blocks::of(code_.finish("attend", "attention::AttendHead"),
                      sums_bytes_ + kLines * line_bytes_);
  }

 private:
  // `vmlav` multiplies only like signs, so for the unsigned 8-bit weights the values are raised.
  static constexpr int64_t kRaise = 128;

  // A matrix whose rows go in chunks of one vector. Chunk 0 ends the row: it overlaps another
  // rather than pass that end, if there is one.
  struct Rows : HeadMatrix {
    int64_t bytes;

    int64_t chunks() const { return ceil_div(bytes, 16); }
    int64_t start(int64_t chunk) const {
      return chunk == 0 ? std::max<int64_t>(bytes - 16, 0) : (chunk - 1) * 16;
    }
    bool is_partial(int64_t chunk) const { return chunk == 0 && bytes % 16 != 0; }
  };

  static Reg sum(int64_t line) { return r4 + 2 * line; }
  // The register that keeps that part of a line, if any.
  static Vec kept(int64_t line, int64_t chunk) {
    const Vec q = q3 + (kLines * chunk + line);
    return q.number <= q7.number ? q : Vec{};
  }
  int64_t place(int64_t line, int64_t start) const { return (line - 2) * line_bytes_ + start; }
  void point_at_sums(Reg pointer) { code_.add(pointer, r3, place(0, -sums_bytes_)); }

  // Those of a partial chunk.
  void choose_lanes(const Rows& rows) {
    const int64_t rest = rows.bytes % 16;
    if (rest != 0)
      code_ << vmsr_p0(code_.constant(((1 << rest) - 1) << (rows.bytes < 16 ? 0 : 16 - rest)));
  }

  Vec left(const Rows& rows, int64_t line, int64_t chunk) {
    if (const Vec q = kept(line, chunk)) return q;
    code_ << vldrw(u32, q2, r3[place(line, rows.start(chunk))]);
    return q2;
  }

  // `step` is told its place in a pass.
  void unrolled(int64_t steps, int64_t each, const std::function<void(int64_t)>& step) {
    const auto some = [&](int64_t count) {
      for (int64_t i = 0; i < count; ++i) step(i);
    };
    code_.overlap(steps / each, [&] { some(each); });
    some(steps % each);
    code_.fence();
  }

  // Of lanes that lie so many bytes apart, or of those up to `last`, which the rest repeat.
  void offsets(Vec to, int64_t stride, Vec last = {}) {
    code_ << vidup(u32, to, code_.constant(0), 1);
    if (last) code_ << vmin(s32, to, to, last);
    code_ << vmul(i32, to, to, code_.constant(stride));
  }

  void take_queries() {
    code_.comment("r1 a query, r2 the lines left; q3 and on, the lines");
    choose_lanes(keys_);
    code_ << ldr(r1, r0[kHeadQueries]) << ldr(r2, r0[kHeadLines]);
    code_.set(r5, shape_.query_stride);
    for (int64_t line = 0; line < kLines; ++line) {
      if (line > 0) code_ << cmp(r2, line) << when(gt, add(r1, r1, r5));
      for (int64_t chunk = 0; chunk < keys_.chunks(); ++chunk) {
        const Vec q = kept(line, chunk) ? kept(line, chunk) : q2;
        code_ << predicated(vldrb(u8, q, r1[keys_.start(chunk)]), keys_.is_partial(chunk));
        if (q == q2) code_ << vstrw(u32, q, r3[place(line, keys_.start(chunk))]);
      }
    }
    if (wide_) code_ << ldr(r12, r0[kHeadScoreShift]);
  }

  void take_weights() {
    choose_lanes(values_);
    for (int64_t chunk = 0; chunk < values_.chunks(); ++chunk) {
      for (int64_t line = 0; line < kLines && kept(line, chunk); ++line) {
        const int64_t offset = place(line, values_.start(chunk));
        const bool is_near = std::abs(offset) <= kByteReach;
        if (!is_near) code_.add(r1, r3, offset);
        code_ << predicated(vldrb(u8, kept(line, chunk), is_near ? r3[offset] : r1[0]),
                            values_.is_partial(chunk));
      }
    }
  }

  void multiply(const Rows& matrix, HeadField field) {
    code_.comment(
        "r1 rows, r2 their sums, r12 their raise or shift; q0 and q1 of a row, q2 of a line");
    const bool blends = field == kHeadValues;
    const LaneType type = wide_ ? s16 : blends ? u8 : s8;
    const int64_t chunks = matrix.chunks();
    Cursor rows(code_, r1);
    const auto row = [&](int64_t index) {
      for (int64_t i = 0; i < chunks; ++i) {
        const int64_t chunk = (i + 1) % chunks;
        const Vec right = q0 + (index + i) % 2;
        const Mem at = rows.at(matrix.start(chunk), kByteReach);
        code_ << predicated(vldrb(u8, right, at), matrix.bytes < 16);
        if (blends && !wide_) code_ << vadd(i8, right, right, r12);
        for (int64_t line = 0; line < kLines; ++line) {
          const Vec q = left(matrix, line, chunk);
          const Reg low = sum(line);
          if (wide_)
            code_ << (i == 0 ? vmlalv(type, low, low + 1, q, right)
                             : vmlalva(type, low, low + 1, q, right));
          if (!wide_) code_ << (i == 0 ? vmlav(type, low, q, right) : vmlava(type, low, q, right));
        }
      }
      for (int64_t line = 0; wide_ && line < kLines; ++line) {
        if (blends) code_ << ldr(r12, units_ + 4 * line);
        code_ << sqrshrl(sum(line), sum(line) + 1, 64, r12);
      }
      code_ << strd(r4, r6, r2.then(8)) << strd(r8, r10, r2.then(8));
      rows.rebase(matrix.row_stride);
    };
    code_ << ldr(r1, r0[field]);
    point_at_sums(r2);
    if (blends && !wide_) code_ << mov(r12, kRaise);
    code_.settle({&rows}, [&] { row(0); });
    unrolled(matrix.rows, chunks == 1 ? 2 : 1, row);
  }

  void find_greatest() {
    code_.comment("r1 scores, q7 the greatest");
    point_at_sums(r1);
    code_ << vldrw(u32, q7, r1.then(16));
    unrolled(keys_.rows - 1, keys_.rows <= 8 ? 8 : 1,
             [&](int64_t) { code_ << vldrw(u32, q0, r1.then(16)) << vmax(s32, q7, q7, q0); });
  }

  void weigh() {
    code_.comment(
        "r1 scores, r2 weights, r4 slope, r5 and r6 powers, r7 -256; q5 a limit, q6 the lines");
    code_ << ldr(r4, r0[kHeadSlope]) << ldr(r5, r0[kHeadPowers]);
    if (wide_) {
      code_ << vdup(i32, q5, code_.load(r0[kHeadLimit])) << add(r6, r5, 512) << mvn(r7, 255);
    } else {
      code_ << vmov(i32, q5, UINT8_MAX) << lsl(r4, r4, 31 - Attention::index_shift(DType::Int8));
    }
    point_at_sums(r1);
    code_.add(r2, r3, place(0, 0));
    offsets(q6, line_bytes_);
    // A word of each line's weights. The multiplier has time to pack them.
    const int64_t in_word = 4 / size_;
    for (int64_t i = 1; i < in_word; ++i) code_.set(r9 + i, 1 << 8 * size_ * i);
    const auto word = [&](int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const Vec index = q0 + i % 2;
        const Vec power = i == 0 ? q2 : q3 + i % 2;
        code_ << vldrw(u32, index, r1.then(16)) << vsub(i32, index, q7, index);
        wide_ ? look_up_halves(power, index) : look_up_bytes(power, index);
        if (i > 0) code_ << vmla(s32, q2, power, r9 + i);
      }
      code_ << vstrw(u32, q2, r2[q6]) << add(r2, r2, 4);
    };
    code_.overlap(keys_.rows / in_word, [&] { word(in_word); });
    if (keys_.rows % in_word != 0) word(keys_.rows % in_word);
    code_.fence();
  }

  // Every index that the limit could change has the power 0.
  void look_up_bytes(Vec power, Vec x) {
    code_ << vqrdmulh(s32, x, x, r4) << vmin(s32, x, x, q5) << vldrb(u32, power, r5[x]);
  }

  void look_up_halves(Vec power, Vec x) {
    code_ << vmin(s32, x, x, q5) << vmul(i32, x, x, r4)
          << vrshr(u32, x, x, Attention::index_shift(DType::Int16)) << vshr(u32, q3, x, 8)
          << vldrh(u32, power, r6[q3].scaled(2)) << vmla(s32, x, q3, r7)
          << vldrh(u32, q3, r5[x].scaled(2)) << vmul(i32, power, power, q3)
          << vrshr(u32, power, power, Attention::kPowerShift);
  }

  // As normalize() in device/attention/steps.h. The frame takes the results.
  void divide() {
    code_.comment("r1 the mantissa; the sums are the weights' totals");
    for (int64_t chunk = 0; chunk < values_.chunks(); ++chunk) {
      for (int64_t line = 0; line < kLines; ++line) {
        const Vec q = left(values_, line, chunk);
        const LaneType type = uN(8 * size_);
        code_ << (chunk == 0 ? vaddv(type, sum(line), q) : vaddva(type, sum(line), q));
      }
    }
    code_ << ldr(r1, r0[kHeadMantissa]);
    if (!wide_) code_ << strd(r4, r6, totals_) << strd(r8, r10, totals_ + 8);
    for (int64_t line = 0; line < kLines; ++line) {
      const Reg x = sum(line);
      code_ << clz(r2, x) << lsl(x, x, r2) << lsr(x, x, 16) << udiv(x, r1, x);
      if (wide_) code_ << rsb(r2, r2, 17) << str(r2, units_ + 4 * line);
    }
    code_ << strd(r4, r6, factors_) << strd(r8, r10, factors_ + 8);
  }

  void rescale() {
    code_.comment(
        "r1 sums, r2 the output, r4 its offset; q3 biases, q4 factors, q5 units, q6 the "
        "lines, q7 the shift");
    const int64_t spare_bits = 32 - 8 * size_;
    code_ << vldrw(u32, q4, factors_) << vshl(s32, q4, q4, 15);
    if (!wide_) {
      code_ << vldrw(u32, q3, totals_) << vclz(i32, q5, q3) << vsub(i32, q5, q5, code_.constant(9))
            << vmov(i32, q0, 1) << vshl(s32, q5, q0, q5) << ldr(r1, r0[kHeadValueZero])
            << add(r1, r1, kRaise) << vmul(i32, q3, q3, r1);
    }
    code_ << ldr(r1, r0[kHeadLines]) << ldr(r2, r0[kHeadOutput]) << ldr(r4, r0[kHeadOffset])
          << ldr(r5, r0[kHeadShift]) << sub(r1, r1, 1) << vdup(i32, q7, r1);
    offsets(q6, shape_.output_stride, q7);
    code_ << rsb(r5, r5, spare_bits) << vdup(i32, q7, r5);
    point_at_sums(r1);
    unrolled(values_.rows, 2, [&](int64_t index) {
      const Vec x = q0 + index;
      code_ << vldrw(u32, x, r1.then(16));
      if (!wide_) code_ << vsub(i32, x, x, q3) << vmul(i32, x, x, q5);
      // To the top of the word, where the shift saturates, and down again.
      code_ << vrmulh(s32, x, x, q4) << vadd(i32, x, x, r4) << vqshl(s32, x, x, q7)
            << vshr(s32, x, x, spare_bits) << vstr(size_)(u32, x, r2[q6]) << add(r2, r2, size_);
    });
  }

  const HeadShape& shape_;
  Code code_;
  int64_t size_ = byte_size(shape_.dtype);
  bool wide_ = size_ == 2;
  Rows keys_{shape_.keys, shape_.keys.depth* size_};
  Rows values_{shape_.values, shape_.values.depth* size_};
  int64_t sums_bytes_ = 4 * kLines * std::max(keys_.rows, values_.rows);
  int64_t line_bytes_ = 16 * std::max(keys_.chunks(), values_.chunks());
  // A word for each line. Only 8 bits keep the totals, and only 16 the units.
  const Mem factors_ = code_.slot(kLines), totals_ = code_.slot(kLines), units_ = totals_;
};

}  // namespace

std::optional<Blocks> helium_blocks(const Target& target, const HeadShape& shape) {
  // Offsets reach all of a query and of the lines. For 8 bits, 256 times the slope fits in a word.
  const int64_t size = byte_size(shape.dtype);
  if (shape.keys.depth * size > 128 || shape.keys.rows * size > 256 ||
      (size == 1 && shape.slope >= 1 << 23))
    return std::nullopt;
  return HeliumBlocks(target, shape).write();
}

}  // namespace thimble::attention
