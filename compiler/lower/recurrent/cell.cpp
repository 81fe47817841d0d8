// The arithmetic is that of Gates in device/scalar/recurrent.h.

#include <bit>
#include <numeric>

#include "compiler/lower/recurrent/routines.h"
#include "compiler/ops/gru.h"
#include "compiler/ops/lstm.h"

namespace thimble {

using lanes::Lane;
using enum lanes::Operation;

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
  const Lane corrected = corrections.empty() ? 0 : correction();
  sum = saturates ? code(ShiftLeftSaturating, code(Add, sum, corrected), shift)
                  : code(Affine, sum, 1 << shift, corrected);
  const Lane factor = multiplier();
  return code(RoundedTopAdd, sum, factor, addend());
}

namespace {

class CellWriter {
 public:
  CellWriter(const Layer& layer, InstructionSet set, const std::array<CellSide, 2>& sides)
      : layer_(layer), set_(set), sides_(sides), bias_(sides[0].bias) {
    // Only a GRU's third gate keeps its biases apart. An LSTM has none for h.
    for (int64_t row = 0; row < 2 * hidden_; ++row) bias_[row] += sides[1].bias[row];
  }

  WrittenCell write() {
    const lanes::Stream sums{.dtype = DType::Int32, .fields = gates_};
    const lanes::Stream fields{.dtype = DType::Int32, .fields = field_count_};
    const lanes::Stream output{layer_.output().dtype};
    const lanes::LoopShape shape{
        "Cell", {sums, sums, fields, {DType::Int16}, output, {DType::Int32}}, 1, hidden_};
    const Routine routine =
        write_loop(layer_, set_, shape, [&](lanes::Lanes& code) { update(code); });
    std::vector<int32_t> constants(round_up(hidden_, kRowGroup) * field_count_);
    for (int64_t field = 0; field < field_count_; ++field) {
      for (int64_t unit = 0; unit < hidden_; ++unit)
        constants[place_in_cell(set_, field_count_, field, unit)] = fields_.at(field)[unit];
    }
    return {routine, table(constants)};
  }

 private:
  enum Argument : uint8_t { kFromX, kFromH, kConstants, kState, kOutput, kMemory, kTable };

  // They lie in the order in which they are first read, so that flash is read straight through.
  Lane constant(lanes::Lanes& code, const std::vector<int32_t>& rows, int gate) {
    const int32_t* const first = &rows[gate * hidden_];
    const int64_t field = std::ranges::find(fields_, first) - fields_.begin();
    if (field == std::ssize(fields_)) fields_.push_back(first);
    return code.load(kConstants, place_in_cell(set_, field_count_, field, 0));
  }

  // One side's part of a gate. It starts from the bias, if there is no `partial` sum.
  Lane add_side(lanes::Lanes& code, int side, int gate, std::optional<Lane> partial = {}) {
    const SumScaling& scaling = sides_[side].scaling;
    return scaling.apply(
        code, code.load(kFromX + side, place_in_cell(set_, gates_, gate, 0)),
        [&] { return constant(code, scaling.corrections, gate); },
        [&] { return constant(code, scaling.multipliers, gate); },
        [&] {
          return partial ? *partial : constant(code, side == 0 ? bias_ : sides_[1].bias, gate);
        });
  }

  void update(lanes::Lanes& code) {
    const auto gate = [&](int index) { return add_side(code, 1, index, add_side(code, 0, index)); };
    const TensorType& y = layer_.output();
    const int headroom = recurrent::headroom(layer_.input(1));
    const auto to_output =
        recurrent::Rescale::from(recurrent::state_scale(0, layer_.input(1)) / y.scale());
    // Helium's integer unit is the busier, so its multiplier takes some of the shifts.
    const auto shifted = [&](Lane x, int bits) { return code(Multiply, x, 1 << bits); };
    const auto signed_tanh = [&](Lane absolute, Lane sign) {
      const Lane magnitude = code(Minimum, absolute, 6 * recurrent::kOne);
      const Lane fraction = code(LowBits, magnitude, 9);
      const Lane entry = code.look_up(kTable, DType::Int32, code(ShiftRight, magnitude, 9));
      const Lane rise = code(MultiplyLow, fraction, entry);
      const Lane start = code(HighHalf, entry);
      return code(WithSignOf,
                  set_ == InstructionSet::Helium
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
    if (lstm_) {
      const Lane input = share(gate(0));
      Lane c = add_share(0, input, tanh(gate(2)));
      const Lane forget = share(gate(1));
      c = add_share(c, forget, code.load(kMemory));
      const Lane magnitude = code(Minimum, code(Absolute, c), lstm_->cell_limit());
      code.store(kMemory, code(WithSignOf, magnitude, c));
      c = signed_tanh(magnitude, c);
      h = add_share(0, share(gate(3)), c);
    } else {
      const Lane reset = share(gate(0));
      Lane candidate = add_side(code, 1, 2);
      candidate = code(MultiplyHigh, reset, shifted(candidate, 1));
      candidate = tanh(code(Add, candidate, add_side(code, 0, 2)));
      const Lane update = share(gate(1));
      h = add_share(candidate, update,
                    code(Subtract, shifted(code.load(kState), headroom), candidate));
    }
    h = code(Saturate16, code(ShiftRightRounding, h, headroom));
    code.store(kState, h);
    code.finish(kOutput, h, -INT16_MIN, {to_output.multiplier, to_output.shift}, y.zero_point(),
                lanes::whole_range(y.dtype));
  }

  const Layer& layer_;
  InstructionSet set_;
  const std::array<CellSide, 2>& sides_;
  std::vector<int32_t> bias_;
  const Lstm* lstm_ = layer_.node.as<Lstm>();
  int64_t hidden_ = layer_.output().shape[2];
  int64_t gates_ = lstm_ ? Lstm::kGates : Gru::kGates;
  // Of a unit's constants: four biases, and each side's multipliers and corrections.
  int64_t field_count_ =
      4 + 2 * gates_ +
      (std::ssize(sides_[0].scaling.corrections) + std::ssize(sides_[1].scaling.corrections)) /
          hidden_;
  std::vector<const int32_t*> fields_;
};

}  // namespace

WrittenCell write_cell(const Layer& layer, InstructionSet set,
                       const std::array<CellSide, 2>& sides) {
  return CellWriter(layer, set, sides).write();
}

}  // namespace thimble
