#include "compiler/lower/matrix/dsp/multiply.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "compiler/lower/matrix/nibbles.h"
#include "compiler/machine/compiled.h"

// A block is two pixels by four channels, or eight channels if no pixel has a neighbour. A step
// takes it two slots deeper.
//
// A word of weights serves two channels: each half is 256 * odd + even. `sxtb16` gives the even
// channel's weights. The odd channel multiplies by the word as it is, and takes the even one's sum
// away at the end, which leaves 256 times its own. A step is then four loads, two extensions and
// eight `smlad`: 15 cycles for 16 products. Packing lists the variants.
//
// The stream holds, for each block of channels: biases, for each range of window rows if any are
// left out; the steps' words; rescaling constants.

namespace thimble::dsp {
namespace {

constexpr int64_t kBlockChannels = 4;
constexpr int kStackedScale = 8;

enum class Packing : uint8_t {
  Stacked,  // as above
  // An odd weight of -128 leaves no room for a negative even one. So the even weights are raised by
  // 128, and 128 times the sum of the pixel's inputs is taken from their sums.
  Raised,
  // Two plain bytes, both extended, for sums too large to scale by 256.
  Plain,
  // Four weights of 4 bits in each half, in as many cycles as Stacked: see NibbleWords.
  Nibbles
};

Packing choose_packing(const MultiplyShape& shape, const thumb::Filters& filters) {
  // With fewer channels than this, summing the inputs costs more than stacking saves.
  constexpr int64_t kFewestRaisedChannels = 12;
  if (filters.have_four_bits() && NibbleWords::for_sums(filters.bound())) return Packing::Nibbles;
  if (filters.bound() > (INT32_MAX >> kStackedScale)) return Packing::Plain;
  for (size_t odd = 1; odd < filters.channels.size(); ++odd) {
    if (odd % shape.channels % 2 == 0) continue;
    const std::vector<int8_t>& low = filters.channels[odd - 1].weights;
    const std::vector<int8_t>& high = filters.channels[odd].weights;
    for (size_t k = 0; k < low.size(); ++k) {
      if (high[k] != INT8_MIN || low[k] >= 0) continue;
      return shape.channels < kFewestRaisedChannels ? Packing::Plain : Packing::Raised;
    }
  }
  return Packing::Stacked;
}

class MultiplyWriter {
 public:
  MultiplyWriter(const Target& target, const MultiplyShape& shape, const Rescale& rescale,
                 Packing packing, std::optional<NibbleWords> nibbles, std::vector<int> scales)
      : shape_(shape),
        rescale_(rescale),
        nibbles_(nibbles),
        scales_(std::move(scales)),
        stacked_(packing == Packing::Stacked || packing == Packing::Raised),
        raised_(packing == Packing::Raised),
        steps_(std::ssize(shape.slots) / 2),
        block_(shape.pairs == 0 && !shape.rows ? 2 * kBlockChannels : kBlockChannels),
        code_(target, "r0 weights, r1 tile; the high registers and those just below them, sums",
              Aliasing::None),
        sums_(sum_registers(target)) {}

  thumb::BlockedWeights pack(const thumb::Filters& filters) const {
    PackedStream stream;
    for (int64_t group = 0; group < std::ssize(filters.channels); group += shape_.channels) {
      for (int64_t first = 0; first < shape_.channels; first += block_) {
        pack_block(stream, filters, group + first, std::min(block_, shape_.channels - first));
      }
    }
    return {.table = stream.array(), .block_channels = block_, .block_bytes = block_bytes(block_)};
  }

  double group_cycles() const {
    return glue_cycles(code_.target(), 14 + (sums_inputs() ? 3.5 * steps_ : 0));
  }

  // Both pixels of a pair are stored from one pointer.
  bool takes_pairs() const {
    return shape_.pairs > 0 && shape_.output_step + 2 * block_ <= kMaxOffset;
  }

  Routine write() {
    code_ << str(r0, stream_);
    if (takes_chunks()) {
      const Reg stop = code_.load(thumb::kChannelsArgument);
      code_ << lsr(stop, stop, block_ == kBlockChannels ? 2 : 3)
            << mla(stop, stop, code_.constant(block_bytes(block_)), r0) << str(stop, stream_stop_);
    }
    if (shape_.rows) write_row_range();
    const auto each = [&](int64_t pixels, int64_t runs, Condition more) {
      code_.loop_while(more, groups_of(pixels), [&] {
        write_pixels(pixels, runs, true);
        code_ << subs(r3, r3, pixels);
      });
    };
    if (takes_pairs()) {
      code_ << subs(r3, r3, 2);
      code_.skip_if(lt, 0, [&] { each(2, shape_.pairs, ge); });
      if (shape_.singles > 0) {
        code_ << lsls(r3, r3, 31);
        const auto is_even = [](int64_t count) { return 1 - count % 2; };
        code_.skip_if(eq, is_even, [&] { write_pixels(1, shape_.singles, false); });
      }
    } else if (shape_.pairs > 0) {
      each(1, 2 * shape_.pairs + shape_.singles, ne);
    } else {
      write_pixels(1, shape_.singles, false);
    }
    return code_.finish("multiply", "armv6m::Multiply");
  }

 private:
  bool takes_chunks() const { return shape_.channels >= 2 * block_; }
  int64_t biases() const { return shape_.rows ? shape_.rows->biases() : 1; }
  bool sums_inputs() const { return raised_ || nibbles_; }
  int64_t words(int64_t channels) const {
    return ceil_div(channels, nibbles_ ? NibbleWords::kChannels : 2);
  }
  int64_t block_bytes(int64_t channels) const {
    return 4 * channels * biases() + 4 * words(channels) * steps_ + rescale_.packed_bytes(channels);
  }

  void pack_block(PackedStream& stream, const thumb::Filters& filters, int64_t first,
                  int64_t count) const {
    const auto block = std::span(filters.channels).subspan(first, count);
    for (int64_t range = 0; range < biases(); ++range) {
      std::vector<uint32_t> own;
      for (int64_t c = 0; c < count; ++c) {
        const uint32_t rest = shape_.rows ? shape_.rows->correction(block[c], range) : 0;
        own.push_back(rescale_.bias(first + c) + (rest << scales_[c]));
        stream.put(nibbles_ ? nibbles_->start(own, c)
                            : own[c] + (stacked_ && c % 2 == 1 ? own[c - 1] : 0));
      }
    }
    nibbles_ ? pack_nibbles(stream, block) : pack_bytes(stream, block);
    rescale_.pack(stream, first, count);
  }

  void pack_nibbles(PackedStream& stream, std::span<const thumb::Filter> block) const {
    for (int64_t step = 0; step < steps_; ++step) {
      for (size_t first = 0; first < block.size(); first += NibbleWords::kChannels) {
        for (const int64_t k : {shape_.slots[2 * step], shape_.slots[2 * step + 1]}) {
          std::array<int, NibbleWords::kChannels> weights{};
          for (size_t c = 0; c < weights.size() && first + c < block.size() && k >= 0; ++c)
            weights[c] = block[first + c].weights[k];
          stream.put(nibbles_->pack(weights));
        }
      }
    }
  }

  void pack_bytes(PackedStream& stream, std::span<const thumb::Filter> block) const {
    const int64_t count = std::ssize(block);
    for (int64_t step = 0; step < steps_; ++step) {
      for (int64_t even = 0; even < count; even += 2) {
        for (const int64_t k : {shape_.slots[2 * step], shape_.slots[2 * step + 1]}) {
          const int low = k < 0 ? 0 : block[even].weights[k];
          const int high = k < 0 || even + 1 == count ? 0 : block[even + 1].weights[k];
          const int stored = raised_ ? low + 128 : stacked_ ? low : low & 0xFF;
          stream.put(static_cast<int16_t>(256 * high + stored));
        }
      }
    }
  }

  // Notes, in bytes of one pixel's tile, what comes before the rows that are multiplied, their
  // length and what follows. r1 moves to the first.
  void write_row_range() {
    const Reg rows = code_.load(thumb::kRowsArgument);
    const Reg row_bytes = code_.constant(4 * steps_ / shape_.rows->size());
    const Reg before = code_.load(rows[0], ldrb), end = code_.load(rows[1], ldrb);
    code_ << str(code_.load(rows[2], ldrb), bias_) << mul(before, before, row_bytes)
          << mul(end, end, row_bytes) << add(r1, r1, before) << str(before, before_);
    const Reg after = code_.constant(4 * steps_);
    code_ << sub(after, after, end) << str(after, after_) << sub(end, end, before)
          << str(end, length_);
  }

  // All channels of one or two pixels, which runs `runs` times. Takes r0 to r3 as the routine does,
  // and with `advance` leaves them at the next pixel.
  void write_pixels(int64_t pixels, int64_t runs, bool advance) {
    code_ << str(r1, tile_) << str(r2, output_);
    if (advance) code_ << str(r3, pixels_left_);
    if (shape_.rows) code_ << ldr(r2, length_) << add(r2, r2, r1);
    code_.add(r2, shape_.rows ? r2 : r1, (shape_.rows ? 0 : 4 * steps_) - 4);
    code_ << str(r2, tile_stop_);
    if (sums_inputs()) write_input_sums(pixels, runs);
    const int64_t blocks = shape_.channels / block_;
    if (blocks == 1) write_block(pixels, block_, runs);
    if (blocks > 1) {
      code_.loop_while(ne, blocks, [&] {
        write_block(pixels, block_, runs * blocks);
        code_ << cmp(r0, code_.load(stream_stop_));
      });
    }
    const int64_t rest = shape_.channels % block_;
    if (rest != 0 && takes_chunks()) {
      code_ << tst(code_.load(thumb::kChannelsArgument), block_ - 1);
      code_.skip_if(eq, 0, [&] { write_block(pixels, rest, runs); });
    } else if (rest != 0) {
      write_block(pixels, rest, runs);
    }
    if (!advance) return;
    code_.fence();
    code_ << ldr(r0, stream_) << ldr(r1, tile_) << ldr(r2, output_) << ldr(r3, pixels_left_);
    code_.add(r1, pixels * shape_.tile_step);
    const int64_t bytes = rescale_.element_bytes();
    if (takes_chunks()) code_ << sub(r2, r2, code_.load(thumb::kChannelsArgument).lsl(bytes - 1));
    code_.add(r2, pixels * shape_.output_step - (takes_chunks() ? 0 : shape_.channels * bytes));
  }

  // All are wide if any is, so that the loads keep their alignment, and with it their pipelining.
  Reg load_input(int64_t pixel, int64_t offset, bool moves) {
    const Reg input = code_.fresh();
    const Mem at = LongBuffer(code_, r1)[pixel * shape_.tile_step + offset];
    constexpr int64_t kNarrowReach = 128;
    const bool narrow = takes_pairs() && shape_.tile_step + 4 * steps_ <= kNarrowReach;
    const Instruction load = ldr(input, moves ? at.moving() : at);
    code_ << (narrow ? load : wide(load));
    return input;
  }

  // Takes the tile in r1, and its last word in r2.
  void write_input_sums(int64_t pixels, int64_t runs) {
    code_.set(r3, nibbles_ ? NibbleWords::kExcess : 0x00800080);
    for (int64_t p = 0; p < pixels; ++p) code_.set(sums_[p], 0);
    const auto add_steps = [&](int64_t count) {
      for (int64_t i = 0; i < count * pixels; ++i) {
        const Reg sum = sums_[i % pixels];
        code_ << smlad(sum, load_input(i % pixels, i / pixels * 4, false), r3, sum);
      }
    };
    const int64_t rows = shape_.rows ? shape_.rows->size() : 1;
    const int64_t body = code_.steps_per_pass(steps_ / rows, runs * rows, 2, [&] { add_steps(1); },
                                              {.evenly = shape_.rows != nullptr});
    const auto pass = [&] {
      add_steps(body);
      code_.add(r1, 4 * body);
      if (shape_.rows) code_ << cmp(r1, r2);
    };
    if (shape_.rows) code_.loop_while(ls, shape_.rows->share() * steps_ / body, pass);
    if (!shape_.rows) code_.count_down(r2, steps_ / body, pass);
    add_steps(steps_ % body);
    for (int64_t p = 0; p < pixels; ++p) code_ << str(sums_[p], input_sums_ + 4 * p);
  }

  void write_block(int64_t pixels, int64_t channels, int64_t runs) {
    // The last loads of a pass move their pointers, by at most 255 bytes. One pass alone is no
    // loop.
    const int64_t most_steps = 240 / std::max<int64_t>(4 * words(channels), 8);
    // The biases, the pointers, and the loop over pixels.
    constexpr int64_t kAroundBytes = 60;
    const auto sums = std::span(sums_).first(pixels * channels);
    const auto step = [&] { write_steps(sums, channels, 1, 0, Pass::First); };
    const Unrolling unrolling{
        .most = steps_ <= 2 * most_steps && !shape_.rows ? steps_ : most_steps,
        .other_bytes = kAroundBytes + code_.bytes_of([&] { write_finish(sums, channels, 0); }),
        .evenly = shape_.rows != nullptr};
    if (shape_.rows) {
      const int64_t rows = shape_.rows->size();
      return write_rows(sums, channels,
                        code_.steps_per_pass(steps_ / rows, runs * rows, 3, step, unrolling));
    }
    const int64_t body = code_.steps_per_pass(steps_, runs, 3, step, unrolling);
    // The steps that the loop leaves over come before it.
    const int64_t lead = body == steps_ ? steps_ : steps_ % body;
    int64_t offset = 4 * channels + 4 * words(channels) * lead;
    code_.fence();
    code_ << ldr(r1, tile_);
    for (int64_t c = 0; c < channels; ++c) code_ << ldr(sums[c], r0[4 * c]);
    for (int64_t c = 0; lead == 0 && pixels == 2 && c < channels; ++c)
      code_ << mov(sums[channels + c], sums[c]);
    write_steps(sums, channels, lead, 4 * channels, Pass::First);
    if (lead < steps_) {
      // In the loop both pointers rest on the word that they last loaded.
      code_.add(r0, std::exchange(offset, 4) - 4);
      code_.add(r1, 4 * lead - 4);
      write_loop(sums, channels, body, steps_ / body);
    }
    code_.fence();
    write_finish(sums, channels, offset);
  }

  // A block that leaves rows of the window out.
  void write_rows(std::span<const Reg> sums, int64_t channels, int64_t body) {
    const auto skip = [&](const Mem& tile_bytes) {
      code_ << add(r0, r0, code_.load(tile_bytes).lsl(words(channels) - 1));
    };
    code_.fence();
    code_ << mla(r1, code_.load(bias_), code_.constant(4 * channels), r0);
    for (int64_t i = 0; i < std::ssize(sums); ++i) code_ << ldr(sums[i], r1[4 * (i % channels)]);
    code_ << ldr(r1, tile_);
    skip(before_);
    code_.add(r0, 4 * channels * biases() - 4);
    code_.add(r1, -4);
    write_loop(sums, channels, body, shape_.rows->share() * steps_ / body);
    skip(after_);
    write_finish(sums, channels, 4);
  }

  void write_loop(std::span<const Reg> sums, int64_t channels, int64_t body, Times passes) {
    code_.loop_while(ne, std::move(passes), [&] {
      write_steps(sums, channels, body, 4, Pass::Loop);
      code_ << cmp(r1, code_.load(tile_stop_));
    });
  }

  // In the first pass, only the first pixel's sums hold the biases yet. In the loop, the last loads
  // move the pointers.
  enum class Pass : uint8_t { First, Loop };

  void write_steps(std::span<const Reg> sums, int64_t channels, int64_t count, int64_t offset,
                   Pass pass) {
    const int64_t pixels = std::ssize(sums) / channels;
    for (int64_t step = 0; step < count; ++step) {
      const bool moves = pass == Pass::Loop && step + 1 == count;
      std::array<Reg, 2> inputs;
      for (int64_t p = pixels; p-- > 0;)
        inputs[p] = load_input(p, 4 * (pass == Pass::Loop ? step + 1 : step), moves && p == 0);
      const auto accumulate = [&](int64_t c, Reg weights) {
        for (int64_t p = pixels; p-- > 0 && c < channels;) {
          const Reg sum = sums[p * channels + c];
          code_ << smlad(sum, inputs[p], weights, pass == Pass::First && step == 0 ? sums[c] : sum);
        }
      };
      const int64_t each = nibbles_ ? NibbleWords::kChannels : 2;
      for (int64_t c = 0; c < channels; c += each) {
        const Mem at = r0[offset + 4 * (step * words(channels) + c / each)];
        const Reg word = code_.load(moves && c + each >= channels ? at.moving() : at);
        if (nibbles_) {
          nibbles_->unpack(code_, word, std::min(each, channels - c),
                           [&](int64_t i, Reg weights) { accumulate(c + i, weights); });
          continue;
        }
        const Reg odd = stacked_ ? word : code_.fresh();
        const Reg even = code_.fresh();
        if (!stacked_ && c + 1 < channels) code_ << sxtb16(odd, word.ror(8));
        accumulate(c + 1, odd);
        code_ << (raised_ ? uxtb16 : sxtb16)(even, word);
        accumulate(c, even);
      }
    }
  }

  void write_finish(std::span<const Reg> sums, int64_t channels, int64_t offset) {
    const int64_t bytes = rescale_.element_bytes();
    for (int64_t p = 0; p < std::ssize(sums) / channels; ++p) {
      const Reg excess = sums_inputs() ? code_.load(input_sums_ + 4 * p) : Reg{};
      if (nibbles_) nibbles_->separate(code_, sums.subspan(p * channels, channels), excess);
      for (int64_t c = channels; c-- > 0;) {
        const int64_t i = p * channels + c;
        if (c % 2 == 1 ? stacked_ : raised_)
          code_ << sub(sums[i], sums[i], c % 2 == 1 ? sums[i - 1] : excess);
        rescale_.align(code_, sums[i], c);
      }
    }
    Rescale::Constants constants;
    for (int64_t c = 0; c < channels; ++c) {
      std::vector<Reg> own;
      for (int64_t i = c; i < std::ssize(sums); i += channels) own.push_back(sums[i]);
      constants = rescale_.load(code_, r0, offset, c, channels, constants);
      rescale_.finish(code_, own, constants);
    }
    rescale_.look_up(code_, sums, thumb::kLookupArgument);
    const Reg output = code_.load(output_);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      code_ << store_sized(bytes)(sums[i],
                                  output[i / channels * shape_.output_step + i % channels * bytes]);
    }
    code_.add(output, channels * bytes);
    code_ << str(output, output_);
    code_.add(r0, offset + rescale_.packed_bytes(channels));
  }

  const MultiplyShape& shape_;
  const Rescale& rescale_;
  std::optional<NibbleWords> nibbles_;
  std::vector<int> scales_;  // of each channel's sum, as powers of two
  bool stacked_;
  bool raised_;
  int64_t steps_;
  int64_t block_;  // its channels
  Code code_;
  std::vector<Reg> sums_;
  const Mem tile_ = code_.slot(), tile_stop_ = code_.slot(), output_ = code_.slot(),
            stream_ = code_.slot(), stream_stop_ = code_.slot(), pixels_left_ = code_.slot();
  const Mem input_sums_ = code_.slot(2);  // of the two pixels, if sums_inputs()
  const Mem bias_ = code_.slot(), before_ = code_.slot(), length_ = code_.slot(),
            after_ = code_.slot();
};

}  // namespace

std::vector<Reg> sum_registers(const Target& target) {
  std::vector<Reg> sums = {r5, r6, r7, r8, r9, r10, r11, r12, lr};
  std::erase(sums, target.conventions.reserves_r9 ? r9 : r5);
  return sums;
}

std::optional<thumb::StripCode> write_multiply(const Target& target, const MultiplyShape& shape,
                                               const thumb::Filters& filters) {
  const Packing packing = choose_packing(shape, filters);
  const auto nibbles =
      packing == Packing::Nibbles ? NibbleWords::for_sums(filters.bound()) : std::nullopt;
  std::vector<int> scales(shape.channels);
  for (int64_t c = 0; packing != Packing::Plain && c < shape.channels; ++c)
    scales[c] = nibbles ? nibbles->scale(c) : static_cast<int>(c % 2) * kStackedScale;
  const auto rescale = Rescale::plan(filters, scales);
  if (!rescale) return std::nullopt;
  MultiplyWriter writer(target, shape, *rescale, packing, nibbles, scales);
  return thumb::StripCode{.multiply = writer.write(),
                          .weights = writer.pack(filters),
                          .group_pixels = writer.takes_pairs() ? 2 : 1,
                          .group_cycles = writer.group_cycles()};
}

}  // namespace thimble::dsp
