#pragma once

// What Lstm and Gru share. In integers, a cell computes on 32-bit numbers with 15 fraction bits
// ("Q15") and keeps h in 16 bits. Each operand may be int8 or int16, whatever the others are.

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
  int32_t apply(int32_t x) const;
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

// tanh(i / 64) - 1 in Q15, from 0 to just past 6, where it has reached 0.
const std::vector<int16_t>& tanh_table();
// Interpolates in the table.
int32_t tanh_q15(int32_t x);
// value * sigmoid(2 * half), with ties upward.
int32_t gated(int32_t half, int32_t value);
// From Q15 to h's 16 bits.
int32_t narrowed(int32_t value, int headroom);

}  // namespace thimble::recurrent
