#include "compiler/report/table.h"

#include <algorithm>

namespace thimble {
namespace {

constexpr size_t kWidestCell = 48;

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

size_t character_count(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

// Long layer names differ at their ends.
std::string shortened(std::string text) {
  if (character_count(text) <= kWidestCell) return text;
  size_t start = text.size() - (kWidestCell - 3);
  while (start < text.size() && continues_character(text[start])) ++start;
  return "..." + text.substr(start);
}

}  // namespace

Table::Table(std::vector<std::string> headings, size_t text_columns) : text_columns_(text_columns) {
  add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    cells[i] = printable(i + 1 < cells.size() ? shortened(cells[i]) : cells[i]);
  }
  rows_.push_back(std::move(cells));
}

std::string Table::text() const {
  std::vector<size_t> widths(rows_[0].size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths.at(i) = std::max(widths.at(i), character_count(row[i]));
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - character_count(row[i]), ' ');
      line += (i < text_columns_ ? row[i] + padding : padding + row[i]) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > (number < 0 ? 1 : 0); at -= 3) text.insert(at, ",");
  return text;
}

double quotient(int64_t a, int64_t b) {
  return b == 0 ? 0 : static_cast<double>(a) / static_cast<double>(b);
}

std::string printable(std::string_view text, bool keep_newlines) {
  std::string result(text);
  for (char& byte : result) {
    const bool is_control = static_cast<unsigned char>(byte) < ' ' || byte == '\x7F';
    if (is_control && (!keep_newlines || byte != '\n')) byte = '?';
  }
  return result;
}

}  // namespace thimble
