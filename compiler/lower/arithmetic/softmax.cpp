#include "compiler/ops/softmax.h"

#include "compiler/lower/arithmetic/broadcast.h"
#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

// Ends with the entry that serves all greater distances.
std::vector<int32_t> exponential_table(const Softmax::Scaling& scaling) {
  std::vector<int32_t> powers = scaling.exponentials;
  if (powers.size() < 256) powers.push_back(0);
  return powers;
}

Policy exponentials(const TensorType& input, const Softmax::Scaling& scaling) {
  if (input.dtype == DType::Int16) {
    return {"Exponentials16",
            {{"exp_ends", table(Softmax::exp_segments())},
             {"reciprocal_ends", table(Softmax::reciprocal_segments())},
             {"to_segments", multiplier_fields(scaling.to_segments)},
             {"sum_bits", scaling.sum_bits}},
            100};
  }
  const std::vector<int32_t> powers = exponential_table(scaling);
  return {"Exponentials8",
          {{"table", table(powers)}, {"last", powers.size() - 1}, {"sum_bits", scaling.sum_bits}},
          30};
}

Fields softmax_scale_fields(const Softmax::Scaling& scaling) {
  const bool power_of_two = scaling.output.mantissa == 1 << 30;
  return {{"mantissa", power_of_two ? 0 : scaling.output.mantissa},
          {"exponent", 31 - scaling.sum_bits + scaling.output.exponent - (power_of_two ? 1 : 0)}};
}

Policy portable_softmax_line(const Layer& layer) {
  const auto& op = layer.op<Softmax>();
  const TensorType& output = layer.output();
  const int64_t depth = output.shape.back();
  if (output.is_float()) {
    return {fmt::format("FloatSoftmax<{}>", op.log), {{"depth", depth}, {"beta", op.beta}}, 200};
  }
  const Softmax::Scaling scaling = op.scaling(layer.input(), output);
  const Policy powers = exponentials(layer.input(), scaling);
  if (!op.log) {
    return {powers.inside("Probabilities"),
            {{"depth", depth},
             {"powers", powers.fields},
             {"scale", softmax_scale_fields(scaling)},
             {"zero_point", output.zero_point()}},
            powers.cycles + 30};
  }
  return {powers.inside("LogProbabilities"),
          {{"depth", depth},
           {"powers", powers.fields},
           {"to_real", multiplier_fields(scaling.to_real)},
           {"cutoff", scaling.cutoff},
           {"scale", multiplier_fields({scaling.output.short_mantissa(), scaling.output.exponent})},
           {"zero_point", output.zero_point()}},
          powers.cycles + 90};
}

// 1, or 0 if one value of the mask serves a whole line.
int64_t mask_step(const Layer& layer) {
  return broadcast_strides(layer.input(1).shape, layer.input().shape).back();
}

// The loop over lines, masked or not, around a struct that computes one.
Kernel softmax_kernel(const Layer& layer, std::string header, const Policy& line) {
  const TensorType& output = layer.output();
  Kernel kernel{
      .header = std::move(header),
      .function = line.scope + "::softmax",
      .params_type = line.inside("scalar::Softmax"),
      .params = {{"lines", row_size(output) / output.shape.back()}, {"line", line.fields}},
      .cycles =
          for_each_element(output, line.cycles + 120 / static_cast<double>(output.shape.back()))};
  if (layer.node.inputs.size() > 1) {
    const Broadcast loops(output.shape, layer.input(1).shape, true);
    kernel.function = fmt::format("{}::masked_softmax<{}>", line.scope, loops.rank() > 1);
    kernel.params_type = line.inside("scalar::MaskedSoftmax");
    kernel.params = {{"walk", loops.walk(1)},
                     {"mask_line_stride", loops.inner().strides[1]},
                     {"mask_step", mask_step(layer)},
                     {"line", line.fields}};
    kernel.inputs = {0, 1};
  }
  return in_order(layer, kernel);
}

Lowering lower_portable_softmax(const Layer& layer) {
  return softmax_kernel(layer,
                        layer.output().is_float() ? "scalar/float_layers.h" : "scalar/softmax.h",
                        portable_softmax_line(layer));
}

// The three passes of lanes::Probabilities.
class SoftmaxPasses {
 public:
  SoftmaxPasses(const Layer& layer, const Softmax::Scaling& scaling, InstructionSet set)
      : input_(layer.input()),
        output_(layer.output()),
        scaling_(scaling),
        set_(set),
        masked_(layer.node.inputs.size() > 1),
        wide_(input_.dtype == DType::Int16),
        mask_{DType::Bool, !masked_ || mask_step(layer) != 0} {}

  lanes::Loop greatest() const {
    return write(2, 0, masked_ ? 32 : lanes::bits_of(input_.dtype), [&](lanes::Lanes& code) {
      code.load(kX, kInput);
      if (masked_) {
        // The highest 16-bit code where the mask is 1, and the lowest where it is 0.
        code.affine(kOther, code.load(kOther, kMask), 65535, -32768);
        code.compute(lanes::Operation::Minimum, kX, kX, kOther);
      }
      code.gather(lanes::Total::Greatest, kX);
    });
  }

  lanes::Loop sum_powers() const {
    return write(3, 2, 32, [&](lanes::Lanes& code) {
      const lanes::Temp power = exponential(code);
      code.store(kPowers, power);
      if (!wide_)
        code.compute(lanes::Operation::ShiftRightRounding, power, power, scaling_.sum_bits);
      code.gather(lanes::Total::Sum, power);
    });
  }

  lanes::Loop normalize() const {
    const lanes::LoopShape shape{{{DType::Int32}, {output_.dtype}}, 2, input_.shape.back(), true};
    return lanes::write_loop(set_, shape, [&](lanes::Lanes& code) {
      using enum lanes::Operation;
      code.load(kX, 0);
      code.compute(wide_ ? Multiply : MultiplyHigh, kX, kX, lanes::argument(2));
      code.compute(ShiftRightRounding, kX, kX, lanes::argument(3));
      code.plus(kX, kX, output_.zero_point());
      const CodeRange range = lanes::whole_range(output_.dtype);
      if (set_ != InstructionSet::Helium) return code.store(1, kX, 0, range);
      code.compute(Minimum, kX, kX, range.highest);
      code.store(1, kX);
    });
  }

 private:
  enum Argument : uint8_t { kInput, kMask, kPowers, kBias, kTable };
  static constexpr lanes::Temp kX{0};
  static constexpr lanes::Temp kOther{1};

  lanes::Loop write(int streams, int others, int lane_bits, const lanes::Body& body) const {
    lanes::LoopShape shape{
        {{input_.dtype}, mask_, {DType::Int32}}, others, input_.shape.back(), true, lane_bits};
    shape.streams.resize(streams);
    return lanes::write_loop(set_, shape, body);
  }

  lanes::Temp exponential(lanes::Lanes& code) const {
    using enum lanes::Operation;
    code.load(kX, kInput);
    const lanes::Temp kept{wide_ ? 4 : 1};
    const lanes::Operand mask = masked_ ? code.load(kept, kMask) : 1;
    code.compute(Add, kX, kX, lanes::argument(kBias));
    if (wide_) {
      code.rescale(kX, kX, 65535, scaling_.to_segments);
      code.plus(kX, kX, 65535);
    }
    code.compute(PositivePart, kX, kX);
    if (masked_) code.compute(Multiply, kX, kX, mask);
    if (!wide_) {
      code.look_up(kOther, kTable, DType::Int32, kX);
      return kOther;
    }
    code.interpolate(kX, kTable);
    if (masked_) code.compute(Multiply, kX, kX, mask);
    return kX;
  }

  const TensorType& input_;
  const TensorType& output_;
  const Softmax::Scaling& scaling_;
  InstructionSet set_;
  bool masked_;
  bool wide_;
  lanes::Stream mask_;
};

Lowering lower_tuned_softmax(const Layer& layer, InstructionSet set) {
  const TensorType& input = layer.input();
  const int64_t depth = input.shape.back();
  const bool wide = input.dtype == DType::Int16;
  if (layer.op<Softmax>().log) return Refusal{"takes no logarithm"};
  if (depth >= 4096) return Refusal{"needs lines of fewer than 4096 elements"};
  const Softmax::Scaling scaling = layer.op<Softmax>().scaling(input, layer.output());
  if (scaling.output.exponent < 1) return Refusal{"needs an output scale of at most 1"};

  Policy powers = exponentials(input, scaling);
  // Index 0 serves the elements that are masked, or too far below the greatest.
  std::vector<int32_t> rising{0};
  rising.insert(rising.end(), scaling.exponentials.rbegin(), scaling.exponentials.rend());
  // The routines have their own table.
  if (!wide) powers.fields.front().value = Expression{"nullptr"};
  const SoftmaxPasses passes(layer, scaling, set);
  const lanes::Loop greatest = passes.greatest();
  const lanes::Loop sum = passes.sum_powers();
  const lanes::Loop normalize = passes.normalize();
  Kernel kernel = softmax_kernel(
      layer, "lanes/lines.h",
      {powers.inside("Probabilities"),
       {{"depth", depth},
        {"powers", powers.fields},
        {"scale", softmax_scale_fields(scaling)},
        {"table", wide ? table(Softmax::exp_segments()) : table(rising)},
        {"top", rising.size() - 1},
        {"greatest", greatest.routine("greatest", "Greatest")},
        {"sum_powers", sum.routine("sum_powers", "SumPowers")},
        {"normalize", normalize.routine("normalize", "Normalize")}},
       (greatest.cycles() + sum.cycles() + normalize.cycles()) / static_cast<double>(depth),
       "lanes"});
  kernel.scratch_bytes = 4 * depth;
  return kernel;
}

}  // namespace

KernelList softmax_kernels() {
  return with_tuned({.name = "scalar.softmax",
                     .ops = {"softmax"},
                     .accepts = "softmax or its logarithm, with any mask; int8, int16 or float",
                     .lower = lower_portable_softmax,
                     .takes_float = true},
                    "softmax with any mask; int8 or int16; lines of fewer than 4096",
                    lower_tuned_softmax);
}

}  // namespace thimble::arithmetic
