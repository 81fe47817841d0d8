#include "compiler/lower/matrix/dsp/block.h"

#include <algorithm>
#include <tuple>

#include "compiler/ir/error.h"

namespace thimble::dsp {
namespace {

// The virtual registers in a line, in the order of their mention.
std::vector<int> values_in(const Line& line) {
  const std::string& text = line.text;
  std::vector<int> values;
  for (size_t at = text.find('%'); at != std::string::npos; at = text.find('%', at + 1)) {
    values.push_back(std::stoi(text.substr(at + 1)));
  }
  return values;
}

}  // namespace

Register Block::fresh() { return adopt({}); }

Register Block::adopt(const Register& physical) {
  adopted_.push_back(physical);
  return fmt::format("%{}", adopted_.size() - 1);
}

Register Block::load(std::string_view mnemonic, const Register& base, int64_t offset, bool moves) {
  Register value = fresh();
  (*this)("{} {}, [{}, #{}]{}", mnemonic, value, base, offset, moves ? "!" : "");
  return value;
}

Register Block::constant(int32_t value) {
  Register result = fresh();
  set_constant(*this, result, value);
  return result;
}

std::vector<size_t> Block::last_uses(const std::vector<Line>& lines) const {
  std::vector<size_t> last(adopted_.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    for (const int value : values_in(lines[i])) last[value] = i;
  }
  return last;
}

int Block::capacity() const {
  return static_cast<int>(std::ssize(free_) + std::ssize(adopted_) -
                          std::ranges::count(adopted_, Register{}));
}

std::vector<Line> Block::with_lifetimes() const {
  std::vector<Line> lines = lines_;
  const std::vector<size_t> last = last_uses(lines);
  std::vector<bool> live;
  for (const Register& physical : adopted_) live.push_back(!physical.empty());
  int count = static_cast<int>(std::ranges::count(live, true));
  for (size_t i = 0; i < lines.size(); ++i) {
    for (const int value : values_in(lines[i])) {
      const bool stays = last[value] > i;
      lines[i].takes_register |= stays && !live[value];
      count += int{stays} - int{live[value]};
      live[value] = stays;
    }
    lines[i].live = count;
  }
  return lines;
}

bool Block::fits() const {
  const int registers = capacity();
  return std::ranges::all_of(with_lifetimes(),
                             [&](const Line& line) { return line.live <= registers; });
}

int64_t Block::emit(Assembly& code) const {
  std::vector<Line> lines = with_lifetimes();
  schedule(lines, capacity(), pipeline_);
  const std::vector<size_t> last = last_uses(lines);
  std::vector<Register> assigned = adopted_;
  std::vector<Register> free = free_;

  for (size_t i = 0; i < lines.size(); ++i) {
    const std::vector<int> values = values_in(lines[i]);
    for (const int value : values) {
      if (last[value] == i && !assigned[value].empty() &&
          std::ranges::count(free, assigned[value]) == 0) {
        free.push_back(assigned[value]);
      }
    }
    std::string text = lines[i].text;
    for (const int value : values) {
      if (assigned[value].empty()) {
        // Low registers first, for their short encodings.
        const auto choice = std::ranges::min_element(
            free, {}, [](const Register& r) { return std::tuple(r == "lr", r.size(), r); });
        THIMBLE_ASSERT(choice != free.end() && last[value] > i);
        assigned[value] = *choice;
        free.erase(choice);
      }
      text.replace(text.find('%'), fmt::format("%{}", value).size(), assigned[value]);
    }
    code("{}", text);
  }
  return cycles_on_m4(lines);
}

std::string Cursor::at(int64_t offset) {
  if (offset < origin_ || offset - origin_ > kMaxOffset) {
    const Register moved = block_.fresh();
    add_constant(block_, moved, base_, offset - origin_);
    base_ = moved;
    origin_ = offset;
  }
  return fmt::format("[{}, #{}]", base_, offset - origin_);
}

Register Cursor::load(std::string_view mnemonic, int64_t offset) {
  const std::string address = at(offset);
  Register value = block_.fresh();
  block_("{} {}, {}", mnemonic, value, address);
  return value;
}

}  // namespace thimble::dsp
