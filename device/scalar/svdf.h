#pragma once

#include "../requantize.h"

namespace thimble::scalar {

// T holds the history and the time weights. Zero points are folded into both biases.
template <typename T>
struct Svdf {
  int32_t batch;
  int32_t depth;
  int32_t units;
  int32_t rank;
  int32_t memory;
  const int8_t* feature_weights;
  const int32_t* feature_bias;
  Multiplier to_history;
  int32_t history_zero_point;
  const T* time_weights;
  const int32_t* bias;
  Multiplier to_output;
  OutputStage output;
};

// `next` may be `history` itself.
template <typename T>
inline void svdf(const Svdf<T>& p, const int8_t* x, const T* history, int8_t* y, T* next) {
  constexpr int32_t kHighest = sizeof(T) == 1 ? INT8_MAX : INT16_MAX;
  for (int32_t item = 0; item < p.batch; ++item, x += p.depth) {
    const int8_t* feature_weights = p.feature_weights;
    const int32_t* feature_bias = p.feature_bias;
    const T* time_weights = p.time_weights;
    for (int32_t unit = 0; unit < p.units; ++unit) {
      // Sums of 16-bit products may wrap, which only unsigned arithmetic allows.
      auto sum = static_cast<uint32_t>(p.bias[unit]);
      for (int32_t filter = 0; filter < p.rank; ++filter) {
        int32_t feature = *feature_bias++;
        for (int32_t i = 0; i < p.depth; ++i) feature += x[i] * *feature_weights++;
        const auto newest =
            static_cast<T>(clamp(requantize(feature, p.to_history), -kHighest - 1, kHighest) +
                           p.history_zero_point);
        ++history;
        for (int32_t age = 1; age < p.memory; ++age) {
          const T value = *history++;
          sum += static_cast<uint32_t>(value * *time_weights++);
          *next++ = value;
        }
        sum += static_cast<uint32_t>(newest * *time_weights++);
        *next++ = newest;
      }
      *y++ = static_cast<int8_t>(p.output(requantize(static_cast<int32_t>(sum), p.to_output)));
    }
  }
}

}  // namespace thimble::scalar
