#include "compiler/report/report_html.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/ir/resources.h"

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

}  // namespace

std::string report_html(const std::string& report_json, const std::vector<LayerError>& errors) {
  nlohmann::json data{{"report", nlohmann::json::parse(report_json)},
                      {"errors", nlohmann::json::array()}};
  const auto tenths = [](const Noise& noise) {
    return std::max(std::round(noise.decibels() * 10) / 10, -999.0);
  };
  for (const LayerError& error : errors) {
    data["errors"].push_back({{"name", error.name},
                              {"op", error.op},
                              {"own", tenths(error.own)},
                              {"accumulated", tenths(error.accumulated)}});
  }
  std::string page(page_file("report.html"));
  fill_slot(page, "@STYLE@", page_file("report.css"));
  fill_slot(page, "@SCRIPT@", page_file("report.js"));
  fill_slot(page, "@DATA@", inert_json(data));  // last, since a name could spell a slot
  return page;
}

}  // namespace thimble
