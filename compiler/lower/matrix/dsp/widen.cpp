#include "compiler/lower/matrix/dsp/widen.h"

#include <numeric>

#include "compiler/lower/matrix/dsp/block.h"

namespace thimble::dsp {
namespace {

// More channels than this take a loop, half as many at a time.
constexpr int64_t kMostUnrolledChannels = 64;

void widen_channels(Block& block, DType dtype, int64_t count, bool whole_words) {
  const int64_t bytes = byte_size(dtype);
  const int64_t per_word = 4 / bytes;
  int64_t c = 0;
  for (; whole_words && c + per_word <= count; c += per_word) {
    const Register word = block.load("ldr", "r0", c * bytes);
    if (dtype == DType::Int8) {
      const Register odd = block.fresh();
      block("sxtb16 {}, {}, ror #8", odd, word);
      block("sxtb16 {0}, {0}", word);
      block("str {}, [r1, #{}]", odd, 2 * c + 4);
    }
    block("str {}, [r1, #{}]", word, 2 * c);
  }
  for (; c < count; ++c) {
    const Register value = block.load(dtype == DType::Int8 ? "ldrsb" : "ldrh", "r0", c * bytes);
    block("strh {}, [r1, #{}]", value, 2 * c);
  }
}

void fill_channels(Block& block, int64_t count, bool whole_words) {
  for (int64_t c = 0; c < count; c += whole_words ? 2 : 1) {
    block("{} r0, [r1, #{}]", whole_words ? "str" : "strh", 2 * c);
  }
}

// A loop over r2 pixels. `write` handles a number of channels at r1, and at r0 if that is a pointer
// which moves `input_bytes` for each. Returns the cycles of a pixel.
template <typename Write>
int64_t write_pixel_loop(Assembly& code, const WidenShape& shape, int64_t input_bytes,
                         const Write& write) {
  const bool saves = shape.channels > 2;
  std::vector<Register> free = {"r3", "r12"};
  if (saves) {
    code("push {{r4, r5, r6, lr}}");
    free.insert(free.end(), {"r4", "r5", "r6"});
  }
  const int top = code.here();
  int64_t cycles = 4;
  int64_t done = 0;
  if (shape.channels > kMostUnrolledChannels) {
    constexpr int64_t kChunk = kMostUnrolledChannels / 2;
    done = shape.channels / kChunk * kChunk;
    add_constant(code, "lr", "r1", 2 * done);
    const int chunk_top = code.here();
    Block chunk(free);
    write(chunk, kChunk);
    add_constant(chunk, "r0", "r0", kChunk * input_bytes);
    add_constant(chunk, "r1", "r1", 2 * kChunk);
    chunk("cmp r1, lr");
    cycles += (chunk.emit(code) + 3) * (done / kChunk);
    code("bne {}b", chunk_top);
  }
  Block rest(free);
  write(rest, shape.channels - done);
  if (input_bytes != 0) add_constant(rest, "r0", "r0", shape.input_step - done * input_bytes);
  add_constant(rest, "r1", "r1", shape.tile_step - 2 * done);
  cycles += rest.emit(code);
  code("subs r2, #1");
  code("bne {}b", top);
  code("{}", saves ? "pop {r4, r5, r6, pc}" : "bx lr");
  return cycles;
}

}  // namespace

std::vector<int64_t> WidenShape::slots() const {
  std::vector<int64_t> order(channels);
  std::iota(order.begin(), order.end(), 0);
  // `sxtb16` takes every other byte.
  for (int64_t c = 0; dtype == DType::Int8 && c + 4 <= channels; c += 4) {
    std::swap(order[c + 1], order[c + 2]);
  }
  if (channels > 4 && channels % 2 == 1) order.push_back(-1);
  return order;
}

Widening plan_widening(const WidenShape& shape) {
  const bool whole_words = shape.slots().size() % 2 == 0;
  Assembly widen;
  widen.comment("r0 input, r1 tile, r2 pixels");
  const int64_t cycles = write_pixel_loop(
      widen, shape, byte_size(shape.dtype),
      [&](Block& block, int64_t count) { widen_channels(block, shape.dtype, count, whole_words); });
  Assembly fill;
  fill.comment("r0 value, r1 tile, r2 pixels");
  fill("pkhbt r0, r0, r0, lsl #16");
  write_pixel_loop(fill, shape, 0,
                   [&](Block& block, int64_t count) { fill_channels(block, count, whole_words); });
  return {{"widen", "armv6m::Gather", widen.text()},
          {"fill", "dsp::Fill", fill.text()},
          static_cast<double>(cycles)};
}

}  // namespace thimble::dsp
