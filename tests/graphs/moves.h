#pragma once

#include <span>
#include <vector>

#include "compiler/ops/support/builder.h"
#include "tests/support/random.h"

namespace thimble::testing {

// What one step of a recipe works with.
struct Workshop {
  Builder& b;
  Random& random;
  const std::vector<TensorId>& reals;  // every result so far
  std::vector<TensorId>& outputs;      // for results that no step can go on from
  unsigned samples = 0b1111;           // those that reach this block, a bit each
  int depth = 0;                       // of blocks
};

// Adds layers after a real tensor, and returns a real tensor. It may raise a UserError for a tensor
// that does not suit it.
using Move = TensorId (*)(Workshop&, TensorId);

// Between them they use every operator. Common layers are listed more than once.
std::span<const Move> all_moves();
// Those of an ordinary CNN, whose chains can be streamed.
std::span<const Move> image_moves();

// The name of the layers that are to stay in float.
inline constexpr const char* kFloatLayer = "in_float";

// One with parameters of its own, between conversions from and to float.
TensorId quantized_layer(Workshop& w, TensorId x);

// The root or logarithm of a sum of squares.
TensorId power(Workshop& w, TensorId x);

// Dilated causal convolutions, of which only the end is read.
TensorId last_steps(Workshop& w, TensorId x);
// ShuffleNet's blocks: a concatenation, a shuffle of its channels, and a split.
TensorId shuffle_channels(Workshop& w, TensorId x);
// A sort, a running sum, an angle, a suppression, trees, a 3-D window or the audio front end.
TensorId selection(Workshop& w, TensorId x);

// A Fourier transform of all its elements, and what a front end or an enhancer makes of that.
TensorId front_end(Workshop& w, TensorId x);

// A rotary embedding; one token's attention over a cache; a table that is looked up and multiplied.
TensorId rotate_pairs(Workshop& w, TensorId x);
TensorId decode_step(Workshop& w, TensorId x);
TensorId attend_to_all(Workshop& w, TensorId x);
TensorId tied_table(Workshop& w, TensorId x);

// 1, primes, and either side of each tile's width.
int64_t awkward_channels(Random& random);

}  // namespace thimble::testing
