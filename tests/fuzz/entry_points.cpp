// What libFuzzer calls.

#include <algorithm>
#include <cstdint>

#include "tests/fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace thimble::fuzz;
  accepts(chosen_target(), {reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  using namespace thimble::fuzz;
  Mutation mutation{std::minstd_rand(seed), LLVMFuzzerMutate};
  const std::string changed = chosen_target().mutate({data, data + size}, mutation);
  if (changed.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(changed, data);
  return changed.size();
}
