#include "compiler/lower/matrix/dsp/block.h"

#include <algorithm>
#include <tuple>

#include "compiler/ir/error.h"

namespace thimble::dsp {
namespace {

// The operand that starts at `begin`.
std::string_view operand_at(std::string_view text, size_t begin) {
  return text.substr(begin, text.find_first_of(",]", begin) - begin);
}

std::string_view first_operand(std::string_view text) {
  return operand_at(text, text.find(' ') + 1);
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
  const auto bits = static_cast<uint32_t>(value);
  (*this)("movw {}, #{}", result, bits & 0xFFFF);
  if (bits > 0xFFFF) (*this)("movt {}, #{}", result, bits >> 16);
  return result;
}

void Block::append(std::string text) {
  Line line;
  for (size_t at = text.find('%'); at != std::string::npos; at = text.find('%', at + 1)) {
    line.values.push_back(std::stoi(text.substr(at + 1)));
  }
  if (text.starts_with("ldr")) line.base = operand_at(text, text.find('[') + 1);
  line.text = std::move(text);
  lines_.push_back(std::move(line));
}

std::vector<size_t> Block::last_uses(const std::vector<Line>& lines) const {
  std::vector<size_t> last(adopted_.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    for (const int value : lines[i].values) last[value] = i;
  }
  return last;
}

int Block::capacity() const {
  return static_cast<int>(std::ssize(free_) + std::ssize(adopted_) -
                          std::ranges::count(adopted_, Register{}));
}

std::vector<int> Block::pressure() const {
  const std::vector<size_t> last = last_uses(lines_);
  std::vector<bool> live;
  for (const Register& physical : adopted_) live.push_back(!physical.empty());
  int count = static_cast<int>(std::ranges::count(live, true));
  std::vector<int> counts;
  for (size_t i = 0; i < lines_.size(); ++i) {
    for (const int value : lines_[i].values) {
      const bool stays = last[value] > i;
      count += int{stays} - int{live[value]};
      live[value] = stays;
    }
    counts.push_back(count);
  }
  return counts;
}

bool Block::fits() const { return lines_.empty() || std::ranges::max(pressure()) <= capacity(); }

std::vector<Block::Line> Block::with_loads_grouped() const {
  std::vector<Line> lines = lines_;
  std::vector<int> live = pressure();
  const int limit = capacity();
  for (size_t i = 1; i < lines.size(); ++i) {
    if (lines[i].base.empty()) continue;
    size_t to = i;
    while (to > 0 && lines[to - 1].base.empty() && live[to - 1] < limit &&
           first_operand(lines[to - 1].text) != lines[i].base) {
      --to;
    }
    if (to == 0 || to == i || lines[to - 1].base.empty() || live[to - 1] == limit) continue;
    std::rotate(&lines[to], &lines[i], &lines[i] + 1);
    for (size_t k = i; k >= to; --k) live[k] = live[k - 1] + 1;
  }
  return lines;
}

int64_t Block::emit(Assembly& code) const {
  THIMBLE_ASSERT(fits());
  const std::vector<Line> lines = with_loads_grouped();
  const std::vector<size_t> last = last_uses(lines);
  std::vector<Register> assigned = adopted_;
  std::vector<Register> free = free_;
  int64_t cycles = 0;
  for (size_t i = 0; i < lines.size(); ++i) {
    const Line& line = lines[i];
    for (const int value : line.values) {
      if (last[value] == i && !assigned[value].empty() &&
          std::ranges::count(free, assigned[value]) == 0) {
        free.push_back(assigned[value]);
      }
    }
    std::string text = line.text;
    for (const int value : line.values) {
      if (assigned[value].empty()) {
        // Low registers first, for their short encodings.
        const auto choice = std::ranges::min_element(
            free, {}, [](const Register& r) { return std::tuple(r == "lr", r.size(), r); });
        THIMBLE_ASSERT(choice != free.end() && last[value] > i);
        assigned[value] = *choice;
        free.erase(choice);
      }
      text.replace(text.find('%'), fmt::formatted_size("%{}", value), assigned[value]);
    }
    code("{}", text);
    const bool pipelined =
        i > 0 && !lines[i - 1].base.empty() && first_operand(lines[i - 1].text) != line.base;
    cycles += line.base.empty() || pipelined ? 1 : 2;
  }
  return cycles;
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

}  // namespace thimble::dsp
