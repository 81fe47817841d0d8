#pragma once

#include <filesystem>

#include "simulator/simulator.h"

namespace thimble {

// From the report.json of a generated folder. A missing or damaged one is the user's error.
FolderInfo read_folder_info(const std::filesystem::path& folder);

}  // namespace thimble
