#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/emit/program.h"
#include "simulator/simulator.h"

namespace thimble::testing {

// Programs for one target that run as one, each in its own part of the arena. Building a firmware
// costs far more than running it, and this way they share their kernels' C++.
class Fleet {
 public:
  // All must have the same number of samples, and no memory outside the arena.
  void add(size_t id, Program program, std::vector<Sample> inputs, std::vector<Sample> outputs);

  // What went wrong, by id.
  std::map<size_t, std::string> run(const SimulatorOptions& options) const;

 private:
  struct Member {
    size_t id;
    Program program;
    std::vector<Sample> inputs;
    std::vector<Sample> outputs;
  };

  static std::map<size_t, std::string> run(std::span<const Member> members,
                                           const SimulatorOptions& options);

  std::vector<Member> members_;
};

}  // namespace thimble::testing
