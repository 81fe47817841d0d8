#pragma once

// ONNX's protobuf classes.

#define ONNX_API  // their generated header expects this from a configuration header
#include <onnx/onnx-ml.pb.h>
