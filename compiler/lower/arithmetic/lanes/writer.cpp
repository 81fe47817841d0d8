#include "compiler/lower/arithmetic/lanes/writer.h"

#include <cctype>
#include <cmath>

namespace thimble::lanes {

int32_t identity_of(Total total, int bits) {
  const int32_t highest = INT32_MAX >> (32 - bits);
  return total == Total::Greatest ? -highest - 1 : total == Total::Least ? highest : 0;
}

int32_t in_every_lane(int32_t value, int bits) {
  const uint32_t mask = UINT32_MAX >> (32 - bits);
  return static_cast<int32_t>((value & mask) * (UINT32_MAX / mask));
}

void choose(Code& code, bool greater, int bits, Reg best, Reg other) {
  if (bits == 32) {
    code << cmp(best, other) << when(greater ? lt : gt, mov(best, other));
  } else {
    code << (bits == 8 ? ssub8 : ssub16)(code.fresh(), best, other)
         << (greater ? sel(best, best, other) : sel(best, other, best));
  }
}

Writer::Writer(const Job& job)
    : code_(job.code),
      shape_(job.shape),
      program_(job.program),
      steps_(program_.steps()),
      style_(job.style),
      bits_(program_.lane_bits()),
      lives_(steps_.size()),
      values_(style_.together, std::vector<int>(steps_.size(), kNoRegister)) {
  for (const Stream& stream : shape_.streams)
    streams_.push_back({stream, stream.steps ? shape_.stride * stream.fields : 0});
  streams_.push_back({Stream{}, 1, 0, true});
  for (auto i = static_cast<int>(steps_.size()); i-- > 0;) {
    const Step& step = steps_[i];
    lives_[i].needed |= step.operation == Operation::Store || step.operation == Operation::StartAt;
    if (!lives_[i].needed) continue;
    if (step.operation == Operation::StartAt) {
      streams_[step.stream].restarts = true;
    } else if (step.stream >= 0 || step.operation == Operation::Position) {
      ++streams_[step.stream >= 0 ? step.stream : position_stream()].accesses;
    }
    for (const Lane operand : step.operands) {
      if (!operand.is_computed()) continue;
      Life& life = lives_[operand.value];
      life = {true, life.outlasts_stage || program_.ready_at(operand) != step.stage,
              std::max(life.last_use, i)};
    }
  }
}

bool Writer::ends_here(Lane lane) const {
  return lane.is_computed() && !lives_[lane.value].outlasts_stage &&
         lives_[lane.value].last_use == index_;
}

int& Writer::value_of(Lane lane) {
  return values_[program_.ready_at(lane) == Stage::Element ? copy_ : 0][lane.value];
}

int64_t Writer::displacement(int stream, int64_t offset) const {
  const Pointer& from = streams_[stream];
  return (position_ * from.stride + offset - from.at) * byte_size(from.dtype);
}

void Writer::visit(Stage stage, const std::function<void(const Step&)>& write) {
  stage_ = stage;
  for (index_ = 0; index_ < std::ssize(steps_); ++index_) {
    if (lives_[index_].needed && steps_[index_].stage == stage) write(steps_[index_]);
  }
}

void Writer::visit_totals(void (Writer::*write)(const Step&)) {
  for (index_ = 0; index_ < std::ssize(steps_); ++index_) {
    if (lives_[index_].needed && steps_[index_].is_total()) (this->*write)(steps_[index_]);
  }
}

void Writer::write_copies(int64_t copies, int64_t width) {
  width_ = width;
  while (copies > 0) {
    const int64_t together = std::min(copies, style_.together);
    const int64_t first = position_;
    visit(Stage::Element, [&](const Step& step) {
      for (copy_ = 0; copy_ < together; ++copy_) {
        position_ = first + copy_ * width;
        write_step(step);
      }
    });
    copy_ = 0;
    position_ = first + together * width;
    copies -= together;
  }
}

void Writer::catch_up() {
  for (int i = 0; i < std::ssize(streams_); ++i) {
    if (!streams_[i].steps || streams_[i].accesses == 0 || displacement(i) == 0) continue;
    move(i, displacement(i));
    streams_[i].at = position_ * streams_[i].stride;
  }
}

int64_t Writer::write_passes(int64_t elements, int64_t width,
                             const std::function<void(int64_t, const Code::Body&)>& repeat) {
  const int64_t step = style_.copies * width;
  const int64_t passes = elements / step;
  if (passes < 2) return elements;
  repeat(passes, [&] {
    write_copies(style_.copies, width);
    catch_up();
  });
  count_further(passes - 1, step);
  return elements % step;
}

void Writer::count_further(int64_t passes, int64_t elements) {
  position_ += passes * elements;
  for (Pointer& stream : streams_) stream.at += passes * elements * stream.stride;
}

void Writer::hoist(Stage stage, const Code::Body& body) {
  if (stage >= std::min(stage_, Stage::Element)) return body();
  const Stage outer = std::exchange(stage_, stage);
  const Instructions written = code_.record(body);
  stage_ = outer;
  Instructions& early = early_.at(static_cast<size_t>(stage));
  early.insert(early.end(), written.begin(), written.end());
}

void Writer::write() {
  const auto each_step = [this](const Step& step) { write_step(step); };
  const auto put = [this](const Instructions& instructions) {
    for (const Instruction& instruction : instructions) code_ << instruction;
  };
  const bool repeats = shape_.length != 0 && shape_.count != 0;
  early_[0] = code_.record([&] { visit(Stage::Call, each_step); });
  early_[1] = code_.record([&] {
    visit(Stage::Run, each_step);
    visit_totals(&Writer::open_total);
    if (streams_.back().accesses != 0) reset_position();
  });
  const Instructions rest = code_.record([&] {
    stage_ = Stage::Element;
    shape_.length == 0 ? write_counted_run() : write_fixed_run();
    stage_ = Stage::End;
    visit_totals(&Writer::close_total);
    visit(Stage::End, each_step);
    for (int i = 0; repeats && i < std::ssize(streams_); ++i) {
      const Pointer& stream = streams_[i];
      const int64_t next = stream.run_stride * (style_.across ? kRunsAtOnce : 1);
      if (stream.accesses != 0 && !stream.restarts && next != stream.at)
        move(i, (next - stream.at) * byte_size(stream.dtype));
    }
  });
  enter();
  put(early_[0]);
  const auto run = [&] {
    put(early_[1]);
    put(rest);
  };
  repeats ? repeat_runs(run) : run();
}

namespace {

// Finds the style that costs least in cycles and flash.
class StyleSearch {
 public:
  StyleSearch(const Layer& layer, InstructionSet set, const LoopShape& shape, const Body& body,
              bool across)
      : set_(set), shape_(shape), program_(shape, set, across), draft_(layer.target) {
    body(program_);
    draft_.drafts = true;
    count_ = std::max<int64_t>(shape.count, 1);
    calls_ = ceil_div(shape.elements != 0 ? shape.elements : layer.output().elements(),
                      count_ * std::max<int64_t>(shape.length, 1));
    search(across);
  }

  double price() const { return least_; }
  std::optional<Routine> best(const Target& target) const {
    return target.drafts ? routine_ : write(target, best_);
  }

 private:
  void search(bool across) {
    constexpr int64_t kMostCopies = 16;
    // The scheduler sees too little of a long body to interleave two by itself.
    constexpr size_t kLongBody = 12;
    const bool pairs = set_ == InstructionSet::Helium && program_.steps().size() > kLongBody;
    improves_with_thrift({.across = across});
    if (!routine_) return;
    const int thrift = best_.thrift;
    const auto tries = [&](int64_t copies) {
      const bool alone = improves({.across = across, .copies = copies, .thrift = thrift});
      return (pairs && improves_with_thrift({across, copies, 2, thrift})) || alone;
    };
    const int lanes = across || set_ == InstructionSet::Armv6M
                          ? 1
                          : (set_ == InstructionSet::Helium ? 128 : 32) / program_.lane_bits();
    const int64_t whole_run = shape_.length == 0 ? INT64_MAX : ceil_div(shape_.length, lanes);
    for (int64_t copies = 2; copies <= kMostCopies && 2 * copies <= whole_run && tries(copies);)
      copies *= 2;
    // With no loop within a run, there is none to start either.
    if (whole_run > 1 && whole_run <= kMostCopies + 2) tries(whole_run);
    // A short routine does not repay the saving of more registers.
    Style modest = best_;
    modest.avoided =
        set_ == InstructionSet::Helium ? consecutive(q4, 4).set : consecutive(r8, 4).set;
    if (set_ != InstructionSet::Armv6M) improves(modest);
  }

  // With the least thrift at which the registers suffice.
  bool improves_with_thrift(Style style) {
    for (; style.thrift <= Style::kMostThrift; ++style.thrift) {
      if (std::optional<Routine> routine = write(draft_, style)) return keeps(style, routine);
      if (style.together > 1) ++style.thrift;
    }
    return false;
  }

  bool improves(const Style& style) { return keeps(style, write(draft_, style)); }

  bool keeps(const Style& style, std::optional<Routine> routine) {
    const int64_t most_bytes =
        std::min<int64_t>(2 * draft_.core->loop_bytes, draft_.cached_bytes());
    if (!routine || (style.copies > 1 && routine->bytes > most_bytes)) return false;
    const double price = calls_ * routine->cycles(count_) + draft_.byte_price() * routine->bytes;
    if (price >= least_) return false;
    std::tie(best_, least_, routine_) = std::tuple(style, price, std::move(routine));
    return true;
  }

  std::optional<Routine> write(const Target& target, const Style& style) const {
    const bool armv6m = set_ == InstructionSet::Armv6M;
    Code code(target,
              armv6m ? "the values that are used most stay in low registers"
                     : "each argument stays in its register",
              Aliasing::Trailing);
    code.avoid(style.avoided);
    const Job job{code, shape_, program_, style};
    (armv6m                        ? write_armv6m_loop
     : set_ == InstructionSet::Dsp ? write_dsp_loop
                                   : write_helium_loop)(job);
    std::string name = shape_.type;
    name[0] = static_cast<char>(std::tolower(name[0]));
    return code.try_finish(name, "lanes::" + shape_.type);
  }

  InstructionSet set_;
  const LoopShape& shape_;
  Lanes program_;
  Target draft_;
  int64_t count_ = 1, calls_ = 1;
  Style best_;
  double least_ = HUGE_VAL;
  std::optional<Routine> routine_;
};

}  // namespace

Routine write_loop(const Layer& layer, InstructionSet set, const LoopShape& shape,
                   const Body& body) {
  const StyleSearch along(layer, set, shape, body, false);
  std::optional<StyleSearch> across;
  if (set == InstructionSet::Helium && shape.interleaves && shape.length != 0 && shape.count > 1)
    across.emplace(layer, set, shape, body, true);
  std::optional<Routine> routine =
      (across && across->price() < along.price() ? *across : along).best(layer.target);
  if (!routine) internal_error("the loop '{}' needs too many registers", shape.type);
  return *std::move(routine);
}

}  // namespace thimble::lanes
