#include "compiler/memory/stage.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace thimble {
namespace {

// Roughly, over all cores.
constexpr double kCyclesPerSlide = 30;
constexpr double kCyclesPerSlidByte = 0.5;

Address unplaced(int storage, int64_t offset) { return {Region::Arena, offset, storage}; }

Step step_of(const Task& task, RowRange rows) {
  Step step{.rows = rows, .scratch = unplaced(task.scratch, 0)};
  if (task.flow) {
    step.flow = task.flow;
    if (!step.is_jump()) step.bytes = task.access.inputs[0].bytes();
  } else if (task.is_copy || task.is_feed) {
    step.bytes = task.access.outputs[0].row_bytes;
  } else {
    step.node = task.access.node;
  }
  return step;
}

Stage single_task(const TaskList& list, const std::vector<Lifetime>& lives, int index,
                  bool with_steps) {
  const Task& task = list.tasks[index];
  const Access& access = task.access;
  Stage stage{.locals = {{task.scratch, access.scratch_bytes, index, index}},
              .overlaps = possible_overlaps(list, task)};
  std::erase_if(stage.overlaps, [&](const Overlap& overlap) {
    return lives[overlap.input].last != index || lives[overlap.output].first != index;
  });
  if (!with_steps) return stage;

  Step step = step_of(task, {0, access.rows});
  for (const Place& place : task.inputs)
    step.inputs.push_back(unplaced(place.storage, place.offset));
  for (const Place& place : task.outputs)
    step.outputs.push_back(unplaced(place.storage, place.offset));
  for (; step.image < access.images; ++step.image) {
    stage.steps.push_back(step);
    if (task.flow) break;
    if (!step.inputs.empty()) step.inputs[0].offset += access.inputs[0].bytes();
    step.outputs[0].offset += access.outputs[0].bytes();
  }
  return stage;
}

// The fewest and the most rows of its tasks.
std::pair<int64_t, int64_t> heights_of(const TaskList& list, const StageSpan& span) {
  const auto [shortest, tallest] =
      std::ranges::minmax(std::span(list.tasks).subspan(span.begin, span.end - span.begin) |
                          std::views::transform([](const Task& task) { return task.access.rows; }));
  return {shortest, tallest};
}

// Runs a chain on paper. In each round, going backwards, it finds the calls that are wanted; then,
// going forwards, it makes them. So no row is made early or twice.
class Streamer {
 public:
  Streamer(const TaskList& list, const std::vector<Lifetime>& lives, const StageSpan& span,
           bool with_steps)
      : list_(list),
        lives_(lives),
        span_(span),
        with_steps_(with_steps),
        in_lockstep_(runs_in_lockstep(list, span)) {
    const int64_t tallest = heights_of(list, span).second;
    for (int index = span.begin; index < span.end; ++index) add_member(list.tasks[index], tallest);
    find_overlaps();
  }

  Stage run() {
    // The first rounds only fill the windows.
    int64_t round = 1;
    while (in_lockstep_ && set_goals(round - 1)) --round;
    for (; mark_wanted(); ++round) {
      if (in_lockstep_) set_goals(round);
      for (size_t i = 0; i < members_.size(); ++i) {
        Member& member = members_[i];
        if (in_lockstep_ ? member.goal > member.done : member.wanted && is_ready(member))
          call(member);
        for (const std::optional<size_t>& source : member.sources) {
          if (span_.parks && source && members_[*source].readers.back().member == i)
            park(members_[*source]);
        }
      }
      for (Member& member : members_) {
        if (member.is_line_buffer && oldest_needed(member) < member.done && !span_.parks)
          member.outlasts_round = true;
      }
    }
    for (size_t i = 0; i < members_.size(); ++i)
      add_locals(members_[i], span_.begin + static_cast<int>(i));
    return std::move(stage_);
  }

 private:
  struct Reader {
    size_t member;
    size_t input;
  };

  struct Member {
    const Task* task;
    int64_t chunk;
    std::vector<std::optional<size_t>> sources;  // the member that writes each input
    std::vector<Reader> readers;
    int64_t done = 0;
    int64_t goal = 0;  // where its next call ends
    bool wanted = false;
    bool finished = false;  // nothing needs more of it

    bool is_line_buffer = false;
    bool outlasts_round = false;
    int64_t first_held = 0;
    int64_t capacity = 0;
    bool is_parked = false;
    int64_t parked_capacity = 0;

    const Access& access() const { return task->access; }
    RowRange next() const { return {done, goal}; }
    RowRange needs(size_t input) const { return access().inputs[input].rows_for(next()); }
    int64_t row_bytes() const { return access().outputs[0].row_bytes; }
    // A line buffer's rows keep the alignment that they would have in the whole tensor.
    int64_t offset_of(int64_t row) const {
      if (!is_line_buffer) return task->outputs[0].offset + row * row_bytes();
      return first_held * row_bytes() % kTensorAlignment + (row - first_held) * row_bytes();
    }
  };

  void add_member(const Task& task, int64_t tallest) {
    Member member{&task, ceil_div(span_.chunk * task.access.rows, tallest)};
    for (const Place& input : task.inputs) {
      std::optional<size_t>& source = member.sources.emplace_back();
      for (size_t i = 0; i < members_.size(); ++i) {
        if (members_[i].task->outputs[0].storage != input.storage) continue;
        source = i;
        members_[i].readers.push_back({members_.size(), member.sources.size() - 1});
      }
    }
    const Lifetime& life = lives_[task.outputs[0].storage];
    member.is_line_buffer = life.first >= span_.begin && life.last < span_.end &&
                            !task.access.accumulates &&
                            list_.room(task.outputs[0].storage) == task.access.outputs[0].bytes();
    members_.push_back(std::move(member));
  }

  // Between each whole tensor that the stage uses up and each that it makes. call() finds the
  // leads.
  void find_overlaps() {
    for (const Member& writer : members_) {
      const int output = writer.task->outputs[0].storage;
      if (writer.is_line_buffer || lives_[output].first < span_.begin || list_.room(output) == 0)
        continue;
      for (const Member& reader : members_) {
        for (const Place& input : reader.task->inputs) {
          const Lifetime& life = lives_[input.storage];
          if (life.first < span_.begin && life.last < span_.end && list_.room(input.storage) > 0 &&
              overlap_index_.try_emplace({input.storage, output}, stage_.overlaps.size()).second) {
            stage_.overlaps.push_back({input.storage, output});
          }
        }
      }
    }
  }

  bool mark_wanted() {
    bool any = false;
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
      member->goal = std::min(member->done + member->chunk, member->access().rows);
      bool awaited = false;
      bool readers_finished = true;
      for (const auto& [index, input] : member->readers) {
        const Member& reader = members_[index];
        awaited = awaited || (reader.wanted && reader.needs(input).end > member->done);
        readers_finished = readers_finished && reader.finished;
      }
      // A camera delivers even the rows that nothing reads.
      member->finished = member->done == member->access().rows ||
                         (member->is_line_buffer && readers_finished && !member->task->is_feed);
      member->wanted = !member->finished && (awaited || readers_finished);
      any = any || member->wanted;
    }
    return any;
  }

  // For lockstep. Before round 1 the last tasks have goals below row 0, from which the others'
  // follow all the same. False if no task has a row to make.
  bool set_goals(int64_t round) {
    constexpr int64_t kLowestGoal = -(int64_t{1} << 32);  // against overflow
    bool any = false;
    for (Member& member : std::views::reverse(members_)) {
      const int64_t rows = member.access().rows;
      std::optional<int64_t> needed;
      for (const auto& [index, input] : member.readers) {
        const Member& reader = members_[index];
        if (reader.finished) continue;
        const auto [size, stride, pad] = reader.access().inputs[input].window.value();
        needed = std::max(needed.value_or(kLowestGoal),
                          (reader.goal - 1) * stride + std::min(size - pad, rows));
      }
      const int64_t own =
          member.readers.empty() ? round * member.chunk : member.done + member.chunk;
      member.goal = member.finished ? member.done : std::min(needed.value_or(own), rows);
      any = any || member.goal > 0;
    }
    return any;
  }

  bool is_ready(const Member& member) const {
    for (size_t input = 0; input < member.sources.size(); ++input) {
      const std::optional<size_t>& source = member.sources[input];
      if (source && member.needs(input).end > members_[*source].done) return false;
    }
    return true;
  }

  int64_t oldest_needed(const Member& member) const {
    int64_t row = member.done;
    for (const auto& [index, input] : member.readers) {
      if (!members_[index].finished) row = std::min(row, members_[index].needs(input).begin);
    }
    return row;
  }

  void copy(const Address& from, const Address& to, int64_t bytes) {
    if (bytes == 0 || from == to) return;
    stage_.extra_cycles += kCyclesPerSlide + kCyclesPerSlidByte * static_cast<double>(bytes);
    if (with_steps_)
      stage_.steps.push_back(
          {.inputs = {from}, .outputs = {to}, .scratch = unplaced(to.index, 0), .bytes = bytes});
  }

  // Moves the rows that a line buffer still needs to its own start, or to that of its parking.
  void move_rows(Member& member, bool to_parking) {
    const auto place = [&](int64_t row) {
      return unplaced(member.is_parked ? member.task->parking : member.task->outputs[0].storage,
                      member.offset_of(row));
    };
    const int64_t row = oldest_needed(member);
    const Address from = place(row);
    member.first_held = row;
    member.is_parked = to_parking;
    copy(from, place(row), (member.done - row) * member.row_bytes());
    if (to_parking && row < member.done)
      member.parked_capacity = std::max(member.parked_capacity, member.offset_of(member.done));
  }

  void park(Member& member) {
    if (member.is_line_buffer && !member.is_parked) move_rows(member, true);
  }

  void call(Member& member) {
    const Task& task = *member.task;
    const RowRange rows = member.next();
    for (const std::optional<size_t>& source : member.sources) {
      if (source && members_[*source].is_parked) move_rows(members_[*source], false);
    }
    if (member.is_line_buffer) move_rows(member, false);
    const RowRange written = task.access.outputs[0].rows_for(rows);
    member.capacity = std::max(member.capacity, member.offset_of(written.end));
    if (!member.is_line_buffer && (!task.access.accumulates || rows.end == task.access.rows)) {
      widen_leads(task.outputs[0].storage, member.offset_of(written.end));
    }
    if (rows.begin > 0) stage_.extra_cycles += task.access.cycles_per_call;

    if (with_steps_) {
      Step step = step_of(task, rows);
      for (size_t i = 0; i < task.inputs.size(); ++i) {
        const std::optional<size_t>& source = member.sources[i];
        const int64_t row = member.needs(i).begin;
        step.inputs.push_back(
            unplaced(task.inputs[i].storage,
                     source ? members_[*source].offset_of(row) : whole_offset(member, i)));
      }
      step.outputs = {unplaced(task.outputs[0].storage, member.offset_of(written.begin))};
      stage_.steps.push_back(std::move(step));
    }
    member.done = rows.end;
    member.finished = member.done == task.access.rows;
  }

  // Of the first row that the member's next call needs, in an input that exists whole.
  static int64_t whole_offset(const Member& member, size_t input) {
    return member.task->inputs[input].offset +
           member.needs(input).begin * member.access().inputs[input].row_bytes;
  }

  void widen_leads(int output, int64_t written_end) {
    for (const Member& reader : members_) {
      for (size_t i = 0; !reader.finished && i < reader.task->inputs.size(); ++i) {
        const auto found = overlap_index_.find({reader.task->inputs[i].storage, output});
        if (found == overlap_index_.end()) continue;
        int64_t& lead = stage_.overlaps[found->second].lead;
        lead = std::max(lead, written_end - whole_offset(reader, i));
      }
    }
  }

  void add_locals(const Member& member, int index) {
    const auto add = [&](int storage, int64_t bytes, bool lasts, int last) {
      stage_.locals.push_back(
          {storage, bytes, lasts ? span_.begin : index, lasts ? span_.end - 1 : last});
    };
    add(member.task->scratch, member.access().scratch_bytes, member.access().accumulates, index);
    const int output = member.task->outputs[0].storage;
    if (member.is_line_buffer)
      add(output, member.capacity, member.outlasts_round, lives_[output].last);
    if (member.parked_capacity > 0) add(member.task->parking, member.parked_capacity, true, index);
  }

  const TaskList& list_;
  const std::vector<Lifetime>& lives_;
  StageSpan span_;
  bool with_steps_;
  bool in_lockstep_;
  std::vector<Member> members_;
  Stage stage_;
  std::map<std::pair<int, int>, size_t> overlap_index_;  // by input and output
};

}  // namespace

bool can_extend(const TaskList& list, const StageSpan& span) {
  const Task& task = list.tasks[span.end - 1];
  const Access& access = task.access;
  // Streaming reorders writes, and a state may not be overwritten until all have read it.
  if (task.flow || task.is_copy || access.images > 1 || task.outputs.size() > 1 ||
      list.storages[task.outputs[0].storage].from_start ||
      list.storages[task.outputs[0].storage].is_carried ||
      (!access.accumulates && !access.outputs[0].window)) {
    return false;
  }
  for (int index = span.begin; index < span.end - 1; ++index) {
    const Task& writer = list.tasks[index];
    const RowOperand& made = writer.access.outputs[0];
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      if (task.inputs[i].storage != writer.outputs[0].storage) continue;
      const RowOperand& read = access.inputs[i];
      if (!read.window || !made.window || read.rows != made.rows ||
          read.row_bytes != made.row_bytes || task.inputs[i].offset != writer.outputs[0].offset) {
        return false;
      }
    }
  }
  return true;
}

bool runs_in_lockstep(const TaskList& list, const StageSpan& span) {
  const auto [shortest, tallest] = heights_of(list, span);
  // Windows without padding shorten a tensor a little, and strides by half or more.
  return 3 * span.chunk * shortest > 2 * tallest;
}

Stage build_stage(const TaskList& list, const std::vector<Lifetime>& lives, const StageSpan& span,
                  bool with_steps) {
  if (span.end == span.begin + 1) return single_task(list, lives, span.begin, with_steps);
  Stage stage = Streamer(list, lives, span, with_steps).run();
  stage.extra_cycles *= list.tasks[span.begin].runs;
  return stage;
}

}  // namespace thimble
