#include "compiler/lower/matrix/helium/schedule.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <map>
#include <random>
#include <string_view>

#include "compiler/lower/matrix/mnemonics.h"

namespace thimble::helium {
namespace {

constexpr int kFirstVector = 16;
constexpr uint32_t kVectorBits = 0xFFU << kFirstVector;
constexpr uint32_t kPredicateBit = 1U << 24;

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

bool conflict(const Instruction& a, const Instruction& b) {
  const uint32_t a_writes = a.results | a.stepped;
  const uint32_t b_writes = b.results | b.stepped;
  return ((a_writes & (b.reads | b_writes)) | (a.reads & b_writes)) != 0;
}

// Takes whatever can start soonest, and of those the head of the longest chain.
std::vector<int> list_order(const std::vector<Instruction>& block, Clock clock) {
  const int count = static_cast<int>(block.size());
  std::vector<std::vector<int>> successors(count);
  std::vector<int> waiting(count);
  std::vector<int> height(count);
  for (int i = count - 1; i >= 0; --i) {
    for (int next = i + 1; next < count; ++next) {
      if (!conflict(block[i], block[next])) continue;
      successors[i].push_back(next);
      ++waiting[next];
      int delay = (block[i].results & block[next].reads) != 0 ? block[i].latency : 1;
      if (block[i].pipe == block[next].pipe) delay = std::max(delay, block[i].busy);
      height[i] = std::max(height[i], height[next] + delay);
    }
  }
  std::vector<int> ready;
  std::vector<int> order;
  for (int i = 0; i < count; ++i) {
    if (waiting[i] == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    const auto best = std::ranges::min_element(
        ready, {}, [&](int i) { return std::pair(clock.earliest(block[i]), -height[i]); });
    order.push_back(*best);
    ready.erase(best);
    clock.issue(block[order.back()]);
    for (const int next : successors[order.back()]) {
      if (--waiting[next] == 0) ready.push_back(next);
    }
  }
  return order;
}

// No order beats the busiest pipe, or one instruction a cycle.
int fewest_cycles(const std::vector<Instruction>& block) {
  std::array<int, 4> busy{};
  int slots = 0;
  for (const Instruction& instruction : block) {
    busy[static_cast<size_t>(instruction.pipe)] += instruction.busy;
    slots += instruction.predicated ? 2 : 1;
  }
  return std::max(slots, std::ranges::max(busy));
}

int cycles_of(const std::vector<Instruction>& block, const std::vector<int>& order, bool is_loop) {
  constexpr size_t kWarmUp = 8;  // no instruction is felt for longer
  Clock clock;
  for (size_t i = order.size() - std::min(order.size(), kWarmUp); is_loop && i < order.size(); ++i)
    clock.issue(block[order[i]]);
  const int start = clock.now();
  for (const int i : order) clock.issue(block[i]);
  return clock.now() - start;
}

// Slides one or two instructions at a time past their neighbours, and keeps whatever is no slower.
std::vector<int> improved(const std::vector<Instruction>& block, std::vector<int> order,
                          bool is_loop) {
  const int count = static_cast<int>(order.size());
  const int floor = fewest_cycles(block);
  int cycles = cycles_of(block, order, is_loop);
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp): equal inputs must give equal code
  std::vector<int> trial;
  for (int left = std::min(4 * count * count, 1'500'000 / std::max(count, 1));
       left > 0 && cycles > floor; --left) {
    trial = order;
    const int centre = static_cast<int>(random() % count);
    for (auto slides = 1 + random() % 3; slides > 0; --slides) {
      int at = std::clamp(centre + static_cast<int>(random() % 7) - 3, 0, count - 1);
      const int direction = random() % 2 == 0 ? 1 : -1;
      for (auto steps = 1 + random() % 6; steps > 0; --steps, at += direction) {
        const int other = at + direction;
        if (other < 0 || other == count || conflict(block[trial[at]], block[trial[other]])) break;
        std::swap(trial[at], trial[other]);
      }
    }
    if (const int taken = cycles_of(block, trial, is_loop); taken <= cycles) {
      cycles = taken;
      order.swap(trial);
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
    return has_prefix(text, prefixes);
  };
  const std::vector<uint32_t> named = registers_in(text.substr(text.find(' ')));
  const size_t written = is({"vst", "str", "vctp"}) ? 0 : is({"ldrd", "vmlalv"}) ? 2 : 1;
  for (size_t i = 0; i < named.size(); ++i) (i < written ? results : reads) |= named[i];
  if (is({"vmla.", "vmlas", "vmaxv", "vminv", "vqshrn", "vqdmlah", "vsli", "vqmov", "vrshl",
          "vpsel"}))
    reads |= results;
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
    latency = is({"vqmov", "vqshrn"}) ? 3 : is({"vrsh", "vqshl", "vmaxv", "vminv"}) ? 2 : 1;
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
  constexpr size_t kShortBlock = 12;
  std::vector<int> order;
  if (block.size() < kShortBlock && !is_loop) {
    order = list_order(block, start);
  } else {
    // The search is the costly part of lowering, and most layers repeat another's loops.
    thread_local std::map<std::vector<uint32_t>, std::vector<int>> known;
    std::vector<uint32_t> key{is_loop ? 1U : 0U};
    for (const Instruction& i : block) {
      const int timing = ((i.busy * 16 + i.latency) * 4 + static_cast<int>(i.pipe));
      key.insert(key.end(), {static_cast<uint32_t>(timing), i.reads, i.results, i.stepped});
    }
    const auto [entry, is_new] = known.try_emplace(key);
    if (is_new) entry->second = improved(block, list_order(block, {}), is_loop);
    order = entry->second;
  }
  std::vector<Instruction> ordered;
  for (const int i : order) ordered.push_back(block[i]);
  return ordered;
}

}  // namespace thimble::helium
