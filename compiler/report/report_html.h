#pragma once

#include <string>
#include <vector>

namespace thimble {

// A layer's signal-to-noise ratios in dB: of itself alone, and of the model up to it.
struct LayerRatios {
  std::string name;
  std::string op;
  double own = 0;
  double accumulated = 0;
};

// The text of report.html: page/ with the text of report.json inside.
std::string report_html(const std::string& report_json, const std::vector<LayerRatios>& errors);

}  // namespace thimble
