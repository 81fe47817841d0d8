// A matrix times one vector at a time, where no weight is used twice and unpacking them is the
// cost.
//
// A word holds the weights of four channels, the lower three as 128 + w. The input is multiplied by
// the word and by its shifts of 8, 16 and 24 bits, without masking: each of those sums, less 256
// times the next, is one channel's. That is three shifts, four multiplies and four additions.
//
// The tile holds the inputs' sum, then the inputs as 128 + x, which `ldrb` can load at an offset.
// The stream holds, for each block: the weights, then each channel's bias and rescaling constants.

#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/lower/matrix/armv6m/lowerings.h"
#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/thumb/strips.h"

namespace thimble::armv6m {
namespace {

constexpr std::array<std::string_view, 8> kVectorSums = {"r8",  "r9", "r10", "r11",
                                                         "r12", "lr", "r6",  "r7"};
constexpr int64_t kVectorUnroll = 8;

Routine write_vector_gather(int64_t depth) {
  Writer code;
  code("adds r6, r1, #4");
  code.set("r2", depth - 1);
  code("movs r4, #0");
  const int top = code.here();
  code("ldrsb r3, [r0, r2]");
  code("adds r3, #128");
  code("strb r3, [r6, r2]");
  code("adds r4, r4, r3");
  code("subs r2, #1");
  code("bge {}b", top);
  code("str r4, [r1]");
  return {"gather", "armv6m::Gather", code.finish("r0 input, r6 tile, r2 index, r4 sum")};
}

Array pack_vector_weights(const thumb::Filters& filters, const Rescale& rescale, int64_t block) {
  const int64_t channels = std::ssize(filters.channels);
  PackedStream stream;
  for (int64_t first = 0; first < channels; first += block) {
    for (size_t k = 0; k < filters.channels[0].weights.size(); ++k) {
      for (int64_t c = first; c < first + block; ++c) {
        const int weight = c < channels ? filters.channels[c].weights[k] : 0;
        stream.put(static_cast<uint8_t>(c % 4 == 3 ? weight : 128 + weight));
      }
    }
    for (const thumb::Filter& filter :
         std::span(filters.channels).subspan(first, std::min(block, channels - first))) {
      const uint32_t sum = std::accumulate(filter.weights.begin(), filter.weights.end(), 0U);
      stream.put(static_cast<uint32_t>(rescale.bias(filter)) - 128 * sum);
      rescale.pack(stream, filter);
    }
  }
  return stream.array();
}

void write_vector_steps(Writer& code, int64_t block, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    code("ldm r0!, {{{}}}", block == 8 ? "r3, r4" : "r3");
    code("ldrb r2, [r1, #{}]", 4 + k);
    for (int64_t c = block; c-- > 0;) {
      const int64_t word = 3 + c / 4;
      if (c % 4 != 0) code("asrs r5, r{}, #{}", word, 8 * (c % 4));
      code("muls r{0}, r2, r{0}", c % 4 != 0 ? 5 : word);
      code("add {}, r{}", kVectorSums[c], c % 4 != 0 ? 5 : word);
    }
  }
}

// From the sums of shifted words to those of channels, in the frame. r1 is at the tile.
void separate_sums(Writer& code, int64_t block, int64_t slot) {
  code("ldr r1, [r1]");
  code("lsls r1, r1, #7");
  for (int64_t c = 0; c < block; ++c) {
    code("mov r2, {}", kVectorSums[c]);
    if (c % 4 != 3) {
      code("mov r3, {}", kVectorSums[c + 1]);
      code("lsls r3, r3, #8");
      code("subs r2, r2, r3");
      code("subs r2, r2, r1");
    }
    code.store("r2", slot + 4 * c);
  }
}

thumb::Multiplication write_vector_multiply(const Convolution& conv, const Rescale& rescale,
                                            int64_t block) {
  Writer code;
  const int64_t sums = code.reserve(block);
  const int64_t tile = code.reserve();
  const int64_t tile_stop = code.reserve();
  const int64_t output = code.reserve();
  const int64_t output_stop = code.reserve();
  const int64_t turns = conv.depth() / kVectorUnroll;
  code.store("r1", tile);
  code.add("r1", turns * kVectorUnroll, "r3");
  code.store("r1", tile_stop);
  code.store("r2", output);
  code.add("r2", conv.output_channels, "r3");
  code.store("r2", output_stop);

  const int block_top = code.here();
  code.load("r1", tile);
  code("movs r2, #0");
  for (int64_t c = 0; c < block; ++c) code("mov {}, r2", kVectorSums[c]);
  int64_t repeated = 0;
  if (turns > 0) {
    const int top = code.here();
    const int64_t start = code.cycles();
    write_vector_steps(code, block, kVectorUnroll);
    code("adds r1, #{}", kVectorUnroll);
    code.load("r2", tile_stop);
    code("cmp r1, r2");
    code.repeat_unless_equal(top);
    repeated = (turns - 1) * (code.cycles() - start);
  }
  write_vector_steps(code, block, conv.depth() % kVectorUnroll);
  code.load("r1", tile);
  separate_sums(code, block, sums);

  code("mov r8, r0");
  code.load("r7", output);
  code.load("r1", output_stop);
  code("mov r10, r1");
  code("add r1, sp, #{}", sums + 4 * block);
  code("mov r11, r1");
  code("add r1, sp, #{}", sums);
  const int done = code.new_label();
  const int channel_top = code.here();
  const int64_t start = code.cycles();
  code("ldm r1!, {{r0}}");
  code("mov r9, r1");
  code("mov r1, r8");
  code("ldm r1!, {{r2}}");
  code("adds r0, r0, r2");
  rescale.load(code, "r1");
  code("mov r8, r1");
  rescale.finish(code, false);
  code("strb r0, [r7]");
  code("adds r7, #1");
  code("cmp r7, r10");
  code("beq {}f", done);
  code("mov r1, r9");
  code("cmp r1, r11");
  code.repeat_unless_equal(channel_top);
  repeated += (block - 1) * (code.cycles() - start);
  code.store("r7", output);
  code("mov r0, r8");
  code("b {}b", block_top);
  code.place(done);

  const auto cycles =
      static_cast<double>(ceil_div(conv.output_channels, block) * (code.cycles() + repeated));
  return {.routine = {"matvec", "armv6m::Multiply",
                      code.finish("r0 weights, r1 tile, r2 input, r3-r4 words, r5 product, "
                                  "r6-r12 and lr sums")},
          .cycles_per_group = cycles,
          .cycles_per_single = cycles};
}

std::optional<thumb::StripCode> write_vector_strips(const Convolution& conv, thumb::StripShape) {
  const thumb::Filters filters = thumb::filters_of(conv);
  const auto rescale = Rescale::plan(filters);
  if (!rescale) return std::nullopt;
  // Blocks of eight are 10% faster, unless too many of their channels are idle.
  const int64_t channels = conv.output_channels;
  const int64_t block = 10 * round_up(channels, 8) < 11 * round_up(channels, 4) ? 8 : 4;
  thumb::StripCode code{.gather = write_vector_gather(conv.depth()),
                        .product = write_vector_multiply(conv, *rescale, block),
                        .most_pixels = 1,
                        .scratch = {0, 4 + conv.depth()},
                        .gather_cycles = {100, 9 * static_cast<double>(conv.depth())}};
  code.product.weights = pack_vector_weights(filters, *rescale, block);
  return code;
}

}  // namespace

Lowering lower_matvec(const Layer& layer) {
  if (!ConvShape(layer).is_pointwise()) return Refusal{"needs a 1x1 window, and no groups"};
  return thumb::lower_conv(layer, {"armv6m/strips.h", {}, write_vector_strips, unsupported_sums()});
}

}  // namespace thimble::armv6m
