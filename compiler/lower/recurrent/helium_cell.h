#pragma once

#include "compiler/lower/kernel.h"
#include "compiler/ops/support/recurrent.h"

namespace thimble {

// An LSTM's cell, or that of a GRU whose reset gate comes after the product.
struct CellShape {
  int64_t gates = 0;
  int64_t hidden = 0;
  int64_t stride = 0;
  int headroom = 0;
  int32_t limit = 0;  // of an LSTM's c
  TensorType output;
  recurrent::Rescale to_output;
};

// An Update of device/scalar/recurrent.h, four units at a time.
Routine helium_cell(const CellShape& cell);

}  // namespace thimble
