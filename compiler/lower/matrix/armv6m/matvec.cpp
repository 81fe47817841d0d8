// A matrix times one vector at a time, where no weight is used twice and unpacking them is the
// cost.
//
// A word holds the weights of four channels, the lower three as 128 + w. The input is multiplied by
// the word and by its shifts of 8, 16 and 24 bits, without masking: each of those sums, less 256
// times the next, is one channel's. That is three shifts, four multiplies and four additions.
//
// The tile holds the inputs' sum, then the inputs as 128 + x, which `ldrb` can load at an offset,
// or those of 16 bits as 32768 + x.
// The stream holds, for each block: the weights, then each channel's bias and rescaling constants.
//
// With 4-bit weights, a word holds two columns of four channels, as 8 + w, and the tile has a
// halfword for each input, each pair in reverse. A channel's two nibbles, masked, times a pair of
// inputs leave both products' sum in the upper half. The lower half fills with garbage, so the
// upper one is taken out every eight steps. That is 20 cycles for eight products, where bytes
// take 27.

#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/ops/support/four_bits.h"

namespace thimble::armv6m {
namespace {

constexpr std::array kVectorSums = {r8, r10, r11, r12, r9, lr, r6, r7};

Routine write_vector_gather(const Target& target, int64_t depth, int64_t bytes) {
  Code code(target, "r0 input, r6 tile, r2 index, r4 sum, r5 the excess");
  code << adds(r6, r1, 4) << movs(r4, 0);
  code.set(r5, 1 << (8 * bytes - 1));
  code.set(r2, (depth - 1) * bytes);
  code.loop_while(ge, depth, [&] {
    code << load_signed(bytes)(r3, r0[r2]) << adds(r3, r3, r5) << store_sized(bytes)(r3, r6[r2])
         << adds(r4, r4, r3) << subs(r2, r2, bytes);
  });
  code << str(r4, r1[0]);
  return code.finish("gather", "armv6m::Gather");
}

Routine write_paired_gather(const Target& target, int64_t depth) {
  Code code(target, "r0 input, r6 tile, r2 index, r4 sum, r7 one");
  code << adds(r6, r1, 4) << movs(r4, 0) << movs(r7, 1);
  if (depth % 2 != 0) code.set(r2, 2 * (depth - 1));
  if (depth % 2 != 0) code << strh(r4, r6[r2]);
  code.set(r2, depth - 1);
  code.loop_while(ge, depth, [&] {
    code << ldrsb(r3, r0[r2]) << adds(r3, r3, 128) << movs(r5, r2) << eors(r5, r5, r7)
         << lsls(r5, r5, 1) << strh(r3, r6[r5]) << adds(r4, r4, r3) << subs(r2, r2, 1);
  });
  code << str(r4, r1[0]);
  return code.finish("gather", "armv6m::Gather");
}

void pack_byte_block(PackedStream& stream, std::span<const thumb::Filter> filters, int64_t block) {
  for (size_t k = 0; k < filters[0].weights.size(); ++k) {
    for (int64_t c = 0; c < block; ++c) {
      const int weight = c < std::ssize(filters) ? filters[c].weights[k] : 0;
      stream.put(static_cast<uint8_t>(c % 4 == 3 ? weight : 128 + weight));
    }
  }
}

void pack_nibble_block(PackedStream& stream, std::span<const thumb::Filter> filters) {
  for (size_t k = 0; k < filters[0].weights.size(); ++k) {
    int half = 0;
    for (size_t c = 0; c < filters.size(); ++c)
      half |= (filters[c].weights[k] - kLowestNibble) << 4 * c;
    stream.put(static_cast<uint16_t>(half));
  }
  stream.align(4);
}

Array pack_vector_weights(const thumb::Filters& filters, const Rescale& rescale, int64_t block,
                          bool nibbles) {
  const int64_t channels = std::ssize(filters.channels);
  PackedStream stream;
  for (int64_t first = 0; first < channels; first += block) {
    const auto own = std::span(filters.channels).subspan(first, std::min(block, channels - first));
    nibbles ? pack_nibble_block(stream, own) : pack_byte_block(stream, own, block);
    for (const thumb::Filter& filter : own) {
      const uint32_t sum = std::accumulate(filter.weights.begin(), filter.weights.end(), 0U);
      stream.put(static_cast<uint32_t>(rescale.bias(filter)) +
                 static_cast<uint32_t>(lowest_value(filters.dtype)) * sum);
      rescale.pack(stream, filter);
    }
  }
  return stream.array();
}

void write_vector_steps(Code& code, int64_t block, int64_t bytes, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    code << ldm(r0, consecutive(r3, block / 4)) << load_unsigned(bytes)(r2, r1[4 + k * bytes]);
    for (int64_t c = block; c-- > 0;) {
      const Reg word = r3 + c / 4;
      const Reg product = c % 4 != 0 ? r5 : word;
      if (c % 4 != 0) code << asrs(r5, word, 8 * (c % 4));
      code << muls(product, r2, product) << add(kVectorSums[c], kVectorSums[c], product);
    }
  }
}

// From the sums of shifted words to those of channels, in the frame. r1 is at the tile.
void separate_sums(Code& code, int64_t block, const Mem& sums) {
  code << ldr(r1, r1[0]) << lsls(r1, r1, 7);
  for (int64_t c = 0; c < block; ++c) {
    code << mov(r2, kVectorSums[c]);
    if (c % 4 != 3)
      code << mov(r3, kVectorSums[c + 1]) << lsls(r3, r3, 8) << subs(r2, r2, r3)
           << subs(r2, r2, r1);
    code << str(r2, sums + 4 * c);
  }
}

// The sums of a few steps are in r6, r7, r9 and lr, and r5 is the mask.
void write_nibble_steps(Code& code, int64_t count) {
  constexpr std::array kRecent = {r6, r7, r9, lr};
  for (int64_t step = 0; step < count; ++step) {
    code << ldm(r0, {r3}) << ldr(r2, r1[4 + 4 * step]);
    for (int64_t c = 4; c-- > 0;) {
      const Reg product = c != 0 ? r4 : r3;
      if (c != 0) code << lsrs(r4, r3, 4 * c);
      code << ands(product, product, r5) << muls(product, r2, product)
           << (step == 0 ? mov(kRecent[c], product) : add(kRecent[c], kRecent[c], product));
    }
  }
  for (int64_t c = 0; c < 4 && count > 0; ++c) {
    if (c >= 2) code << mov(r4, kRecent[c]);
    code << lsrs(r4, c >= 2 ? r4 : kRecent[c], 16) << add(kVectorSums[c], kVectorSums[c], r4);
  }
}

void separate_nibble_sums(Code& code, const Mem& sums) {
  code << ldr(r1, r1[0]) << lsls(r1, r1, 3);
  for (int64_t c = 0; c < 4; ++c)
    code << mov(r2, kVectorSums[c]) << subs(r2, r2, r1) << str(r2, sums + 4 * c);
}

Routine write_vector_multiply(const Target& target, const Convolution& conv, const Rescale& rescale,
                              int64_t block, bool nibbles) {
  // As far as `ldrb` reaches, or a half holds the products.
  const int64_t most_steps = nibbles ? 8 : 28;
  const int64_t steps = nibbles ? ceil_div(conv.depth(), 2) : conv.depth();
  const int64_t bytes = byte_size(conv.dtype);
  const int64_t step_bytes = nibbles ? 4 : bytes;  // of the tile
  Code code(target,
            nibbles ? "r0 weights, r1 tile, r2 inputs, r3 word, r4 product, r5 mask, the rest sums"
                    : "r0 weights, r1 tile, r2 input, r3-r4 words, r5 product, r6-r12 and lr sums");
  const Mem sums = code.slot(block), tile = code.slot(), tile_stop = code.slot(),
            output = code.slot(), output_stop = code.slot();
  const auto write_steps = [&](int64_t count) {
    nibbles ? write_nibble_steps(code, count) : write_vector_steps(code, block, bytes, count);
  };
  const int64_t blocks = ceil_div(conv.output_channels, block);
  // A pass over nibbles also empties its sums.
  const int64_t body = code.steps_per_pass(
      steps, conv.output_pixels() * blocks, nibbles ? 14 : 4, [&] { write_steps(1); }, most_steps);
  const int64_t looped = body == steps ? 0 : steps / body * body;
  code << str(r1, tile) << str(r2, output);
  code.add(r1, looped * step_bytes, r3);
  code.add(r2, conv.output_channels * bytes, r3);
  code << str(r1, tile_stop) << str(r2, output_stop);
  const Label done = code.label();
  code.loop_while(always, blocks, [&] {
    code << ldr(r1, tile) << movs(r2, 0);
    for (int64_t c = 0; c < block; ++c) code << mov(kVectorSums[c], r2);
    if (nibbles) code.set(r5, 0x000F000F);
    if (looped > 0) {
      code.loop_while(ne, looped / body, [&] {
        write_steps(body);
        code << adds(r1, r1, body * step_bytes) << ldr(r2, tile_stop) << cmp(r1, r2);
      });
    }
    write_steps(steps - looped);
    code << ldr(r1, tile);
    nibbles ? separate_nibble_sums(code, sums) : separate_sums(code, block, sums);
    code << mov(r8, r0) << ldr(r7, output) << ldr(r1, output_stop) << mov(r10, r1);
    code << add(r1, sp, sums.offset + 4 * block) << mov(r11, r1) << add(r1, sp, sums.offset);
    code.loop_while(ne, static_cast<double>(conv.output_channels) / blocks, [&] {
      code << ldm(r1, {r0}) << mov(r12, r1) << mov(r1, r8) << ldm(r1, {r2}) << adds(r0, r0, r2);
      rescale.load(code, r1);
      code << mov(r8, r1);
      rescale.finish(code, r0, thumb::kLookupArgument);
      code << store_sized(bytes)(r0, r7[0]) << adds(r7, r7, bytes) << cmp(r7, r10);
      code.jump(eq, done);
      code << mov(r1, r12) << cmp(r1, r11);
    });
    code << str(r7, output) << mov(r0, r8);
  });
  code.place(done);
  return code.finish("matvec", "armv6m::Multiply");
}

}  // namespace

std::optional<thumb::StripCode> write_vector_strips(const Target& target, const Convolution& conv,
                                                    thumb::StripShape) {
  const thumb::Filters filters = thumb::filters_of(conv);
  const auto rescale = Rescale::plan(filters, Sums::InR0);
  if (!rescale) return std::nullopt;
  // Blocks of eight are 10% faster, unless too many of their channels are idle.
  const int64_t channels = conv.output_channels;
  const bool nibbles = filters.have_four_bits();
  const int64_t bytes = byte_size(conv.dtype);
  if (nibbles && bytes == 2) return std::nullopt;
  const int64_t block = !nibbles && 10 * round_up(channels, 8) < 11 * round_up(channels, 4) ? 8 : 4;
  return thumb::StripCode{
      .gather = nibbles ? write_paired_gather(target, conv.depth())
                        : write_vector_gather(target, conv.depth(), bytes),
      .multiply = write_vector_multiply(target, conv, *rescale, block, nibbles),
      .weights = {pack_vector_weights(filters, *rescale, block, nibbles)},
      .most_pixels = 1,
      .group_scratch = 4 + (nibbles ? 2 * round_up(conv.depth(), 2) : conv.depth() * bytes)};
}

}  // namespace thimble::armv6m
