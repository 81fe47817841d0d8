// Stands in for libFuzzer in the ordinary build: `fuzz COUNT FILE...` reads each file and COUNT
// mutations of it, and prints how many were accepted.

#include <fmt/core.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <span>

#include "compiler/data/files.h"
#include "tests/fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t /*room*/) {
  static std::minstd_rand random;
  if (size > 0) data[random() % size] ^= 1U << random() % 8;
  return size;
}

int main(int count, char** words) {
  using namespace thimble::fuzz;
  if (count < 3) {
    fmt::print(stderr, "usage: FUZZ_TARGET=NAME fuzz COUNT FILE...\n");
    return 2;
  }
  const Target& target = chosen_target();
  const int mutations = std::stoi(words[1]);
  Mutation mutation{std::minstd_rand(1), LLVMFuzzerMutate};
  int files = 0;
  int mutants = 0;
  int findings = 0;
  for (const char* path : std::span(words + 2, count - 2)) {
    const std::string original = thimble::read_file(path);
    for (int round = 0; round <= mutations; ++round) {
      const std::string contents = round == 0 ? original : target.mutate(original, mutation);
      try {
        if (accepts(target, contents)) ++(round == 0 ? files : mutants);
      } catch (const std::exception& error) {
        const std::string saved = fmt::format("{}.finding{}", path, round);
        thimble::write_file(saved, contents);
        fmt::print(stderr, "{}: {}\n", saved, error.what());
        ++findings;
      }
    }
  }
  fmt::print("accepted {} files and {} mutations\n", files, mutants);
  return findings == 0 ? 0 : 1;
}
