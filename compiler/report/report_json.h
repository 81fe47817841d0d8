#pragma once

#include <string>

#include "compiler/emit/program.h"

namespace thimble {

inline constexpr int kReportFormatVersion = 1;

// Of one run: the kernels, and what streaming adds.
int64_t estimated_cycles(const Program& program);

// The text of report.json; docs/report.md lists its fields.
std::string report_json(const Program& program);

}  // namespace thimble
