// dsp.triples: three products in each multiply.
//
// With two values to a word (triple_words.h), `smlal` adds to three fields of its 64 bits:
//
//   (p, q) * (a, b) = pa, pb + qa, qb
//   (q, r) * (a, b) = qa, qb + ra, rb
//
// Each middle field mixes in a sum that the other product has alone, so the two give all six. A
// step is four loads and four multiplies for 3 pixels by 4 channels: 9 cycles for 12 products.
// Each sum starts high enough that it ends as an unsigned field.

#include <algorithm>
#include <array>

#include "compiler/lower/matrix/dsp/rescale.h"
#include "compiler/lower/matrix/dsp/triple_words.h"
#include "compiler/lower/matrix/thumb/column.h"
#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/machine/compiled.h"

namespace thimble::dsp {
namespace {

// A long sum's low and high words.
struct LongSum {
  Reg low, high;
};

// By the word of weights, and by the word of pixels.
constexpr std::array<std::array<LongSum, 2>, 2> kLongSums{
    {{{{r6, r7}, {r8, r9}}}, {{{r10, r11}, {r12, lr}}}}};

class TripleWriter {
 public:
  TripleWriter(const Target& target, const Convolution& conv, const thumb::StripShape& strips,
               const Rescale& rescale)
      : strips_(strips),
        rescale_(rescale),
        channels_(conv.output_channels),
        block_{conv.depth(), rescale.packed_bytes(kTripleChannels)},
        code_(target,
              "r0 weights, r1 tile, each on the word before the next; r2 to r5 operands; the "
              "rest, sums",
              Aliasing::None) {}

  // `filters` fill their last block.
  thumb::BlockedWeights pack(const thumb::Filters& filters) const {
    PackedStream stream;
    for (int64_t first = 0; first < channels_; first += kTripleChannels) {
      for (const int64_t c : {first, first + 2}) {
        const auto low = static_cast<uint64_t>(static_cast<int32_t>(rescale_.bias(c)));
        const auto high = static_cast<uint64_t>(static_cast<int32_t>(rescale_.bias(c + 1)));
        stream.put(low + ((low + high) << kFieldBits) + (high << 2 * kFieldBits));
      }
      for (int64_t k = 0; k < block_.steps; ++k) {
        for (int64_t c = first; c < first + kTripleChannels; ++c)
          stream.put(filters.channels[c].weights[k]);
      }
      rescale_.pack(stream, first, kTripleChannels);
    }
    // They may be staged for a few strips.
    const int64_t blocks = 2 * ceil_div(channels_, kTripleChannels);
    return {.table = stream.array(),
            .block_channels = kTripleChannels,
            .block_bytes = block_.flash_bytes(),
            .unpack = write_triple_stage(code_.target(), block_, blocks),
            .unpacked_block_bytes = block_.staged_bytes()};
  }

  // Fails if the rescaling needs more registers than the sums leave.
  std::optional<Routine> write() {
    write_entry();
    const int64_t blocks = channels_ / kTripleChannels, rest = channels_ % kTripleChannels;
    if (blocks > 0) {
      code_.loop_while(hs, blocks, [&] {
        write_block(kTripleChannels, blocks);
        code_.add(r0, block_.staged_bytes());
        code_ << ldr(r2, channels_left_) << sub(r2, r2, kTripleChannels) << str(r2, channels_left_)
              << cmp(r2, kTripleChannels);
      });
    }
    if (rest != 0) {
      code_ << cmp(code_.load(channels_left_), 0);
      code_.skip_if(eq, 0, [&] { write_block(rest, 1); });
    }
    if (has_tail()) write_short_strip();
    return code_.try_finish("triples", "armv6m::Multiply");
  }

 private:
  int64_t group_bytes() const { return kTripleStepBytes * block_.steps; }

  // Whether a strip may end in one or two pixels.
  bool has_tail() const { return strips_.row_pixels % kTriplePixels != 0; }

  void write_entry() {
    code_ << str(code_.load(thumb::kChannelsArgument), channels_left_)
          << str(code_.constant(-(int64_t{1} << kFieldBits)), minus_field_);
    if (has_tail()) {
      code_ << str(r2, strip_output_) << str(r3, strip_pixels_) << cmp(r3, kTriplePixels);
      code_.skip_if(
          hs, [](int64_t pixels) { return pixels >= kTriplePixels; },
          [&] {
            code_.add(r2, r1, group_bytes());
            code_.set(r3, kTriplePixels);
          });
    }
    const Reg groups = code_.fresh(), end = code_.fresh();
    code_ << umull(code_.fresh(), groups, r3, code_.constant(0x55555556));
    code_.add(r0, TripleBlock::kStartBytes - 4);
    code_.add(r1, -4);
    code_ << mla(end, groups, code_.constant(group_bytes()), r1) << str(r1, tile_)
          << str(end, whole_end_) << str(r2, column_);
    if (!has_tail()) return;
    code_ << add(groups, groups, groups.lsl(1)) << subs(r3, r3, groups)
          << when(ne, sub(r3, r3, kTriplePixels))
          << mul(r3, r3, code_.constant(strips_.output_step)) << str(r3, overlap_);
  }

  // Fewer pixels than a group have their outputs behind it, from where the real ones are copied.
  void write_short_strip() {
    code_ << ldr(r3, strip_pixels_) << cmp(r3, kTriplePixels);
    code_.skip_if(
        hs, [](int64_t pixels) { return pixels >= kTriplePixels; },
        [&] {
          code_ << ldr(r1, tile_) << ldr(r2, strip_output_);
          code_.add(r1, 4 + group_bytes());
          code_.loop_while(ne, groups_of(1), [&] {
            code_ << ldr(r0, thumb::kChannelsArgument);
            code_.loop_while(ne, channels_, [&] {
              code_ << subs(r0, r0, 1) << strb(code_.load(r1[r0], ldrb), r2[r0]);
            });
            code_.add(r1, strips_.output_step);
            code_.add(r2, strips_.output_step);
            code_ << subs(r3, r3, 1);
          });
        });
  }

  // All pixels of some channels, which a run has `blocks` times for each strip. A last group that
  // overlaps the one before has a second turn of the loop to itself.
  void write_block(int64_t channels, int64_t blocks) {
    code_ << ldr(r2, column_) << str(code_.load(tile_), next_group_) << str(r2, output_)
          << add(r2, r2, channels) << str(r2, column_);
    code_.add(r3, r0, group_bytes());
    code_ << str(r3, weights_end_);
    const auto turns = [](int64_t pixels) {
      return pixels > kTriplePixels && pixels % kTriplePixels != 0 ? 2 : 1;
    };
    const auto groups = [&] {
      const auto passes = [=](int64_t pixels) {
        return static_cast<double>(ceil_div(pixels, kTriplePixels)) / turns(pixels);
      };
      code_.loop_while(lo, passes, [&] {
        write_group(channels, blocks * strips_.groups_of(kTriplePixels));
        const Reg next = code_.load(next_group_);
        code_ << cmp(next, code_.load(whole_end_));
      });
    };
    if (!has_tail()) return groups();
    code_.loop_while(ne, turns, [&] {
      groups();
      code_ << ldr(r2, overlap_) << ldr(r3, output_) << when(hi, mov(r2, 0)) << add(r3, r3, r2)
            << str(r3, output_) << cmp(r2, 0);
    });
  }

  void write_group(int64_t channels, int64_t runs) {
    const int64_t words = ceil_div(channels, 2);
    // The start, the pointers and the loops around it.
    constexpr int64_t kAroundBytes = 90, kMostSteps = 32;
    const int64_t steps = block_.steps;
    const int64_t body = code_.steps_per_pass(
        steps, runs, 3, [&] { write_step(words, 4, false); },
        Unrolling{.most = kMostSteps,
                  .other_bytes = kAroundBytes + code_.bytes_of([&] { write_outputs(channels); })});
    code_ << ldr(r1, next_group_);
    for (int64_t word = 0; word < words; ++word) {
      for (const auto [low, high] : kLongSums[word])
        code_ << ldr(low, r0[8 * word - 12]) << ldr(high, r0[8 * word - 8]);
    }
    write_steps(words, body == steps ? steps : steps % body);
    if (body < steps) {
      code_.loop_while(ne, steps / body, [&] {
        write_steps(words, body);
        code_ << cmp(r0, code_.load(weights_end_));
      });
    }
    code_ << str(r1, next_group_);
    code_.fence();
    write_outputs(channels);
    code_.add(r0, -group_bytes());
  }

  // It leaves the pointers on their last words.
  void write_steps(int64_t words, int64_t count) {
    // As far as a load of 16 bits reaches.
    constexpr int64_t kNarrowSteps = 15;
    for (int64_t step = 0; step < count; ++step) {
      write_step(words, 4 + kTripleStepBytes * (step % kNarrowSteps),
                 step + 1 == count || (step + 1) % kNarrowSteps == 0);
    }
  }

  void write_step(int64_t words, int64_t offset, bool moves) {
    const auto second = [&](Reg base) {
      return moves ? base[offset + 4].moving() : base[offset + 4];
    };
    const std::array pixels{code_.load(r1[offset]), code_.load(second(r1))};
    const std::array weights{code_.load(r0[offset]),
                             words == 2 || moves ? code_.load(second(r0)) : Reg{}};
    for (int64_t word = 0; word < words; ++word) {
      for (const int i : {0, 1}) {
        const auto [low, high] = kLongSums[word][i];
        code_ << smlal(low, high, pixels[i], weights[word]);
      }
    }
  }

  // The sums of one word of weights, by channel and then by pixel.
  std::vector<Reg> separate(int64_t word, int64_t channels) {
    const Reg minus = code_.load(minus_field_);
    const auto [first, second] = kLongSums[word];
    const Reg pa = code_.fresh(), qa = code_.fresh();
    code_ << ubfx(pa, first.low, 0, kFieldBits) << ubfx(qa, second.low, 0, kFieldBits);
    const auto take_apart = [&](LongSum sum, Reg mixed_in) {
      constexpr int kInHighWord = 2 * kFieldBits - 32;
      code_ << smlal(sum.low, sum.high, mixed_in, minus) << lsr(sum.low, sum.low, kFieldBits)
            << bfi(sum.low, sum.high, 32 - kFieldBits, kInHighWord)
            << lsr(sum.high, sum.high, kInHighWord);
    };
    take_apart(first, qa);
    take_apart(second, first.high);
    std::vector<Reg> sums{pa, qa, second.low, first.low, first.high, second.high};
    sums.resize(kTriplePixels * channels);
    rescale_.align_fields(code_, sums, minus);
    return sums;
  }

  void write_outputs(int64_t channels) {
    const int64_t step = strips_.output_step;
    for (int64_t first = 0; first < channels; first += 2) {
      const int64_t count = std::min<int64_t>(channels - first, 2);
      const std::vector<Reg> sums = separate(first / 2, count);
      Rescale::Constants constants;
      for (int64_t c = 0; c < count; ++c) {
        constants = rescale_.load(code_, r0, 4, first + c, kTripleChannels, constants);
        rescale_.finish(code_, std::span(sums).subspan(c * kTriplePixels, kTriplePixels),
                        constants);
      }
      rescale_.look_up(code_, sums, thumb::kLookupArgument);
      const Reg output = code_.load(output_);
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        code_ << strb(sums[i], output[i % kTriplePixels * step + first + i / kTriplePixels]);
      if (first + count < channels) continue;
      code_.add(output, kTriplePixels * step);
      code_ << str(output, output_);
    }
  }

  const thumb::StripShape& strips_;
  const Rescale& rescale_;
  int64_t channels_;
  TripleBlock block_;
  Code code_;
  const Mem tile_ = code_.slot(), whole_end_ = code_.slot(), next_group_ = code_.slot(),
            weights_end_ = code_.slot(), channels_left_ = code_.slot(), minus_field_ = code_.slot();
  // Where the next block's outputs start, and the next group's; and how far back an overlapping
  // group's do, or 0.
  const Mem column_ = code_.slot(), output_ = code_.slot(), overlap_ = code_.slot();
  const Mem strip_output_ = code_.slot(), strip_pixels_ = code_.slot();
};

std::optional<thumb::StripCode> write_triple_strips(const Target& target, const Convolution& conv,
                                                    thumb::StripShape strips) {
  if (!strips.unpacks || strips.window_rows) return std::nullopt;
  thumb::Filters filters = thumb::filters_of(conv);
  if (filters.bound() >> (kFieldBits - 1) != 0 || filters.have_four_bits()) return std::nullopt;
  while (filters.channels.size() % kTripleChannels != 0)
    filters.channels.push_back(filters.channels.back());
  const Rescale rescale = Rescale::plan(filters, {0}, kFieldBits).value();
  TripleWriter writer(target, conv, strips, rescale);
  const std::optional<Routine> multiply = writer.write();
  if (!multiply) return std::nullopt;

  const WindowAxis& x = conv.window.x;
  const int64_t height = conv.window.y.size;
  const TriplePiece piece{x.size * conv.input_channels, x.stride * conv.input_channels,
                          kTripleStepBytes * conv.depth(),
                          height * strips.groups_of(kTriplePixels)};
  thumb::StripCode code{.tile = {{"piece_bytes", kTripleStepBytes * piece.values},
                                 {"padding_word", thumb::padding_word(conv)}},
                        .gather = write_triple_gather(target, piece),
                        .multiply = *multiply,
                        .weights = writer.pack(filters),
                        .group_pixels = kTriplePixels,
                        .group_scratch = piece.tile_step};
  if (x.padded() || conv.window.y.padded()) {
    code.fixed_scratch = round_up(std::max<int64_t>(piece.values - piece.input_step, 0) + 6, 4);
    code.group_scratch += round_up(kTriplePixels * piece.input_step, 4);
  }
  if (strips.row_pixels % kTriplePixels != 0)
    code.least_scratch = piece.tile_step + round_up(kTriplePixels * strips.output_step, 4);
  const double edges = conv.padded_columns() == 0 ? 0 : x.pad_after > 0 ? 2 : 1;
  code.fill_cycles = [=, &target, gather = code.gather, rows = conv.padded_rows()](int64_t pixels) {
    const double padded = rows + (1 - rows) * std::min(edges * pixels / strips.line, 1.0);
    const double bytes = (pixels - 1) * piece.input_step + piece.values;
    return height * (gather.cycles(pixels) + glue_cycles(target, 25 + padded * (90 + 0.7 * bytes)));
  };
  return code;
}

}  // namespace

Lowering lower_triples(const Layer& layer) {
  const ConvShape conv(layer);
  const WindowAxis& along = thumb::is_column(conv) ? conv.window.y : conv.window.x;
  if (layer.input().dtype != DType::Int8 || conv.groups != 1 || along.span() != along.size)
    return Refusal{"needs int8, and no groups or dilation along a row"};
  // A group's outputs are reached by immediates.
  if (kTriplePixels * conv.output_channels > kMaxOffset)
    return Refusal{fmt::format("needs at most {} outputs", kMaxOffset / kTriplePixels)};
  // With fewer pixels, unpacking a weight costs more than it saves.
  constexpr int64_t kFewestPixels = 12;
  if (conv.output_pixels() < kFewestPixels || !layer.scratch_is_spare ||
      2 * kTripleStepBytes * conv.depth() > layer.scratch_budget)
    return Refusal{"needs more pixels, or scratch to spare"};
  if (layer.target.conventions.reserves_r9) return Refusal{"needs every register"};
  return thumb::lower_conv(layer, {"dsp/triples.h",
                                   "dsp::TripleTile",
                                   write_triple_strips,
                                   {"needs 8-bit weights whose sums fit 21 bits"},
                                   true});
}

}  // namespace thimble::dsp
