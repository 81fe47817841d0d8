// Depthwise convolution by dot products. Helium has no widening multiply-accumulate within lanes,
// but it sums 16 products across them at once. So the strip is transposed on its way to scratch:
// a word holds four vertical taps of one channel. A gather of four words is then a 4x4 patch, and
// that is the windows of two neighbouring 3x3 outputs, each of which costs one multiply.

#include <algorithm>
#include <optional>

#include "compiler/lower/matrix/helium/finish.h"
#include "compiler/lower/matrix/helium/lowerings.h"

namespace thimble::helium {
namespace {

constexpr int64_t kDepthwiseScratchBytes = 2304;

// Scratch holds the table of taps, the sums of a tile, and the strip as [column][word][channel].
class Depthwise {
 public:
  Depthwise(const PlacedConvolution& conv, const Finish& finish, int64_t largest_block)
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
        share_(conv.window.x.size * column_words_ + advance_ <= 4 * vectors_ ? 2 : 1) {}

  std::optional<Kernel> kernel() {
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
    sweep_.cut((kDepthwiseScratchBytes - scratch_bytes(1)) / column_bytes + conv_.window.x.size,
               tile);
    const int64_t scratch = scratch_bytes(sweep_.strips[0].pixels);
    if (scratch > kDepthwiseScratchBytes && blocks_.size > 16) return std::nullopt;
    for (const Strip& strip : sweep_.strips) {
      if (strip.columns == 0) return std::nullopt;
    }

    PackedStream stream;
    for (int64_t block = 0; block < blocks_.count(); ++block) pack(stream, blocks_.first(block));
    const Routine routine = write(tile, stream.size() / blocks_.count(), strip_offset - taps_bytes);
    finish_.end(stream);
    double cycles = 0;
    for (const Strip& strip : sweep_.strips) {
      cycles += 110 + static_cast<double>(blocks_.count()) *
                          (staging_cycles_ + tiles_.cycles(strip.pixels));
    }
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
        .cycles = sweep_.passes() * (40 + cycles),
        .cycles_per_call = 100,
    };
  }

 private:
  // The frame.
  static constexpr int64_t kLeft = 0;  // pixels that the block has yet to do
  static constexpr int64_t kBlocks = 4;
  static constexpr int64_t kPixels = 8;
  static constexpr int64_t kSums = 12;
  static constexpr int64_t kTaps = 16;
  static constexpr int64_t kOutput = 20;
  static constexpr int64_t kChannel = 24;  // the block's offset in an input pixel
  static constexpr int64_t kOffsets = 28;  // of the four words of a gather
  static constexpr int64_t kFrameBytes = 44;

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
    Code code;
    const int64_t arguments = code.enter(kFrameBytes);
    code("strd r2, r3, [sp, #{}]", kPixels);
    code("strd r0, r1, [sp, #{}]", kTaps);
    for (int64_t lane = 0; lane < 4; ++lane) code.set(fmt::format("r{}", 4 + lane), lane * pitch_);
    code("strd r4, r5, [sp, #{}]", kOffsets);
    code("strd r6, r7, [sp, #{}]", kOffsets + 8);
    if (blocks_.count() > 1) code("str r4, [sp, #{}]", kChannel);
    code.fence();
    code.count_down(fmt::format("[sp, #{}]", kBlocks), blocks_.count(), [&] {
      const double before = code.cycles();
      for (int64_t word = 0; word < column_words_; ++word) stage(code, word, arguments + 4);
      code("ldrd r0, r1, [sp, #{}]", kPixels);
      code("ldr r11, [sp, #{}]", kOutput);
      code("str r0, [sp, #{}]", kLeft);
      code.add("r1", "r1", sums_bytes);
      staging_cycles_ = code.cycles() - before + 16;
      tiles_ = TileLoop(code, kLeft, tile_sizes(tile, sweep_.runs()), [&](int64_t pixels) {
        code("ldr r7, [sp, #{}]", arguments);
        Cursor stream(code, "r7");
        multiply(code, stream, pixels);
        code.fence();
        finish_.write(code, stream, {row(), pixels, sweep_.pixel_step, kSums, 0, false});
        code.add("r1", "r1", pixels * advance_ * pitch_);
        code.add("r11", "r11", pixels * sweep_.pixel_step);
      });
      if (blocks_.count() > 1) next_block(code, arguments, block_bytes);
    });
    code.leave();
    return {"depthwise", "helium::Depthwise", code.text()};
  }

  void next_block(Code& code, int64_t stream_slot, int64_t block_bytes) const {
    code("ldrd r0, r1, [sp, #{}]", kOutput);
    code("ldr r2, [sp, #{}]", stream_slot);
    code.add("r2", "r2", block_bytes);
    code("str r2, [sp, #{}]", stream_slot);
    code.add("r0", "r0", blocks_.size * element_);
    code.add("r1", "r1", inputs_ * element_);
    if (const int64_t overlap = blocks_.count() * blocks_.size - blocks_.channels; overlap != 0) {
      code("ldr r3, [sp, #{}]", kBlocks);
      code.fixed("cmp r3, #2");
      code.fixed("itt eq");
      code.fixed(fmt::format("subeq r0, r0, #{}", overlap * element_));
      code.fixed(fmt::format("subeq r1, r1, #{}", overlap / multiplier_ * element_));
    }
    code("strd r0, r1, [sp, #{}]", kOutput);
  }

  // One word of every column. The last two arguments are at `slot`.
  //
  // r4-r7  each tap's source    r8-r11  its step    r2  target    r3  columns
  void stage(Code& code, int64_t word, int64_t slot) const {
    const int64_t taps = std::min(word_taps_, conv_.window.y.size - word * word_taps_);
    code("ldr r0, [sp, #{}]", kTaps);
    code("ldrd r2, r3, [sp, #{}]", slot);
    if (blocks_.count() > 1) code("ldr r1, [sp, #{}]", kChannel);
    for (int64_t tap = 0; tap < taps; ++tap) {
      code("ldrd r{}, r{}, [r0, #{}]", 4 + tap, 8 + tap, 8 * (word * word_taps_ + tap));
      if (blocks_.count() > 1) code("add r{0}, r{0}, r1", 4 + tap);
    }
    code.add("r2", "r2", word * pitch_);
    if (inputs_ < lanes_) {
      code.set("r12", inputs_);
      code("vctp.{} r12", 128 / lanes_);
    }
    code.repeat("r3", static_cast<double>(sweep_.strips[0].columns), [&] {
      Cursor target(code, "r2");
      for (int64_t done = 0; done < inputs_; done += lanes_) {
        const int64_t channel = std::max<int64_t>(0, std::min(done, inputs_ - lanes_));
        target.move_to(4 * channel);
        interleave(code, taps, channel * element_);
        target.rebase(-4 * lanes_);
      }
      target.move_to(column_words_ * pitch_);
      for (int64_t tap = 0; tap < taps; ++tap) code("add r{0}, r{0}, r{1}", 4 + tap, 8 + tap);
    });
  }

  // Taps that a word lacks are left as garbage, for their weights are zero.
  void interleave(Code& code, int64_t taps, int64_t offset) const {
    const char* const predicate = inputs_ < lanes_ ? "?" : "";
    const bool widens = element_ == 1 && lanes_ == 8;
    for (int64_t tap = 0; tap < taps; ++tap) {
      code("vldr{}{}.{} q{}, [r{}, #{}]", element_ == 2 ? 'h' : 'b', predicate,
           lanes_ == 8 ? "u16" : "u8", widens ? tap / 2 + tap % 2 * 2 : tap, 4 + tap, offset);
      if (widens && tap % 2 == 1) code("vsli.16 q{}, q{}, #8", tap / 2, 2 + tap / 2);
    }
    const int64_t ways = lanes_ == 8 ? 2 : 4;
    for (int64_t part = 0; part < ways; ++part) {
      code("vst{}{}.{}, [r2]{}", ways, part, ways == 2 ? "16 {q0, q1}" : "8 {q0, q1, q2, q3}",
           part == ways - 1 ? "!" : "");
    }
  }

  // The sums of a tile, a few channels to a pass. Small windows go two channels at a time, so that
  // one store takes two sums. A pass ends with the first loads of the next.
  //
  // q0-q3  filters    q4-q6  patches    q7  their addresses    r0, r2, ... r10  sums
  // r1  the tile's first column    r3  q7's step    r7  stream    r9  where sums go
  void multiply(Code& code, Cursor& stream, int64_t pixels) const {
    const int64_t together = vectors_ == 1 ? 2 : 1;
    const int64_t channels = std::max(2 * together, multiplier_);
    const int64_t share = std::min(share_, pixels);
    const int64_t centre = span(pixels) / 8 * 4;
    // strd reaches 1020 bytes either way, and str 4095 forwards.
    const int64_t middle = together == 2 ? pixels / 2 * row().bytes() : 0;
    code("vldrw.32 q7, [sp, #{}]", kOffsets);
    code.add("r5", "r1", centre);
    code("vadd.i32 q7, q7, r5");
    code.set("r3", 4 * channels / multiplier_);
    code("ldr r9, [sp, #{}]", kSums);
    code.add("r9", "r9", middle);
    stream.rebase(leading_zeros());

    // A step is one vector of the filters of the channels that go together.
    const auto channel_of = [&](int64_t step, int64_t member) {
      return step / vectors_ + 2 * member;
    };
    const auto filter_register = [&](int64_t step, int64_t member, int64_t second) {
      return 2 * (together == 2 ? member : step % 2) + second;
    };
    int64_t turn = 0;
    const auto gather = [&](int64_t step, int64_t member, int64_t pixel) {
      code("vldrw.32 q{}, [q7, #{}]", 4 + turn++ % 3,
           (pixel * advance_ + step % vectors_ * 4) * pitch_ +
               channel_of(step, member) / multiplier_ * 4 - centre);
    };
    const auto open = [&](int64_t step) {
      for (int64_t member = 0; member < together; ++member) {
        for (int64_t second = 0; second < share; ++second) {
          const int64_t word = step % vectors_ * 4 - second * advance_;
          code(
              "vldrb.{} q{}, {}", element_ == 2 ? "s16" : "8",
              filter_register(step, member, second),
              stream.at(channel_of(step, member) * filter_bytes() + word * word_taps_, kByteReach));
        }
        gather(step, member, 0);
      }
    };
    const int64_t steps = channels / together * vectors_;
    const int64_t passes = row().slots() / channels;
    open(0);
    code.repeat(passes, [&] {
      int64_t pair = 0;
      for (int64_t step = 0; step < steps; ++step) {
        if (step > 0) open(step);
        for (int64_t pixel = 0; pixel < pixels; ++pixel, ++pair) {
          const int64_t sum = together == 2 ? 4 * (pair % 3) : 2 * pixel;
          for (int64_t member = 0; member < together; ++member) {
            if (pixel > 0 && pixel % share == 0) gather(step, member, pixel);
          }
          for (int64_t member = 0; member < together; ++member) {
            code("vmlav{}.s{} r{}, q{}, q{}", step % vectors_ == 0 ? "" : "a", 8 * element_,
                 sum + 2 * member, 4 + (turn - together + member) % 3,
                 filter_register(step, member, pixel % share));
          }
          if (step % vectors_ != vectors_ - 1) continue;
          const int64_t place =
              pixel * row().bytes() + 4 * row().slot_of(channel_of(step, 0)) - middle;
          if (together == 2) {
            code("strd r{}, r{}, [r9, #{}]", sum, sum + 2, place);
          } else {
            code("str r{}, [r9, #{}]", sum, place);
          }
        }
      }
      stream.rebase(channels * filter_bytes());
      if (passes == 1) return;
      code.add("r9", "r9", 2 * channels);
      code("vadd.i32 q7, q7, r3");
      turn = 0;
      open(0);
    });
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
  TileLoop tiles_;
  double staging_cycles_ = 0;
};

}  // namespace

Lowering depthwise_convolution(const PlacedConvolution& conv) {
  if (!conv.is_depthwise() || 4 * conv.input_channels % conv.output_channels != 0)
    return Refusal{"needs a depthwise layer with a multiplier of 1, 2 or 4"};
  if (!sums_fit(conv)) return Refusal{"needs sums that fit in 32 bits"};
  const Finish finish(conv);
  std::optional<Kernel> best;
  for (const int64_t block : {64, 32, 16, 8}) {
    // The smallest is for windows that are out of reach otherwise.
    if (block == 8 ? best.has_value() : block > 16 && block / 2 >= conv.output_channels) continue;
    std::optional<Kernel> kernel = Depthwise(conv, finish, block).kernel();
    if (kernel && (!best || kernel->cycles < best->cycles)) best = std::move(kernel);
  }
  if (!best) return Refusal{"needs a smaller window, or less padding"};
  return *std::move(best);
}

}  // namespace thimble::helium
