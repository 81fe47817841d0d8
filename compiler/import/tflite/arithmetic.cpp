// Element-wise operators, conversions and reductions.

#include "compiler/import/tflite/layer.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/convert.h"
#include "compiler/ops/pointwise.h"

namespace thimble::tflite {
namespace {

template <typename Options>
Converter fused_binary(Binary::Kind kind) {
  return [kind](Layer& layer) {
    Binary op;
    op.kind = kind;
    op.clamp = to_clamp(layer.options<Options>().activation());
    layer.finish(op, {layer.input(0), layer.input(1)});
  };
}

// QUANTIZE and DEQUANTIZE. The importer later removes those at the model's edges.
void change_encoding(Layer& layer) {
  Builder& b = layer.builder();
  const TensorId x = layer.input(0);
  const TensorType from = b.type(x);
  const TensorType to = layer.output_type().with_shape(from.shape);
  if (!from.is_real() || !to.is_real()) {
    user_error("it turns {} into {}", to_string(from), to_string(to));
  }
  if (from == to) return layer.set_output(x);
  if (from.is_float() || to.is_float()) return layer.set_output(b.add(Convert{}, {x}, to));
  layer.set_output(b.add(Pointwise{}, {x}, to));
}

Converter reduction(Reduce::Kind kind) {
  return [kind](Layer& layer) {
    std::vector<int> axes;
    for (const int64_t axis : layer.integers(1, "axes")) {
      axes.push_back(normalize_axis(axis, layer.input_type(0).rank()));
    }
    layer.check_arithmetic(layer.input(0));
    layer.set_output(compose::reduce(layer.builder(), layer.input(0), kind, axes,
                                     layer.options<schema::ReduceOptions>().keep_axes(),
                                     layer.output_type()));
  };
}

}  // namespace

Converters arithmetic_converters() {
  using enum schema::Builtin;
  return {
      {ADD, fused_binary<schema::AddOptions>(Binary::Kind::Add)},
      {DEQUANTIZE, change_encoding},
      {MEAN, reduction(Reduce::Kind::Mean)},
      {QUANTIZE, change_encoding},
  };
}

}  // namespace thimble::tflite
