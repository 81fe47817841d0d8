#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

namespace thimble {

// Collects the text of one Thumb function, in unified syntax that GNU as and clang both accept.
// The emitter adds the symbol, its section and 4-byte alignment. Labels are numeric ("1:", "1b"),
// so that any two routines can share a file.
class Assembly {
 public:
  // One instruction or directive.
  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) {
    text_ += "  " + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }
  void comment(std::string_view text) { text_ += fmt::format("  // {}\n", text); }

  int new_label() { return ++labels_; }
  void place(int label) { text_ += fmt::format("{}:\n", label); }
  // A new label, placed here: the top of a loop.
  int here() {
    place(new_label());
    return labels_;
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int labels_ = 0;
};

}  // namespace thimble
