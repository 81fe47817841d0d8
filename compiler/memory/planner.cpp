#include "compiler/memory/planner.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "compiler/memory/layout.h"
#include "compiler/memory/order.h"
#include "compiler/memory/slices.h"

namespace thimble {
namespace {

// A stage that a plan could use.
struct Candidate {
  StageSpan span;
  int64_t bytes = 0;  // live at its fullest; packing may need more
  double extra_cycles = 0;
  // Of `bytes`, what an overlap saves, and how far short that falls of a perfect one. Along a chain
  // of overlaps these shortfalls add up, which `bytes` does not show.
  int64_t saved = 0;
  int64_t shortfall = 0;

  // None if there is room to do without the overlap.
  int64_t creep(int64_t room) const { return bytes + saved > room ? shortfall : 0; }
};

int64_t fullest(const std::vector<Candidate>& stages) {
  return std::ranges::max(stages, {}, &Candidate::bytes).bytes;
}

// Chooses which chains to stream: a shortest path over the boundaries between tasks.
class StreamSearch {
 public:
  enum class Chains : uint8_t {
    Any,
    // Only a concatenation with the layers that feed it. Their rows then go to their places in its
    // output as they are made, in so few calls that it takes no time to speak of. Likewise the
    // feeding of the input with the layers that read it.
    Joins,
  };

  StreamSearch(const TaskList& list, int64_t fast_bytes, Plan unstreamed, Chains chains)
      : list_(list),
        lives_(lifetimes(list)),
        count_(static_cast<int>(list.tasks.size())),
        fast_bytes_(fast_bytes),
        unstreamed_(std::move(unstreamed)),
        entering_(count_ + 2),
        born_(count_ + 1) {
    for (int storage = 0; storage < std::ssize(lives_); ++storage) {
      const auto [first, last] = lives_[storage];
      if (first > last) continue;
      entering_[first + 1] += list.room(storage);
      entering_[last + 1] -= list.room(storage);
      if (first >= 0 && first < count_) born_[first + 1] += list.room(storage);
    }
    std::partial_sum(entering_.begin(), entering_.end(), entering_.begin());
    std::partial_sum(born_.begin(), born_.end(), born_.begin());
    list_candidates(chains);
  }

  // Packing can need more than a stage holds, so each miss asks for less.
  std::optional<Plan> fastest_within(int64_t limit) {
    int64_t threshold = limit;
    for (int attempt = 0; attempt < attempts(); ++attempt) {
      const std::vector<Candidate> stages = fastest_stages(threshold);
      if (stages.empty()) break;
      const Plan& plan = lay_out_tightly(stages, threshold, limit);
      if (plan.arena_bytes <= limit) return plan;
      threshold = fullest(stages) - 1 - (plan.arena_bytes - limit) * attempt / attempts();
    }
    return std::nullopt;
  }

  Plan smallest() {
    // The least that every stage can keep to.
    std::vector<int64_t> least(count_ + 1, std::numeric_limits<int64_t>::max());
    least[0] = 0;
    for (const Candidate& stage : candidates_) {
      least[stage.span.end] =
          std::min(least[stage.span.end], std::max(least[stage.span.begin], stage.bytes));
    }
    Plan best = unstreamed_;
    // A little more room in each stage may pack better.
    for (int attempt = 0; attempt < attempts() / 2 && best.arena_bytes > least[count_]; ++attempt) {
      const int64_t threshold =
          least[count_] + (best.arena_bytes - least[count_]) * attempt / attempts();
      const Plan& plan = lay_out_tightly(fastest_stages(threshold), threshold, threshold);
      if (plan.arena_bytes < best.arena_bytes) best = plan;
    }
    return best;
  }

 private:
  // Large graphs get a narrower search, to keep planning to seconds.
  int attempts() const { return std::clamp(4000 / count_, 2, 16); }
  int longest_chain() const { return std::clamp(16000 / count_, 8, 48); }

  // Packing is what costs, and thresholds that lie close give the same stages.
  const Plan& laid_out(const std::vector<Candidate>& stages) {
    std::vector<StageSpan> spans;
    for (const Candidate& stage : stages) spans.push_back(stage.span);
    const auto [entry, is_new] = plans_.try_emplace(spans);
    if (is_new) entry->second = lay_out(list_, spans, fast_bytes_);
    return entry->second;
  }

  // While the plan misses the goal, tries stages that overlap more closely in place of these.
  const Plan& lay_out_tightly(std::vector<Candidate> stages, int64_t threshold, int64_t goal) {
    const Plan* best = &laid_out(stages);
    for (int attempt = 0; attempt < attempts() / 4 && best->arena_bytes > goal; ++attempt) {
      int64_t creep = 0;
      for (const Candidate& stage : stages) creep = std::max(creep, stage.creep(threshold));
      stages = fastest_stages(threshold, creep / 2);
      if (creep == 0 || stages.empty()) break;
      if (const Plan& plan = laid_out(stages); plan.arena_bytes < best->arena_bytes) best = &plan;
    }
    return *best;
  }

  bool feeds_one_join(int begin, int end) const {
    if (list_.tasks[begin].is_feed)
      return lives_[list_.tasks[begin].outputs[0].storage].last == end - 1;
    const Task& join = list_.tasks[end - 1];
    return join.access.interleaves &&
           std::all_of(&list_.tasks[begin], &join, [&](const Task& task) {
             return std::ranges::count(join.inputs, task.outputs[0].storage, &Place::storage) > 0;
           });
  }

  void list_candidates(Chains chains) {
    for (int begin = 0; begin < count_; ++begin) {
      add_candidate({begin, begin + 1});
      if (!can_extend(list_, {begin, begin + 1})) continue;
      for (int end = begin + 2;
           end <= std::min(count_, begin + longest_chain()) && can_extend(list_, {begin, end});
           ++end) {
        if (chains == Chains::Joins && !feeds_one_join(begin, end)) continue;
        int64_t tallest = 0;
        for (int task = begin; task < end; ++task)
          tallest = std::max(tallest, list_.tasks[task].access.rows);
        // Past some thousand rounds a stage, the calls would cost more than the layers.
        const int64_t most_rounds = chains == Chains::Joins ? 8 : 1024;
        for (int64_t chunk = ceil_div(tallest, most_rounds); chunk < tallest; chunk *= 2) {
          int64_t bytes = add_candidate({begin, end, chunk});
          // It takes three line buffers for two to share their bytes.
          if (chains == Chains::Any && end - begin > 3 &&
              runs_in_lockstep(list_, {begin, end, chunk}))
            bytes = std::min(bytes, add_candidate({begin, end, chunk, true}));
          if (bytes >= unstreamed_.arena_bytes) break;
        }
      }
    }
  }

  int64_t add_candidate(const StageSpan& span) {
    const Stage stage = build_stage(list_, lives_, span, false);
    int64_t bytes = entering_[span.begin] + born_[span.end] - born_[span.begin];
    std::vector<int64_t> local(span.end - span.begin);
    for (const LocalBuffer& buffer : stage.locals) {
      bytes -= list_.room(buffer.storage);
      for (int task = buffer.first; task <= buffer.last; ++task)
        local[task - span.begin] += buffer.bytes;
    }
    int64_t saved = 0;
    int64_t shortfall = 0;
    for (const Overlap& overlap : stage.overlaps) {
      if (saving(list_, overlap) <= saved) continue;
      saved = saving(list_, overlap);
      shortfall = std::min(list_.room(overlap.input), list_.room(overlap.output)) - saved;
    }
    candidates_.push_back(
        {span, bytes + std::ranges::max(local) - saved, stage.extra_cycles, saved, shortfall});
    return candidates_.back().bytes;
  }

  // Empty if some task has no stage within the threshold.
  std::vector<Candidate> fastest_stages(
      int64_t threshold, int64_t most_creep = std::numeric_limits<int64_t>::max()) const {
    std::vector<double> cycles(count_ + 1, std::numeric_limits<double>::infinity());
    std::vector<const Candidate*> arrival(count_ + 1);
    cycles[0] = 0;
    for (const Candidate& stage : candidates_) {
      const double total = cycles[stage.span.begin] + stage.extra_cycles;
      if (stage.bytes > threshold || stage.creep(threshold) > most_creep ||
          total >= cycles[stage.span.end])
        continue;
      cycles[stage.span.end] = total;
      arrival[stage.span.end] = &stage;
    }
    std::vector<Candidate> stages;
    for (const Candidate* stage = arrival[count_]; stage; stage = arrival[stage->span.begin])
      stages.push_back(*stage);
    std::ranges::reverse(stages);
    return stages;
  }

  const TaskList& list_;
  std::vector<Lifetime> lives_;
  int count_;
  int64_t fast_bytes_;
  Plan unstreamed_;
  std::vector<int64_t> entering_;      // the bytes that are live as each task begins
  std::vector<int64_t> born_;          // the bytes first written before each task, summed
  std::vector<Candidate> candidates_;  // by first task
  std::map<std::vector<StageSpan>, Plan> plans_;
};

TaskList in_order(TaskList list, const std::vector<int>& order) {
  const std::vector<Task> given = list.tasks;
  for (size_t position = 0; position < order.size(); ++position)
    list.tasks[position] = given[order[position]];
  return list;
}

Plan finished(const MemoryProblem& problem, Plan plan, std::vector<int> order) {
  plan.task_order = std::move(order);
  if (problem.options.step_cycles) slice_steps(problem, *problem.options.step_cycles, plan);
  return plan;
}

}  // namespace

Plan plan_memory(const MemoryProblem& problem) {
  const MemoryOptions& options = problem.options;
  const TaskList list = list_tasks(problem);
  const std::vector<int> order = order_for_lowest_peak(list);
  const TaskList ordered = in_order(list, order);
  std::vector<StageSpan> one_by_one;
  for (int task = 0; task < std::ssize(ordered.tasks); ++task)
    one_by_one.push_back({task, task + 1});
  Plan plan = lay_out(ordered, one_by_one, options.fast_bytes);
  if (std::ranges::any_of(ordered.tasks,
                          [](const Task& task) { return task.access.interleaves || task.is_feed; }))
    plan = StreamSearch(ordered, options.fast_bytes, plan, StreamSearch::Chains::Joins).smallest();

  const int64_t limit = options.arena_limit.value_or(std::numeric_limits<int64_t>::max());
  if ((options.smallest_arena || plan.arena_bytes > limit) && ordered.tasks.size() > 1) {
    StreamSearch search(ordered, options.fast_bytes, plan, StreamSearch::Chains::Any);
    std::optional<Plan> fitting =
        options.smallest_arena ? std::nullopt : search.fastest_within(limit);
    plan = fitting ? std::move(*fitting) : search.smallest();
  }
  return finished(problem, std::move(plan), order);
}

std::optional<Plan> plan_alike(const MemoryProblem& problem, const Plan& model) {
  TaskList list = list_tasks(problem);
  if (std::ssize(list.tasks) != (model.stages.empty() ? 0 : model.stages.back().end))
    return std::nullopt;
  list = in_order(std::move(list), model.task_order);
  for (const auto [begin, end, chunk, parks] : model.stages) {
    for (int last = begin; end - begin > 1 && last < end; ++last) {
      if (!can_extend(list, {begin, last + 1})) return std::nullopt;
    }
  }
  return finished(problem, lay_out(list, model.stages, problem.options.fast_bytes),
                  model.task_order);
}

Plan plan_around(const MemoryProblem& problem, const Plan& model) {
  const TaskList list = in_order(list_tasks(problem), model.task_order);
  return finished(problem, lay_out_around(list, model), model.task_order);
}

void check_limit(const MemoryProblem& problem, const Plan& smallest) {
  const int64_t limit = problem.options.arena_limit.value_or(smallest.arena_bytes);
  if (smallest.arena_bytes <= limit) return;
  const Graph& graph = problem.graph;
  std::string cause = "the model's inputs, outputs and state";
  int64_t peak = 0;
  for (const Moment& moment : smallest.moments) {
    if (!moment.node || moment.live_bytes <= peak) continue;
    peak = moment.live_bytes;
    cause = fmt::format("layer '{}' ({})", graph.nodes[*moment.node].name,
                        graph.nodes[*moment.node].op->name());
  }
  const bool has_planar_image =
      graph.channels_first && std::ranges::any_of(graph.inputs, [&](const Port& port) {
        const Shape& shape = graph[port.tensor].type.shape;
        return port.order.empty() && shape.size() == 4 && shape[1] > 1;
      });
  user_error(
      "the model does not fit in {0} bytes of RAM. The smallest arena for it is {1} bytes, set by "
      "{2}. Give --ram {1} or more{3}{4}",
      limit, smallest.arena_bytes, cause, has_planar_image ? ", or try --io-layout nhwc" : "",
      problem.options.external_io || problem.options.feed_rows
          ? ""
          : ", or keep the inputs in buffers of your own with --external-io, or feed them in rows "
            "with --feed-rows");
}

}  // namespace thimble
