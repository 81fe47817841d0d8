#include "compiler/ir/spelling.h"

#include <algorithm>

namespace thimble {
namespace {

bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_letter_or_digit(char c) {
  return is_lower(c) || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

}  // namespace

std::string identifier(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](char c) { return !is_letter_or_digit(c); }, '_');
  return result;
}

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  return result;
}

}  // namespace thimble
