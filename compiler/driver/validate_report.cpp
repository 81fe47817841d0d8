#include "compiler/driver/validate_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/report/report_json.h"
#include "compiler/report/table.h"

namespace thimble {
namespace {

constexpr size_t kWorstLayers = 3;

// To the precision of a float.
bool is_exact(const Noise& noise) { return noise.decibels() > 130; }

std::string decibels_text(const Noise& noise) {
  if (is_exact(noise)) return "exact";
  return noise.signal == 0 ? "no signal" : fmt::format("{:.1f} dB", noise.decibels());
}

std::string layers_text(const Validation& validation) {
  Table table({"Layer", "Op", "Type", "Own SQNR", "So far", "Clipped"}, 3);
  for (const LayerError& layer : validation.layers) {
    table.add({layer.name, layer.op, std::string(to_string(layer.dtype)), decibels_text(layer.own),
               decibels_text(layer.accumulated),
               layer.clipped == 0
                   ? "0"
                   : fmt::format("{:.3f}%", 100 * quotient(layer.clipped, layer.values))});
  }
  std::vector<LayerError> sorted = validation.layers;
  std::ranges::stable_sort(sorted, {},
                           [](const LayerError& layer) { return layer.own.decibels(); });
  std::vector<std::string> worst;
  for (const LayerError& layer : sorted) {
    if (worst.size() == kWorstLayers || is_exact(layer.own)) break;
    worst.push_back(
        fmt::format("{} ({}, {})", printable(layer.name), layer.op, decibels_text(layer.own)));
  }
  std::string text = table.text();
  if (validation.diagnosed_samples < validation.samples) {
    text +=
        fmt::format("Layers are measured on the first {} samples.\n", validation.diagnosed_samples);
  }
  if (!worst.empty()) text += fmt::format("Worst layers: {}\n", fmt::join(worst, ", "));
  return text;
}

std::string outputs_text(const Validation& validation, const std::string& target) {
  Table table(
      {fmt::format("{} samples", with_commas(validation.samples)), "Float", "Reference", target},
      1);
  for (const OutputError& output : validation.outputs) {
    table.add({"SQNR of " + output.name, "", decibels_text(output.reference),
               decibels_text(output.device)});
  }
  const auto percent = [&](int64_t count) {
    return fmt::format("{:.2f}%", 100 * quotient(count, validation.samples));
  };
  if (const auto& same = validation.agreement) {
    table.add({"Same class as float", "", percent(same->reference), percent(same->device)});
  }
  if (const auto& right = validation.accuracy) {
    table.add(
        {"Accuracy", percent(right->in_float), percent(right->reference), percent(right->device)});
  }
  return table.text();
}

std::string verdict_text(const Validation& validation) {
  const std::string total = with_commas(validation.output_bytes);
  if (!validation.divergence) {
    return fmt::format("The device's bytes equal the reference's: all {} are identical.\n", total);
  }
  const Divergence& found = *validation.divergence;
  if (found.is_float_rounding) {
    return fmt::format(
        "The device differs from the reference in {} of {} bytes, only because layers in float "
        "round differently.\n",
        with_commas(found.bytes), total);
  }
  return fmt::format(
      "The device DIFFERS from the reference in {} of {} bytes, first on sample {}.\n{}\n",
      with_commas(found.bytes), total, found.sample,
      found.layer
          ? fmt::format("The first layer that differs is '{}', run by {}.", printable(*found.layer),
                        found.kernel)
          : "Every layer agrees once its output is kept apart, so the memory plan is at fault.");
}

nlohmann::ordered_json correct_json(const Correct& correct, int64_t samples) {
  return {{"float", quotient(correct.in_float, samples)},
          {"reference", quotient(correct.reference, samples)},
          {"device", quotient(correct.device, samples)}};
}

}  // namespace

std::string validation_text(const Validation& validation, const std::string& target) {
  return fmt::format("{}\n{}\n{}", layers_text(validation), outputs_text(validation, target),
                     verdict_text(validation));
}

std::string validation_json(const Validation& validation, const std::string& target) {
  nlohmann::ordered_json root = {{"format_version", 1},
                                 {"target", target},
                                 {"samples", validation.samples},
                                 {"bytes_equal", !validation.divergence}};
  for (const OutputError& output : validation.outputs) {
    root["outputs"].push_back({{"name", output.name},
                               {"reference_sqnr_db", output.reference.decibels()},
                               {"device_sqnr_db", output.device.decibels()}});
  }
  if (validation.accuracy)
    root["accuracy"] = correct_json(*validation.accuracy, validation.samples);
  if (validation.agreement)
    root["agreement"] = correct_json(*validation.agreement, validation.samples);
  if (const auto& found = validation.divergence) {
    root["divergence"] = {{"bytes", found->bytes},
                          {"sample", found->sample},
                          {"is_float_rounding", found->is_float_rounding}};
    if (found->layer)
      root["divergence"].update({{"layer", *found->layer}, {"kernel", found->kernel}});
  }
  root["layers"] = nlohmann::ordered_json::array();
  for (const LayerError& layer : validation.layers) {
    root["layers"].push_back({{"name", layer.name},
                              {"op", layer.op},
                              {"type", to_string(layer.dtype)},
                              {"own_sqnr_db", layer.own.decibels()},
                              {"accumulated_sqnr_db", layer.accumulated.decibels()},
                              {"clipped", quotient(layer.clipped, layer.values)}});
  }
  return root.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

std::string describe_widening(const Compilation& compilation, const CompileOptions& options) {
  const std::optional<Widening>& widening = compilation.quantized.widening;
  if (!widening) return "";
  if (widening->layers.empty()) {
    return fmt::format("--min-sqnr: {:.1f} dB on calibration samples; no layer was widened.\n",
                       widening->sqnr);
  }
  Graph graph = widening->before;
  for (const Pass& pass : integer_passes(options.passes)) graph = pass.run(std::move(graph));
  const Program before = lower_graph(std::move(graph), options);
  const auto change = [](int64_t from, int64_t to) {
    return fmt::format("{} to {} ({:+.0f}%)", with_commas(from), with_commas(to),
                       100 * quotient(to - from, from));
  };
  return fmt::format(
      "--min-sqnr: from {:.1f} to {:.1f} dB on calibration samples, with 16 bits in {}.\n"
      "Estimated cycles go from {}, and bytes of RAM from {}.\n",
      widening->sqnr_before, widening->sqnr,
      printable(fmt::format("{}", fmt::join(widening->layers, ", "))),
      change(estimated_cycles(before), estimated_cycles(compilation.program)),
      change(before.plan.arena_bytes, compilation.program.plan.arena_bytes));
}

}  // namespace thimble
