// Depthwise convolution by dot products. Helium has no widening multiply-accumulate within lanes,
// but it sums 16 products across them at once. So the strip is transposed on its way to scratch:
// a word holds four vertical taps of one channel. A gather of four words is then a 4x4 patch, and
// that is the windows of two neighbouring 3x3 outputs, each of which costs one multiply.

#include <algorithm>
#include <optional>

#include "compiler/lower/matrix/helium/gemm.h"
#include "compiler/lower/matrix/helium/interleave.h"
#include "compiler/lower/matrix/helium/lowerings.h"
#include "compiler/machine/compiled.h"

namespace thimble::helium {
namespace {

// Scratch holds the table of taps, the sums of a tile, and the strip as [column][word][channel].
class Depthwise {
 public:
  Depthwise(const Target& target, const PlacedConvolution& conv, const Finish& finish,
            int64_t largest_block)
      : conv_(conv),
        finish_(finish),
        sweep_(conv),
        blocks_(ChannelBlocks::split(conv.output_channels, largest_block)),
        element_(byte_size(conv.dtype)),
        multiplier_(conv.output_channels / conv.input_channels),
        inputs_(blocks_.size / multiplier_),
        lanes_(element_ == 2 || inputs_ <= 8 ? 8 : 16),
        pitch_(4 * std::max(inputs_, lanes_)),
        word_taps_(4 / element_),
        column_words_(ceil_div(conv.window.y.size, word_taps_)),
        vectors_(ceil_div(conv.window.x.size * column_words_, 4)),
        advance_(sweep_.advance * column_words_),
        share_(conv.window.x.size * column_words_ + advance_ <= 4 * vectors_ ? 2 : 1),
        code_(target, "r1 strip, r7 stream, r9 sums, r11 output", Aliasing::None) {}

  std::optional<Kernel> kernel(int64_t budget) {
    // The pixels of a tile: as many as there are sums for, and its gathers and stores reach.
    int64_t most = vectors_ == 1 ? 8 : 6;
    while (most > 0 && span(most) > 2 * kWordReach) --most;
    while (most / 2 * row().bytes() > kPairReach) --most;
    if (most == 0) return std::nullopt;
    const int64_t tile = ceil_div(sweep_.width(), ceil_div(sweep_.width(), most));
    const int64_t taps_bytes = round_up(8 * conv_.window.y.size, 16);
    const int64_t strip_offset = taps_bytes + tile * row().bytes();
    const int64_t column_bytes = column_words_ * pitch_;
    // Gathers reach a few words past the last window, and meet zero weights there.
    const auto scratch_bytes = [&](int64_t pixels) {
      const int64_t last = (pixels - 1) * advance_;
      return strip_offset + (last + 4 * vectors_) * pitch_ + 32;
    };
    sweep_.cut((budget - scratch_bytes(1)) / column_bytes + conv_.window.x.size, tile);
    const int64_t scratch = scratch_bytes(sweep_.strips[0].pixels);
    if (scratch > budget && blocks_.size > 16) return std::nullopt;
    for (const Strip& strip : sweep_.strips) {
      if (strip.columns == 0) return std::nullopt;
    }

    PackedStream stream;
    for (int64_t block = 0; block < blocks_.count(); ++block) pack(stream, blocks_.first(block));
    const Routine routine = write(tile, stream.size() / blocks_.count(), strip_offset - taps_bytes);
    const double glue = glue_cycles(code_.target(), 55 + 5 * conv_.window.y.size);
    const bool padded = conv_.window.y.padded();
    return Kernel{
        .header = "helium/depthwise.h",
        .params_type = "helium::DepthwiseConv",
        .params = {{"sweep", sweep_.fields(column_bytes)},
                   {"routine", routine},
                   {"stream", stream.array()},
                   {"padding", table(std::vector(padded ? conv_.input_channels * element_ : 0,
                                                 static_cast<int8_t>(conv_.input_zero_point)))},
                   {"column_step", sweep_.column_step},
                   {"sums_offset", taps_bytes},
                   {"strip_offset", strip_offset}},
        .scratch_bytes = scratch,
        .rows_per_pass = blocks_.count() == 1 ? 1 : sweep_.merged_rows(),
        .cycles =
            sweep_.cycles(code_.target(), column_bytes,
                          [&](int64_t, int64_t pixels) { return glue + routine.cycles(pixels); }),
        .cycles_per_call = 100,
    };
  }

 private:
  SumRow row() const { return {blocks_.size}; }
  int64_t filter_bytes() const { return 4 * vectors_ * word_taps_; }
  int64_t leading_zeros() const { return share_ == 2 ? round_up(advance_ * word_taps_, 4) : 0; }
  // From the first gather of a tile to its last.
  int64_t span(int64_t pixels) const {
    return ((pixels - 1) / share_ * share_ * advance_ + 4 * (vectors_ - 1)) * pitch_ + 16;
  }

  // Each filter lies between zeros, so that a load from a little before it gives the filter for
  // the second pixel of a patch.
  void pack(PackedStream& stream, int64_t first) const {
    const auto& [y, x] = conv_.window;
    for (int64_t i = 0; i < leading_zeros(); ++i) stream.put(int8_t{0});
    for (int64_t channel = 0; channel < row().slots(); ++channel) {
      for (int64_t i = 0; i < filter_bytes(); ++i) {
        const int64_t ky = i % (column_words_ * word_taps_);
        const int64_t kx = i / (column_words_ * word_taps_);
        const bool counts = channel < blocks_.size && ky < y.size && kx < x.size;
        stream.put(counts ? conv_.filter(first + channel)[ky * x.size + kx] : int8_t{0});
      }
    }
    finish_.pack(stream, first, blocks_.size);
  }

  Routine write(int64_t tile, int64_t block_bytes, int64_t sums_bytes) {
    code_ << strd(r2, r3, pixels_) << strd(r0, r1, taps_);
    for (int64_t lane = 0; lane < 4; ++lane) code_.set(r4 + lane, lane * pitch_);
    code_ << strd(r4, r5, offsets_) << strd(r6, r7, offsets_ + 8);
    if (blocks_.count() > 1) code_ << str(r4, channel_);
    const int64_t runs = conv_.output_pixels() * blocks_.count() / tile;
    code_.count_down(blocks_left_, blocks_.count(), [&] {
      for (int64_t word = 0; word < column_words_; ++word) stage(word);
      code_ << ldrd(r0, r1, pixels_) << ldr(r11, output_) << str(r0, pixels_left_);
      code_.add(r1, sums_bytes);
      for_each_tile(code_, pixels_left_, tile, sweep_.runs(), [&](int64_t pixels) {
        code_ << ldr(r7, Code::argument(4));
        Cursor stream(code_, r7);
        multiply(stream, pixels);
        code_.fence();
        finish_.write(code_, stream, {row(), pixels, sweep_.pixel_step, sums_, runs});
        code_.add(r1, pixels * advance_ * pitch_);
        code_.add(r11, pixels * sweep_.pixel_step);
      });
      if (blocks_.count() > 1) next_block(block_bytes);
    });
    return code_.finish("depthwise", "helium::Depthwise");
  }

  void next_block(int64_t block_bytes) {
    code_ << ldrd(r0, r1, output_) << ldr(r2, Code::argument(4));
    code_.add(r0, blocks_.size * element_);
    code_.add(r1, inputs_ * element_);
    code_.add(r2, block_bytes);
    if (const int64_t overlap = blocks_.count() * blocks_.size - blocks_.channels; overlap != 0) {
      code_ << ldr(r3, blocks_left_) << cmp(r3, 2) << when(eq, sub(r0, r0, overlap * element_))
            << when(eq, sub(r1, r1, overlap / multiplier_ * element_));
    }
    code_ << strd(r0, r1, output_) << str(r2, Code::argument(4));
  }

  // One word of every column.
  //
  //   r4-r7  each tap's source    r8 and r10-r12  its step    r2  target    r3  columns
  void stage(int64_t word) {
    static constexpr std::array kSteps = {r8, r10, r11, r12};
    const int64_t taps = std::min(word_taps_, conv_.window.y.size - word * word_taps_);
    if (inputs_ < lanes_) code_ << mov(r12, inputs_) << vctp(iN(128 / lanes_), r12);
    code_ << ldr(r0, taps_) << ldrd(r2, r3, Code::argument(5));
    if (blocks_.count() > 1) code_ << ldr(r1, channel_);
    for (int64_t tap = 0; tap < taps; ++tap) {
      code_ << ldrd(r4 + tap, kSteps[tap], r0[8 * (word * word_taps_ + tap)]);
      if (blocks_.count() > 1) code_ << add(r4 + tap, r4 + tap, r1);
    }
    code_.add(r2, word * pitch_);
    const auto columns = [most = sweep_.strips[0].columns, size = conv_.window.x.size,
                          advance = sweep_.advance](int64_t pixels) {
      return std::min((pixels - 1) * advance + size, most);
    };
    code_.repeat(r3, columns, [&] {
      Cursor target(code_, r2);
      for (int64_t done = 0; done < inputs_; done += lanes_) {
        const int64_t channel = std::max<int64_t>(0, std::min(done, inputs_ - lanes_));
        target.move_to(4 * channel);
        interleave(code_, {element_, lanes_, inputs_ < lanes_}, taps, channel * element_);
        target.rebase(-4 * lanes_);
      }
      target.move_to(column_words_ * pitch_);
      for (int64_t tap = 0; tap < taps; ++tap) code_ << add(r4 + tap, r4 + tap, kSteps[tap]);
    });
  }

  // The sums of a tile, a few channels to a pass. Small windows go two channels at a time, so that
  // one store takes two sums.
  //
  //   q0-q3  filters    q4-q6  patches    q7  their addresses    r0, r2, ... r10  sums
  //   r1  the tile's first column    r3  q7's step    r7  stream    r9  where sums go
  void multiply(Cursor& stream, int64_t pixels) {
    const int64_t together = vectors_ == 1 ? 2 : 1;
    const int64_t channels = std::max(2 * together, multiplier_);
    const int64_t share = std::min(share_, pixels);
    const int64_t centre = span(pixels) / 8 * 4;
    // strd reaches 1020 bytes either way, and str 4095 forwards.
    const int64_t middle = together == 2 ? pixels / 2 * row().bytes() : 0;
    const int64_t passes = row().slots() / channels;
    code_.add(r5, r1, centre);
    code_ << vldrw(u32, q7, offsets_) << vadd(i32, q7, q7, r5)
          << mov(r3, 4 * channels / multiplier_) << ldr(r9, sums_);
    code_.add(r9, middle);
    stream.rebase(leading_zeros());
    const auto body = [&] {
      int64_t turn = 0;
      // A step is one vector of the filters of the channels that go together.
      for (int64_t step = 0; step < channels / together * vectors_; ++step) {
        const int64_t word = step % vectors_ * 4;
        for (int64_t pixel = 0; pixel < pixels; ++pixel) {
          const Reg sum = r0 + (together == 2 ? 4 * ((step * pixels + pixel) % 3) : 2 * pixel);
          if (pixel % share == 0) turn += together;
          for (int64_t member = 0; member < together; ++member) {
            const int64_t channel = step / vectors_ + 2 * member;
            const Vec filter = q0 + (2 * (together == 2 ? member : step % 2) + pixel % share);
            const Vec patch = q4 + (turn + member) % 3;
            const LaneType type = sN(8 * element_);
            if (pixel < share)
              code_ << vldrb(
                  type, filter,
                  stream.at(channel * filter_bytes() + (word - pixel * advance_) * word_taps_,
                            kByteReach));
            if (pixel % share == 0)
              code_ << vldrw(
                  u32, patch,
                  q7[(pixel * advance_ + word) * pitch_ + channel / multiplier_ * 4 - centre]);
            code_ << (word == 0 ? vmlav(type, sum + 2 * member, patch, filter)
                                : vmlava(type, sum + 2 * member, patch, filter));
          }
          const Mem place = r9[pixel * row().bytes() + 4 * row().slot_of(step / vectors_) - middle];
          if (step % vectors_ == vectors_ - 1)
            code_ << (together == 2 ? strd(sum, sum + 2, place) : str(sum, place));
        }
      }
      stream.rebase(channels * filter_bytes());
      if (passes > 1) code_ << add(r9, r9, 2 * channels) << vadd(i32, q7, q7, r3);
    };
    if (passes > 1) code_.settle({&stream}, body);
    code_.overlap(passes, body);
  }

  const PlacedConvolution& conv_;
  const Finish& finish_;
  Sweep sweep_;
  ChannelBlocks blocks_;
  int64_t element_;
  int64_t multiplier_;
  int64_t inputs_;        // the input channels of a block
  int64_t lanes_;         // how many of them are staged at a time
  int64_t pitch_;         // bytes from a channel's word to its next
  int64_t word_taps_;     // taps in a word
  int64_t column_words_;  // words in a column
  int64_t vectors_;       // gathers in a window
  int64_t advance_;       // words from a window to the next
  int64_t share_;         // windows in one set of gathers
  Code code_;
  // The frame. Neighbours are loaded and stored in pairs.
  const Mem pixels_left_ = code_.slot(), blocks_left_ = code_.slot(), pixels_ = code_.slot(),
            sums_ = code_.slot(), taps_ = code_.slot(), output_ = code_.slot();
  const Mem channel_ = code_.slot();   // the block's offset in an input pixel
  const Mem offsets_ = code_.slot(4);  // of the four words of a gather
};

}  // namespace

Lowering depthwise_convolution(const Layer& layer, const PlacedConvolution& conv, int variant) {
  if (!conv.is_depthwise() || 4 * conv.input_channels % conv.output_channels != 0)
    return Refusal{"needs a depthwise layer with a multiplier of 1, 2 or 4"};
  if (!sums_fit(conv)) return Refusal{"needs sums that fit in 32 bits"};
  Refusal refusal{"needs a smaller window, or less padding"};
  const int64_t block = kDepthwiseBlocks.at(variant);
  if (block > 8 && block / 2 >= conv.output_channels) return refusal;  // the next is the same
  const Finish finish(conv);
  const std::optional<Kernel> kernel =
      Depthwise(layer.target, conv, finish, block).kernel(layer.scratch_budget * 9 / 8);
  return kernel ? Lowering(*kernel) : refusal;
}

}  // namespace thimble::helium
