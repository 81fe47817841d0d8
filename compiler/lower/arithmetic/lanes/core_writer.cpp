#include "compiler/lower/arithmetic/lanes/core_writer.h"

namespace thimble::lanes {

void CoreWriter::enter() {
  if (shape_.count != 0) count();
  for (Reg each = r4; each != sp; each = each + 1) {
    if ((arguments_ & bit(each.number)) != 0) code_ << ldr(each, Code::argument(each.number));
  }
}

bool CoreWriter::may_keep(int& kept, int registers_each) const {
  const bool repeats = stage_ == Stage::Element || (stage_ == Stage::End && shape_.count > 1);
  if (!repeats || (kept + 1) * registers_each > Style::kMostThrift - 2 * style_.thrift)
    return false;
  ++kept;
  return true;
}

Reg CoreWriter::core(Lane lane) {
  if (spilled_.contains(lane)) return code_.load(spilled_[lane]);
  if (lane.is_computed()) return {value_of(lane)};
  if (!lane.is_constant()) {
    arguments_ |= bit(lane.value);
    return r0 + lane.value;
  }
  if (constants_.contains(lane.value)) return constants_[lane.value];
  if (!may_keep(kept_, 1)) return code_.constant(lane.value);
  hoist(Stage::Call, [&] { constants_[lane.value] = code_.constant(lane.value); });
  return constants_[lane.value];
}

void CoreWriter::made(Reg result) {
  value_of(current()) = result.number;
  const bool waits = stage_ < Stage::Element && !steps_[current().value].is_total() &&
                     lives_[current().value].outlasts_stage;
  if (waits && ++waiting_ > Style::kMostThrift - style_.thrift)
    code_ << str(result, spilled_[current()] = code_.slot());
}

Flexible CoreWriter::flexible(Lane lane) {
  if (lane.is_constant() && is_modified_immediate(lane.value)) return lane.value;
  return core(lane);
}

Reg CoreWriter::pointer(int stream) {
  const auto found = restarted_.find(stream);
  return found == restarted_.end() ? core(argument(stream)) : found->second;
}

void CoreWriter::restart(int stream, Flexible bytes) {
  const Reg start = code_.fresh();
  code_ << add(start, pointer(stream), bytes);
  restarted_[stream] = start;
}

void CoreWriter::reset_position() { restarted_[position_stream()] = code_.constant(0); }

void CoreWriter::move(int stream, int64_t bytes) { code_.add(pointer(stream), bytes); }

void CoreWriter::repeat_runs(const Code::Body& run) {
  code_.loop_while(ne, std::identity(), [&] {
    run();
    code_ << subs(count(), count(), 1);
  });
}

Mem CoreWriter::address(const Step& step) {
  const int64_t bytes = displacement(step.stream, step.offset);
  if (bytes > -256 && bytes < 4096) return pointer(step.stream)[bytes];
  const Reg far = code_.fresh();
  code_.add(far, pointer(step.stream), bytes - (bytes & 4095));
  return far[bytes & 4095];
}

Total CoreWriter::kind_of(const Step& total) {
  return total.operation == Operation::Greatest ? Total::Greatest
         : total.operation == Operation::Least  ? Total::Least
                                                : Total::Sum;
}

void CoreWriter::open_total(const Step& step) {
  made(code_.constant(identity_of(kind_of(step), bits_)));
  if (step.operation == Operation::Squares && bits_ == 16) squares_high_ = code_.constant(0);
}

Reg CoreWriter::select(Lane x, Lane y, Lane then, Lane otherwise) {
  const bool turned = ends_here(then) && !ends_here(otherwise);
  if (turned) std::swap(then, otherwise);
  const bool mirrored = x.is_constant();
  if (mirrored) std::swap(x, y);
  const Condition condition = mirrored ? le : ge;
  const Reg to = ends_here(otherwise) ? core(otherwise) : code_.fresh();
  if (!ends_here(otherwise)) code_ << mov(to, flexible(otherwise));
  const Flexible chosen = flexible(then);
  const Flexible limit = flexible(y);
  code_ << cmp(core(x), limit) << when(turned ? opposite(condition) : condition, mov(to, chosen));
  return to;
}

Reg CoreWriter::compute(const Step& step) {
  using enum Operation;
  const Lane x = step.operands[0], y = step.operands[1], z = step.operands[2];
  const Reg to = code_.fresh();
  if (step.operation == Subtract && x.is_constant()) {
    const Flexible from = flexible(x);
    code_ << rsb(to, core(y), from);
    return to;
  }
  if (step.operation == Select) return select(x, y, z, step.operands[3]);
  const Reg r = core(x);
  const auto by = [&](const auto&... instructions) {
    ((code_ << instructions), ...);
    return to;
  };
  const auto with_sum = [&](const auto& form) {
    const Reg factor = core(y);
    return by(form(to, r, factor, core(z)));
  };
  const auto amount = [&] { return y.is_constant() ? Flexible(y.value) : core(y); };
  // clang-format off
  switch (step.operation) {
    case Add:
      if (!y.is_constant() || std::abs(int64_t{y.value}) >= 4096) return by(add(to, r, flexible(y)));
      return by((y.value < 0 ? sub : add)(to, r, std::abs(y.value)));
    case Subtract: return by(sub(to, r, core(y)));
    case Multiply: return by(mul(to, r, core(y)));
    case MultiplyLow: return by(smulbb(to, r, core(y)));
    case MultiplyHigh: {
      const Reg low = code_.fresh();
      return by(smull(low, to, r, core(y)), lsrs(low, low, 31), adc(to, low, to.lsl(1)));
    }
    case Affine: return with_sum(mla);
    case TopAdd: return with_sum(smmla);
    case RoundedTopAdd: return z == 0 ? by(smmulr(to, r, core(y))) : with_sum(smmlar);
    case UnsignedTop: {
      const Reg low = code_.fresh();
      return by(umull(low, to, r, core(y)));
    }
    case Minimum: return y == 0 ? by(and_(to, r, r.asr(31))) : select(x, y, y, x);
    case Maximum: return y == 0 ? by(bic(to, r, r.asr(31))) : select(x, y, x, y);
    case WithSignOf: {
      const Shifted sign = core(y).asr(31);
      return by(eor(to, r, sign), sub(to, to, sign));
    }
    case ShiftLeftCapped: return by(ssat(to, 31 - y.value, r), lsl(to, to, y.value));
    case ShiftLeftSaturating:
      for (int i = 0; i < y.value; ++i) code_ << (i == 0 ? qadd(to, r, r) : qadd(to, to, to));
      return to;
    case ShiftLeft: return by(lsl(to, r, amount()));
    case ShiftRight: return by(asr(to, r, amount()));
    case ShiftRightUnsigned: return by(lsr(to, r, amount()));
    case ShiftRightRounding:
    case ShiftRightRoundingUnsigned: {
      const Flexible added = flexible(z);
      return by((step.operation == ShiftRightRounding ? asrs : lsrs)(to, r, amount()), adc(to, to, added));
    }
    case LowBits: return by(ubfx(to, r, 0, y.value));
    case LowHalf: return by(sxth(to, r));
    case AddSign: return by(add(to, r, r.asr(31)));
    case Saturate16: return by(ssat(to, 16, r));
    case LeadingZeros: return by(clz(to, r));
    case LeadingSigns: return by(eor(to, r, r.lsl(1)), clz(to, to));
    case LookUp: return by(load_of(step.dtype)(to, core(y)[r].scaled(byte_size(step.dtype))));
    case Narrow: return by(ssat(to, bits_of(step.dtype), r.asr(y.value)));
    default: internal_error("no core register does this operation on lanes");
  }
  // clang-format on
}

void CoreWriter::write_step(const Step& step) {
  using enum Operation;
  const Lane x = step.operands[0];
  switch (step.operation) {
    case Load:
      return made(code_.load(address(step), load_of(streams_[step.stream].dtype)));
    case Store: {
      const Reg value = core(x);
      code_ << store_sized(byte_size(streams_[step.stream].dtype))(value, address(step));
      return;
    }
    case StartAt:
      return restart(step.stream, core(x));
    case Position:
      made(code_.fresh());
      return code_.add(core(current()), pointer(position_stream()),
                       displacement(position_stream()));
    case Sum: {
      const Reg total = core(current());
      const Reg term = step.operands[1] == 0 ? core(x) : code_.fresh();
      if (step.operands[1] != 0) code_ << asrs(term, core(x), step.operands[1].value);
      code_ << (step.operands[1] == 0 ? add : adc)(total, total, term);
      return;
    }
    case Greatest:
    case Least:
      return choose(code_, step.operation == Greatest, 32, core(current()), core(x));
    case SquaresHigh:
      return made(squares_high_);
    default:
      return made(compute(step));
  }
}

}  // namespace thimble::lanes
