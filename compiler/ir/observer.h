#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace thimble {

// How long-running work talks to its front end. Both are called on the caller's thread, and either
// may throw to cancel the work.
struct Observer {
  std::function<void(std::string_view task, int64_t done, int64_t total)> progress =
      [](std::string_view, int64_t, int64_t) {};
  std::function<void(const std::string& message)> warning = [](const std::string&) {};
};

}  // namespace thimble
