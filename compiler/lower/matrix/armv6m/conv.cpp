// Armv6-M's tile (device/armv6m/tile.h) and the routines around it: two products in a multiply.
//
// With A = a0 - 2^16 a1 and W = w1 - 2^16 w0, the 32-bit product is a0 w1 - 2^16 (a0 w0 + a1 w1).
// Its upper half just holds the negated sum, less a borrow if the lower half is negative. `asrs`
// leaves that borrow in the carry, and `adcs` returns it.
//
// Four bytes make two such words: each is masked out and added to a constant. Of 4-bit weights they
// make four. The stream holds, for each channel: the negated bias, for each range of window rows if
// any are left out; the weights; rescaling constants. Where there is room, the words are made once,
// as they are staged.

#include <algorithm>
#include <array>

#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/armv6m/tile_walk.h"
#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/machine/compiled.h"

namespace thimble::armv6m {
namespace {

constexpr int64_t kLanes = TileWalk::kLanes;
constexpr int64_t kPairBytes = 4 * kLanes;  // in the tile

constexpr int32_t kByteMask = 0x00FF00FF;
// From the bytes 128 + low and 127 - high to low - 2^16 high.
constexpr int32_t kPairOffset = -(127 << 16) - 128;
// Likewise for nibbles of 8 + low and 7 - high.
constexpr int32_t kNibbleMask = 0x000F000F;
constexpr int32_t kNibbleOffset = -(7 << 16) - 8;
// From signed bytes to the former.
constexpr int32_t kPairFlips = 0x7F7F8080;

// See PairTile.
struct PairLayout {
  PairLayout(const Convolution& conv, bool pointwise) {
    const int64_t inputs = conv.input_channels / conv.groups;
    const Window& window = conv.window;
    piece_taps = conv.groups == 1 && window.x.dilation == 1 ? window.x.size : 1;
    piece_inputs = piece_taps * inputs;
    pieces = window.taps() / piece_taps;
    aligned = inputs % 4 == 0;
    offset = pointwise ? 0 : round_up(piece_inputs, kPairBytes);
    for (int64_t kx = 0; kx < window.x.size; kx += piece_taps) {
      for (int64_t ky = 0; ky < window.y.size; ++ky) {
        const int64_t first = (ky * window.x.size + kx) * inputs;
        for (int64_t i = 0; i < piece_inputs; i += 2) {
          const int64_t low = aligned ? i - i % 4 / 2 : i;
          const int64_t high = low + (aligned ? 2 : 1);
          pairs.push_back({first + low, high < piece_inputs ? first + high : -1});
        }
      }
    }
  }

  int64_t piece_bytes() const { return ceil_div(piece_inputs, 2) * kPairBytes; }
  int64_t quad_bytes() const { return pieces * piece_bytes(); }

  int64_t piece_taps = 0;
  int64_t piece_inputs = 0;
  int64_t pieces = 0;
  bool aligned = false;  // inputs can be loaded as words
  int64_t offset = 0;
  std::vector<std::array<int64_t, 2>> pairs;  // the weights that each word meets; -1 for none
};

// Moves r0 past the inputs, and leaves r1 as it is.
void gather_inputs(Code& code, bool aligned, int64_t count) {
  for (int64_t i = 0; aligned && i < count; i += 4) {
    code << ldm(r0, {r3}) << eors(r3, r3, r5) << lsrs(r4, r3, 8);
    for (const int half : {0, 1}) {
      const Reg pair = r3 + half;
      code << ands(pair, pair, r6) << adds(pair, pair, r7)
           << str(pair, r1[(i / 2 + half) * kPairBytes]);
    }
  }
  for (int64_t i = 0; !aligned && i < count; i += 2) {
    code << ldrsb(r3, r0[r5]);
    if (i + 1 < count) code << ldrsb(r4, r0[r6]) << lsls(r4, r4, 16) << subs(r3, r3, r4);
    code << adds(r0, r0, std::min<int64_t>(2, count - i)) << str(r3, r1[i / 2 * kPairBytes]);
  }
}

// One piece of each pixel, which lie `input_step` apart.
Routine write_gather(const Target& target, const PairLayout& tile, int64_t input_step) {
  constexpr int64_t kChunk = 16;  // inputs, as far as a store's offset reaches
  const int64_t chunks = tile.piece_inputs > kChunk ? tile.piece_inputs / kChunk : 0;
  Code code(target, "r0 input, r1 tile, r2 pixels", Aliasing::None);
  code.set(r5, tile.aligned ? kPairFlips : 0);
  code.set(r6, tile.aligned ? kByteMask : 1);
  if (tile.aligned) code.set(r7, kPairOffset);
  code.loop_while(ne, groups_of(1), [&] {
    if (chunks > 0) {
      code.set(r3, chunks * kChunk);
      code << add(r3, r3, r0) << mov(r12, r3);
      code.loop_while(ne, chunks, [&] {
        gather_inputs(code, tile.aligned, kChunk);
        code << adds(r1, r1, kChunk / 2 * kPairBytes) << cmp(r0, r12);
      });
    }
    gather_inputs(code, tile.aligned, tile.piece_inputs - chunks * kChunk);
    code.add(r0, input_step - tile.piece_inputs, r3);
    code.add(r1, 4 - chunks * kChunk / 2 * kPairBytes, r3);
    code << lsls(r3, r1, 28);
    code.skip_if(ne, 0.75, [&] { code.add(r1, tile.quad_bytes() - kPairBytes, r3); });
    code << subs(r2, r2, 1);
  });
  return code.finish("gather", "armv6m::Gather");
}

class PairMultiplyWriter {
 public:
  PairMultiplyWriter(const Target& target, const PairLayout& tile, const Rescale& rescale,
                     int64_t channels, const thumb::StripShape& strips, int bits)
      : tile_(tile),
        rescale_(rescale),
        channels_(channels),
        strips_(strips),
        rows_(strips.window_rows),
        bits_(bits),
        word_pairs_(16 / bits),
        pair_bytes_(strips.unpacks ? 4 : bits / 4),
        code_(target,
              "r0 tile, r1 weight, r2-r3 products, r4-r7 sums, r8 weights, r10 offset, r11 next "
              "weight, r12 the tile's stop, r9 mask") {}

  thumb::BlockedWeights pack(const thumb::Filters& filters) const {
    PackedStream stream;
    for (const thumb::Filter& filter : filters.channels) {
      for (int64_t range = 0; range < biases(); ++range) {
        stream.put(0U - static_cast<uint32_t>(rescale_.bias(filter)) -
                   (rows_ ? rows_->correction(filter, range) : 0));
      }
      const auto weight = [&](size_t pair, size_t half) {
        const int64_t k = pair < tile_.pairs.size() ? tile_.pairs[pair][half] : -1;
        return k < 0 ? 0 : filter.weights[k];
      };
      const int middle = 1 << (bits_ - 1);
      for (size_t pair = 0; pair < tile_.pairs.size(); pair += word_pairs_) {
        uint32_t word = 0;
        for (int64_t i = word_pairs_; i-- > 0;) {
          word = word << bits_ | (middle + weight(pair + i, 1)) |
                 (middle - 1 - weight(pair + i, 0)) << 16;
        }
        stream.put(word);
      }
      rescale_.pack(stream, filter);
    }
    return {.table = stream.array(),
            .block_channels = 1,
            .block_bytes = channel_bytes(bits_ / 4),
            .unpack = strips_.unpacks ? std::optional(write_unpack()) : std::nullopt,
            .unpacked_block_bytes = channel_bytes(4)};
  }

  Routine write() {
    code_.add(r1, tile_.offset, r4);
    if (rows_) write_row_range();
    walk_.write({channel_bytes(pair_bytes_), 4, tile_.quad_bytes(), 1}, channels_,
                [&](int64_t lanes, int64_t runs) { write_channel(lanes, runs); });
    return code_.finish("multiply", "armv6m::Multiply");
  }

 private:
  int64_t biases() const { return rows_ ? rows_->biases() : 1; }
  int64_t words() const { return ceil_div(std::ssize(tile_.pairs), word_pairs_); }
  int64_t channel_bytes(int64_t pair_bytes) const {
    return 4 * biases() + word_pairs_ * pair_bytes * words() + rescale_.packed_bytes();
  }

  int32_t mask() const { return bits_ == 8 ? kByteMask : kNibbleMask; }
  int32_t offset() const { return bits_ == 8 ? kPairOffset : kNibbleOffset; }

  Routine write_unpack() const {
    Code code(code_.target(),
              "r0 table, r1 copy, r2 stop, r7 mask, r8 offset, r12 the table's end");
    const auto copy = [&](int64_t count) {
      for (; count > 0; count -= 4) {
        const RegisterList some = consecutive(r3, std::min<int64_t>(count, 4));
        code << ldm(r0, some) << stm(r1, some);
      }
    };
    const auto unpack = [&](int64_t count) {
      for (int64_t left = count * word_pairs_; left > 0; left -= 4) {
        const int64_t pairs = std::min<int64_t>(left, 4);
        code << ldm(r0, pairs > word_pairs_ ? RegisterList{r3, r5} : RegisterList{r3});
        for (int64_t i = 0; i < pairs; ++i) {
          if (i % word_pairs_ != 0) code << lsrs(r3 + i, r3 + (i - 1), bits_);
        }
        for (int64_t i = 0; i < pairs; ++i)
          code << ands(r3 + i, r3 + i, r7) << add(r3 + i, r3 + i, r8);
        code << stm(r1, consecutive(r3, pairs));
      }
    };
    const int64_t pass_words = 16 / word_pairs_;
    const int64_t passes = words() < 2 * pass_words ? 0 : words() / pass_words;
    code.set(r7, offset());
    code << mov(r8, r7) << adds(r2, r2, r0) << mov(r12, r2);
    code.set(r7, mask());
    code.loop_while(ne, groups_of(channel_bytes(bits_ / 4)), [&] {
      copy(biases());
      code.count_down(r2, passes, [&] { unpack(pass_words); });
      unpack(words() - passes * pass_words);
      copy(rescale_.packed_bytes() / 4);
      code << cmp(r0, r12);
    });
    return code.finish("unpack", "armv6m::Stage");
  }

  // Notes where a channel's bias is, how far its first weight is, how long the tile's rows are, and
  // what follows the last weight. r1 moves to the first row.
  void write_row_range() {
    const int64_t row_pairs = std::ssize(tile_.pairs) / rows_->size();
    const auto note = [&](Reg rows, int64_t factor, int64_t offset, const Mem& slot) {
      code_.set(r7, factor);
      code_ << muls(r7, rows, r7);
      code_.add(r7, offset);
      code_ << str(r7, slot);
    };
    code_ << ldr(r4, thumb::kRowsArgument) << ldrb(r5, r4[0]) << ldrb(r6, r4[1]) << ldrb(r4, r4[2])
          << lsls(r4, r4, 2) << str(r4, bias_) << subs(r4, r6, r5);
    note(r5, row_pairs * pair_bytes_, 4 * biases(), before_);
    note(r4, row_pairs * kPairBytes, 0, length_);
    code_ << movs(r4, rows_->size()) << subs(r4, r4, r6);
    note(r4, row_pairs * pair_bytes_, 0, after_);
    code_.set(r7, row_pairs * kPairBytes);
    code_ << muls(r7, r5, r7) << adds(r1, r1, r7);
  }

  // Into r4. r7 moves from the channel's start to its first weight.
  void load_bias() {
    if (rows_) {
      code_ << ldr(r4, bias_) << ldr(r5, before_) << ldr(r4, r7[r4]) << adds(r7, r7, r5);
    } else {
      code_ << ldm(r7, {r4});
    }
  }

  // Of four pixels or of one.
  void write_channel(int64_t lanes, int64_t runs) {
    static constexpr std::array kFinished = {r8, r9, r10, r11};
    lanes == 1 ? write_single_sum(runs) : write_quad_sums(runs);
    if (rows_) code_ << ldr(r0, after_) << adds(r7, r7, r0);
    rescale_.load(code_, r7);
    code_ << mov(r12, r7) << ldr(r7, walk_.output()) << adds(r0, r7, 1) << str(r0, walk_.output());
    rescale_.finish_all(code_, std::span(kFinished).first(lanes), strips_.output_step,
                        thumb::kLookupArgument);
    code_ << mov(r7, r12);
  }

  // Runs `write(pairs)`, which moves r0 past them, over all pairs: in a loop, then the rest.
  void write_depth(int64_t runs, const std::function<void(int64_t)>& write) {
    constexpr int64_t kLoadReach = 128;
    const int64_t pairs = std::ssize(tile_.pairs);
    const int64_t parts = rows_ ? rows_->size() : 1;
    const int64_t body =
        word_pairs_ *
        code_.steps_per_pass(
            pairs / parts / word_pairs_, runs * channels_ * parts, 4, [&] { write(word_pairs_); },
            {.most = kLoadReach / (word_pairs_ * pair_bytes_), .evenly = rows_ != nullptr});
    const bool is_short = pairs < 2 * body && pairs * pair_bytes_ <= kLoadReach;
    const int64_t looped = is_short ? 0 : pairs / body * body;
    code_ << ldr(r0, walk_.tile());
    if (looped > 0) {
      if (rows_) code_ << ldr(r2, length_);
      if (!rows_) code_.set(r2, looped * kPairBytes);
      code_ << add(r2, r2, r0) << mov(r12, r2);
      code_.loop_while(ne, (rows_ ? rows_->share() : 1) * looped / body, [&] {
        write(body);
        code_ << cmp(r0, r12);
      });
    }
    if (pairs > looped) write(pairs - looped);
  }

  void accumulate(Reg product, Reg weight, Reg sum) {
    code_ << muls(product, weight, product) << asrs(product, product, 16)
          << adcs(sum, sum, product);
  }

  // Both take the stream in r7 and return it there, with the sums from r8 on.
  void write_quad_sums(int64_t runs) {
    load_bias();
    code_ << mov(r8, r7) << movs(r5, r4) << movs(r6, r4) << movs(r7, r4);
    if (!strips_.unpacks) {
      code_.set(r0, mask());
      code_.set(r1, offset());
      code_ << mov(r9, r0) << mov(r10, r1);
    }
    write_depth(runs, [&](int64_t pairs) {
      for (int64_t pair = 0; pair < pairs; ++pair) {
        if (strips_.unpacks) {
          code_ << mov(r2, r8) << ldr(r1, r2[4 * pair]);
        } else if (bits_ == 4) {
          // r11 holds the whole word.
          if (pair % 4 == 0) code_ << mov(r2, r8) << ldr(r1, r2[pair]) << mov(r11, r1);
          if (pair % 4 != 0) code_ << mov(r1, r11) << lsrs(r1, r1, pair % 4 * 4);
          code_ << mov(r2, r9) << ands(r1, r1, r2) << add(r1, r1, r10);
        } else if (pair % 2 == 0) {
          code_ << mov(r2, r8) << ldr(r1, r2[2 * pair]) << mov(r2, r9);
          if (pair + 1 < pairs)
            code_ << lsrs(r3, r1, 8) << ands(r3, r3, r2) << add(r3, r3, r10) << mov(r11, r3);
          code_ << ands(r1, r1, r2) << add(r1, r1, r10);
        } else {
          code_ << mov(r1, r11);
        }
        for (const Reg sum : {r4, r6}) {
          code_ << ldm(r0, {r2, r3});
          accumulate(r2, r1, sum);
          accumulate(r3, r1, sum + 1);
        }
      }
      code_ << movs(r2, pair_bytes_ * round_up(pairs, word_pairs_)) << add(r8, r8, r2);
    });
    code_ << mov(r0, r8) << mov(r8, r4) << mov(r9, r5) << mov(r10, r6) << mov(r11, r7)
          << movs(r7, r0);
  }

  void write_single_sum(int64_t runs) {
    load_bias();
    if (!strips_.unpacks) {
      code_.set(r5, mask());
      code_.set(r6, offset());
    }
    write_depth(runs, [&](int64_t pairs) {
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const Reg weight = pair % 2 == 0 ? r1 : r3;
        if (pair > 0 && pair % 8 == 0) code_ << adds(r0, r0, 8 * kPairBytes);
        if (pair % (strips_.unpacks ? 2 : word_pairs_) == 0)
          code_ << ldm(r7, strips_.unpacks ? RegisterList{r1, r3} : RegisterList{r1});
        if (!strips_.unpacks) {
          if ((pair + 1) % word_pairs_ != 0 && pair + 1 < pairs)
            code_ << lsrs(weight == r1 ? r3 : r1, weight, bits_);
          code_ << ands(weight, weight, r5) << adds(weight, weight, r6);
        }
        code_ << ldr(r2, r0[pair % 8 * kPairBytes]);
        accumulate(r2, weight, r4);
      }
      code_ << adds(r0, r0, ((pairs - 1) % 8 + 1) * kPairBytes);
      if (strips_.unpacks) code_.add(r7, 4 * (round_up(pairs, word_pairs_) - round_up(pairs, 2)));
    });
    code_ << mov(r8, r4);
  }

  const PairLayout& tile_;
  const Rescale& rescale_;
  int64_t channels_;
  const thumb::StripShape& strips_;
  const thumb::WindowRows* rows_;
  int bits_;            // of a weight
  int64_t word_pairs_;  // in flash
  int64_t pair_bytes_;  // in the stream that is multiplied by
  Code code_;
  TileWalk walk_{code_, strips_};
  const Mem bias_ = code_.slot(), before_ = code_.slot(), length_ = code_.slot(),
            after_ = code_.slot();
};

}  // namespace

std::function<double(int64_t pixels)> tile_fill_cycles(const Target& target,
                                                       const Convolution& conv, int64_t piece_taps,
                                                       const Routine& gather,
                                                       const thumb::WindowRows* rows) {
  // A pixel whose piece runs into the padding is gathered alone, from a copy.
  const double above = rows ? 0 : conv.padded_rows();
  const double beside =
      (1 - above) * std::min(conv.padded_columns() * std::min<int64_t>(piece_taps, 3), 1.0);
  const double alone = glue_cycles(target, 30) + gather.cycles(1);
  const int64_t piece_inputs = piece_taps * conv.input_channels / conv.groups;
  const double copy =
      glue_cycles(target, 20 * piece_taps) +
      piece_inputs * compiled_cycles(target, {.plain = 2, .loads = 1, .stores = 1, .branches = 1});
  const double pieces = (rows ? rows->share() : 1) * conv.window.taps() / piece_taps;
  return [=, &target](int64_t pixels) {
    return pieces * (glue_cycles(target, 55) + (1 - above - beside) * gather.cycles(pixels) +
                     above * (copy + pixels * alone) + beside * pixels * (copy + alone));
  };
}

std::optional<thumb::StripCode> write_pair_strips(const Target& target, const Convolution& conv,
                                                  thumb::StripShape strips) {
  if (conv.dtype == DType::Int16) return write_half_strips(target, conv, strips);
  const thumb::Filters filters = thumb::filters_of(conv);
  const auto rescale = Rescale::plan(filters, Sums::HighNegated);
  if (!rescale) return std::nullopt;
  const PairLayout tile(conv, strips.pointwise);
  // A row of the window must be one piece, and whole words of weights.
  const thumb::WindowRows* rows = strips.window_rows;
  const int bits = filters.have_four_bits() ? 4 : 8;
  if (rows && (tile.pieces != rows->size() || ceil_div(tile.piece_inputs, 2) % (16 / bits) != 0))
    return std::nullopt;
  const Routine gather = write_gather(target, tile, conv.window.x.stride * conv.input_channels);
  PairMultiplyWriter writer(target, tile, *rescale, conv.output_channels / conv.groups, strips,
                            bits);
  return thumb::StripCode{
      .tile = {{"piece_taps", tile.piece_taps},
               {"piece_bytes", tile.piece_bytes()},
               {"quad_bytes", tile.quad_bytes()},
               {"offset", tile.offset}},
      .gather = gather,
      .multiply = writer.write(),
      .weights = writer.pack(filters),
      .group_pixels = kLanes,
      .fixed_scratch = tile.offset,
      .group_scratch = tile.quad_bytes(),
      .group_cycles = glue_cycles(target, 16),
      .fill_cycles = tile_fill_cycles(target, conv, tile.piece_taps, gather, rows)};
}

}  // namespace thimble::armv6m
