#include "compiler/report/report_html.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/ir/resources.h"
#include "compiler/ops/tabled_layer.h"

namespace thimble {
namespace {

std::string_view page_file(const std::string& name) {
  return resources().at("compiler/report/page/" + name);
}

void fill_slot(std::string& page, std::string_view slot, std::string_view text) {
  page.replace(page.find(slot), slot.size(), text);
}

// Without a '<', nothing in a name can end the script element that holds it.
std::string inert_json(const nlohmann::json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)) {
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return text;
}

const LayerError* namesake_of(const Node& node, const std::vector<LayerError>& errors) {
  const auto is_namesake = [&](const LayerError& error) {
    return error.name == node.name && error.op == node.op->name();
  };
  return std::ranges::count_if(errors, is_namesake) == 1
             ? &*std::ranges::find_if(errors, is_namesake)
             : nullptr;
}

// Errors are measured before the last passes, which may give a layer a new output tensor.
const LayerError* error_of(const Node& node, const std::vector<LayerError>& errors) {
  const auto exact = std::ranges::find(errors, node.output(), &LayerError::tensor);
  return exact != errors.end() ? &*exact : namesake_of(node, errors);
}

// By layer; null for one that was not measured.
nlohmann::json describe_errors(const Graph& graph, const std::vector<LayerError>& errors) {
  const auto tenths = [](const Noise& noise) {
    return std::max(std::round(noise.decibels() * 10) / 10, -999.0);
  };
  nlohmann::json list = nlohmann::json::array();
  for (const Node& node : graph.nodes) {
    nlohmann::json& entry = list.emplace_back();
    if (const LayerError* error = error_of(node, errors)) {
      // With a table, it stands for two of the layers that were measured.
      const LayerError* first = node.as<TabledLayer>() ? namesake_of(node, errors) : nullptr;
      entry = {{"own", std::min(tenths(error->own), tenths((first ? first : error)->own))},
               {"accumulated", tenths(error->accumulated)}};
    }
  }
  return list;
}

}  // namespace

std::string report_html(const std::string& report_json, const Graph& graph,
                        const std::vector<LayerError>& errors) {
  const nlohmann::json data{{"report", nlohmann::json::parse(report_json)},
                            {"errors", describe_errors(graph, errors)}};
  std::string page(page_file("report.html"));
  fill_slot(page, "@STYLE@", page_file("report.css"));
  fill_slot(page, "@SCRIPT@", page_file("report.js"));
  fill_slot(page, "@DATA@", inert_json(data));  // last, since a name could spell a slot
  return page;
}

}  // namespace thimble
