#pragma once

#include "compiler/lower/kernel.h"

namespace thimble {

// Calls into the user's own CMSIS-NN, for --kernels cmsis-nn.
KernelList cmsis_nn_kernels();

}  // namespace thimble
