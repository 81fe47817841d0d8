#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/floats/lowerings.h"
#include "compiler/ops/cast.h"

namespace thimble::arithmetic {
namespace {

Kernel conversion_kernel(const Layer& layer, std::string function, std::string params_type,
                         Fields params, const Operations& each) {
  Kernel kernel{"scalar/convert.h", std::move(function), std::move(params_type), std::move(params)};
  kernel.cycles = for_each_output(layer, each);
  return in_order(layer, kernel);
}

Lowering lower_float_conversion(const Layer& layer) {
  const bool to_float = layer.output().is_float();
  const TensorType& other = to_float ? layer.input() : layer.output();
  const bool codes = other.is_quantized();
  const std::string function = fmt::format("scalar::{}<{}>",
                                           to_float ? "dequantize"
                                           : codes  ? "quantize"
                                                    : "from_float",
                                           c_type(other.dtype));
  return conversion_kernel(layer, function, "scalar::FloatConversion",
                           {{"row_size", row_size(layer.output())},
                            {"scale", codes ? other.scale() : 1.0F},
                            {"zero_point", zero_point_or_zero(other)}},
                           to_float ? cost::kDequantized : cost::kQuantized);
}

Lowering lower_conversion(const Layer& layer) {
  const TensorType& from = layer.input();
  const TensorType& to = layer.output();
  if (from.is_float() || to.is_float()) return lower_float_conversion(layer);
  const Cast::Rescale by = Cast::rescale(from, to);
  return conversion_kernel(
      layer, fmt::format("scalar::rescale<{}, {}>", c_type(from.dtype), c_type(to.dtype)),
      "scalar::Rescale",
      {{"row_size", row_size(layer.output())},
       {"input_zero_point", by.input_zero},
       {"mantissa", by.mantissa},
       {"rounding", by.rounding},
       {"shift", by.shift},
       {"output_zero_point", by.output_zero},
       {"lowest", lowest_value(to.dtype)},
       {"highest", highest_value(to.dtype)}},
      cost::kRescaledCode);
}

Lowering lower_tuned_rescale(const Layer& layer, InstructionSet set) {
  const TensorType& from = layer.input();
  const TensorType& to = layer.output();
  if (from.is_float() || to.is_float()) return convert_in_vectors(layer);
  if (!from.is_quantized() || from.elements() == 0) return Refusal{"needs int8 or int16 codes"};
  // The top word of (magnitude << 15) * mantissa has lost only bits that the rest of the shift
  // drops.
  const Cast::Rescale by = Cast::rescale(from, to);
  const int rest = by.shift - 17;
  if (rest < 1 || rest > 30) return Refusal{"needs a ratio of scales between 2^-17 and 2^13"};
  const auto body = [&](Lanes& code) {
    const Lane x = code(Add, code.load(0), -by.input_zero);
    const Lane top =
        code(TopAdd, code(ShiftLeft, code(Absolute, x), 15), by.mantissa, 1 << (rest - 1));
    const Lane y = code(WithSignOf, code(ShiftRight, top, rest), x);
    code.clamp_and_store(1, code(Add, y, by.output_zero), lanes::whole_range(to.dtype));
  };
  return unary_kernel(layer, set, {.streams = {{from.dtype}, {to.dtype}}}, null_pointer(), body);
}

}  // namespace

KernelList convert_kernels() {
  return with_tuned("convert", {"cast", "convert"}, "any two types", lower_conversion,
                    "between int8 and int16 codes", lower_tuned_rescale,
                    "between float and int8 or int16 codes");
}

}  // namespace thimble::arithmetic
