#pragma once

// What Lstm and Gru share. In integers, a cell computes on 32-bit numbers with 15 fraction bits
// ("Q15") and keeps h in 16 bits. Each operand may be int8 or int16, whatever the others are.

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "compiler/ir/op.h"

namespace thimble::recurrent {

inline constexpr int32_t kOne = 1 << 15;
// Bounds a multiplier, a bias and an LSTM's c, so that no sum in a cell overflows.
inline constexpr int32_t kLimit = 1 << 28;

struct Sizes {
  int64_t steps, batch, input, hidden;
};
Sizes sizes(Types inputs);
Sizes sizes(Inputs inputs);

// The inputs are x, `states` initial states, two matrices of `gates` blocks of rows, and biases.
std::vector<TensorType> infer(Types inputs, size_t states, int64_t gates);
std::optional<std::string> integer_obstacle(const std::vector<bool>& constant, size_t states);
int64_t macs(Types inputs, int64_t gates);

// Advances one sequence by one step. `states` holds h and, for an LSTM, c.
template <typename T>
using Cell = std::function<void(std::span<const T> x, std::vector<std::vector<T>>& states)>;

// These run the cell over every sequence of the batch and fill the outputs. The integer cell gets x
// less its zero point, and each state in units of state_scale().
void run(Inputs inputs, Outputs outputs, bool reverse, const Cell<float>& cell);
void run(Inputs inputs, Outputs outputs, bool reverse, const Cell<int32_t>& cell);

// weights x vector + bias, in float.
std::vector<float> project(const Array& weights, std::span<const float> vector,
                           std::span<const float> bias = {});
float sigmoid(float x);

// A left shift that saturates, then x * multiplier / 2^31 with ties upward.
struct Rescale {
  int32_t multiplier = 0;
  int shift = 0;

  static Rescale from(double factor);
  int32_t apply(int32_t x) const {
    const int64_t shifted = std::clamp<int64_t>(int64_t{x} << shift, INT32_MIN, INT32_MAX);
    return static_cast<int32_t>((shifted * multiplier + (1 << 30)) >> 31);
  }
};

// The bits by which h is coarser than Q15: none unless its initial value can exceed 1.
int headroom(const TensorType& h0);
// Of h (state 0) or c (state 1) inside the cell.
double state_scale(size_t state, const TensorType& h0);

// A single step from an int8 h multiplies its codes, less their zero point, rather than h in 16
// bits, which have no more to say and take twice as long. The integer cell gets those codes after
// its states.
bool multiplies_codes(const TensorType& x, const TensorType& h0);

// weights x vector + bias, in Q15. The rows of every gate but the third are halved, because those
// gates are sigmoids and sigmoid(x) = (1 + tanh(x / 2)) / 2.
struct Projection {
  int64_t depth = 0;
  std::vector<int8_t> weights;       // a row's sum over any 16-bit vector fits in 32 bits
  std::vector<int32_t> multipliers;  // with `shift`, a Rescale for each row
  int shift = 0;
  std::vector<int32_t> bias;

  Projection(const Array& real_weights, std::span<const float> real_bias, double vector_scale,
             int64_t hidden);
  std::vector<int32_t> apply(std::span<const int32_t> vector) const;

 private:
  std::vector<int16_t> panels_;  // the weights, as host::sum_products takes them
};

// The rest is inline, since a cell calls it for every unit of every step.

inline constexpr int kTableStepBits = 9;
inline constexpr int32_t kTableEnd = 6 * kOne;
// tanh(i / 64) - 1 in Q15, from 0 to just past 6, where it has reached 0.
std::vector<int16_t> tanh_points();

// Interpolates between those.
[[gnu::always_inline]] inline int32_t tanh_q15(int32_t x) {
  static const std::vector<int16_t> kPoints = tanh_points();
  constexpr int32_t kStep = 1 << kTableStepBits;
  const int32_t magnitude = std::min(std::abs(x), kTableEnd);
  const int32_t below = kPoints[magnitude >> kTableStepBits];
  const int32_t above = kPoints[(magnitude >> kTableStepBits) + 1];
  const int32_t rise = ((above - below) * (magnitude & (kStep - 1)) + kStep / 2) >> kTableStepBits;
  return (x < 0 ? -1 : 1) * (kOne + below + rise);
}

// value * sigmoid(2 * half), with ties upward.
inline int32_t gated(int32_t half, int32_t value) {
  return static_cast<int32_t>((int64_t{kOne + tanh_q15(half)} * value + kOne) >> 16);
}

// From Q15 to h's 16 bits.
inline int32_t narrowed(int32_t value, int headroom) {
  return std::clamp((value + (1 << headroom) / 2) >> headroom, INT16_MIN, INT16_MAX);
}

}  // namespace thimble::recurrent
