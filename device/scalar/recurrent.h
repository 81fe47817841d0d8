#pragma once

// One layer and direction of an LSTM or a GRU. A step multiplies x and h, both as 16-bit vectors,
// by their weights (a Projection), and a Cell makes the next state of the results. Gates and an
// LSTM's c have 32 bits with 15 for the fraction. Each instruction set brings its own Projection
// and Cell, and Conversions of the states.

#include "../requantize.h"

namespace thimble {
namespace scalar {
namespace recurrent {

constexpr int32_t kOne = 1 << 15;

// A left shift that saturates, then x * multiplier / 2^31.
inline int32_t rescale(int32_t x, int32_t multiplier, int32_t shift) {
  auto shifted = static_cast<int32_t>(static_cast<uint32_t>(x) << shift);
  if (shifted >> shift != x) shifted = x < 0 ? INT32_MIN : INT32_MAX;
  return multiply_high(shifted, multiplier);
}

// Between a tensor's codes and the cell's numbers, in one direction or the other.
struct Conversion {
  int32_t zero_point;
  int32_t multiplier;
  int32_t shift;

  int32_t load(int32_t code) const { return rescale(code - zero_point, multiplier, shift); }

  // An h is narrowed to 16 bits.
  template <typename T, typename State>
  void load_all(const T* codes, State* values, int32_t count) const {
    for (int32_t i = 0; i < count; ++i) {
      const int32_t value = load(codes[i]);
      values[i] = static_cast<State>(
          sizeof(State) == 2 ? clamp<int32_t>(value, INT16_MIN, INT16_MAX) : value);
    }
  }

  template <typename State, typename T>
  void store_all(const State* values, T* codes, int32_t count) const {
    for (int32_t i = 0; i < count; ++i) store(values[i], codes + i);
  }

  template <typename T>
  void store(int32_t value, T* code) const {
    constexpr int32_t kHighest = sizeof(T) == 1 ? INT8_MAX : INT16_MAX;
    *code = static_cast<T>(
        clamp<int32_t>(rescale(value, multiplier, shift) + zero_point, -kHighest - 1, kHighest));
  }
};

// The scratch memory, in this order. Each gate takes `stride` entries.
struct Vectors {
  int32_t* from_x;
  int32_t* from_h;  // an LSTM's includes from_x
  int32_t* c;       // a GRU's is free for its cell
  int16_t* h;
  int16_t* x;
};

// output = addend + weights x vector, rescaled row by row.
struct Projection {
  // If so, it takes the codes of an int8 tensor as they are.
  static constexpr bool kTakesBytes = false;

  int32_t rows;
  int32_t depth;
  int32_t shift;
  const int8_t* weights;
  const int32_t* multipliers;

  void operator()(const void* halves, const int32_t* addend, int32_t* output) const {
    const auto* vector = static_cast<const int16_t*>(halves);
    const int8_t* weight = weights;
    for (int32_t row = 0; row < rows; ++row) {
      int32_t sum = 0;
      for (int32_t i = 0; i < depth; ++i) sum += *weight++ * vector[i];
      output[row] = addend[row] + rescale(sum, multipliers[row], shift);
    }
  }
};

struct Gates {
  // Entry i holds tanh(i / 64) in its upper half, and the rise to the next in its lower.
  const int32_t* table;
  int32_t headroom;  // the bits by which h is coarser than the gates
  Conversion output;

  int32_t tanh(int32_t x) const {
    const int32_t magnitude = min<int32_t>(x < 0 ? -x : x, 6 * kOne);
    const auto entry = static_cast<uint32_t>(table[magnitude >> 9]);
    const auto value = static_cast<int32_t>(
        (entry >> 16) + (((entry & 0xFFFF) * static_cast<uint32_t>(magnitude & 511) + 256) >> 9));
    return x < 0 ? -value : value;
  }

  // value * sigmoid(2 * half)
  int32_t gated(int32_t half, int32_t value) const {
    return multiply_high((kOne + tanh(half)) << 14, value * 2);
  }

  template <typename Y>
  void put(int32_t value, int16_t* h, Y* y) const {
    const int32_t narrow =
        clamp<int32_t>((value + ((1 << headroom) >> 1)) >> headroom, INT16_MIN, INT16_MAX);
    *h = static_cast<int16_t>(narrow);
    output.store(narrow, y);
  }

  // A GRU's new h.
  int32_t blend(int32_t update, int32_t candidate, int32_t h) const {
    return candidate + gated(update, h * (1 << headroom) - candidate);
  }
};

struct LstmCell {
  Gates gates;
  int32_t limit;  // of c

  template <typename Y>
  void operator()(const Vectors& v, int32_t hidden, int32_t stride, Y* y) const {
    const Gates g = gates;  // a copy, which the stores below cannot alias
    for (int32_t j = 0; j < hidden; ++j) {
      const int32_t* a = v.from_h + j;
      const int32_t c =
          clamp(g.gated(a[stride], v.c[j]) + g.gated(a[0], g.tanh(a[2 * stride])), -limit, limit);
      v.c[j] = c;
      g.put(g.gated(a[3 * stride], g.tanh(c)), v.h + j, y + j);
    }
  }
};

struct GruCell {
  Gates gates;

  template <typename Y>
  void operator()(const Vectors& v, int32_t hidden, int32_t stride, Y* y) const {
    const Gates g = gates;
    for (int32_t j = 0; j < hidden; ++j) {
      const int32_t* a = v.from_x + j;
      const int32_t* b = v.from_h + j;
      const int32_t candidate = g.tanh(a[2 * stride] + g.gated(a[0] + b[0], b[2 * stride]));
      g.put(g.blend(a[stride] + b[stride], candidate, v.h[j]), v.h + j, y + j);
    }
  }
};

// The reset gate scales h before the third gate's weights do, so those are the cell's own.
template <typename Projection>
struct EarlyResetGruCell {
  Gates gates;
  Projection from_reset;
  const int32_t* bias;

  template <typename Y>
  void operator()(const Vectors& v, int32_t hidden, int32_t stride, Y* y) const {
    const Gates g = gates;
    auto* reset = reinterpret_cast<int16_t*>(v.c);
    for (int32_t j = 0; j < hidden; ++j) {
      reset[j] = static_cast<int16_t>(g.gated(v.from_x[j] + v.from_h[j], v.h[j]));
    }
    from_reset(reset, bias, v.from_h + 2 * stride);
    for (int32_t j = 0; j < hidden; ++j) {
      const int32_t* a = v.from_x + j;
      const int32_t* b = v.from_h + j;
      const int32_t candidate = g.tanh(a[2 * stride] + b[2 * stride]);
      g.put(g.blend(a[stride] + b[stride], candidate, v.h[j]), v.h + j, y + j);
    }
  }
};

template <typename Projection, typename Cell, typename Conversions>
struct Layer {
  int32_t steps;
  int32_t batch;
  int32_t inputs;
  int32_t hidden;
  int32_t stride;
  bool reverse;
  bool multiplies_codes;  // those of the first h, in its only step
  bool loads_h;           // into scratch, which an LSTM that multiplies codes need not
  int32_t x_zero_point;
  int32_t h_zero_point;
  Projection from_x;
  Projection from_h;
  const int32_t* x_bias;  // both null if the cell has them
  const int32_t* h_bias;  // null for an LSTM
  Cell cell;
  Conversions h_first, h_last, c_first, c_last;

  // h has room for whole vectors of 16 bytes, and so has x, which may also be lent to h.
  Vectors vectors(void* scratch, int32_t gates) const {
    auto* words = static_cast<int32_t*>(scratch);
    auto* h = reinterpret_cast<int16_t*>(words + (2 * gates + 1) * stride);
    return {words, words + gates * stride, words + 2 * gates * stride, h, h + ((hidden + 7) & ~7)};
  }

  template <typename T>
  static const void* vector_of(const T* codes, int32_t count, int32_t zero_point, int16_t* room) {
    if (Projection::kTakesBytes && sizeof(T) == 1) return codes;
    for (int32_t i = 0; i < count; ++i) room[i] = static_cast<int16_t>(codes[i] - zero_point);
    return room;
  }

  // One sequence of the batch; the pointers are at the start of their tensors.
  template <typename X, typename H, typename Y, typename Last>
  void run(const Vectors& v, int32_t sequence, const X* x, const H* h, Y* y, Last* last) const {
    h += sequence * hidden;
    if (loads_h) h_first.load_all(h, v.h, hidden);
    for (int32_t step = 0; step < steps; ++step) {
      const int32_t row = (reverse ? steps - 1 - step : step) * batch + sequence;
      from_x(vector_of(x + row * inputs, inputs, x_zero_point, v.x), x_bias, v.from_x);
      from_h(multiplies_codes ? vector_of(h, hidden, h_zero_point, v.x) : v.h,
             h_bias ? h_bias : v.from_x, v.from_h);
      cell(v, hidden, stride, y + row * hidden);
    }
    h_last.store_all(v.h, last + sequence * hidden, hidden);
  }
};

template <typename Layer, typename X, typename H, typename C, typename Y, typename LastH,
          typename LastC>
inline void lstm(const Layer& p, const X* x, const H* h, const C* c, Y* y, LastH* last_h,
                 LastC* last_c, void* scratch) {
  const Vectors v = p.vectors(scratch, 4);
  for (int32_t sequence = 0; sequence < p.batch; ++sequence) {
    p.c_first.load_all(c + sequence * p.hidden, v.c, p.hidden);
    p.run(v, sequence, x, h, y, last_h);
    p.c_last.store_all(v.c, last_c + sequence * p.hidden, p.hidden);
  }
}

template <typename Layer, typename X, typename H, typename Y, typename LastH>
inline void gru(const Layer& p, const X* x, const H* h, Y* y, LastH* last_h, void* scratch) {
  const Vectors v = p.vectors(scratch, 3);
  for (int32_t sequence = 0; sequence < p.batch; ++sequence) p.run(v, sequence, x, h, y, last_h);
}

}  // namespace recurrent
}  // namespace scalar
}  // namespace thimble
