#include "tests/support/folder.h"

#include <cstdlib>
#include <fstream>

namespace thimble::testing {

TestFolder::TestFolder(const Files& files) {
  std::string pattern = std::filesystem::temp_directory_path() / "thimble-test-XXXXXX";
  THIMBLE_ASSERT(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << text;
  }
}

TestFolder::~TestFolder() {
  std::error_code ignored;
  if (std::getenv("THIMBLE_KEEP") == nullptr) std::filesystem::remove_all(path_, ignored);
}

std::vector<Sample> run_program(const Program& program, const std::vector<Sample>& samples,
                                SimulatorOptions options) {
  const TestFolder folder(emit_sources(program));
  const Graph& graph = program.graph;
  options.flags.insert(options.flags.end(), {"-Wall", "-Wextra", "-Werror"});
  return simulate(folder.path(),
                  {.name = program.options.name,
                   .target = std::string(program.target.name),
                   .inputs = graph.buffers(graph.inputs),
                   .outputs = graph.buffers(graph.outputs)},
                  samples, options);
}

}  // namespace thimble::testing
