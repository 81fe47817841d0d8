#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace thimble {

using Words = std::vector<std::string>;

struct Command {
  Words words;          // the program, found in PATH, and its arguments; no shell reads them
  std::string package;  // Debian's, to name if the program is missing
  std::filesystem::path folder;  // its working folder, and the place for its temporary files
};

struct Outcome {
  bool succeeded = false;
  std::string output;  // standard output and error together
};

// Calls `tick` ten times a second with the processor seconds that the program has used. If `tick`
// throws, or this process dies in whatever way, the program is killed.
Outcome run_process(const Command& command, const std::function<void(double seconds)>& tick);

}  // namespace thimble
