#include "compiler/lower/matrix/nibbles.h"
#include "compiler/lower/recurrent/routines.h"
#include "compiler/ops/support/four_bits.h"

namespace thimble {
namespace {

using namespace machine;

using ColumnOfGroup = std::array<int, kRowGroup>;

// Appends what stands for the rows from `row` on, in one column of a group.
using PutRows = std::function<void(PackedStream&, const ColumnOfGroup&, int64_t row)>;

// The columns that one pass over all the rows takes.
struct Band {
  int64_t begin, end;
};

// For each band, for each group of rows, for each chunk of columns, those of every row in the order
// of `columns`. Rows that share bytes go `together`.
Array interleaved(const RowProducts& p, int64_t groups, const std::vector<Band>& bands,
                  const Permutation& columns, int64_t together, const PutRows& put) {
  PackedStream stream;
  const auto put_chunk = [&](int64_t first, int64_t start) {
    for (int64_t row = 0; row < kRowGroup; row += together) {
      for (const int column : columns) {
        ColumnOfGroup weights{};
        for (int64_t i = row; i < row + together && start + column < p.depth; ++i) {
          const int64_t at = (first + i) * p.depth + start + column;
          if (at < std::ssize(p.weights)) weights[i] = p.weights[at];
        }
        put(stream, weights, row);
      }
    }
  };
  for (const auto [begin, end] : bands) {
    for (int64_t first = 0; first < groups * kRowGroup; first += kRowGroup) {
      for (int64_t start = begin; start < end; start += std::ssize(columns))
        put_chunk(first, start);
    }
  }
  return stream.array();
}

// Whether 256 * odd + even fits in 16 bits, for the weights of each two rows.
bool can_stack(const RowProducts& p) {
  for (int64_t at = p.depth; at < std::ssize(p.weights); ++at) {
    if (at / p.depth % 2 != 0 && p.weights[at] == INT8_MIN && p.weights[at - p.depth] < 0)
      return false;
  }
  return true;
}

// Armv6-M's weights are unsigned, and so 2^excess_bits too high. Leaves what makes up for that in
// r4.
void sum_armv6m_vector(Code& code, int64_t depth, int excess_bits) {
  code << mov(lr, r1);
  code.add(r4, r1, 2 * depth);
  code << mov(r12, r4) << movs(r4, 0);
  code.loop_while(ne, depth / 4, [&] {
    code << ldm(r1, {r5, r6});
    for (const Reg pair : {r5, r6})
      code << sxth(r3, pair) << subs(r4, r4, r3) << asrs(r3, pair, 16) << subs(r4, r4, r3);
    code << cmp(r1, r12);
  });
  code << lsls(r4, r4, excess_bits);
}

// A word is one column of four rows. An element is multiplied by it, and by its shifts of 8, 16 and
// 24 bits: each of those sums, less 256 times the next, is one row's.
void write_armv6m_bytes(Code& code, const RowProducts& p, int64_t groups, int64_t depth) {
  code.comment("r2 and r3 elements, r4 a product, r5 and r6 weights; r7, r8, r10 and r11 sums");
  code.comment("r12 the end of the vector, lr its start");
  const std::array sums{r7, r8, r10, r11};
  const Mem place = code.slot(), end = code.slot(), start = code.slot();
  code.add(r4, r2, 4 * kRowGroup * groups);
  code << str(r2, place) << str(r4, end);
  sum_armv6m_vector(code, depth, 7);
  code << str(r4, start);
  const auto two_columns = [&] {
    code << ldm(r1, {r3}) << ldm(r0, {r5, r6}) << sxth(r2, r3) << asrs(r3, r3, 16);
    for (const int column : {0, 1}) {
      for (int row = kRowGroup - 1; row >= 0; --row) {
        const Reg product = row == 0 ? r5 + column : r4;
        if (row != 0) code << lsrs(product, r5 + column, 8 * row);
        code << muls(product, r2 + column, product) << add(sums[row], sums[row], product);
      }
    }
  };
  const int64_t each = code.steps_per_pass(depth / 2, p.runs * groups, 1, two_columns);
  code.loop_while(ne, groups, [&] {
    code << mov(r1, lr) << movs(r7, 0) << mov(r8, r7) << mov(r10, r7) << mov(r11, r7);
    for (int64_t i = 0; i < depth / 2 % each; ++i) two_columns();
    code.loop_while(ne, depth / 2 / each, [&] {
      for (int64_t i = 0; i < each; ++i) two_columns();
      code << cmp(r1, r12);
    });
    code << ldr(r1, start) << ldr(r2, place);
    for (int row = 0; row < kRowGroup; ++row) code << mov(r4 + row, sums[row]);
    for (int row = 0; row < kRowGroup; ++row) {
      if (row + 1 < kRowGroup) code << lsls(r3, r5 + row, 8) << subs(r4 + row, r4 + row, r3);
      code << adds(r4 + row, r4 + row, r1);
    }
    code << stm(r2, consecutive(r4, kRowGroup)) << str(r2, place) << ldr(r3, end) << cmp(r2, r3);
  });
}

// A byte is 16 * (8 + odd row) + 8 + even row, and the even row multiplies by all of it.
void write_armv6m_nibbles(Code& code, int64_t groups, int64_t depth) {
  code.comment(
      "r2 an element, r3 and r7 products, r4 r5 r6 r9 sums; r8 their place, r10 their start");
  code.comment("r11 the end of the sums, r12 that of the vector, lr its start");
  // An offset reaches the weights of 8 columns.
  const int64_t columns = depth % 8 == 0 ? 8 : 4;
  code.add(r4, r2, 4 * kRowGroup * groups);
  code << mov(r8, r2) << mov(r11, r4);
  sum_armv6m_vector(code, depth, 3);
  code << mov(r10, r4);
  code.loop_while(ne, groups, [&] {
    code << mov(r1, lr);
    for (const Reg sum : {r4, r5, r6, r9}) code << mov(sum, r10);
    code.loop_while(ne, depth / columns, [&] {
      for (int64_t column = 0; column < columns; ++column) {
        code << ldrh(r2, r1[2 * column]) << sxth(r2, r2);
        for (const int pair : {0, 1}) {
          const Reg odd = pair == 0 ? r5 : r9;
          code << ldrb(r3, r0[2 * column + pair]) << lsrs(r7, r3, 4) << muls(r3, r2, r3)
               << adds(r4 + 2 * pair, r4 + 2 * pair, r3) << muls(r7, r2, r7) << add(odd, odd, r7);
        }
      }
      code << adds(r0, r0, 2 * columns) << adds(r1, r1, 2 * columns) << cmp(r1, r12);
    });
    code << mov(r7, r9) << mov(r2, r10);
    for (int even = 0; even < kRowGroup; even += 2)
      code << subs(r3, r5 + even, r2) << lsls(r3, r3, 4) << subs(r4 + even, r4 + even, r3);
    code << mov(r3, r8) << stm(r3, consecutive(r4, kRowGroup)) << mov(r8, r3) << cmp(r3, r11);
  });
}

// A chunk is four columns, in so many bytes of weights. `multiply` takes the first `count` from r0
// and r1, and may have to start the sums. `finish` stores those at the pointer that it is given.
void write_dsp_groups(Code& code, const RowProducts& p, int64_t groups, int64_t chunk_bytes,
                      const std::function<void(int64_t count, bool starts)>& multiply,
                      const std::function<void(Reg)>& finish) {
  const int64_t chunks = ceil_div(p.depth, 4);
  const Mem sums = code.slot(), sums_end = code.slot(), vector_end = code.slot();
  // The chip's cache must also hold the first chunk, and the end of a group.
  const auto chunk = [&] { multiply(1, false); };
  const Unrolling limits{.other_bytes = 2 * code.bytes_of(chunk) + 64};
  const int64_t each = code.steps_per_pass(chunks - 1, p.runs * groups, 5, chunk, limits);
  const int64_t passes = chunks - 1 > each ? (chunks - 1) / each : 0;
  const auto pass = [&](int64_t count, bool starts) {
    multiply(count, starts);
    code.add(r0, chunk_bytes * count);
    if (passes != 0) code.add(r1, 8 * count);
  };
  code << str(r2, sums);
  code.add(r2, 4 * kRowGroup * groups);
  code << str(r2, sums_end);
  code.add(r2, r1, 8 * chunks);
  code << str(r2, vector_end);
  code.loop_while(ne, groups, [&] {
    pass(chunks - passes * each, true);
    if (passes != 0) {
      code.loop_while(ne, passes, [&] {
        pass(each, false);
        code << cmp(r1, code.load(vector_end));
      });
      code.add(r1, -8 * chunks);
    }
    const Reg at = code.load(sums);
    const Reg end = code.load(sums_end);
    finish(at);
    code << add(at, at, 4 * kRowGroup) << str(at, sums) << cmp(at, end);
  });
}

// A word of weights is two columns of two rows. If they are stacked, each half is 256 * odd + even:
// the odd row multiplies by the word as it is, and takes the even row's sum away at the end. That
// saves one instruction in five, but its sum may need 64 bits.
void write_dsp_bytes(Code& code, const RowProducts& p, int64_t groups, bool stacked) {
  code.comment("r8 and r10 to r12 sums; r3 and lr the high words of the odd ones, if any");
  const bool wide = stacked && p.largest_sum() > INT32_MAX >> 8;
  const std::array evens{r8, r11}, odds{r10, r12}, highs{r3, lr};
  const auto multiply = [&](int64_t count, bool starts) {
    for (size_t pair = 0; starts && wide && pair < 2; ++pair)
      code << mov(odds[pair], 0) << mov(highs[pair], 0);
    for (int64_t step = 0; step < 2 * count; ++step) {
      const Reg inputs = code.load(r1[4 * step]);
      const std::array words{code.load(r0[8 * step]), code.load(r0[8 * step + 4])};
      const auto add_to = [&](Reg sum, Reg weights) {
        return starts && step == 0 ? smuad(sum, weights, inputs) : smlad(sum, weights, inputs, sum);
      };
      for (size_t pair = 0; pair < 2; ++pair) {
        const Reg word = words[pair];
        const Reg upper = stacked ? word : code.fresh();
        if (!stacked) code << sxtb16(upper, word.ror(8));
        code << (wide ? smlald(odds[pair], highs[pair], word, inputs) : add_to(odds[pair], upper))
             << sxtb16(word, word) << add_to(evens[pair], word);
      }
    }
  };
  write_dsp_groups(code, p, groups, 16, multiply, [&](Reg sums) {
    for (int64_t pair = 0; pair < 2; ++pair) {
      const Reg even = evens[pair], odd = odds[pair];
      if (wide) {
        code << lsr(odd, odd, 8) << orr(odd, odd, highs[pair].lsl(24))
             << sub(odd, odd, even.asr(8));
      } else if (stacked) {
        code << sub(odd, odd, even) << asr(odd, odd, 8);
      }
      code << str(even, sums[8 * pair]) << str(odd, sums[8 * pair + 4]);
    }
  });
}

// A word of weights is two columns of four rows.
void write_dsp_nibbles(Code& code, const RowProducts& p, int64_t groups,
                       const dsp::NibbleWords& nibbles) {
  code.comment("r4 to r7 sums, r8 the excess of nibbles");
  code << mov(r4, r1) << mov(r8, 0) << mov(r5, dsp::NibbleWords::kExcess);
  code.count_down(lr, ceil_div(p.depth, 4), [&] {
    code << ldrd(r6, r7, r4.then(8)) << smlad(r8, r6, r5, r8) << smlad(r8, r7, r5, r8);
  });
  const auto multiply = [&](int64_t count, bool starts) {
    for (int64_t word = 0; word < 2 * count; ++word) {
      const Reg inputs = code.load(r1[4 * word]);
      nibbles.unpack(code, code.load(r0[4 * word]), kRowGroup, [&](int64_t row, Reg weights) {
        const Reg sum = r4 + row;
        code << (starts && word == 0 ? smuad(sum, weights, inputs)
                                     : smlad(sum, weights, inputs, sum));
      });
    }
  };
  write_dsp_groups(code, p, groups, 8, multiply, [&](Reg sums) {
    nibbles.separate(code, std::array{r4, r5, r6, r7}, r8);
    for (int row = 0; row < kRowGroup; ++row) {
      if (nibbles.scale(row) != 0) code << asr(r4 + row, r4 + row, nibbles.scale(row));
      code << str(r4 + row, sums[4 * row]);
    }
  });
}

// A chunk is a vector of columns. Each product loads its weights, so any other load costs time. The
// first band keeps what chunks it can in registers. Any further ones fit there whole, and add to
// the sums that are stored.
std::vector<Band> write_helium_sums(Code& code, const RowProducts& p, int64_t groups,
                                    const std::optional<helium::NibblePairs>& nibbles) {
  code.comment("r3 walks the vector, r5 the groups or bands left, r4 r6 r8 r10 sums; q0 weights");
  const int64_t bytes = byte_size(p.vector);
  const LaneType type = sN(8 * bytes);
  const int64_t lanes = 16 / bytes;
  const Vec first_kept = nibbles ? q2 : q1;
  const int64_t room = q7.number + 1 - first_kept.number;
  // Nibbles leave loads to spare, and a few groups do not repay the start of a band.
  const int64_t all = ceil_div(p.depth, lanes);
  const int64_t bands = nibbles || groups < 8 ? 0 : std::max<int64_t>(all - 2, 0) / room;
  const int64_t chunks = all - bands * room;
  const int64_t kept = chunks <= room ? chunks : room - 1;
  const int64_t streamed = chunks - kept;
  const bool partial = bytes == 1 && p.depth % lanes != 0;
  if (partial) code << vctp(type, code.constant(p.depth % lanes));
  code.add(r3, r1, 16 * (all - kept));
  for (int64_t i = 0; i < kept; ++i)
    code << predicated(vldr(bytes)(type, first_kept + i, r3[16 * i]), partial && i == kept - 1);
  const auto multiply = [&](Vec vector, bool starts) {
    for (int row = 0; row < kRowGroup; ++row) {
      const Reg sum = r4 + 2 * row;
      const Vec weights = nibbles ? q0 + row % 2 : q0;
      if (weights == q0) code << vldrb(type, weights, r0.then(lanes));
      if (nibbles && weights == q0) nibbles->unpack(code, type, q0, q1);
      code << (starts ? vmlav(type, sum, weights, vector) : vmlava(type, sum, weights, vector));
    }
  };
  const auto stream = [&](bool starts) {
    code << vldr(bytes)(type, q7, r3.then(16));
    multiply(q7, starts);
  };
  const auto store = [&] { code << strd(r4, r6, r2.then(8)) << strd(r8, r10, r2.then(8)); };
  // Starting a loop takes about 4 cycles, and a chunk 36 bytes.
  const bool loops = 4 * p.runs * groups < code.target().byte_price() * 36 * (streamed - 2) ||
                     36 * chunks > code.target().loop_bytes();
  const auto group = [&] {
    if (streamed != 0) code.add(r3, r1, 16 * bands * room);
    for (int64_t i = 0; i < (loops ? 1 : streamed); ++i) stream(i == 0);
    if (loops) code.repeat(streamed - 1, [&] { stream(false); });
    for (int64_t i = 0; i < kept; ++i) multiply(first_kept + i, streamed + i == 0);
    for (const Reg even : {r4, r8}) {
      if (nibbles) nibbles->separate(code, even, even + 2);
    }
    store();
  };
  code.overlap(groups, group, loops ? r5 : Reg{});
  code.count_down(r5, bands, [&] {
    code.add(r2, -4 * kRowGroup * groups);
    for (int64_t i = 0; i < room; ++i) code << vldr(bytes)(type, first_kept + i, r1.then(16));
    code.overlap(groups, [&] {
      code << ldrd(r4, r6, r2[0]) << ldrd(r8, r10, r2[8]);
      for (int64_t i = 0; i < room; ++i) multiply(first_kept + i, false);
      store();
    });
  });
  std::vector<Band> order{{bands * room * lanes, p.depth}};
  for (int64_t i = 0; i < bands; ++i) order.push_back({i * room * lanes, (i + 1) * room * lanes});
  return order;
}

}  // namespace

int64_t RowProducts::largest_sum() const {
  int64_t largest = 0;
  for (int64_t at = 0, total = 0; const int8_t weight : weights) {
    total = (at++ % depth == 0 ? 0 : total) + std::abs(weight);
    largest = std::max(largest, total);
  }
  return largest * largest_element;
}

RowSums plan_row_sums(const RowProducts& p, const Target& target, InstructionSet set) {
  Code code(target, "r0 the weights, r1 the vector, r2 the sums", Aliasing::None);
  const int64_t groups = ceil_div(std::ssize(p.weights) / p.depth, kRowGroup);
  const int64_t depth = round_up(p.depth, 4);
  const bool narrow = fits_four_bits(p.weights);
  std::vector<Band> bands{{0, depth}};
  const auto with = [&](const Permutation& columns, int64_t together, const PutRows& put) {
    return RowSums{interleaved(p, groups, bands, columns, together, put),
                   code.finish("row_sums", "lanes::RowSums")};
  };
  const auto with_bytes = [&](const Permutation& columns, int offset) {
    return with(columns, 1, [&](PackedStream& stream, const ColumnOfGroup& weights, int64_t row) {
      stream.put(static_cast<int8_t>(weights[row] + offset));
    });
  };
  if (set == InstructionSet::Armv6M) {
    narrow ? write_armv6m_nibbles(code, groups, depth) : write_armv6m_bytes(code, p, groups, depth);
    if (!narrow) return with_bytes({0}, 128);
    return with({0}, 2, [](PackedStream& stream, const ColumnOfGroup& weights, int64_t row) {
      stream.put(static_cast<uint8_t>(16 * (8 + weights[row + 1]) + 8 + weights[row]));
    });
  }
  if (set == InstructionSet::Dsp) {
    const auto words = narrow ? dsp::NibbleWords::for_sums(p.largest_sum()) : std::nullopt;
    if (!words) {
      const bool stacked = can_stack(p);
      write_dsp_bytes(code, p, groups, stacked);
      return with({0, 1}, 2, [&](PackedStream& stream, const ColumnOfGroup& weights, int64_t row) {
        const int even = stacked ? weights[row] : static_cast<uint8_t>(weights[row]);
        stream.put(static_cast<int16_t>(256 * weights[row + 1] + even));
      });
    }
    write_dsp_nibbles(code, p, groups, *words);
    return with({0}, kRowGroup, [&](PackedStream& stream, const ColumnOfGroup& weights, int64_t) {
      stream.put(words->pack(weights));
    });
  }
  const auto pairs = helium::NibblePairs::of(p.weights);
  const Permutation columns = identity_permutation(16 / byte_size(p.vector));
  bands = write_helium_sums(code, p, groups, pairs);
  if (!pairs) return with_bytes(columns, 0);
  return with(columns, 2, [&](PackedStream& stream, const ColumnOfGroup& weights, int64_t row) {
    stream.put(
        pairs->pack(static_cast<int8_t>(weights[row]), static_cast<int8_t>(weights[row + 1])));
  });
}

}  // namespace thimble
