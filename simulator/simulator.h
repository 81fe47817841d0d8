#pragma once

// Builds a generated folder and runs it: under QEMU, or natively for the target "host".

#include <filesystem>
#include <string>
#include <vector>

#include "compiler/ir/observer.h"
#include "compiler/ir/port.h"

namespace thimble {

// What the simulator needs to know of a folder; report.json holds it.
struct FolderInfo {
  std::string name;
  std::string target;
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
};

FolderInfo read_folder_info(const std::filesystem::path& folder);

struct SimulatorOptions {
  std::string compiler = "gcc";              // or "clang"
  std::vector<std::string> flags = {"-O2"};  // for the folder's sources, after the CPU's own
  std::vector<std::filesystem::path> include_folders;
  std::vector<std::filesystem::path> libraries;
  Observer observer;
};

// Runs the samples in order after one model_init. Arrays have the types of the folder's buffers.
std::vector<Sample> simulate(const std::filesystem::path& folder, const FolderInfo& info,
                             const std::vector<Sample>& samples, const SimulatorOptions& options);

}  // namespace thimble
