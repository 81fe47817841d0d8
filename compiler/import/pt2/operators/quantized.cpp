// Programs that PT2E has quantized. An activation's codes never appear in the graph: `quantize`
// gives the real values that they stand for, marked with their parameters, and `dequantize` passes
// those on. Weights become quantized constants.

#include <algorithm>
#include <cmath>

#include "compiler/import/pt2/converters.h"
#include "compiler/ops/fake_quantize.h"

namespace thimble::pt2 {
namespace {

// A call's parameters, with unsigned codes moved to the signed type that holds them.
struct CodeFormat {
  DType dtype = DType::Int8;
  int64_t shift = 0;  // added to the source's codes
  int64_t lowest = 0;
  int64_t highest = 0;
  std::vector<float> scales;
  Integers zero_points;
  int axis = 0;

  bool one_zero_point() const {
    return std::ranges::count(zero_points, zero_points[0]) == std::ssize(zero_points);
  }
  Quantization quantization() const { return {scales, static_cast<int32_t>(zero_points[0]), axis}; }
};

std::vector<float> parameter_values(Call& c, std::string_view name) {
  if (!c.is_tensor(name)) return {c.scalar(name)};
  const std::optional<Array> known = c.builder().value(c.tensor(name));
  if (!known) c.refuse(name, "dynamic quantization is not supported. Quantize statically");
  const Array values = to_float(*known);
  return {values.values<float>().begin(), values.values<float>().end()};
}

CodeFormat read_format(Call& c, const Shape& shape) {
  c.accept({"dtype", "out_dtype"});  // quant_min and quant_max say more
  CodeFormat format{.lowest = c.integer("quant_min"), .highest = c.integer("quant_max")};
  if (format.lowest > format.highest || format.lowest < INT32_MIN || format.highest > INT32_MAX) {
    c.refuse("quant_max", "codes have at most 32 bits");
  }
  const int64_t span =
      format.lowest < 0 ? 2 * std::max(-format.lowest, format.highest + 1) : format.highest + 1;
  format.dtype = span <= 1 << 8 ? DType::Int8 : span <= 1 << 16 ? DType::Int16 : DType::Int32;
  const bool is_unsigned = c.integer("dtype", 0) == static_cast<int>(ScalarType::UInt8) ||
                           format.highest > highest_value(format.dtype);
  format.shift = is_unsigned && format.dtype != DType::Int32 ? lowest_value(format.dtype) : 0;
  format.lowest += format.shift;
  format.highest += format.shift;

  const std::string_view scale_name = c.has("scales") ? "scales" : "scale";
  const std::string_view zero_name = c.has("zero_points") ? "zero_points" : "zero_point";
  format.scales = parameter_values(c, scale_name);
  for (const float zero : c.has(zero_name) ? parameter_values(c, zero_name)
                                           : std::vector<float>(format.scales.size())) {
    format.zero_points.push_back(saturated(zero) + format.shift);
    if (format.zero_points.back() < lowest_value(format.dtype) ||
        format.zero_points.back() > highest_value(format.dtype)) {
      c.refuse(zero_name, "it lies outside the codes");
    }
  }
  if (c.has("axis")) format.axis = normalize_axis(c.integer("axis"), shape.size());
  const int64_t channels = c.has("axis") ? shape[format.axis] : 1;
  if (channels == 0 || std::ssize(format.scales) != channels ||
      std::ssize(format.zero_points) != channels ||
      !std::ranges::all_of(format.scales, [](float s) { return std::isfinite(s) && s > 0; })) {
    c.refuse(scale_name, "it should hold one positive number, or one for each channel");
  }
  if (channels == 1) format.axis = 0;
  return format;
}

// Calls visit(element, channel).
template <typename Visit>
void for_each_channel(const Shape& shape, const CodeFormat& format, const Visit& visit) {
  const int64_t run = shape.empty() ? 1 : contiguous_strides(shape)[format.axis];
  const int64_t count = element_count(shape);
  for (int64_t i = 0; i < count; ++i) visit(i, i / run % std::ssize(format.scales));
}

// Floats, if the channels do not agree on a zero point.
Array quantized_constant(const Shape& shape, Integers codes, const CodeFormat& format) {
  for (int64_t& code : codes)
    code = std::clamp(code, lowest_value(format.dtype), highest_value(format.dtype));
  if (format.one_zero_point())
    return Array::from_integers({format.dtype, shape, format.quantization()}, codes);
  std::vector<float> reals(codes.size());
  for_each_channel(shape, format, [&](int64_t i, int64_t channel) {
    reals[i] = format.scales[channel] * static_cast<float>(codes[i] - format.zero_points[channel]);
  });
  return Array::from_floats(shape, reals);
}

TensorId marked(Call& c, TensorId x, const CodeFormat& format) {
  Builder& b = c.builder();
  if (const std::optional<Array> known = b.value(x)) {
    const Array reals = to_float(*known);
    const std::span<const float> values = reals.values<float>();
    Integers codes(values.size());
    for_each_channel(reals.shape(), format, [&](int64_t i, int64_t channel) {
      const int64_t steps = saturated(std::nearbyint(values[i] * (1 / format.scales[channel])));
      codes[i] = std::clamp(steps + format.zero_points[channel], format.lowest, format.highest);
    });
    return b.constant(quantized_constant(reals.shape(), codes, format));
  }
  if (format.dtype == DType::Int16 && format.zero_points[0] != 0) {
    c.refuse("zero_point", "16-bit activations must be symmetric");
  }
  FakeQuantize op;
  op.dtype = format.dtype;
  op.quantization = format.quantization();
  op.lowest = static_cast<int32_t>(format.lowest);
  op.highest = static_cast<int32_t>(format.highest);
  return b.add(op, {x});
}

Results quantize_values(Call& c) {
  const TensorId x = c.operand(c.first(), DType::Float32);
  return marked(c, x, read_format(c, c.builder().shape(x)));
}

Results dequantize_codes(Call& c) {
  Builder& b = c.builder();
  const TensorId x = c.self();
  const CodeFormat format = read_format(c, b.shape(x));
  const std::optional<Array> known = b.value(x);
  if (known && !known->type().is_real()) {
    Integers codes = known->integers();
    for (int64_t& code : codes) code += format.shift;
    return b.constant(quantized_constant(known->shape(), codes, format));
  }
  if (!b.type(x).is_real()) user_error("it dequantizes integers that the model computes");
  const Node* producer = producer_of(b, x);
  const auto* mark = producer == nullptr ? nullptr : producer->as<FakeQuantize>();
  if (mark == nullptr)
    return marked(c, x, format);  // a constant, the model's input or a view of codes
  if (mark->quantization != format.quantization()) {
    c.refuse("scale", "its input was quantized with another scale or zero point");
  }
  return x;
}

}  // namespace

Converters quantized_converters() {
  return {
      {"fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask "
       "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask "
       "quantized_decomposed.quantize_per_channel quantized_decomposed.quantize_per_tensor",
       quantize_values},
      {"quantized_decomposed.dequantize_per_channel quantized_decomposed.dequantize_per_tensor",
       dequantize_codes},
  };
}

}  // namespace thimble::pt2
