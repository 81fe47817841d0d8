// The arithmetic is that of Gates in device/scalar/recurrent.h.

#include <bit>
#include <numeric>

#include "compiler/lower/recurrent/routines.h"
#include "compiler/ops/gru.h"
#include "compiler/ops/lstm.h"

namespace thimble {

using lanes::Lane;

SumScaling::SumScaling(const recurrent::Projection& from, const RowProducts& products,
                       int32_t zero_point)
    : saturates(products.largest_sum() > INT32_MAX >> from.shift) {
  // The multipliers take as much of the shift as they have room for.
  const int room = std::countl_zero(static_cast<uint32_t>(std::ranges::max(from.multipliers))) - 1;
  const int taken = saturates ? 1 : std::min(from.shift + 1, room);
  shift = from.shift + 1 - taken;
  for (auto row = from.weights.begin(); const int32_t multiplier : from.multipliers) {
    multipliers.push_back(multiplier << taken);
    const int32_t excess = zero_point * std::accumulate(row, row + from.depth, 0);
    if (zero_point != 0) corrections.push_back(-excess << (saturates ? 0 : shift));
    row += from.depth;
  }
}

Lane SumScaling::apply(lanes::Lanes& code, Lane sum, const Later& correction,
                       const Later& multiplier, const Later& addend) const {
  using enum lanes::Operation;
  const Lane corrected = corrections.empty() ? 0 : correction();
  sum = saturates ? code(ShiftLeftSaturating, code(Add, sum, corrected), shift)
                  : code(Affine, sum, 1 << shift, corrected);
  const Lane factor = multiplier();
  return code(RoundedTopAdd, sum, factor, addend());
}

WrittenCell write_cell(const Layer& layer, InstructionSet set,
                       const std::array<CellSide, 2>& sides) {
  using enum lanes::Operation;
  enum Argument : uint8_t { kFromX, kFromH, kConstants, kState, kOutput, kMemory, kTable };
  const auto* lstm = layer.node.as<Lstm>();
  const TensorType& y = layer.output();
  const int64_t hidden = y.shape[2];
  const int64_t gates = lstm ? Lstm::kGates : Gru::kGates;
  const int headroom = recurrent::headroom(layer.input(1));
  const auto to_output =
      recurrent::Rescale::from(recurrent::state_scale(0, layer.input(1)) / y.scale());

  // The constants are some gates of these vectors. Only a GRU's third gate keeps its biases apart.
  std::vector<int32_t> bias = sides[0].bias;
  for (int64_t row = 0; row < 2 * hidden; ++row) bias[row] += sides[1].bias[row];
  std::vector<const int32_t*> fields;
  const auto keep = [&](const std::vector<int32_t>& rows) {
    for (size_t row = 0; row < rows.size(); row += hidden) fields.push_back(&rows[row]);
  };
  keep(bias);
  for (const CellSide& side : sides) {
    keep(side.scaling.multipliers);
    keep(side.scaling.corrections);
  }
  if (!lstm) fields.push_back(&sides[1].bias[2 * hidden]);
  const int64_t count = std::ssize(fields);
  std::vector<int32_t> constants(round_up(hidden, kRowGroup) * count);
  for (int64_t at = 0; at < hidden * count; ++at)
    constants[place_in_cell(set, count, at % count, at / count)] = fields[at % count][at / count];

  const lanes::Stream sums{.dtype = DType::Int32, .fields = gates};
  const lanes::LoopShape shape{"Cell",
                               {sums,
                                sums,
                                {.dtype = DType::Int32, .fields = count},
                                {DType::Int16},
                                {y.dtype},
                                {DType::Int32}},
                               1,
                               hidden};
  const Routine routine = write_loop(layer, set, shape, [&](lanes::Lanes& code) {
    const auto constant = [&](const std::vector<int32_t>& rows, int index) {
      const int64_t field = std::ranges::find(fields, &rows[index * hidden]) - fields.begin();
      return code.load(kConstants, place_in_cell(set, count, field, 0));
    };
    const auto add_side = [&](int side, int index, const SumScaling::Later& addend) {
      const SumScaling& scaling = sides[side].scaling;
      return scaling.apply(
          code, code.load(kFromX + side, place_in_cell(set, gates, index, 0)),
          [&] { return constant(scaling.corrections, index); },
          [&] { return constant(scaling.multipliers, index); }, addend);
    };
    const auto from_x = [&](int index) {
      return add_side(0, index, [&] { return constant(bias, index); });
    };
    const auto gate = [&](int index) {
      return add_side(1, index, [partial = from_x(index)] { return partial; });
    };
    // Helium's integer unit is the busier, so its multiplier takes some of the shifts.
    const auto shifted = [&](Lane x, int bits) { return code(Multiply, x, 1 << bits); };
    const auto signed_tanh = [&](Lane absolute, Lane sign) {
      const Lane magnitude = code(Minimum, absolute, 6 * recurrent::kOne);
      const Lane fraction = code(LowBits, magnitude, 9);
      const Lane entry = code.look_up(kTable, DType::Int32, code(ShiftRight, magnitude, 9));
      const Lane rise = code(MultiplyLow, fraction, entry);
      const Lane start = code(HighHalf, entry);
      return code(WithSignOf,
                  set == InstructionSet::Helium
                      ? code(Add, code(MultiplyHigh, rise, 1 << 22), start)
                      : code(ShiftRightRounding, rise, 9, start),
                  sign);
    };
    const auto tanh = [&](Lane x) { return signed_tanh(code(Absolute, x), x); };
    // sigmoid(2 * half), times 2^30.
    const auto share = [&](Lane half) {
      return shifted(code(Add, tanh(half), recurrent::kOne), 14);
    };
    // The value is below 2^29.
    const auto add_share = [&](Lane sum, Lane of, Lane value) {
      return code(RoundedTopAdd, of, shifted(value, 2), sum);
    };
    Lane h = 0;
    if (lstm) {
      const Lane input = share(gate(0));
      Lane c = add_share(0, input, tanh(gate(2)));
      const Lane forget = share(gate(1));
      c = add_share(c, forget, code.load(kMemory));
      const Lane magnitude = code(Minimum, code(Absolute, c), lstm->cell_limit());
      code.store(kMemory, code(WithSignOf, magnitude, c));
      c = signed_tanh(magnitude, c);
      h = add_share(0, share(gate(3)), c);
    } else {
      const Lane reset = share(gate(0));
      Lane candidate = add_side(1, 2, [&] { return constant(sides[1].bias, 2); });
      candidate = code(MultiplyHigh, reset, shifted(candidate, 1));
      candidate = tanh(code(Add, candidate, from_x(2)));
      const Lane update = share(gate(1));
      h = add_share(candidate, update,
                    code(Subtract, shifted(code.load(kState), headroom), candidate));
    }
    h = code(Saturate16, code(ShiftRightRounding, h, headroom));
    code.store(kState, h);
    code.finish(kOutput, h, -INT16_MIN, {to_output.multiplier, to_output.shift}, y.zero_point(),
                lanes::whole_range(y.dtype));
  });
  return {routine, table(constants)};
}

}  // namespace thimble
