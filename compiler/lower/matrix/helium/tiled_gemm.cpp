#include <algorithm>

#include "compiler/lower/matrix/helium/gemm.h"

namespace thimble::helium {
namespace {

// The frame.
constexpr int64_t kPixelsSlot = 0;
constexpr int64_t kSumsSlot = 4;
constexpr int64_t kBlocksSlot = 8;
constexpr int64_t kTermsSlot = 12;
constexpr int64_t kGemmFrameBytes = 20;

// Room for the store that a pipelined loop makes before it has a result.
constexpr int64_t kSumsOffset = 8;

// Sums for `pixels` pixels and `count` times `channels` filters. Every register is loaded for its
// next use just after its last one, also across the end of a loop.
//
// q0-q5  pixels' chunks, of which the first stay loaded     r1, r3, r5  pixels
// q6-q7  filters' chunks                                    r7          stream
// r0, r2, ... r10  sums                                     r9          where they go
class Products {
 public:
  Products(Code& code, Cursor& stream, const GemmShape& shape, const std::vector<Chunk>& chunks,
           SumRow row, int64_t pixels, bool unrolled)
      : code_(code),
        stream_(stream),
        shape_(shape),
        chunks_(chunks),
        row_(row),
        pixels_(pixels),
        steps_(std::ssize(chunks)),
        unrolled_(unrolled || pixels * steps_ <= 6),
        resident_(pixels * steps_ <= 6 ? steps_
                  : unrolled_          ? 6 / pixels - 1
                                       : 1) {}

  void write(int64_t tile_channels) {
    code_("ldr r9, [sp, #{}]", kSumsSlot);
    load_pixels();
    const int64_t rest = row_.slots() % tile_channels;
    tiles(row_.slots() / tile_channels, tile_channels, rest != 0);
    if (rest != 0) tiles(1, rest, false);
    inputs_[0].move_to(0);
  }

 private:
  int64_t position(int64_t step) const { return chunks_[step].first * byte_size(shape_.dtype); }
  int64_t input_register(int64_t pixel, int64_t step) const {
    return pixel + pixels_ * std::min(step, resident_);
  }

  void load_input(int64_t pixel, int64_t step) {
    const bool wide = shape_.dtype == DType::Int16;
    const bool widens = !wide && chunks_[step].lanes == 8;
    code_("vldr{}{}.{} q{}, {}", wide ? 'h' : 'b', shape_.depth < chunks_[0].lanes ? "?" : "",
          wide     ? "16"
          : widens ? "s16"
                   : "8",
          input_register(pixel, step),
          inputs_[pixel].at(position(step), wide ? kHalfwordReach : kByteReach));
  }

  // The end of a step has more loads and stores than free cycles, so the next takes some over: the
  // last pixel's load and, at the end of a tile, the stores of the last pairs of sums.
  bool loads_late(int64_t pixel) const {
    return pixel > 0 && pixel == pixels_ - 1 && steps_ - resident_ > 1;
  }
  bool stores_late(int64_t pixel, int64_t channel) const {
    return repeats_ && pixel + 2 >= pixels_ && channel + 2 >= channels_;
  }
  void late_stores() {
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      if (stores_late(pixel, channels_ - 2)) store_pair(pixel, channels_ - 2, -4 * channels_);
    }
  }

  void load_pixels() {
    if (shape_.depth < chunks_[0].lanes) {
      code_.set("r0", shape_.depth);
      code_("vctp.{} r0", 128 / chunks_[0].lanes);
    }
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      inputs_.emplace_back(code_, fmt::format("r{}", 1 + 2 * pixel));
      code_.add(inputs_.back().name(), "r1", pixel * shape_.input_stride);
    }
    for (int64_t step = 0; step <= std::min(resident_, steps_ - 1); ++step) {
      for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
        if (step == resident_ && loads_late(pixel)) {
          inputs_[pixel].move_to(position(steps_ - 1));
        } else {
          load_input(pixel, step);
        }
      }
    }
  }

  // Position 0 of the stream is the chunk of weights to be loaded next.
  void load_weights(int64_t channel, int64_t step) {
    const int64_t lanes = chunks_[step].lanes;
    code_("vldrb.{} q{}, {}", lanes == 8 ? "s16" : "8", 6 + channel % 2, stream_.at(0, kByteReach));
    stream_.rebase(lanes);
  }

  void tiles(int64_t count, int64_t channels, bool followed) {
    channels_ = channels;
    repeats_ = count > 1;
    reloads_ = repeats_ || followed;
    load_weights(0, 0);
    load_weights(1, 0);
    const int64_t middle = (pixels_ - 1) / 2;
    const int64_t lead = middle * row_.bytes() - (stores_late(middle, 0) ? 8 : 0);
    if (repeats_) sums_.move_to(lead - 4 * channels);
    const auto body = [&] {
      late_stores();
      tile();
      sums_.rebase(4 * channels);
    };
    if (unrolled_) {
      code_.repeat(count, body);
    } else {
      code_.count_down("r12", count, body);
    }
    if (!repeats_) return;
    late_stores();
    stream_.rebase(-2 * chunks_[0].lanes);  // what was loaded ahead is not used
  }

  void tile() {
    step(0);
    // All but the last two steps load whole chunks that follow on.
    const int64_t alike =
        unrolled_ ? 0 : steps_ - (chunks_.back().fresh + chunks_[0].lanes == shape_.depth ? 2 : 3);
    if (alike > 0 && loads_late(pixels_ - 1)) inputs_.back().move_to(0);
    code_.repeat(alike, [&] { step(1); });
    for (Cursor& input : inputs_) {
      if (alike > 0) input.rebase(position(2) - position(alike + 1));
    }
    for (int64_t i = alike + 1; i < steps_; ++i) step(i);
  }

  void step(int64_t index) {
    const bool last = index == steps_ - 1;
    const bool goes_on = !last || repeats_;
    if (index >= resident_ && loads_late(pixels_ - 1)) load_input(pixels_ - 1, index);
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      for (int64_t channel = 0; channel < channels_; ++channel) {
        code_("vmlav{}.s{} r{}, q{}, q{}", index == 0 ? "" : "a", 128 / chunks_[index].lanes,
              sum_register(pixel, channel), input_register(pixel, index), 6 + channel % 2);
        const bool last_pair = channel + 2 >= channels_;
        if (pixel == pixels_ - 1 && (goes_on || !last_pair))
          load_weights(channel, last_pair ? (index + 1) % steps_ : index);
        if (last && channel % 2 == 1 && !stores_late(pixel, channel - 1))
          store_pair(pixel, channel - 1, 0);
      }
      if (index >= resident_ && (!last || reloads_) && !loads_late(pixel) && steps_ - resident_ > 1)
        load_input(pixel, last ? resident_ : index + 1);
    }
  }

  int64_t sum_register(int64_t pixel, int64_t channel) const {
    return 2 * (pixel * channels_ + channel);
  }

  // r9 follows the middle pixel, and reaches the others from there.
  void store_pair(int64_t pixel, int64_t channel, int64_t tile) {
    const int64_t place = tile + pixel * row_.bytes() + 4 * channel;
    const bool leads = pixel == (pixels_ - 1) / 2 && channel == 0;
    code_("strd r{}, r{}, {}", sum_register(pixel, channel), sum_register(pixel, channel + 1),
          leads ? sums_.at(place, kPairReach) : fmt::format("[r9, #{}]", place - sums_.position()));
  }

  Code& code_;
  Cursor& stream_;
  const GemmShape& shape_;
  const std::vector<Chunk>& chunks_;
  SumRow row_;
  int64_t pixels_;
  int64_t steps_;
  bool unrolled_;
  int64_t resident_;
  std::vector<Cursor> inputs_;
  Cursor sums_{code_, "r9", -kSumsOffset};
  int64_t channels_ = 0;
  bool repeats_ = false;
  bool reloads_ = false;
};

}  // namespace

std::vector<Chunk> split_depth(DType dtype, int64_t depth) {
  std::vector<Chunk> chunks;
  for (int64_t done = 0; done < depth; done += chunks.back().lanes) {
    const int64_t lanes = dtype == DType::Int8 && depth - done > 8 ? 16 : 8;
    chunks.push_back({std::max<int64_t>(0, std::min(done, depth - lanes)), lanes, done});
  }
  return chunks;
}

TiledGemm::TiledGemm(const GemmShape& shape, Finish finish)
    : shape_(shape),
      finish_(std::move(finish)),
      chunks_(split_depth(shape.dtype, shape.depth)),
      blocks_(ChannelBlocks::split(shape.channels, kMostChannels)) {
  const SumRow row{blocks_.size};
  // Two tiles of two beat one of three and a lone pixel.
  tile_pixels = shape.runs[0] == 4 ? 2 : std::min(kMostPixels, shape.runs[0]);
  if (shape.pixel_terms) tile_pixels = std::min(tile_pixels, finish_.most_pixels_with_terms());
  tile_channels_ = std::min<int64_t>(tile_pixels == 1 && !shape.in_pairs ? 6 : 2, row.slots());
  // Loads run up to six slots past the last row.
  scratch_bytes = round_up(kSumsOffset + tile_pixels * row.bytes() + 24, 16);
  reads_first = blocks_.count() == 1;

  Code code;
  const int64_t stream_slot = code.enter(kGemmFrameBytes);
  code("mov r11, r1");
  code("mov r1, r0");
  code("strd r2, r3, [sp, #{}]", kPixelsSlot);
  if (shape.pixel_terms) {
    code.add("r3", "r3", scratch_bytes);
    code("str r3, [sp, #{}]", kTermsSlot);
  }
  tiles = TileLoop(code, kPixelsSlot, tile_sizes(tile_pixels, shape.runs),
                   [&](int64_t pixels) { write_tile(code, pixels, stream_slot); });
  code.leave();
  text = code.text();
}

// r1 and r11 are the tile's first input and output.
void TiledGemm::write_tile(Code& code, int64_t pixels, int64_t stream_slot) const {
  const SumRow row{blocks_.size};
  const int64_t element = byte_size(shape_.dtype);
  // An inner loop over the depth costs about 8 cycles a tile; unrolling it must earn its flash.
  constexpr int64_t kCyclesPerByte = 6;
  const int64_t run = shape_.runs[0];
  const int64_t uses = shape_.total_pixels / run *
                       (pixels == tile_pixels ? run / pixels : run % tile_pixels / pixels);
  const int64_t bytes =
      4 * std::ssize(chunks_) * (pixels * tile_channels_ + pixels + tile_channels_);
  const bool unrolled =
      std::ssize(chunks_) <= (uses > 0 && pixels == tile_pixels ? 8 : 4) ||
      (bytes < 2000 && 8 * uses * shape_.channels / tile_channels_ >= kCyclesPerByte * bytes);

  code("ldr r7, [sp, #{}]", stream_slot);
  const int64_t overlap = blocks_.count() * blocks_.size - shape_.channels;
  code.count_down(fmt::format("[sp, #{}]", kBlocksSlot), blocks_.count(), [&] {
    Cursor stream(code, "r7");
    Products(code, stream, shape_, chunks_, row, pixels, unrolled).write(tile_channels_);
    code.fence();
    finish_.write(code, stream,
                  {row, pixels, shape_.output_stride, kSumsSlot, kSumsOffset, uses >= 256,
                   shape_.pixel_terms ? std::optional(kTermsSlot) : std::nullopt});
    if (reads_first) return;
    stream.move_to(0);
    code.add("r11", "r11", blocks_.size * element);
    if (overlap == 0) return;
    code.fence();
    code("ldr r12, [sp, #{}]", kBlocksSlot);
    code.fixed("cmp r12, #2", 2);
    code.fixed("it eq");
    code.fixed(fmt::format("subeq r11, r11, #{}", overlap * element));
  });
  code.add("r1", "r1", pixels * shape_.input_stride);
  code.add("r11", "r11",
           pixels * shape_.output_stride - (reads_first ? 0 : shape_.channels * element));
}

void TiledGemm::pack(PackedStream& stream, int64_t first, const Weight& weight) const {
  const SumRow row{blocks_.size};
  for (int64_t block = 0; block < blocks_.count(); ++block) {
    const int64_t base = first + blocks_.first(block);
    for (int64_t tile = 0; tile < row.slots(); tile += tile_channels_) {
      for (const Chunk& chunk : chunks_) {
        for (int64_t slot = tile; slot < std::min(tile + tile_channels_, row.slots()); ++slot) {
          const int64_t channel = row.channel_in(slot);
          for (int64_t k = chunk.first; k < chunk.first + chunk.lanes; ++k) {
            const bool counts = channel < row.channels && k >= chunk.fresh && k < shape_.depth;
            stream.put(counts ? weight(base + channel, k) : int8_t{0});
          }
        }
      }
    }
    finish_.pack(stream, base, blocks_.size);
  }
}

}  // namespace thimble::helium
