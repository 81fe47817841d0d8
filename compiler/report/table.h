#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace thimble {

// Columns for a terminal: first those of text, flush left, then those of numbers, flush right.
class Table {
 public:
  Table(std::vector<std::string> headings, size_t text_columns);

  void add(std::vector<std::string> cells);
  std::string text() const;

 private:
  std::vector<std::vector<std::string>> rows_;
  size_t text_columns_;
};

// "1,234,567"
std::string with_commas(int64_t number);

// 0 if `b` is.
double quotient(int64_t a, int64_t b);

// Control characters become '?', so that a name from a model file cannot steer the terminal.
std::string printable(std::string_view text, bool keep_newlines = false);

}  // namespace thimble
