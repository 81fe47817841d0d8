#include "compiler/lower/matrix/dsp/schedule.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <string_view>
#include <tuple>

#include "compiler/lower/matrix/mnemonics.h"

namespace thimble::dsp {
namespace {

bool overlap(const std::vector<Register>& a, const std::vector<Register>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

// Whether the line at `from` can move from just after the one at `over` to just before it.
bool can_pass(const std::vector<Line>& lines, size_t from, size_t over, int registers) {
  const Line& line = lines[from];
  const Line& other = lines[over];
  if (over == 0 || overlap(line.reads, other.writes) || overlap(line.writes, other.reads) ||
      overlap(line.writes, other.writes)) {
    return false;
  }
  return !line.takes_register || std::max(other.live, lines[over - 1].live) < registers;
}

void hoist(std::vector<Line>& lines, size_t from, size_t to) {
  const int after = lines[from].live;
  const int taken = lines[from].takes_register ? 1 : 0;
  lines[from].live = lines[to - 1].live;
  std::rotate(&lines[to], &lines[from], &lines[from] + 1);
  for (size_t i = to; i < from; ++i) lines[i].live += taken;
  lines[from].live = after;
}

void group_loads(std::vector<Line>& lines, int registers) {
  for (size_t i = 1; i < lines.size(); ++i) {
    size_t to = i;
    while (lines[i].is_load() && !lines[to - 1].is_load() &&
           can_pass(lines, i, to - 1, registers)) {
      --to;
    }
    if (to < i && lines[to - 1].is_load()) hoist(lines, i, to);
  }
}

// A simple M7, in half cycles. What suits it suits the M33, which has much the same latencies.
class DualIssue {
 public:
  int64_t earliest(const Line& line) const {
    int64_t slot = std::max(next_, unit_free_[unit_of(line)]);
    for (const Register& source : line.reads) {
      const auto ready = ready_.find(source);
      const bool accumulates = unit_of(line) == kMultiply && source == line.reads.back();
      if (ready != ready_.end()) slot = std::max(slot, ready->second - (accumulates ? 2 : 0));
    }
    // The packing unit is in the first slot only.
    return unit_of(line) == kPacking ? slot + slot % 2 : slot;
  }

  void issue(const Line& line) {
    const int64_t slot = earliest(line);
    const int64_t cycle = slot - slot % 2;
    const Unit unit = unit_of(line);
    const bool narrow = has_prefix(line.text, {"ldrs", "ldrb", "ldrh"});
    const int64_t latency = narrow ? 3 : unit == kPlain ? 1 : 2;
    for (const Register& result : line.writes) ready_[result] = cycle + 2 * latency;
    if (unit != kPlain) unit_free_[unit] = cycle + 2;
    next_ = slot + 1;
  }

 private:
  // Stores do not pair with multiplies.
  enum Unit : uint8_t { kPlain, kLoad, kMultiply, kPacking, kUnits };

  static Unit unit_of(const Line& line) {
    if (line.is_load()) return kLoad;
    if (has_prefix(line.text, {"sm", "um", "mla", "str"})) return kMultiply;
    return has_prefix(line.text, {"sxt", "pkh", "ssat", "usat"}) ? kPacking : kPlain;
  }

  std::map<Register, int64_t> ready_;
  int64_t unit_free_[kUnits] = {};
  int64_t next_ = 0;
};

void overlap_latencies(std::vector<Line>& lines, int registers) {
  constexpr size_t kLookahead = 12;
  DualIssue core;
  for (size_t at = 0; at < lines.size(); ++at) {
    size_t best = at;
    int64_t soonest = core.earliest(lines[at]);
    for (size_t i = at + 1; i < std::min(lines.size(), at + kLookahead); ++i) {
      const int64_t slot = core.earliest(lines[i]);
      size_t to = i;
      while (slot < soonest && to > at && can_pass(lines, i, to - 1, registers)) --to;
      if (to == at) std::tie(best, soonest) = std::pair(i, slot);
    }
    if (best != at) hoist(lines, best, at);
    core.issue(lines[at]);
  }
}

}  // namespace

Pipeline pipeline_of(const Target& target) {
  return target.name == "cortex-m4" ? Pipeline::GroupedLoads : Pipeline::Overlapped;
}

Line::Line(std::string instruction) : text(std::move(instruction)) {
  std::vector<Register> operands;
  for (size_t at = text.find(' '); at != std::string::npos; at = text.find_first_of(" [", at + 1)) {
    const Register word = text.substr(at + 1, text.find_first_of(",] [", at + 1) - at - 1);
    const bool numbered = word.size() > 1 && std::isdigit(word[1]) != 0 && word[0] != '#';
    if (numbered || word == "lr" || word == "sp") operands.push_back(word);
  }
  const int results = has_prefix(text, {"str", "cm"})                 ? 0
                      : has_prefix(text, {"smull", "smlal", "umlal"}) ? 2
                                                                      : 1;
  writes.assign(operands.begin(), operands.begin() + results);
  const bool updates = has_prefix(text, {"movt", "smlal", "umlal"});
  reads.assign(operands.begin() + (updates ? 0 : results), operands.end());
  if (text.ends_with('!')) writes.push_back(operands.back());
  if (has_prefix(text, {"cm", "adds", "asrs"})) writes.emplace_back("flags");
  if (has_prefix(text, {"adc", "asrs"})) reads.emplace_back("flags");
}

void schedule(std::vector<Line>& lines, int registers, Pipeline pipeline) {
  (pipeline == Pipeline::GroupedLoads ? group_loads : overlap_latencies)(lines, registers);
}

int64_t cycles_on_m4(const std::vector<Line>& lines) {
  int64_t cycles = 0;
  for (size_t i = 0; i < lines.size(); ++i) {
    const bool pipelined = i > 0 && lines[i - 1].is_load() &&
                           std::ranges::count(lines[i].reads, lines[i - 1].writes[0]) == 0;
    cycles += lines[i].is_load() && !pipelined ? 2 : 1;
  }
  return cycles;
}

}  // namespace thimble::dsp
