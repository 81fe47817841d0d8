#include "compiler/lower/matrix/helium/copy_columns.h"

#include <algorithm>

#include "compiler/ir/shape.h"

namespace thimble::helium {

using namespace machine;

namespace {

// r4 and r5 are the target and the source, and r2 counts columns.
void copy_by_vectors(Code& code, const Pieces& pieces) {
  // Too long for the offsets of loads, so each has a loop of its own.
  if (pieces.bytes > kByteReach + 1) {
    code << mov(r7, r2);
    return code.loop_while(ne, groups_of(1), [&] {
      const int64_t rest = pieces.bytes % 16;
      code.repeat(pieces.bytes / 16,
                  [&] { code << vldrb(u8, q0, r5.then(16)) << vstrb(u8, q0, r4.then(16)); });
      if (rest != 0) code << vldrb(u8, q0, r5[rest - 16]) << vstrb(u8, q0, r4[rest - 16]);
      code.add(r4, pieces.target_step - pieces.bytes + rest);
      code.add(r5, pieces.source_step - pieces.bytes + rest);
      code << subs(r7, r7, 1);
    });
  }
  const bool partial = pieces.bytes < 16;
  if (partial) code << mov(r7, pieces.bytes) << vctp(i8, r7);
  const bool steps_at_once =
      pieces.bytes <= 16 && std::max(pieces.source_step, pieces.target_step) <= kByteReach;
  code.repeat(r2, groups_of(1), [&] {
    if (steps_at_once) {
      code << predicated(vldrb(u8, q0, r5.then(pieces.source_step)), partial)
           << predicated(vstrb(u8, q0, r4.then(pieces.target_step)), partial);
      return;
    }
    for (int64_t done = 0; done < pieces.bytes; done += 16) {
      const int64_t position = std::max<int64_t>(0, std::min(done, pieces.bytes - 16));
      code << predicated(vldrb(u8, q0, r5[position]), partial)
           << predicated(vstrb(u8, q0, r4[position]), partial);
    }
    code.add(r4, pieces.target_step);
    code.add(r5, pieces.source_step);
  });
}

// A pair of words moves in half the time of a vector, and needs no predicate.
void copy_by_words(Code& code, const Pieces& pieces) {
  code.repeat(r2, groups_of(1), [&] {
    for (int64_t at = (pieces.bytes - 1) / 8 * 8; at >= 0; at -= 8) {
      const Mem from = at == 0 ? r5.then(pieces.source_step) : r5[at];
      const Mem to = at == 0 ? r4.then(pieces.target_step) : r4[at];
      const bool pair = at + 4 < pieces.bytes;
      code << (pair ? ldrd(r6, r7, from) : ldr(r6, from))
           << (pair ? strd(r6, r7, to) : str(r6, to));
    }
  });
}

// Pieces of a few bytes are loaded many at a time, and spread out by the offsets in q1.
void prepare_scatter(Code& code, const Pieces& pieces) {
  for (int64_t word = 0; word < 4; ++word) {
    int64_t offsets = 0;
    for (int64_t lane = 4 * word + 3; lane >= 4 * word; --lane)
      offsets = offsets * 256 + lane / pieces.bytes * pieces.target_step + lane % pieces.bytes;
    code.set(r4 + word, offsets);
  }
  code << vmov_even(q1, r4, r6) << vmov_odd(q1, r5, r7);
  // r6 = bytes, r2 = passes, by a reciprocal that is exact for so few columns.
  const int64_t each = 16 / pieces.bytes;
  code << mov(r6, pieces.bytes) << mul(r6, r6, r2) << add(r2, r2, each - 1);
  code << movw(r7, ceil_div(65536, each)) << mul(r2, r2, r7) << lsr(r2, r2, 16);
}

void copy_by_scatter(Code& code, const Pieces& pieces) {
  const int64_t each = 16 / pieces.bytes;
  code << mov(r7, r6);
  const auto passes = [=](int64_t columns) { return ceil_div(columns, each); };
  code.repeat(r2, passes, [&] {
    code << vctp(i8, r7) << predicated(vldrb(u8, q0, r5.then(each * pieces.bytes)))
         << predicated(vstrb(u8, q0, r4[q1]));
    code.add(r4, each * pieces.target_step);
    code.add(r7, -each * pieces.bytes);
  });
}

}  // namespace

Routine copy_columns(const Target& target, const Pieces& pieces) {
  const bool scatters = pieces.bytes < 4 && pieces.source_step == pieces.bytes &&
                        pieces.most_columns < 4096 &&
                        15 / pieces.bytes * pieces.target_step + pieces.bytes <= 256;
  const bool by_words = pieces.bytes % 4 == 0 && pieces.bytes % 16 != 0 && pieces.bytes < 32 &&
                        std::max(pieces.source_step, pieces.target_step) <= UINT8_MAX;
  Code code(target, "r0, r1 the tap's target and source; r2 columns; r3 taps; r4, r5 the column's",
            Aliasing::None);
  if (scatters) prepare_scatter(code, pieces);
  code.loop_while(ne, pieces.taps, [&] {
    code << mov(r4, r0) << mov(r5, r1);
    code.add(r0, pieces.bytes);
    code.add(r1, pieces.tap_step);
    (scatters ? copy_by_scatter : by_words ? copy_by_words : copy_by_vectors)(code, pieces);
    code << subs(r3, r3, 1);
  });
  return code.finish("copy_columns", "helium::CopyColumns");
}

}  // namespace thimble::helium
