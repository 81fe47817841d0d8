#pragma once

#include <filesystem>

#include "compiler/data/files.h"
#include "compiler/emit/program.h"

namespace thimble::testing {

// Every file in and below the folder.
inline Files contents_of(const std::filesystem::path& folder) {
  Files files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = read_file(entry);
  }
  return files;
}

}  // namespace thimble::testing
