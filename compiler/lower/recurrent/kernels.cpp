// LSTM and GRU layers, as loops over their steps.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <limits>

#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/lower/elementwise.h"
#include "compiler/lower/footprint.h"
#include "compiler/lower/matrix/floats/product.h"
#include "compiler/lower/recurrent/routines.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/gru.h"
#include "compiler/ops/lstm.h"
#include "compiler/ops/support/recurrent.h"

namespace thimble {
namespace {

// The operands of either operator.
struct RecurrentLayer {
  explicit RecurrentLayer(const Layer& lowered)
      : layer(lowered),
        lstm(lowered.node.as<Lstm>()),
        gru(lowered.node.as<Gru>()),
        states(lstm ? Lstm::kStates : Gru::kStates),
        gates(lstm ? Lstm::kGates : Gru::kGates),
        n(recurrent::sizes(lowered.graph.types(lowered.node.inputs))) {}

  bool reverse() const { return lstm ? lstm->reverse : gru->reverse; }
  bool resets_early() const { return gru && !gru->reset_after; }
  bool multiplies_codes() const {
    return !resets_early() && recurrent::multiplies_codes(layer.input(0), layer.input(1));
  }
  // An LSTM reads h only to multiply it.
  bool loads_h() const { return gru || !multiplies_codes(); }
  // `side` is 0 for x and 1 for h. An LSTM's one bias counts as that of x.
  Array weights(size_t side) const { return to_float(layer.constant(states + 1 + side).value()); }
  std::optional<Array> bias(size_t side) const {
    if (lstm && side == 1) return std::nullopt;
    return to_float(layer.constant(states + 3 + side).value());
  }
  std::vector<int> passed_inputs() const { return lstm ? std::vector{0, 1, 2} : std::vector{0, 1}; }

  const Layer& layer;
  const Lstm* lstm;
  const Gru* gru;
  size_t states;
  int64_t gates;
  recurrent::Sizes n;
};

Array interpolation_table() {
  const std::vector<int16_t> points = recurrent::tanh_points();
  std::vector<int32_t> entries;
  for (size_t i = 0; i + 1 < points.size(); ++i) {
    const auto value = static_cast<uint32_t>(recurrent::kOne + points[i]);
    entries.push_back(static_cast<int32_t>(value << 16) + points[i + 1] - points[i]);
  }
  return table(entries);
}

class RecurrentLowering : RecurrentLayer {
 public:
  RecurrentLowering(const Layer& lowered, InstructionSet set)
      : RecurrentLayer(lowered),
        set_(set),
        stride_(set == InstructionSet::Portable ? n.hidden : round_up(n.hidden, kRowGroup)),
        from_x_(projection(0, layer.input().scale())),
        from_h_(projection(1, multiplies_codes() ? layer.input(1).scale() : state_scale(0))) {}

  Lowering lower() {
    if (layer.input().dtype == DType::Int16 && layer.input().zero_point() != 0)
      return Refusal{"needs a zero point of 0 at 16 bits"};
    const auto [cell_type, cell_params] = cell();
    const Fields params{
        {"steps", n.steps},
        {"batch", n.batch},
        {"inputs", n.input},
        {"hidden", n.hidden},
        {"stride", stride_},
        {"reverse", reverse()},
        {"multiplies_codes", multiplies_codes()},
        {"loads_h", loads_h()},
        {"x_zero_point", layer.input().zero_point()},
        {"h_zero_point", layer.input(1).zero_point()},
        {"from_x", packed(from_x_, 0, gates)},
        {"from_h", packed(from_h_, 0, resets_early() ? 2 : gates)},
        {"x_bias", has_written_cell() ? null_pointer() : biases(from_x_, 0, gates)},
        {"h_bias", lstm || has_written_cell() ? null_pointer() : biases(from_h_, 0, gates)},
        {"cell", cell_params},
        {"h_first", loading(0)},
        {"h_last", storing(0)},
        {"c_first", loading(1)},
        {"c_last", storing(1)}};
    const std::string type = fmt::format(
        "scalar::recurrent::Layer<thimble::{}, thimble::{}, thimble::{}>", projection_type(),
        cell_type,
        converts_in_lanes() ? "lanes::RoutineConversion" : "scalar::recurrent::Conversion");
    const int64_t widened = (takes_bytes(from_x_) ? 0 : n.input) +
                            (multiplies_codes() && !takes_bytes(from_h_) ? n.hidden : 0);
    std::vector<std::string_view> operands;
    for (size_t i = 0; i <= states; ++i) operands.push_back(c_type(layer.input(i).dtype));
    for (size_t i = 0; i <= states; ++i) operands.push_back(c_type(layer.output(i).dtype));
    Kernel kernel{
        .header = set_ == InstructionSet::Portable ? "scalar/recurrent.h" : "lanes/recurrent.h",
        .function = fmt::format("scalar::recurrent::{}<thimble::{}, {}>", layer.node.op->name(),
                                type, fmt::join(operands, ", ")),
        .params_type = type,
        .params = params,
        .inputs = passed_inputs(),
        .scratch_bytes = 4 * (2 * gates + 1) * stride_ +
                         2 * (round_up(n.hidden, 8) +
                              round_up(std::max(n.input, multiplies_codes() ? n.hidden : 0), 8)),
        .cycles = cycles_ + cycles_of(layer, runs_, cost::kStep) +
                  cycles_of(layer, runs_ * widened, cost::kWidened)};
    // Each step goes through all of the weights and the code again.
    const machine::Flash& flash = layer.target.chip.flash;
    const auto bytes = static_cast<double>(own_flash_bytes(kernel));
    kernel.stalls = static_cast<double>(runs_ - 1) * flash.evicted(bytes) * flash.reading(bytes);
    return kernel;
  }

 private:
  double state_scale(size_t state) const { return recurrent::state_scale(state, layer.input(1)); }

  recurrent::Projection projection(size_t side, double vector_scale) const {
    const std::optional<Array> offsets = bias(side);
    return {weights(side), offsets ? offsets->values<float>() : std::span<const float>(),
            vector_scale, n.hidden};
  }

  bool has_written_cell() const { return set_ != InstructionSet::Portable && !resets_early(); }

  // The entries of gates [first, end), `width` to a row, in the order in which the cell takes them.
  // Each gate is padded to the stride.
  template <typename T>
  std::vector<T> padded(const std::vector<T>& values, int64_t first, int64_t end,
                        int64_t width = 1) const {
    std::vector<T> result((end - first) * stride_ * width);
    for (int64_t row = first * n.hidden; row < end * n.hidden; ++row) {
      const int64_t gate = row / n.hidden - first, unit = row % n.hidden;
      const int64_t place =
          has_written_cell() ? place_in_cell(set_, gates, gate, unit) : gate * stride_ + unit;
      std::copy_n(&values[row * width], width, &result[place * width]);
    }
    return result;
  }

  Value biases(const recurrent::Projection& from, int64_t first, int64_t end) const {
    return table(padded(from.bias, first, end));
  }

  std::string projection_type() const {
    if (set_ == InstructionSet::Portable) return "scalar::recurrent::Projection";
    return fmt::format("lanes::{}<{}>", has_written_cell() ? "PlainSums" : "Projection",
                       set_ == InstructionSet::Helium);
  }

  // The int8 tensor whose codes the projection multiplies, if any.
  const TensorType* bytes_of(const recurrent::Projection& from) const {
    const TensorType& type = layer.input(&from == &from_x_ ? 0 : 1);
    return type.dtype == DType::Int8 && (&from == &from_x_ || multiplies_codes()) ? &type : nullptr;
  }
  bool takes_bytes(const recurrent::Projection& from) const {
    return set_ == InstructionSet::Helium && bytes_of(from) != nullptr;
  }

  RowProducts products(const recurrent::Projection& from, std::span<const int8_t> codes) const {
    return {codes, from.depth, takes_bytes(from) ? DType::Int8 : DType::Int16, runs_,
            bytes_of(from) ? UINT8_MAX : -INT16_MIN};
  }

  SumScaling scaling_of(const recurrent::Projection& from) const {
    return {from, products(from, from.weights),
            takes_bytes(from) ? bytes_of(from)->zero_point() : 0};
  }

  // A lanes::RescaleSums.
  Routine rescaling(const SumScaling& scaling, int64_t rows) const {
    const lanes::LoopShape shape{
        "RescaleSums", std::vector<lanes::Stream>(4, {DType::Int32}), 0, rows, 0, 32, rows * runs_};
    return write_loop(layer, set_, shape, [&](lanes::Lanes& code) {
      code.store(3, scaling.apply(
                        code, code.load(0), [&] { return code.load(1, rows); },
                        [&] { return code.load(1); }, [&] { return code.load(2); }));
    });
  }

  // Of gates [first, end).
  Fields packed(const recurrent::Projection& from, int64_t first, int64_t end) {
    const std::vector<int8_t> codes = padded(from.weights, first, end, from.depth);
    std::vector<int32_t> multipliers = padded(from.multipliers, first, end);
    const int64_t rows = std::ssize(multipliers);
    if (set_ == InstructionSet::Portable) {
      cycles_ += cycles_of(layer, runs_ * rows, cost::kRescaledSum) +
                 cycles_of(layer, runs_ * rows * from.depth, cost::kProduct8);
      return {{"rows", rows},
              {"depth", from.depth},
              {"shift", from.shift},
              {"weights", table(codes)},
              {"multipliers", table(multipliers)}};
    }
    const RowSums sums = plan_row_sums(products(from, codes), layer.target, set_);
    cycles_ += runs_ * sums.routine.cycles();
    Fields plain{{"weights", sums.weights}, {"sum_rows", sums.routine}};
    if (has_written_cell()) return plain;
    const SumScaling scaling = scaling_of(from);
    const Routine rescale = rescaling(scaling, rows);
    cycles_ += runs_ * rescale.cycles();
    multipliers = padded(scaling.multipliers, first, end);
    if (!scaling.corrections.empty())
      std::ranges::copy(padded(scaling.corrections, first, end), std::back_inserter(multipliers));
    return {{"sums", plain}, {"multipliers", table(multipliers)}, {"rescale", rescale}};
  }

  static Fields conversion(const TensorType& type, double factor) {
    const auto rescale = recurrent::Rescale::from(factor);
    return {{"zero_point", type.zero_point()},
            {"multiplier", rescale.multiplier},
            {"shift", rescale.shift}};
  }

  // Converting the states matters where they serve only a few steps.
  bool converts_in_lanes() const {
    constexpr int64_t kMostSteps = 16;
    return set_ != InstructionSet::Portable && n.steps <= kMostSteps;
  }

  // Between a tensor and a state in scratch. A GRU has no second state to convert.
  Fields state_conversion(size_t state, bool loads) {
    if (state >= states) return {};
    const TensorType& type = loads ? layer.input(1 + state) : layer.output(1 + state);
    const double factor =
        loads ? type.scale() / state_scale(state) : state_scale(state) / type.scale();
    const int64_t calls = loads && state == 0 && !loads_h() ? 0 : n.batch;
    if (!converts_in_lanes()) {
      cycles_ += cycles_of(layer, calls * n.hidden, cost::kRescaledSum);
      return conversion(type, factor);
    }
    if (calls == 0) return {};
    using enum lanes::Operation;
    const DType inner = state == 0 ? DType::Int16 : DType::Int32;
    const DType target = loads ? inner : type.dtype;
    const auto rescale = recurrent::Rescale::from(factor);
    const lanes::LoopShape shape{
        "ConvertState",  {{loads ? type.dtype : inner}, {target}}, 0, n.hidden, 0, 32,
        calls * n.hidden};
    const Routine routine = write_loop(layer, set_, shape, [&](lanes::Lanes& code) {
      lanes::Lane value = code(Add, code.load(0), loads ? -type.zero_point() : 0);
      value =
          code(MultiplyHigh, code(ShiftLeftSaturating, value, rescale.shift), rescale.multiplier);
      if (target == DType::Int32) return code.store(1, value);
      code.clamp_and_store(1, code(Add, value, loads ? 0 : type.zero_point()),
                           lanes::whole_range(target));
    });
    cycles_ += calls * (routine.cycles() + cycles_of(layer, 1, cost::kRoutineCall));
    return {{"convert", routine}};
  }
  Fields loading(size_t state) { return state_conversion(state, true); }
  Fields storing(size_t state) { return state_conversion(state, false); }

  std::pair<std::string, Fields> cell() {
    if (has_written_cell()) {
      const auto [update, constants] =
          write_cell(layer, set_,
                     {{{from_x_.bias, scaling_of(from_x_)}, {from_h_.bias, scaling_of(from_h_)}}});
      cycles_ += runs_ * update.cycles();
      return {"lanes::RoutineCell",
              {{"table", interpolation_table()}, {"constants", constants}, {"update", update}}};
    }
    cycles_ += cycles_of(layer, runs_ * n.hidden * gates, cost::kGate);
    Fields fields{
        {"gates",
         Fields{{"table", interpolation_table()},
                {"headroom", recurrent::headroom(layer.input(1))},
                {"output", conversion(layer.output(), state_scale(0) / layer.output().scale())}}}};
    if (lstm) {
      fields.push_back({"limit", lstm->cell_limit()});
      return {"scalar::recurrent::LstmCell", fields};
    }
    if (!resets_early()) return {"scalar::recurrent::GruCell", fields};
    fields.push_back({"from_reset", packed(from_h_, 2, gates)});
    fields.push_back({"bias", biases(from_h_, 2, gates)});
    return {fmt::format("scalar::recurrent::EarlyResetGruCell<thimble::{}>", projection_type()),
            fields};
  }

  InstructionSet set_;
  int64_t stride_;
  recurrent::Projection from_x_;
  recurrent::Projection from_h_;
  int64_t runs_ = n.steps * n.batch;
  double cycles_ = 0;
};

Lowering lower_integer_recurrent(const Layer& layer, InstructionSet set) {
  // Where the weights drive the code out of a cache that they share, each step reads it again.
  Target target = layer.target;
  const machine::Flash& flash = target.chip.flash;
  const recurrent::Sizes n = RecurrentLayer(layer).n;
  const auto runs = static_cast<double>(n.steps * n.batch);
  const double weights = static_cast<double>(layer.graph.macs(layer.node)) / runs;
  if (!flash.data)
    target.thrift.surcharge += (runs - 1) * flash.evicted(weights) * flash.reading(1);
  return RecurrentLowering({layer.graph, layer.node, target}, set).lower();
}

// A sigmoid or a tanh, and its share of the cell.
constexpr machine::Operations kFloatGate{
    .plain = 14, .loads = 6, .stores = 1, .branches = 3, .floats = 30, .float_divides = 1};

Lowering lower_float_recurrent(const Layer& layer, floats::ProductMaker make) {
  const RecurrentLayer r(layer);
  for (size_t i = r.states + 1; i < layer.node.inputs.size(); ++i) {
    if (!layer.constant(i)) return Refusal{"needs constant weights"};
  }
  const int64_t rows = r.gates * r.n.hidden;
  std::array<Fields, 2> sides;
  std::string type;
  double step_cycles = cycles_of(layer, rows + (r.lstm ? r.n.hidden : 0), kFloatGate);
  for (const size_t side : {0, 1}) {
    const int64_t depth = side == 0 ? r.n.input : r.n.hidden;
    const auto product = make(layer.target, {1, depth, rows, rows, 1, false, {}});
    if (!product) return Refusal{"needs a floating-point unit, and four rows of weights"};
    const Array bias = r.bias(side).value_or(table(std::vector<float>(rows)));
    sides[side] = {{"depth", depth},
                   {"weights", floats::pack_floats(r.weights(side), bias, rows, product->block)},
                   {"product", product->fields}};
    type = product->type;
    step_cycles += product->single_cycles * (side == 1 && r.resets_early() ? 2 : 1);
  }
  const bool clips = r.lstm && r.lstm->cell_clip > 0;
  return Kernel{
      .header = "scalar/float_recurrent.h",
      .function = fmt::format("scalar::float_{}", layer.node.op->name()),
      .params_type = fmt::format("scalar::FloatRecurrent<thimble::{}>", type),
      .params = {{"steps", r.n.steps},
                 {"batch", r.n.batch},
                 {"reverse", r.reverse()},
                 {"from_x", sides[0]},
                 {"from_h", sides[1]},
                 {"cell_limit", clips ? r.lstm->cell_clip : std::numeric_limits<float>::max()},
                 {"reset_after", !r.resets_early()}},
      .inputs = r.passed_inputs(),
      .scratch_bytes = 8 * rows,
      .cycles = static_cast<double>(r.n.steps * r.n.batch) * step_cycles};
}

}  // namespace

KernelList recurrent_kernels() {
  using enum InstructionSet;
  const auto lower = [](const Layer& layer, InstructionSet set) {
    return layer.output().is_float()
               ? lower_float_recurrent(
                     layer, set == Helium ? floats::helium_product : floats::compiled_product)
               : lower_integer_recurrent(layer, set);
  };
  const std::string any = "any shape; each operand int8 or int16";
  KernelList kernels{
      on_set(Portable, "recurrent", {"lstm", "gru"}, any + ", or all float", lower, true)};
  for (const InstructionSet set : {Armv6M, Dsp})
    kernels.push_back(on_set(set, "recurrent", {"lstm", "gru"}, any, lower));
  kernels.push_back(
      on_set(Helium, "recurrent", {"lstm", "gru"}, any + ", or all float", lower, true));
  return kernels;
}

}  // namespace thimble
