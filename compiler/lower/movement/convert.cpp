#include "compiler/lower/elementwise.h"
#include "compiler/lower/movement/constants.h"
#include "compiler/lower/movement/lowerings.h"
#include "compiler/ops/cast.h"

namespace thimble::movement {
namespace {

Kernel conversion_kernel(const Layer& layer, std::string function, std::string params_type,
                         Fields params, double cycles_per_element) {
  return {
      .header = "scalar/convert.h",
      .function = std::move(function),
      .params_type = std::move(params_type),
      .params = std::move(params),
      .rows = RowMode::Output,
      .rows_per_pass = 1,
      .in_place = true,
      .cycles = cycles_per_element * static_cast<double>(layer.output().elements()),
      .cycles_per_call = 40,
  };
}

Lowering lower_float_conversion(const Layer& layer) {
  const bool to_float = layer.output().is_float();
  const TensorType& other = to_float ? layer.input() : layer.output();
  const bool codes = other.is_quantized();
  const std::string function =
      to_float ? fmt::format("scalar::dequantize<{}>", c_type(other.dtype))
               : fmt::format("scalar::quantize<{}, {}>", c_type(other.dtype), codes);
  return conversion_kernel(layer, function, "scalar::FloatConversion",
                           {{"row_size", row_size(layer.output())},
                            {"scale", codes ? other.scale() : 1.0F},
                            {"zero_point", codes ? other.zero_point() : 0},
                            {"lowest", lowest_value(other.dtype)},
                            {"highest", highest_value(other.dtype)}},
                           to_float ? 10 : 45);
}

// Both routines take the high word of (magnitude << 16) * mantissa, which has dropped only bits
// that the rounding shift would not see.
constexpr int kRescalePreshift = 16;

// r0 input, r1 output, r2 count, r3 input zero point, r4 mantissa, r5 and r6 temporaries,
// r7 rounding, ip output zero point.
std::string dsp_rescale(const Cast::Rescale& by, bool wide_input, bool wide_output) {
  const int shift = by.shift - kRescalePreshift;
  Assembly a;
  a("push {{r4-r7, lr}}");
  load_constant(a, "r3", by.input_zero);
  load_constant(a, "r4", by.mantissa);
  load_constant(a, "r7", int64_t{1} << (shift - 1));
  load_constant(a, "ip", by.output_zero);
  const int loop = a.here();
  a("ldrs{} r5, [r0], #{}", wide_input ? 'h' : 'b', wide_input ? 2 : 1);
  a("subs r5, r5, r3");
  a("it mi");
  a("rsbmi r5, r5, #0");
  a("lsl.w r5, r5, #{}", kRescalePreshift);
  a("umull r6, r5, r5, r4");
  a("add r5, r7");
  a("ite mi");
  a("submi r5, ip, r5, lsr #{}", shift);
  a("addpl r5, ip, r5, lsr #{}", shift);
  a("ssat r5, #{}, r5", wide_output ? 16 : 8);
  a("str{} r5, [r1], #{}", wide_output ? 'h' : 'b', wide_output ? 2 : 1);
  a("subs r2, #1");
  a("bne {}b", loop);
  a("pop {{r4-r7, pc}}");
  return a.text();
}

// r0 input, r1 output, r2 count, r3 input zero point, r4 shift, ip output zero point;
// q0 centred input, q1 result, q2 mantissa.
std::string helium_rescale(const Cast::Rescale& by, bool wide_input, bool wide_output) {
  Assembly a;
  a("push {{r4, lr}}");
  load_constant(a, "r3", by.mantissa);
  a("vdup.32 q2, r3");
  load_constant(a, "r3", by.input_zero);
  load_constant(a, "r4", kRescalePreshift - by.shift);
  load_constant(a, "ip", by.output_zero);
  a("dlstp.32 lr, r2");
  const int loop = a.here();
  a("vldr{}.s32 q0, [r0], #{}", wide_input ? 'h' : 'b', wide_input ? 8 : 4);
  a("vsub.i32 q0, q0, r3");
  a("vabs.s32 q1, q0");
  a("vshl.i32 q1, q1, #{}", kRescalePreshift);
  a("vmulh.u32 q1, q1, q2");
  a("vrshl.u32 q1, r4");
  a("vpt.s32 lt, q0, zr");
  a("vnegt.s32 q1, q1");
  a("vadd.i32 q1, q1, ip");
  // A saturating shift to the top of the lane, and back.
  a("vqshl.s32 q1, q1, #{}", wide_output ? 16 : 24);
  a("vshr.s32 q1, q1, #{}", wide_output ? 16 : 24);
  a("vstr{}.32 q1, [r1], #{}", wide_output ? 'h' : 'b', wide_output ? 8 : 4);
  a("letp lr, {}b", loop);
  a("pop {{r4, pc}}");
  return a.text();
}

}  // namespace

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
      55);
}

Lowering lower_tuned_rescale(const Layer& layer, InstructionSet set) {
  const TensorType& from = layer.input();
  const TensorType& to = layer.output();
  const auto has_codes = [](const TensorType& type) {
    return type.is_quantized() && byte_size(type.dtype) <= 2 && type.elements() > 0;
  };
  if (!has_codes(from) || !has_codes(to)) return Refusal{"needs int8 or int16 codes on both sides"};
  const Cast::Rescale by = Cast::rescale(from, to);
  if (by.shift <= kRescalePreshift || by.shift >= kRescalePreshift + 32) {
    return Refusal{"needs a ratio of scales between 2^-17 and 2^14"};
  }
  const bool helium = set == InstructionSet::Helium;
  const std::string body = (helium ? helium_rescale : dsp_rescale)(by, from.dtype == DType::Int16,
                                                                   to.dtype == DType::Int16);
  return conversion_kernel(layer, "scalar::tuned_rescale", "scalar::TunedRescale",
                           {{"routine", Routine{"rescale", "scalar::Elements", body}},
                            {"row_size", row_size(layer.output())}},
                           helium ? 5 : 17);
}

}  // namespace thimble::movement
