#pragma once

#include <string>

namespace thimble {

// The layer table and the totals that end a compile, from the text of report.json.
std::string summarize_report(const std::string& report_json);

}  // namespace thimble
