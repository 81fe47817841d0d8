// Operators that move elements without changing them.

#include "compiler/import/tflite/layer.h"

namespace thimble::tflite {
namespace {

void reshape(Layer& layer) {
  layer.set_output(layer.builder().reshape(layer.input(0), layer.output_type().shape));
}

}  // namespace

Converters movement_converters() {
  using enum schema::Builtin;
  return {
      {RESHAPE, reshape},
  };
}

}  // namespace thimble::tflite
