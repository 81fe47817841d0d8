#include "compiler/lower/matrix/helium/schedule.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <climits>
#include <cstdlib>
#include <random>
#include <string_view>

namespace thimble::helium {
namespace {

constexpr int kFirstVector = 16;
constexpr uint32_t kVectorBits = 0xFFU << kFirstVector;
constexpr uint32_t kPredicateBit = 1U << 24;

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

// The bit of each register that is named, in order.
std::vector<uint32_t> registers_in(const std::string& operands) {
  std::vector<uint32_t> bits;
  for (size_t i = 0; i + 1 < operands.size(); ++i) {
    const char letter = operands[i];
    if ((letter == 'r' || letter == 'q') && std::isdigit(operands[i + 1]) != 0) {
      const auto number = std::strtol(&operands[i + 1], nullptr, 10);
      bits.push_back(1U << (number + (letter == 'q' ? kFirstVector : 0)));
    } else if (letter == 'l' && operands[i + 1] == 'r') {
      bits.push_back(1U << 14);
    }
  }
  return bits;
}

struct Dependences {
  explicit Dependences(const std::vector<Instruction>& block)
      : successors(block.size()), predecessors(block.size()), height(block.size()) {
    for (int later = 0; later < std::ssize(block); ++later) {
      uint32_t writes = block[later].results | block[later].stepped;
      uint32_t uses = writes | block[later].reads;
      for (int earlier = later - 1; earlier >= 0 && uses != 0; --earlier) {
        const uint32_t written = block[earlier].results | block[earlier].stepped;
        if (((written & uses) | (block[earlier].reads & writes)) == 0) continue;
        successors[earlier].push_back(later);
        ++predecessors[later];
        uses &= ~written;
        writes &= ~written;
      }
    }
    for (size_t i = block.size(); i-- > 0;) {
      for (const int next : successors[i]) {
        int delay = (block[i].results & block[next].reads) != 0 ? block[i].latency : 1;
        if (block[i].pipe == block[next].pipe) delay = std::max(delay, block[i].busy);
        height[i] = std::max(height[i], height[next] + delay);
      }
    }
  }

  std::vector<std::vector<int>> successors;
  std::vector<int> predecessors;
  std::vector<int> height;  // the cycles of the longest chain that an instruction starts
};

// Takes whatever can start soonest, and of those the most urgent.
std::vector<int> list_order(const std::vector<Instruction>& block, const Dependences& graph,
                            const std::vector<int>& urgency, Clock clock) {
  std::vector<int> waiting = graph.predecessors;
  std::vector<int> ready;
  std::vector<int> order;
  for (int i = 0; i < std::ssize(block); ++i) {
    if (waiting[i] == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    const auto best = std::ranges::min_element(
        ready, {}, [&](int i) { return std::pair(clock.earliest(block[i]), -urgency[i]); });
    order.push_back(*best);
    ready.erase(best);
    clock.issue(block[order.back()]);
    for (const int next : graph.successors[order.back()]) {
      if (--waiting[next] == 0) ready.push_back(next);
    }
  }
  return order;
}

}  // namespace

Instruction::Instruction(std::string source) : text(std::move(source)) {
  if (const size_t mark = text.find('?'); mark != std::string::npos) {
    text[mark] = 't';
    predicated = true;
    reads |= kPredicateBit;
  }
  const auto is = [&](std::initializer_list<std::string_view> prefixes) {
    return starts_with_any(text, prefixes);
  };
  const std::vector<uint32_t> named = registers_in(text.substr(text.find(' ')));
  const size_t written = is({"vst", "str", "vctp"}) ? 0 : is({"ldrd", "vmlalv"}) ? 2 : 1;
  for (size_t i = 0; i < named.size(); ++i) (i < written ? results : reads) |= named[i];
  if (is({"vmla.", "vqdmlah", "vsli", "vqmov", "vrshl", "vpsel"})) reads |= results;
  if (is({"vctp"})) results = kPredicateBit;

  if (const size_t bracket = text.find('['); bracket != std::string::npos) {
    const std::vector<uint32_t> address = registers_in(text.substr(bracket));
    if (!text.ends_with(']')) stepped = address.at(0);
    pipe = Pipe::Memory;
    if (!is({"v"})) {
      latency = 2;
    } else if (address.empty() || (address.back() & kVectorBits) == 0) {
      busy = 2;
    } else {
      const auto lane_bits = std::strtol(&text[text.find_first_of("0123456789")], nullptr, 10);
      busy = latency = static_cast<int>(64 / lane_bits);  // two lanes a cycle
    }
  } else if (((reads | results) & kVectorBits) == 0) {
    latency = is({"mul", "mla", "vctp"}) ? 2 : 1;
  } else if (is({"vmla", "vmul", "vqdm", "vqrdm", "vaddv"})) {
    pipe = Pipe::Multiply;
    busy = 2;
    latency = (results & kVectorBits) != 0 ? 2 : 3;
  } else {
    pipe = Pipe::Integer;
    busy = 2;
    latency = is({"vqmov"}) ? 3 : is({"vrshl", "vqshl"}) ? 2 : 1;
  }
}

int Clock::earliest(const Instruction& instruction) const {
  int cycle = std::max(now_ + (instruction.predicated ? 2 : 1),
                       pipes_[static_cast<size_t>(instruction.pipe)]);
  for (uint32_t bits = instruction.reads; bits != 0; bits &= bits - 1)
    cycle = std::max(cycle, registers_[std::countr_zero(bits)]);
  return cycle;
}

void Clock::issue(const Instruction& instruction) {
  now_ = earliest(instruction);
  pipes_[static_cast<size_t>(instruction.pipe)] = now_ + instruction.busy;
  for (uint32_t bits = instruction.results; bits != 0; bits &= bits - 1)
    registers_[std::countr_zero(bits)] = now_ + instruction.latency;
}

int Clock::issue(const std::vector<Instruction>& block) {
  const int start = now_;
  for (const Instruction& instruction : block) issue(instruction);
  return now_ - start;
}

std::vector<Instruction> schedule(const std::vector<Instruction>& block, const Clock& start,
                                  bool is_loop) {
  const Dependences graph(block);
  const int attempts = is_loop ? 24 : 4;
  std::minstd_rand noise;  // NOLINT(cert-msc51-cpp): equal inputs must give equal code
  std::vector<int> urgency(block.size());
  std::vector<int> best;
  int fewest = INT_MAX;
  Clock entry = start;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    // The written order, the critical path, then variations on the latter.
    for (int i = 0; i < std::ssize(block); ++i) {
      urgency[i] = attempt == 0 ? -i : graph.height[i] + static_cast<int>(noise() % attempt);
    }
    const std::vector<int> order = list_order(block, graph, urgency, entry);
    Clock clock = start;
    const auto run = [&] {
      for (const int i : order) clock.issue(block[i]);
    };
    if (is_loop) run();
    const int before = clock.now();
    run();
    if (clock.now() - before >= fewest) continue;
    fewest = clock.now() - before;
    best = order;
    if (is_loop) entry = clock;
  }
  std::vector<Instruction> ordered;
  for (const int i : best) ordered.push_back(block[i]);
  return ordered;
}

}  // namespace thimble::helium
