#pragma once

// TFLite Micro's integer LSTM. T is int8_t with int32_t sums, or int16_t with int64_t sums.

#include "../requantize.h"
#include "quantized_sigmoid.h"

namespace thimble::scalar {

// One of a gate's two products. Rows go by unit, then by gate; the bias holds the zero point.
template <typename Sum>
struct GateProduct {
  int32_t depth;
  const int8_t* weights;
  const Sum* bias;
  Multiplier multipliers[4];
};

template <typename Sum>
struct QuantizedLstm {
  int32_t steps;
  int32_t batch;
  GateProduct<Sum> input;
  GateProduct<Sum> hidden;
  const int16_t* sigmoid;
  Multiplier kept;
  Multiplier added;
  Multiplier to_output;
  int32_t cell_exponent;
  int32_t cell_lowest;
  int32_t cell_highest;
  OutputStage output;
};

namespace quantized_lstm_detail {

inline int32_t saturate(int32_t value) { return clamp<int32_t>(value, INT16_MIN, INT16_MAX); }
inline int32_t rescale(int32_t sum, Multiplier m) { return saturate(requantize(sum, m)); }
inline int32_t rescale(int64_t sum, Multiplier m) { return saturate(requantize_wide(sum, m)); }

// Adds a unit's four products to its gates. Each element is loaded once for all four.
template <typename T, typename Sum>
inline void accumulate(const GateProduct<Sum>& p, int32_t unit, const T* vector, int32_t* gates) {
  const int8_t* weights = p.weights + unit * 4 * p.depth;
  const Sum* bias = p.bias + unit * 4;
  Sum i = bias[0], f = bias[1], g = bias[2], o = bias[3];
  for (const T* end = vector + p.depth; vector != end; ++vector, weights += 4) {
    const int32_t value = *vector;
    i += value * weights[0];
    f += value * weights[1];
    g += value * weights[2];
    o += value * weights[3];
  }
  const Sum sums[4] = {i, f, g, o};
  for (int32_t gate = 0; gate < 4; ++gate) {
    gates[gate] = saturate(gates[gate] + rescale(sums[gate], p.multipliers[gate]));
  }
}

}  // namespace quantized_lstm_detail

template <typename T, typename Sum>
inline void quantized_lstm(const QuantizedLstm<Sum>& p, const T* x, const T* h, const int16_t* c,
                           T* every_h, T* last_h, int16_t* last_c) {
  namespace detail = quantized_lstm_detail;
  const int32_t units = p.hidden.depth;
  for (int32_t step = 0; step < p.steps; ++step) {
    T* const new_h = every_h;
    for (int32_t first = 0; first < p.batch * units; first += units, x += p.input.depth) {
      for (int32_t unit = 0; unit < units; ++unit) {
        int32_t gates[4] = {};
        detail::accumulate(p.input, unit, x, gates);
        detail::accumulate(p.hidden, unit, h + first, gates);
        const int32_t kept = tabled_sigmoid(p.sigmoid, 3 * gates[1]) * c[first + unit];
        const int32_t added =
            tabled_sigmoid(p.sigmoid, 3 * gates[0]) * tabled_tanh(p.sigmoid, 3 * gates[2]);
        const int32_t cell = clamp(detail::rescale(kept, p.kept) + detail::rescale(added, p.added),
                                   p.cell_lowest, p.cell_highest);
        last_c[first + unit] = static_cast<int16_t>(cell);
        const int32_t tripled = p.cell_exponent >= 0
                                    ? cell * (3 << p.cell_exponent)
                                    : ((3 * cell >> (-1 - p.cell_exponent)) + 1) >> 1;
        const int32_t shown =
            tabled_sigmoid(p.sigmoid, 3 * gates[3]) * tabled_tanh(p.sigmoid, tripled);
        *every_h++ = static_cast<T>(p.output(requantize(shown, p.to_output)));
      }
    }
    h = new_h;
    c = last_c;
  }
  for (int32_t i = 0; i < p.batch * units; ++i) last_h[i] = h[i];
}

}  // namespace thimble::scalar
