// Loops in vector registers. Along a run, a few copies of the body go under a low-overhead loop,
// and one more is predicated for what is left. Across runs, the loop over runs is the predicated
// one, and elements are gathered unless the runs are adjacent.

#include <bit>

#include "compiler/lower/arithmetic/lanes/core_writer.h"

namespace thimble::lanes {
namespace {

class HeliumWriter final : public CoreWriter {
 public:
  using CoreWriter::CoreWriter;

 private:
  void write_step(const Step& step) override {
    using enum Operation;
    if (step.is_total()) return add_to_total(step);
    if (!step.varies) return CoreWriter::write_step(step);
    const Lane x = step.operands[0];
    if (step.operation == StartAt) {
      starts_[step.stream] = vector(x);
      restart(step.stream, 0);
    } else if (step.operation == Store) {
      const Vec value = vector(x);
      const auto& store = vstr(byte_size(streams_[step.stream].dtype));
      code_ << predicated(store(type_, value, place(step)), in_tail_);
    } else {
      const Vec result = step.is_float ? compute_floats(step) : compute_vector(step);
      value_of(current()) = result.number;
    }
  }

  Vec compute_vector(const Step& step) {
    using enum Operation;
    const Lane x = step.operands[0], y = step.operands[1], z = step.operands[2];
    const Vec to = code_.fresh_vector();
    const auto by = [&](Vec result, const Instruction& instruction) {
      code_ << instruction;
      return result;
    };
    const auto with = [&](const auto& form, LaneType type, PerLane other) {
      return by(to, form(type, to, vector(x), other));
    };
    const auto in_place = [&](Lane changed, const std::function<Instruction(Vec)>& change) {
      const Vec q = own(changed);
      return by(q, change(q));
    };
    // A count that is not a constant has been negated for a shift to the right.
    const auto shift = [&](const auto& fixed, bool rounds, LaneType type) {
      if (y.is_constant()) return with(fixed, type, y.value);
      if (program_.varies(y) || !ends_here(x)) return with(rounds ? vrshl : vshl, type, vector(y));
      return in_place(x, [&](Vec q) { return (rounds ? vrshl_by : vshl_by)(type, q, core(y)); });
    };
    const auto load = [&](DType dtype, const Mem& at) {
      return by(to, predicated(vector_load(dtype, bits_, to, at), in_tail_));
    };
    // clang-format off
    switch (step.operation) {
      case Add: return with(vadd, type_, either(y));
      case Subtract: return x == 0 ? by(to, vneg(type_, to, vector(y))) : with(vsub, type_, either(y));
      case Multiply: return with(vmul, type_, either(y));
      case MultiplyLow: return with(vmullb, u16, vector(y));
      case MultiplyHigh: return with(vqrdmulh, s32, either(y));
      case Affine: {
        const bool adds_lanes = program_.varies(z);
        const Vec factor = vector(adds_lanes ? x : y);
        const Reg scalar = core(adds_lanes ? y : z);
        return in_place(adds_lanes ? z : x, [&](Vec q) { return (adds_lanes ? vmla : vmlas)(s32, q, factor, scalar); });
      }
      case TopAdd: return with(vmulh, s32, vector(y));
      case RoundedTopAdd: return with(vrmulh, s32, vector(y));
      case UnsignedTop: return with(vmulh, u32, vector(y));
      case Minimum: return with(vmin, type_, vector(y));
      case Maximum: return with(vmax, type_, vector(y));
      case WithSignOf:
        return in_place(x, [&](Vec q) {
          code_ << vcmp(s32, lt, vector(y), zr);
          return predicated(vneg(s32, q, q));
        });
      case ShiftLeftSaturating: return with(vqshl, s32, y.value);
      case ShiftLeft: return shift(vshl, false, s32);
      case ShiftRight: return shift(vshr, false, s32);
      case ShiftRightUnsigned: return shift(vshr, false, u32);
      case ShiftRightRounding: return shift(vrshr, true, s32);
      case ShiftRightRoundingUnsigned: return shift(vrshr, true, u32);
      case LowBits: {
        if (y == 16) return by(to, vmovlb(u16, to, vector(x)));
        const Vec mask = vector(INT32_MAX >> (31 - y.value));
        return by(to, vand(to, vector(x), mask));
      }
      case LowHalf: return by(to, vmovlb(s16, to, vector(x)));
      // The top word of 2 * x is -1 or 0.
      case AddSign: return in_place(x, [&](Vec q) { return vqdmlah(s32, q, q, core(1)); });
      case Absolute: return by(to, vabs(s32, to, vector(x)));
      case Saturate16: return by(to, vmovlb(s16, to, narrowed(x, 0, 16)));
      case LeadingZeros: return by(to, vclz(i32, to, vector(x)));
      case LeadingSigns: return by(to, vcls(s32, to, vector(x)));
      case Load: return load(streams_[step.stream].dtype, place(step));
      case LookUp: {
        const Reg table = core(y);
        return load(step.dtype, table[vector(x)].scaled(byte_size(step.dtype)));
      }
      case Position:
        streams_.back().at += width_;
        return by(to, vidup(u32, to, pointer(position_stream()), 1));
      case Select: {
        const bool mirrored = !program_.varies(x);
        const Vec then = vector(z);
        const Vec otherwise = vector(step.operands[3]);
        const PerLane limit = either(mirrored ? x : y);
        code_ << vcmp(type_, mirrored ? le : ge, vector(mirrored ? y : x), limit);
        return by(to, vpsel(to, then, otherwise));
      }
      case Narrow: return narrowed(x, y.value, bits_of(step.dtype));
      default: internal_error("vectors lack this operation");
    }
    // clang-format on
  }

  Vec compute_floats(const Step& step) {
    using enum Operation;
    auto [x, y, z, w] = step.operands;
    if (step.operation == Affine) {
      // `vfmas` overwrites a factor and adds a scalar; `vfma` overwrites what it adds.
      const bool adds_scalar = program_.varies(y) && !program_.varies(z);
      if (adds_scalar && !ends_here(x)) std::swap(x, y);
      const Vec factor = vector(adds_scalar ? y : x);
      const PerLane last = either(adds_scalar ? z : y);
      const Vec changed = own(adds_scalar ? x : z);
      code_ << (adds_scalar ? vfmas : vfma)(f32, changed, factor, last);
      return changed;
    }
    const Vec q = vector(x), to = code_.fresh_vector();
    // clang-format off
    switch (step.operation) {
      case Add: code_ << vadd_float(f32, to, q, either(y)); break;
      case Subtract: code_ << vsub_float(f32, to, q, either(y)); break;
      case Multiply: code_ << vmul(f32, to, q, either(y)); break;
      case Minimum: code_ << vminnm(f32, to, q, vector(y)); break;
      case Maximum: code_ << vmaxnm(f32, to, q, vector(y)); break;
      case ToFloat: code_ << vcvt_to_float(to, q); break;
      case ToInteger: code_ << vcvta(to, q); break;
      case Select: {
        code_ << vcmp(f32, gt, q, either(y));
        const Vec then = z == x ? q : vector(z);
        code_ << vpsel(to, then, vector(w));
        break;
      }
      default: internal_error("floats lack this operation");
    }
    // clang-format on
    return to;
  }

  // Each narrowing saturates, and can shift by as many bits as it leaves.
  Vec narrowed(Lane x, int shift, int result_bits) {
    const Vec q = own(x);
    const int excess = std::max(shift - (result_bits == 8 ? 24 : 16), 0);
    if (excess > 0) code_ << vshr(s32, q, q, excess);
    shift -= excess;
    for (int bits = 32; bits > result_bits; bits /= 2) {
      const int now = std::min(shift, bits / 2);
      code_ << (now == 0 ? vqmovnb(sN(bits), q, q) : vqshrnb(sN(bits), q, q, now));
      shift -= now;
    }
    return q;
  }

  void open_total(const Step& step) override {
    if (step.is_float) {
      value_of(current()) = repeated(float_identity_of(kind_of(step))).number;
      return;
    }
    if (!style_.across) return CoreWriter::open_total(step);
    // In straight code, the first term can start it.
    if (shape_.length < 2 * style_.copies) return;
    value_of(current()) = repeated(identity_of(kind_of(step), bits_)).number;
  }

  // No instruction sums floats across a vector, so along a run each lane has kept its own total.
  void close_total(const Step& step) override {
    if (!step.is_float || style_.across) return;
    const Vec totals{value_of(current())}, swapped = code_.fresh_vector(),
                                           upper = code_.fresh_vector();
    const Reg half = code_.fresh(), whole = code_.fresh();
    code_ << vrev64(i32, swapped, totals) << add_to_floats(kind_of(step), totals, swapped)
          << vmov_word2(half, totals) << vdup(i32, upper, half)
          << add_to_floats(kind_of(step), totals, upper) << vmov_word0(whole, totals);
    value_of(current()) = whole.number;
  }

  void add_to_total(const Step& step) {
    using enum Operation;
    if (value_of(current()) == kNoRegister) {
      const Vec first = own(step.operands[0]);
      value_of(current()) = first.number;
      return;
    }
    const Vec q = vector(step.operands[0]);
    if (step.is_float) {
      code_ << predicated(add_to_floats(kind_of(step), {value_of(current())}, q), in_tail_);
      return;
    }
    const Operation kind = step.operation;
    if (style_.across) {
      const Vec total{value_of(current())};
      code_ << (kind == Sum ? vadd : kind == Least ? vmin : vmax)(s32, total, total, q);
      return;
    }
    const Reg total = core(current());
    code_ << predicated(kind == Sum       ? vaddva(type_, total, q)
                        : kind != Squares ? (kind == Least ? vminv : vmaxv)(type_, total, q)
                        : bits_ == 8      ? vmlava(type_, total, q, q)
                                          : vmlalva(type_, total, squares_high_, q, q),
                        in_tail_);
  }

  void write_fixed_run() override {
    if (style_.across) {
      const auto loop = [&](int64_t passes, const Code::Body& pass) {
        code_.count_down(code_.fresh(), passes, pass);
      };
      return write_copies(write_passes(shape_.length, 1, loop), 1);
    }
    // Alone, one copy can take the tail too.
    int64_t left = shape_.length;
    if (style_.copies > 1 || left % lanes_ == 0) {
      left = write_passes(left, lanes_, [&](int64_t passes, const Code::Body& pass) {
        has_loop_ = true;
        code_.repeat(passes, pass);
      });
      write_copies(left / lanes_, lanes_);
      left %= lanes_;
    }
    if (left != 0) write_tail(left);
  }

  void write_tail(int64_t elements) {
    const bool compares = std::ranges::any_of(steps_, [](const Step& step) {
      return step.varies &&
             (step.operation == Operation::Select || step.operation == Operation::WithSignOf);
    });
    // Predicating each access costs less than starting a loop, if there are few.
    constexpr int kMostPredicated = 4;
    const auto touches = [](const Step& step) {
      return step.stage == Stage::Element &&
             (step.stream >= 0 || step.is_total() || step.operation == Operation::LookUp);
    };
    if (elements < lanes_ && !compares &&
        std::ranges::count_if(steps_, touches) <= kMostPredicated) {
      code_ << vctp(type_, core(static_cast<int32_t>(elements)));
      in_tail_ = true;
      write_copies(1, lanes_);
      in_tail_ = false;
      return;
    }
    has_loop_ = true;
    const int64_t passes = ceil_div(elements, lanes_);
    code_.set(lr, elements);
    code_.repeat_lanes(type_, lr, passes, [&] {
      write_copies(1, lanes_);
      if (passes > 1) catch_up();
    });
    count_further(passes - 1, lanes_);
  }

  void write_counted_run() override {
    const int64_t step = style_.copies > 1 ? style_.copies * lanes_ : INT64_MAX;
    const auto pass = [&](int64_t copies) {
      write_copies(copies, lanes_);
      catch_up();
    };
    if (style_.copies > 1) {
      code_ << lsr(lr, count(), std::countr_zero<uint64_t>(step))
            << and_(count(), count(), step - 1);
      code_.repeat(lr, groups_of(step), [&] { pass(style_.copies); }, true);
    }
    const auto passes = [=, lanes = lanes_](int64_t count) {
      return ceil_div(count % step, lanes);
    };
    code_.repeat_lanes(type_, count(), passes, [&] { pass(1); }, true);
  }

  void repeat_runs(const Code::Body& run) override {
    if (style_.across) {
      const auto passes = [](int64_t count) { return ceil_div(count, kRunsAtOnce); };
      return code_.repeat_lanes(type_, count(), passes, run);
    }
    has_loop_ ? CoreWriter::repeat_runs(run) : code_.repeat(count(), std::identity(), run);
  }

  // Of a load or a store.
  Mem place(const Step& step) {
    Pointer& stream = streams_[step.stream];
    const int64_t size = byte_size(stream.dtype);
    const int64_t bytes = displacement(step.stream, step.offset);
    const int64_t apart = style_.across ? stream.run_stride : stream.stride / stream.fields;
    const auto moved = [&] {
      if (bytes == 0) return pointer(step.stream);
      const Reg far = code_.fresh();
      code_.add(far, pointer(step.stream), bytes);
      return far;
    };
    if (starts_.contains(step.stream)) return moved()[starts_[step.stream]];
    if (apart != 1) return moved()[offsets(apart * size)];
    const int64_t next = stream.steps ? width_ * stream.stride : lanes_;
    if (stream.accesses == 1 && bytes == 0 && next <= kByteReach) {
      stream.at += next;
      return pointer(step.stream).then(next * size);
    }
    return std::abs(bytes) <= kByteReach * size ? pointer(step.stream)[bytes] : moved()[0];
  }

  // Of lanes that lie so many bytes apart.
  Vec offsets(int64_t bytes) {
    Vec& known = offsets_[bytes];
    if (known) return known;
    hoist(Stage::Call, [&] {
      known = code_.fresh_vector();
      code_ << vidup(u32, known, code_.constant(0), 1)
            << vmul(i32, known, known, code_.constant(bytes));
    });
    return known;
  }

  Vec repeated(Lane lane) {
    const Vec to = code_.fresh_vector();
    code_ << (lane == 0            ? vmov(i32, to, 0)
              : lane.is_constant() ? vdup(type_, to, code_.constant(lane.value))
                                   : vdup(type_, to, core(lane)));
    return to;
  }

  Vec vector(Lane lane) {
    if (program_.varies(lane)) return {value_of(lane)};
    if (const auto known = vectors_.find(lane); known != vectors_.end()) return known->second;
    const Stage ready = program_.ready_at(lane);
    if (ready >= Stage::Element || !may_keep(kept_vectors_, 2)) return repeated(lane);
    hoist(ready, [&] { vectors_[lane] = repeated(lane); });
    return vectors_[lane];
  }

  PerLane either(Lane lane) { return program_.varies(lane) ? PerLane(vector(lane)) : core(lane); }

  // A register with that value, which the step may change.
  Vec own(Lane lane) {
    if (!program_.varies(lane)) return repeated(lane);
    if (ends_here(lane)) return vector(lane);
    const Vec copy = code_.fresh_vector();
    code_ << vand(copy, vector(lane), vector(lane));
    return copy;
  }

  LaneType type_ = sN(bits_);
  int64_t lanes_ = 128 / bits_;
  std::map<Lane, Vec> vectors_;  // that do not change within a run
  int kept_vectors_ = 0;
  std::map<int64_t, Vec> offsets_;
  std::map<int, Vec> starts_;  // by stream
  bool has_loop_ = false;      // within a run, which takes lr
  bool in_tail_ = false;
};

}  // namespace

void write_helium_loop(const Job& job) { HeliumWriter(job).write(); }

}  // namespace thimble::lanes
