#include "compiler/quantize/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace thimble {

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& work,
                  const std::function<void(int64_t)>& progress) {
  // Each thread holds a model's activations, so memory grows with their number.
  constexpr unsigned kMostThreads = 8;
  if (threads <= 0) {
    threads = static_cast<int>(std::min(std::thread::hardware_concurrency(), kMostThreads));
  }
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::mutex mutex;
  std::map<int64_t, std::exception_ptr> errors;
  const auto take_work = [&](bool reports) {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        work(index);
        const int64_t ended = ++done;
        if (reports && progress && ended < count) progress(ended);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(mutex);
        errors[index] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> others;
    for (int64_t i = 1; i < std::min<int64_t>(threads, count); ++i) {
      others.emplace_back(take_work, false);
    }
    take_work(true);
  }
  if (!errors.empty()) std::rethrow_exception(errors.begin()->second);
  if (progress) progress(count);
}

}  // namespace thimble
