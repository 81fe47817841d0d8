#pragma once

#include <cstdint>
#include <functional>

namespace thimble {

// Calls work(0) to work(count - 1) on `threads` threads, the caller's among them; 0 stands for one
// a core. Raises the error of the lowest index that had one, so that failures are repeatable too.
// `progress` hears on the caller's thread how many calls have ended.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& work,
                  const std::function<void(int64_t)>& progress = {});

}  // namespace thimble
