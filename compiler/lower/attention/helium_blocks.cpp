// A block is four queries, and between the two products each has a lane. So no loop has a tail,
// and no maximum crosses lanes. The scratch holds four sums for each key or channel, and then the
// four lines' queries or weights, as far as the registers do not.

#include "compiler/lower/attention/blocks.h"

namespace thimble::attention {
namespace {

class HeliumBlocks {
 public:
  static constexpr int64_t kLines = 4;

  HeliumBlocks(const Target& target, const HeadShape& shape)
      : shape_(shape),
        code_(target, "r0 the head, r3 the middle of the lines, r4 r6 r8 r10 sums, r7 the scratch",
              Aliasing::None) {}

  Blocks write() {
    code_ << ldr(r7, r0[kHeadScratch]);
    code_.add(r3, r7, sums_bytes_ + 2 * line_bytes_);
    for_each_block(
        code_, shape_, kLines, [] { return r0; },
        [&] {
          take_queries();
          multiply(shape_.keys, kHeadKeys, s8);
          weigh();
          take_weights();
          multiply(shape_.values, kHeadValues, u8);
          normalize();
          rescale();
        });
    return {code_.finish("attend", "attention::AttendHead"), sums_bytes_ + kLines * line_bytes_};
  }

 private:
  static constexpr int64_t kChunk = 16;
  // `vmlav` multiplies only like signs, so for the unsigned weights the values are raised.
  static constexpr int64_t kRaise = 128;

  static int64_t chunks_of(int64_t depth) { return ceil_div(depth, kChunk); }
  // Chunk 0 ends the row. It overlaps another rather than pass the end, if there is one.
  static int64_t start_of(int64_t chunk, int64_t depth) {
    return chunk == 0 ? std::max<int64_t>(depth - kChunk, 0) : (chunk - 1) * kChunk;
  }
  static bool is_partial(int64_t chunk, int64_t depth) { return chunk == 0 && depth % kChunk != 0; }
  static Reg sum(int64_t line) { return r4 + 2 * line; }
  // The register that keeps that part of a line, if any.
  static Vec kept(int64_t line, int64_t chunk) {
    const Vec q = q3 + (kLines * chunk + line);
    return q.number <= q7.number ? q : Vec{};
  }
  int64_t place(int64_t line, int64_t start) const { return (line - 2) * line_bytes_ + start; }

  void choose_lanes(int64_t depth) {
    if (depth % kChunk == 0) return;
    const int64_t lanes = (1 << depth % kChunk) - 1;
    code_ << vmsr_p0(code_.constant(depth < kChunk ? lanes : lanes << (kChunk - depth % kChunk)));
  }

  Vec left(int64_t line, int64_t chunk, int64_t depth) {
    if (const Vec q = kept(line, chunk)) return q;
    code_ << vldrw(u32, q2, r3[place(line, start_of(chunk, depth))]);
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

  void take_queries() {
    code_.comment("r1 a query, r2 the lines left; q3 and on, the lines");
    const int64_t depth = shape_.keys.depth;
    choose_lanes(depth);
    code_ << ldr(r1, r0[kHeadQueries]) << ldr(r2, r0[kHeadLines]);
    code_.set(r5, shape_.query_stride);
    for (int64_t line = 0; line < kLines; ++line) {
      if (line > 0) code_ << cmp(r2, line) << when(gt, add(r1, r1, r5));
      for (int64_t chunk = 0; chunk < chunks_of(depth); ++chunk) {
        const Vec q = kept(line, chunk) ? kept(line, chunk) : q2;
        const int64_t start = start_of(chunk, depth);
        code_ << predicated(vldrb(u8, q, r1[start]), is_partial(chunk, depth));
        if (q == q2) code_ << vstrw(u32, q, r3[place(line, start)]);
      }
    }
  }

  void take_weights() {
    const int64_t depth = shape_.values.depth;
    choose_lanes(depth);
    for (int64_t chunk = 0; chunk < chunks_of(depth); ++chunk) {
      for (int64_t line = 0; line < kLines && kept(line, chunk); ++line) {
        const int64_t offset = place(line, start_of(chunk, depth));
        const bool is_near = std::abs(offset) <= kByteReach;
        if (!is_near) code_.add(r1, r3, offset);
        code_ << predicated(vldrb(u8, kept(line, chunk), is_near ? r3[offset] : r1[0]),
                            is_partial(chunk, depth));
      }
    }
    code_ << mov(r5, kRaise);
  }

  void multiply(const ByteMatrix& matrix, HeadField field, LaneType type) {
    code_.comment("r1 rows, r2 their sums; q0 and q1 of a row, q2 of a line");
    const int64_t chunks = chunks_of(matrix.depth);
    Cursor rows(code_, r1);
    const auto row = [&](int64_t index) {
      for (int64_t i = 0; i < chunks; ++i) {
        const int64_t chunk = (i + 1) % chunks;
        const Vec right = q0 + (index + i) % 2;
        const Mem at = rows.at(start_of(chunk, matrix.depth), kByteReach);
        code_ << predicated(vldrb(u8, right, at), matrix.depth < kChunk);
        if (type.kind == 'u') code_ << vadd(i8, right, right, r5);
        for (int64_t line = 0; line < kLines; ++line) {
          const Vec q = left(line, chunk, matrix.depth);
          code_ << (i == 0 ? vmlav(type, sum(line), q, right) : vmlava(type, sum(line), q, right));
        }
      }
      code_ << strd(r4, r6, r2.then(8)) << strd(r8, r10, r2.then(8));
      rows.rebase(matrix.row_stride);
    };
    code_ << ldr(r1, r0[field]) << mov(r2, r7);
    code_.settle({&rows}, [&] { row(0); });
    unrolled(matrix.rows, chunks == 1 ? 2 : 1, row);
  }

  void weigh() {
    code_.comment("r1 scores, r2 weights, r4 slope, r5 powers; q5 255, q6 lines, q7 the greatest");
    const int64_t keys = shape_.keys.rows;
    code_ << mov(r1, r7) << vldrw(u32, q7, r1.then(16));
    unrolled(keys - 1, keys <= 8 ? 8 : 1,
             [&](int64_t) { code_ << vldrw(u32, q0, r1.then(16)) << vmax(s32, q7, q7, q0); });
    code_ << ldr(r4, r0[kHeadSlope]) << ldr(r5, r0[kHeadPowers]) << lsl(r4, r4, 8) << mov(r1, r7)
          << vmov(i32, q5, UINT8_MAX);
    code_.add(r2, r3, place(0, 0));
    offsets(q6, line_bytes_);
    const auto word = [&](int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const Vec index = q0 + i % 2;
        const Vec power = i == 0 ? q2 : q3 + i % 2;
        code_ << vldrw(u32, index, r1.then(16)) << vsub(i32, index, q7, index)
              << vqrdmulh(s32, index, index, r4) << vmin(s32, index, index, q5)
              << vldrb(u32, power, r5[index]);
        if (i > 0) code_ << vsli(i32, q2, power, 8 * i);
      }
      code_ << vstrw(u32, q2, r2[q6]) << add(r2, r2, 4);
    };
    code_.overlap(keys / 4, [&] { word(4); });
    if (keys % 4 != 0) word(keys % 4);
    code_.fence();
  }

  // Of lanes that lie so many bytes apart, or of those up to `last`, which the rest repeat.
  void offsets(Vec to, int64_t stride, Vec last = {}) {
    code_ << vidup(u32, to, code_.constant(0), 1);
    if (last) code_ << vmin(s32, to, to, last);
    code_ << vmul(i32, to, to, code_.constant(stride));
  }

  // As IntegerSteps::normalize, in device/attention/steps.h.
  void normalize() {
    code_.comment("q3 the totals and then the biases, q4 the factors, q5 the units");
    const int64_t depth = shape_.values.depth;
    for (int64_t chunk = 0; chunk < chunks_of(depth); ++chunk) {
      for (int64_t line = 0; line < kLines; ++line) {
        const Vec q = left(line, chunk, depth);
        code_ << (chunk == 0 ? vaddv(u8, sum(line), q) : vaddva(u8, sum(line), q));
      }
    }
    code_ << vmov_even(q3, r4, r8) << vmov_odd(q3, r6, r10) << ldr(r1, r0[kHeadMantissa]);
    for (int64_t line = 0; line < kLines; ++line) {
      const Reg x = sum(line);
      code_ << clz(r2, x) << lsl(x, x, r2) << lsr(x, x, 16) << udiv(x, r1, x);
    }
    code_ << vmov_even(q4, r4, r8) << vmov_odd(q4, r6, r10) << vshl(s32, q4, q4, 15)
          << vclz(i32, q5, q3) << vsub(i32, q5, q5, code_.constant(9)) << vmov(i32, q0, 1)
          << vshl(s32, q5, q0, q5) << ldr(r1, r0[kHeadValueZero]) << add(r1, r1, kRaise)
          << vmul(i32, q3, q3, r1);
  }

  void rescale() {
    code_.comment("r1 sums, r2 the output, r4 its offset, r5 its shift; q6 its lines");
    code_ << ldr(r1, r0[kHeadLines]) << ldr(r2, r0[kHeadOutput]) << ldr(r4, r0[kHeadOffset])
          << ldr(r5, r0[kHeadShift]) << sub(r1, r1, 1) << vdup(i32, q7, r1);
    offsets(q6, shape_.output_stride, q7);
    code_ << rsb(r5, r5, 24) << vdup(i32, q7, r5) << mov(r1, r7);
    unrolled(shape_.values.rows, 2, [&](int64_t index) {
      const Vec x = q0 + index;
      // To the top of the word, where the shift saturates, and down again.
      code_ << vldrw(u32, x, r1.then(16)) << vsub(i32, x, x, q3) << vmul(i32, x, x, q5)
            << vrmulh(s32, x, x, q4) << vadd(i32, x, x, r4) << vqshl(s32, x, x, q7)
            << vshr(s32, x, x, 24) << vstrb(u32, x, r2[q6]) << add(r2, r2, 1);
    });
  }

  const HeadShape& shape_;
  Code code_;
  int64_t sums_bytes_ = 4 * kLines * std::max(shape_.keys.rows, shape_.values.rows);
  int64_t line_bytes_ = round_up(std::max(shape_.keys.depth, shape_.values.depth), kChunk);
};

}  // namespace

std::optional<Blocks> helium_blocks(const Target& target, const HeadShape& shape) {
  // Offsets reach all of a query and of the lines, and `vqrdmulh` takes 256 times the slope.
  if (shape.keys.depth > 128 || shape.keys.rows > 256 || shape.slope >= 1 << 23)
    return std::nullopt;
  return HeliumBlocks(target, shape).write();
}

}  // namespace thimble::attention
