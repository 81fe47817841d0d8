#pragma once

// Unmasked attention over a block of queries at a time, which share their loads and their
// fixed costs. A last block that is short repeats its last query.

#include "compiler/lower/attention/work.h"

namespace thimble::attention {

// Among the candidates of a layer, after those of one line and of two.
inline constexpr int kInBlocks = 2;

// The offsets of the members of Head, in device/attention/blocks.h.
enum HeadField : uint8_t {
  kHeadQueries = 0,
  kHeadOutput = 4,
  kHeadLines = 8,
  kHeadKeys = 12,
  kHeadValues = 16,
  kHeadScratch = 20,
  kHeadPowers = 24,
  kHeadSlope = 28,
  kHeadMantissa = 32,
  kHeadValueZero = 36,
  kHeadOffset = 40,
  kHeadShift = 44,
  kHeadLimit = 48,
  kHeadScoreShift = 52
};

// Rows of adjacent elements. Here and below, strides are in bytes.
struct HeadMatrix {
  int64_t rows, depth, row_stride;
};

struct HeadShape {
  DType dtype;
  HeadMatrix keys;
  HeadMatrix values;  // a row is a channel
  int64_t query_stride, output_stride;
  int32_t slope;           // see Attention::Scaling
  int64_t heads, queries;  // in a run of the model
};

// The Attend of an attention::InBlocks.
struct Blocks {
  Value attend;
  Times cycles;  // of a head with so many queries
  int64_t scratch_bytes;
  std::string type = "thimble::attention::AttendHead*";
  std::string header = "attention/blocks.h";

  static Blocks of(const Routine& routine, int64_t scratch_bytes) {
    return {routine, [=](int64_t queries) { return routine.cycles(queries); }, scratch_bytes};
  }
};

// Nothing for a shape that they cannot take.
std::optional<Blocks> armv6m_blocks(const Target& target, const HeadShape& shape);
std::optional<Blocks> dsp_blocks(const Target& target, const HeadShape& shape);
std::optional<Blocks> helium_blocks(const Target& target, const HeadShape& shape);

// The loop over blocks of so many lines. `head` gives the pointer to the Head.
inline void for_each_block(Code& code, const HeadShape& shape, int64_t lines,
                           const std::function<Reg()>& head, const Code::Body& block) {
  const auto blocks = [=](int64_t queries) { return ceil_div(queries, lines); };
  code.loop_while(gt, blocks, [&] {
    block();
    code.fence();
    const Reg at = head();
    const Reg queries = code.load(at[kHeadQueries]);
    const Reg output = code.load(at[kHeadOutput]);
    const Reg left = code.load(at[kHeadLines]);
    code.add(queries, lines * shape.query_stride);
    code.add(output, lines * shape.output_stride);
    code << str(queries, at[kHeadQueries]) << str(output, at[kHeadOutput])
         << subs(left, left, lines) << str(left, at[kHeadLines]);
  });
}

}  // namespace thimble::attention
