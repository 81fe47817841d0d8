#include <algorithm>

#include "compiler/lower/elementwise.h"
#include "compiler/lower/fourier/stages.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/fourier/inverse_spectrum.h"
#include "compiler/ops/log_power.h"

namespace thimble {
namespace fourier {
namespace {

// Null if the instruction set has no stages for that size.
std::unique_ptr<Stages> stages_for(const Layer& layer, InstructionSet set, int64_t size) {
  if (set == InstructionSet::Portable) return portable_stages(layer.target, size);
  if (set != InstructionSet::Helium) return scalar_stages(layer.target, set, size);
  return size % 16 == 0 ? helium_stages(layer.target, size) : nullptr;
}

std::string header_for(InstructionSet set, const std::string& own) {
  return set == InstructionSet::Portable ? "fourier/portable.h" : own;
}

// Adds up the cycles that a frame spends in its stages.
class FrameCost {
 public:
  Fields of(const Stage& stage) {
    cycles += stage.cycles;
    return stage.fields();
  }

  Fields of_transform(const Stages& stages, std::span<const int16_t> window) {
    return {{"points", stages.plan().points},
            {"first_pass", of(stages.first_pass(window))},
            {"passes", of(stages.plan().halvings() > 0 ? stages.passes() : Stage{})},
            {"split", of(stages.split())}};
  }

  double cycles = 0;
};

RowRange bins_in_use(const Spectrum& op, const std::vector<Spectrum::Band>& bands) {
  if (bands.empty()) return {0, op.bins()};
  RowRange range{op.bins() - 1, 0};
  for (const auto& [first, weights] : bands) {
    if (weights.empty()) continue;
    range = {std::min(range.begin, first), std::max(range.end, first + std::ssize(weights))};
  }
  return {range.begin, std::max(range.end, range.begin + 1)};
}

Fields finish_fields(const Layer& layer, const Stages& stages, const Spectrum::Scaling& scaling,
                     int64_t outputs, FrameCost& cost) {
  const auto& op = layer.op<Spectrum>();
  if (op.form == Spectrum::Form::Logarithm) {
    const std::optional<Routine> routine =
        stages.logarithms(scaling, layer.output().dtype, outputs);
    cost.cycles += routine ? routine->cycles()
                           : cycles_of(layer, outputs,
                                       {.plain = 26,
                                        .loads = 5,
                                        .stores = 1,
                                        .multiplies = 1,
                                        .top_multiplies = 1,
                                        .branches = 1});
    return {{"floor", scaling.floor},
            {"least", scaling.least_log},
            {"most", scaling.most_log},
            {"shift", scaling.log_shift},
            {"mantissa", scaling.factor.mantissa},
            {"base", scaling.base},
            {"logarithms", table(LogPower::logarithms())},
            {"all_at_once", routine ? Value(*routine) : null_pointer()}};
  }
  if (op.has_sums(!scaling.bands.empty()))
    cost.cycles += cycles_of(layer, outputs, {.plain = 14, .loads = 2, .stores = 1, .branches = 1});
  const std::optional<Routine> rescale = stages.rescale(scaling, layer.output().dtype, outputs);
  cost.cycles +=
      rescale
          ? rescale->cycles()
          : cycles_of(layer, outputs,
                      {.plain = 10, .loads = 1, .stores = 1, .top_multiplies = 1, .branches = 1});
  return {{"factor",
           Fields{{"mantissa", scaling.factor.mantissa}, {"exponent", scaling.factor.exponent}}},
          {"base", scaling.base},
          {"lowest", scaling.codes.lowest},
          {"highest", scaling.codes.highest},
          {"conjugates", op.conjugates},
          {"rescale", rescale ? Value(*rescale) : null_pointer()}};
}

// The cycles of putting together those frames of a signal that cannot be read where they lie.
double staging_cycles(const Layer& layer) {
  const auto& op = layer.op<Spectrum>();
  const Shape& x = layer.input().shape;
  double cycles = 0;
  for (int64_t f = 0; f < layer.output().shape[1]; ++f) {
    const int64_t start = op.frames.tap(f, 0);
    if (start < 0 || start + op.frames.size > x[1]) {
      cycles +=
          cycles_of(layer, op.frames.size, {.plain = 8, .loads = 1, .stores = 1, .branches = 1});
    } else if (start % 2 != 0 || (x[0] > 1 && x[1] % 2 != 0)) {
      cycles += cycles_of(layer, 2 * op.frames.size,
                          {.plain = 1, .loads = 1, .stores = 1, .branches = 1});
    } else if (op.frames.size < op.size) {
      cycles += cycles_of(layer, op.size / 2, {.plain = 1, .loads = 1, .stores = 1});
    }
  }
  return cycles;
}

Lowering lower_spectrum(const Layer& layer, InstructionSet set) {
  if (layer.output().is_float()) return lower_in_float(layer);
  const auto& op = layer.op<Spectrum>();
  const std::unique_ptr<Stages> stages = stages_for(layer, set, op.size);
  if (!stages) return Refusal{"needs a size that is a multiple of 16"};
  std::vector<Array> constants;
  for (size_t i = 1; i < layer.node.inputs.size(); ++i) constants.push_back(*layer.constant(i));
  const Spectrum::Scaling scaling = op.scaling(constants, layer.input(), layer.output());
  const Shape& shape = layer.output().shape;
  const int64_t outputs = element_count(std::span(shape).subspan(2));
  const bool has_bank = !scaling.bands.empty();
  const bool has_magnitudes = op.form != Spectrum::Form::Complex && op.exponent == 1;

  // In words: the bins, the sums of a bank, and a frame that is put together.
  const int64_t bin_words = 2 * (op.bins() + kSlackBins);
  const int64_t staged_at = bin_words + (has_bank ? 2 * round_up(outputs, 4) : 0);
  const double staging = staging_cycles(layer);

  FrameCost cost;
  Fields params{
      {"frames", Fields{{"samples", layer.input().shape[1]},
                        {"count", shape[1]},
                        {"per_row", shape[0] == 1 ? 1 : shape[1]},
                        {"size", op.frames.size},
                        {"hop", op.frames.stride},
                        {"pad", op.frames.pad_before},
                        {"reflects", op.reflects},
                        {"staged_at", staging > 0 ? staged_at : 0}}},
      {"peak", cost.of(stages->peak())},
      {"transform", cost.of_transform(*stages, scaling.window)},
      {"magnitudes",
       cost.of(has_magnitudes ? stages->magnitudes(bins_in_use(op, scaling.bands)) : Stage{})},
      {"bands", cost.of(has_bank ? stages->bands(scaling.bands, op.exponent) : Stage{})},
      {"spare_bits", scaling.spare_bits},
      {"exponent", op.exponent},
      {"outputs", outputs},
      {"sums_at", has_bank ? bin_words : 0},
      {"coarsening", scaling.coarsening},
      {"finish", finish_fields(layer, *stages, scaling, outputs, cost)}};
  const bool makes_sums = !has_bank && op.has_sums(false);
  if (makes_sums) {
    cost.cycles += cycles_of(layer, outputs,
                             {.plain = 2,
                              .loads = 2,
                              .stores = 2,
                              .long_multiplies = has_magnitudes ? 0.0 : 2.0,
                              .branches = 1});
  }
  const char* const result = has_bank         ? "Sums"
                             : !makes_sums    ? "Words"
                             : has_magnitudes ? "Magnitudes"
                                              : "Powers";
  return Kernel{
      .header = header_for(set, "fourier/spectrum.h"),
      .function = fmt::format("fourier::spectrum<thimble::fourier::Result::{}>", result),
      .params_type = fmt::format("fourier::Spectrum<thimble::fourier::{}>",
                                 op.form == Spectrum::Form::Logarithm ? "Logarithm" : "Linear"),
      .params = std::move(params),
      .scratch_bytes = 4 * staged_at + (staging > 0 ? 2 * op.size : 0),
      .rows = RowMode::Output,
      .cycles = static_cast<double>(shape[0]) *
                (staging +
                 static_cast<double>(shape[1]) * (cost.cycles + glue_cycles(layer.target, 110)))};
}

// Where all frames overlap, the gains repeat with each hop.
Fields gain_fields(const InverseSpectrum& op, std::vector<int32_t> gains) {
  const bool is_even = std::ranges::adjacent_find(gains, std::not_equal_to()) == gains.end();
  const int64_t period = is_even ? 1 : op.hop;
  const int64_t repeat_at =
      std::min<int64_t>(is_even ? 1 : std::max(op.size - op.start, op.hop), std::ssize(gains));
  int64_t repeated = 0;
  for (int64_t at = repeat_at; at < std::ssize(gains) && gains[at] == gains[at - period]; ++at)
    ++repeated;
  const int64_t repeats = repeated / period;
  gains.erase(gains.begin() + repeat_at, gains.begin() + repeat_at + repeats * period);
  return {
      {"gains", table(gains)}, {"period", period}, {"repeat_at", repeat_at}, {"repeats", repeats}};
}

Lowering lower_inverse(const Layer& layer, InstructionSet set) {
  if (layer.output().is_float()) return lower_in_float(layer);
  const auto& op = layer.op<InverseSpectrum>();
  const std::unique_ptr<Stages> stages = stages_for(layer, set, op.size);
  if (!stages) return Refusal{"needs a size that is a multiple of 16"};
  const Shape& x = layer.input().shape;
  const TensorType& output = layer.output();
  const InverseSpectrum::Scaling scaling = op.scaling(*layer.constant(1), layer.input(), output);
  FrameCost cost;
  Fields params{{"signals", x[0]},
                {"frames", x[1]},
                {"hop", op.hop},
                {"start", op.start},
                {"length", op.length},
                {"shift", scaling.shift},
                {"transform", cost.of_transform(*stages, {})},
                {"window", table(scaling.window)}};
  std::ranges::move(gain_fields(op, scaling.gains), std::back_inserter(params));
  params.push_back({"output", Fields{{"zero_point", output.zero_point()},
                                     {"lowest", lowest_value(output.dtype)},
                                     {"highest", highest_value(output.dtype)}}});
  cost.cycles += cycles_of(
      layer, op.size, {.plain = 6, .loads = 4, .stores = 2, .top_multiplies = 1, .branches = 1.5});
  return Kernel{
      .header = header_for(set, "fourier/inverse.h"),
      .function = "fourier::inverse",
      .params_type = "fourier::Inverse",
      .params = std::move(params),
      .scratch_bytes = 12 * op.size,
      .cycles =
          static_cast<double>(x[0] * x[1]) * cost.cycles +
          for_each_output(
              layer, {.plain = 30, .loads = 4, .stores = 1, .long_multiplies = 1, .branches = 2})};
}

}  // namespace

Stage stage_of(const Routine& routine, const PackedStream& table) {
  return {routine, table.size() > 0 ? Value(table.array()) : null_pointer(), routine.cycles()};
}

}  // namespace fourier

KernelList fourier_kernels() {
  using enum InstructionSet;
  KernelList kernels;
  for (const InstructionSet set : {Portable, Armv6M, Dsp, Helium}) {
    const std::string accepts = set == Helium     ? "int16; a size that is a multiple of 16"
                                : set == Portable ? "int16 or float"
                                                  : "int16";
    kernels.push_back(
        on_set(set, "spectrum", {"spectrum"}, accepts, fourier::lower_spectrum, set == Portable));
    kernels.push_back(on_set(set, "inverse_spectrum", {"inverse_spectrum"}, accepts,
                             fourier::lower_inverse, set == Portable));
  }
  return kernels;
}

}  // namespace thimble
