#include "compiler/lower/matrix/dsp/widen.h"

#include <numeric>
#include <optional>

#include "compiler/lower/matrix/dsp/block.h"

namespace thimble::dsp {
namespace {

// More channels than this take a loop, half as many at a time.
constexpr int64_t kMostUnrolledChannels = 64;

// Up to this many, several pixels share a turn of the loop.
constexpr int64_t kFewChannels = 8;
constexpr int64_t kPixelsPerTurn = 4;

// Bytes from r0 and from r1.
struct RunOffsets {
  int64_t input = 0;
  int64_t tile = 0;
};

void widen_channels(Block& block, DType dtype, int64_t count, bool whole_words, RunOffsets at) {
  const int64_t bytes = byte_size(dtype);
  const int64_t per_word = 4 / bytes;
  int64_t c = 0;
  for (; whole_words && c + per_word <= count; c += per_word) {
    const Register word = block.load("ldr", "r0", at.input + c * bytes);
    if (dtype == DType::Int8) {
      const Register odd = block.fresh();
      block("sxtb16 {}, {}, ror #8", odd, word);
      block("sxtb16 {0}, {0}", word);
      block("str {}, [r1, #{}]", odd, at.tile + 2 * c + 4);
    }
    block("str {}, [r1, #{}]", word, at.tile + 2 * c);
  }
  for (; c < count; ++c) {
    const Register value =
        block.load(dtype == DType::Int8 ? "ldrsb" : "ldrh", "r0", at.input + c * bytes);
    block("strh {}, [r1, #{}]", value, at.tile + 2 * c);
  }
}

void fill_channels(Block& block, int64_t count, bool whole_words, RunOffsets at) {
  for (int64_t c = 0; c < count; c += whole_words ? 2 : 1) {
    block("{} r0, [r1, #{}]", whole_words ? "str" : "strh", at.tile + 2 * c);
  }
}

// A loop over r2 pixels. `write` handles a number of channels at r1, and at r0 if that is a pointer
// which moves `input_bytes` for each. Returns the cycles of a pixel.
template <typename Write>
double write_pixel_loop(Assembly& code, const WidenShape& shape, int64_t input_bytes,
                        const Write& write) {
  const bool saves =
      shape.channels > kMostUnrolledChannels || (input_bytes != 0 && shape.channels > 2);
  std::vector<Register> free = {"r3", "r12"};
  if (saves) {
    code("push {{r4, r5, r6, lr}}");
    free.insert(free.end(), {"r4", "r5", "r6"});
  }
  const int end = code.new_label();
  std::optional<double> unrolled_cycles;
  if (input_bytes != 0 && shape.channels <= kFewChannels &&
      kPixelsPerTurn * std::max(shape.input_step, shape.tile_step) <= kMaxOffset) {
    const int rest = code.new_label();
    code("subs r2, #{}", kPixelsPerTurn);
    code("blt {}f", rest);
    const int top = code.here();
    Block turn(free, shape.pipeline);
    for (int64_t i = 0; i < kPixelsPerTurn; ++i) {
      write(turn, shape.channels, {i * shape.input_step, i * shape.tile_step});
    }
    add_constant(turn, "r0", "r0", kPixelsPerTurn * shape.input_step);
    add_constant(turn, "r1", "r1", kPixelsPerTurn * shape.tile_step);
    unrolled_cycles = static_cast<double>(turn.emit(code) + 4) / kPixelsPerTurn;
    code("subs r2, #{}", kPixelsPerTurn);
    code("bge {}b", top);
    code.place(rest);
    code("adds r2, #{}", kPixelsPerTurn);
    code("beq {}f", end);
  }
  const int top = code.here();
  int64_t cycles = 4;
  int64_t done = 0;
  if (shape.channels > kMostUnrolledChannels) {
    constexpr int64_t kChunk = kMostUnrolledChannels / 2;
    done = shape.channels / kChunk * kChunk;
    add_constant(code, "lr", "r1", 2 * done);
    const int chunk_top = code.here();
    Block chunk(free, shape.pipeline);
    write(chunk, kChunk, {});
    add_constant(chunk, "r0", "r0", kChunk * input_bytes);
    add_constant(chunk, "r1", "r1", 2 * kChunk);
    chunk("cmp r1, lr");
    cycles += (chunk.emit(code) + 3) * (done / kChunk);
    code("bne {}b", chunk_top);
  }
  Block rest(free, shape.pipeline);
  write(rest, shape.channels - done, {});
  if (input_bytes != 0) add_constant(rest, "r0", "r0", shape.input_step - done * input_bytes);
  add_constant(rest, "r1", "r1", shape.tile_step - 2 * done);
  cycles += rest.emit(code);
  code("subs r2, #1");
  code("bne {}b", top);
  code.place(end);
  code("{}", saves ? "pop {r4, r5, r6, pc}" : "bx lr");
  return unrolled_cycles.value_or(cycles);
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
  const double cycles = write_pixel_loop(
      widen, shape, byte_size(shape.dtype), [&](Block& block, int64_t count, RunOffsets at) {
        widen_channels(block, shape.dtype, count, whole_words, at);
      });
  Assembly fill;
  fill.comment("r0 value, r1 tile, r2 pixels");
  fill("pkhbt r0, r0, r0, lsl #16");
  write_pixel_loop(fill, shape, 0, [&](Block& block, int64_t count, RunOffsets at) {
    fill_channels(block, count, whole_words, at);
  });
  return {{"widen", "armv6m::Gather", widen.text()}, {"fill", "dsp::Fill", fill.text()}, cycles};
}

}  // namespace thimble::dsp
