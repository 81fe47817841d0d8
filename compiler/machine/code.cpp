#include "compiler/machine/code.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/ir/error.h"
#include "compiler/machine/allocate.h"
#include "compiler/machine/layout.h"

namespace thimble::machine {

Code::Code(const Target& target, std::string register_map, Aliasing aliasing)
    : target_(target), aliasing_(aliasing) {
  THIMBLE_ASSERT(target.core);
  comment(std::move(register_map));
  if (target.conventions.reserves_r9) avoid(bit(r9.number));
}

Code& Code::operator<<(const Instruction& instruction) {
  listing_.instructions.push_back(instruction);
  return *this;
}

void Code::comment(std::string text) {
  *this << derived::note();
  listing_.instructions.back().annotation = static_cast<int>(listing_.notes.size());
  listing_.notes.push_back(std::move(text));
}

Reg Code::load(const Mem& at, const Form<Out, MemIn>& how) {
  const Reg value = fresh();
  *this << how(value, at);
  return value;
}

Reg Code::constant(int64_t value) {
  const Reg result = fresh();
  set(result, value);
  return result;
}

void Code::set(Reg to, int64_t value) {
  const auto word = static_cast<uint32_t>(value);
  if (target_.has(kThumb2)) {
    const bool is_immediate = is_modified_immediate(word) || is_modified_immediate(~word);
    *this << (!is_immediate                 ? movw(to, word & 0xFFFF)
              : is_modified_immediate(word) ? mov(to, word)
                                            : mvn(to, ~word));
    if (!is_immediate && word > 0xFFFF) *this << movt(to, word >> 16);
  } else if (word > 0xFF && !target_.conventions.execute_only) {
    *this << derived::literal(to, word);
  } else {
    // A byte at a time.
    const uint32_t bits = word > INT32_MAX ? ~word : word;
    int shift = std::max(static_cast<int>(std::bit_width(bits)) - 8, 0);
    *this << movs(to, bits >> shift);
    while (shift > 0) {
      const uint32_t rest = bits & ((1U << shift) - 1);
      const int next = std::max(static_cast<int>(std::bit_width(rest)) - 8, 0);
      *this << lsls(to, to, std::exchange(shift, next) - next);
      if (rest != 0) *this << adds(to, to, rest >> next);
    }
    if (bits != word) *this << mvns(to, to);
  }
}

void Code::add(Reg to, Reg from, int64_t value, Reg spare) {
  const bool thumb2 = target_.has(kThumb2);
  auto left = static_cast<uint64_t>(std::abs(value));
  if (!thumb2 && left > 2 * UINT8_MAX) {
    if (!spare) spare = to == from ? fresh() : to;
    set(spare, value);
    *this << adds(to, from, spare);
    return;
  }
  if (to != from && (left == 0 || (!thumb2 && left > 7))) *this << mov(to, std::exchange(from, to));
  for (; left != 0; from = to) {
    // An immediate of Thumb-2 is 12 bits, or any 8 adjacent ones.
    const uint64_t part = !thumb2       ? std::min<uint64_t>(left, UINT8_MAX)
                          : left < 4096 ? left
                                        : left & (uint64_t{0xFF} << (std::bit_width(left) - 8));
    *this << (value < 0 ? (thumb2 ? sub : subs) : (thumb2 ? machine::add : adds))(
        to, from, static_cast<int64_t>(part));
    left -= part;
  }
}

Mem Code::slot(int64_t words) { return sp[std::exchange(frame_bytes_, frame_bytes_ + 4 * words)]; }

int Code::annotate(Times times) {
  listing_.times.push_back(std::move(times));
  return static_cast<int>(listing_.times.size()) - 1;
}

void Code::jump(Instruction instruction, Times taken) {
  instruction.annotation = annotate(std::move(taken));
  *this << instruction;
}

void Code::skip_if(Condition condition, Times taken, const Body& body) {
  const Label past = label();
  jump(condition, past, std::move(taken));
  body();
  place(past);
}

Label Code::open_loop(Times passes) {
  const Label top = label();
  // Wide instructions that straddle words can stall.
  if (target_.has(kThumb2)) *this << derived::align();
  place(top);
  listing_.instructions.back().annotation = annotate(std::move(passes));
  return top;
}

void Code::loop_while(Condition condition, Times passes, const Body& body) {
  const Label top = open_loop(std::move(passes));
  body();
  *this << when(condition, branch(top));
}

void Code::count_down(Reg counter, int64_t passes, const Body& body) {
  if (passes == 1) body();
  if (passes <= 1) return;
  set(counter, passes);
  loop_while(ne, passes, [&] {
    body();
    *this << subs(counter, counter, 1);
  });
}

void Code::count_down(const Mem& counter, int64_t passes, const Body& body) {
  if (passes == 1) body();
  if (passes <= 1) return;
  const Reg left = fresh();
  set(left, passes);
  *this << str(left, counter);
  loop_while(ne, passes, [&] {
    body();
    *this << ldr(left, counter) << subs(left, left, 1) << str(left, counter);
  });
}

void Code::repeat(int64_t passes, const Body& body) {
  if (passes == 1) body();
  if (passes <= 1) return;
  set(lr, passes);
  repeat(lr, passes, body);
}

void Code::repeat(Reg count, Times passes, const Body& body, bool may_be_zero) {
  repeat_lanes({}, count, std::move(passes), body, may_be_zero);
}

void Code::repeat_lanes(LaneType type, Reg count, Times passes, const Body& body,
                        bool may_be_zero) {
  using namespace derived;
  const bool by_lanes = type.bits != 0;
  const Label past = may_be_zero ? label() : Label{};
  if (may_be_zero) *this << (by_lanes ? wlstp(type, lr, count, past) : wls(lr, count, past));
  if (!may_be_zero) *this << (by_lanes ? dlstp(type, lr, count) : dls(lr, count));
  const Label top = open_loop(std::move(passes));
  body();
  *this << (by_lanes ? letp : loop_end)(lr, top);
  if (may_be_zero) place(past);
}

Instructions Code::record(const Body& body) {
  Instructions outer = std::exchange(listing_.instructions, {});
  body();
  return std::exchange(listing_.instructions, std::move(outer));
}

void Code::overlap(int64_t passes, const Body& body, Reg counter) {
  if (passes == 1) body();
  if (passes <= 1) return;
  const Instruction end = counter ? when(ne, branch({})) : derived::loop_end(lr, {});
  const OverlappedLoop loop = overlap_passes(record(body), passes, end, target_, aliasing_);
  const bool peeled = loop.entry == loop.body.size();
  const bool jumps_in = loop.entry != 0 && !peeled;
  const auto write = [&](std::span<const Instruction> part, bool settled) {
    for (Instruction instruction : part) {
      instruction.settled &= settled;
      *this << instruction;
    }
  };
  if (peeled) --passes;
  if (passes > 1) set(counter ? counter : lr, passes);
  write(loop.prologue, false);
  if (passes > 1) {
    const Label entry = jumps_in ? label() : Label{};
    if (!counter) *this << derived::dls(lr, lr);
    if (jumps_in) *this << branch(entry);
    const Label top = open_loop(passes);
    write(std::span(loop.body).first(loop.entry), true);
    if (jumps_in) place(entry);
    write(std::span(loop.body).subspan(loop.entry), true);
    if (counter) *this << subs(counter, counter, 1);
    *this << (counter ? when(ne, branch(top)) : derived::loop_end(lr, top));
  } else {
    write(loop.body, false);
  }
  write(loop.epilogue, false);
}

void Code::settle(const std::vector<Cursor*>& cursors, const Body& body) {
  std::vector<Cursor> before;
  for (const Cursor* cursor : cursors) before.push_back(*cursor);
  record(body);
  for (size_t i = 0; i < cursors.size(); ++i)
    cursors[i]->move_to(std::exchange(*cursors[i], before[i]).position());
}

int64_t Code::bytes_of(const Body& body) {
  int64_t bytes = 0;
  for (Instruction instruction : record(body)) {
    // What is loaded mostly gets a low register.
    if (instruction.opcode->work == Work::Load && instruction.operands[0].number >= kFirstVirtual)
      instruction.operands[0].number = r2.number;
    bytes += size_of(instruction);
  }
  return bytes;
}

int64_t Code::steps_per_pass(int64_t steps, double runs, int turn, const Body& step,
                             Unrolling limits) {
  const int64_t step_bytes = bytes_of(step);
  const int64_t room = std::min(target_.loop_bytes(), target_.cached_bytes() - limits.other_bytes);
  const Core& core = *target_.core;
  const auto cost = [&](int64_t body) {
    const int64_t written = body + steps % body;
    const int64_t cycles =
        body == steps ? 0 : steps / body * (turn + 1 + core.taken_branch) + turn + core.loop_exit;
    const bool overflows = body > limits.most || (written > 1 && written * step_bytes > room);
    return std::pair(overflows,
                     runs * static_cast<double>(cycles) +
                         target_.byte_price() * static_cast<double>(written * step_bytes));
  };
  int64_t best = std::max<int64_t>(steps, 1);
  for (int64_t body = 1; body <= std::min<int64_t>(steps / 2, target_.loop_bytes()); ++body) {
    if ((!limits.evenly || steps % body == 0) && cost(body) < cost(best)) best = body;
  }
  return best;
}

std::optional<Routine> Code::try_finish(std::string name, std::string type) {
  Instructions& code = listing_.instructions;
  const Instructions written = target_.drafts ? Instructions() : code;
  if (!schedule_and_allocate(code, target_, aliasing_, pool_, results_)) {
    if (target_.drafts) return std::nullopt;
    // It was chosen by its draft, whose order may fit the registers where a better one does not.
    Target drafting = target_;
    drafting.drafts = true;
    code = written;
    if (!schedule_and_allocate(code, drafting, aliasing_, pool_, results_)) return std::nullopt;
  }
  if (target_.conventions.reserves_r9 && vacate_r9(code, results_, sp[frame_bytes_])) slot(2);
  Routine routine{std::move(name), std::move(type)};
  routine.stack_bytes = add_frame(code, target_, frame_bytes_);
  add_prefixes(code);
  routine.bytes = lay_out(listing_, target_);
  routine.price = std::make_shared<Price>(listing_, *target_.core);
  routine.listing = std::make_shared<Listing>(std::move(listing_));
  return routine;
}

Routine Code::finish(std::string name, std::string type) {
  std::optional<Routine> routine = try_finish(name, std::move(type));
  if (!routine)
    internal_error("the routine '{}' needs more registers than {} has", name, target_.name);
  return *std::move(routine);
}

Mem Cursor::at(int64_t position, int64_t reach) {
  const int64_t unit = std::min<int64_t>(4, reach / kByteReach);
  if (source_ != pointer_ || std::abs(position - position_) > reach ||
      (position - position_) % unit != 0)
    move_to(position);
  const int64_t step = position - std::exchange(position_, position);
  return step == 0 ? pointer_[0] : pointer_[step].moving();
}

void Cursor::move_to(int64_t position) {
  code_->add(pointer_, std::exchange(source_, pointer_),
             position - std::exchange(position_, position));
}

}  // namespace thimble::machine
