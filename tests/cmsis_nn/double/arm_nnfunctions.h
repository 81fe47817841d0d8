#pragma once

// A test double for the part of CMSIS-NN's API that Thimble calls. Each function refuses arguments
// that the library would refuse or get wrong, uses as much scratch, and computes its result
// plainly.

#include "arithmetic.h"
#include "convolutions.h"
#include "matrices.h"
#include "movement.h"
#include "softmax.h"

#undef REQUIRE
