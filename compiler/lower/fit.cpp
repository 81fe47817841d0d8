#include "compiler/lower/fit.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include "compiler/lower/access.h"
#include "compiler/lower/alternatives.h"
#include "compiler/memory/planner.h"
#include "compiler/memory/slices.h"

namespace thimble {
namespace {

using Choices = std::vector<std::optional<Choice>>;

// A kernel gives up at most this much of its speed for a smaller arena.
constexpr double kMostSlowdown = 1.5;
// Another kernel must save this share of a layer's time, and planning again this of the model's.
constexpr double kWorthReplacing = 0.003;
constexpr double kWorthReplanning = 0.002;
// The arena grows by up to so many bytes, if that saves this share.
constexpr int64_t kMostGrowth = 3500;
constexpr double kWorthGrowing = 0.015;
constexpr int64_t kLargestBudget = 32768;
constexpr int kMostReplans = 4;

int64_t scratch_of(const Choice& choice) { return choice.kernel.scratch_bytes.value_or(0); }
int64_t arena_of(const Fit& fit) { return fit.plan.arena_bytes; }
double time_of(const Fit& fit) { return kernel_time(fit.choices) + fit.plan.extra_cycles; }
bool can_trade(const std::optional<Choice>& choice) { return choice && choice->heeds_budget; }

// What a plan leaves a layer.
struct Opening {
  int64_t idle_bytes = 0;  // below a ceiling while it runs, its own scratch included
  int64_t gap_bytes = 0;   // the most of them that lie together
  int64_t call_rows = 0;   // as in Layer
  const Step* first_call = nullptr;
};

std::vector<Opening> openings_of(const Fit& fit, int64_t ceiling) {
  std::vector<Opening> openings(fit.choices.size());
  std::vector<bool> streamed(fit.choices.size());
  for (const Moment& moment : fit.plan.moments) {
    if (!moment.node || !fit.choices[*moment.node]) continue;
    const Choice& choice = *fit.choices[*moment.node];
    openings[*moment.node] = {scratch_of(choice) + ceiling - moment.live_bytes,
                              moment.most_scratch(ceiling)};
    streamed[*moment.node] = moment.streamed && choice.kernel.rows == RowMode::Output;
  }
  for (const Step& step : fit.plan.steps) {
    if (!step.node) continue;
    Opening& opening = openings[*step.node];
    if (!opening.first_call) opening.first_call = &step;
    if (streamed[*step.node]) opening.call_rows = std::max(opening.call_rows, step.rows.size());
  }
  return openings;
}

// How far the arena passes the ceiling while each layer runs. If it is only the packing that does,
// any full moment may be to blame, and each must leave more idle at each attempt.
std::vector<int64_t> excess_of(const Fit& fit, int64_t ceiling, int attempt) {
  if (fit.plan.lower_bound_bytes <= ceiling) ceiling -= (arena_of(fit) - ceiling) << attempt;
  std::vector<int64_t> excess(fit.choices.size());
  for (const Moment& moment : fit.plan.moments) {
    if (moment.node) excess[*moment.node] = std::max<int64_t>(moment.live_bytes - ceiling, 0);
  }
  return excess;
}

// Whether it can take the place of the opening's kernel, with nothing moved but its scratch.
bool runs_as_placed(const Access& access, const Opening& opening) {
  if (access.scratch_bytes > opening.gap_bytes) return false;
  const Step& call = *opening.first_call;
  for (size_t i = 0; opening.call_rows == 0 && i < access.inputs.size(); ++i) {
    const Address &input = call.inputs[i], &output = call.outputs[0];
    if (input.region == output.region &&
        !may_overlap(access, access.inputs[i], input.offset - output.offset))
      return false;
  }
  return true;
}

class Fitter {
 public:
  Fitter(const Graph& graph, const Target& target, const KernelList& preferred,
         const MemoryOptions& memory)
      : graph_(graph),
        memory_(memory),
        usual_(select_kernels(graph, target, preferred)),
        alternatives_(graph, target) {}

  // Over the limit, if nothing fits.
  Fit best() {
    const int64_t limit = memory_.arena_limit.value_or(INT64_MAX);
    std::vector<Fit> starts{planned(usual_, limit)};
    if (memory_.smallest_arena || arena_of(starts[0]) > limit ||
        (memory_.arena_limit && starts[0].plan.extra_cycles > 0)) {
      const Choices lean = leaner();
      starts.push_back(planned(lean, limit));
      // A plan that fills the limit leaves its kernels nothing to gain speed with.
      if (const int64_t lower = limit - kUsualScratchBudget;
          arena_of(starts[1]) > lower && arena_of(starts[1]) <= limit)
        starts.push_back(planned(lean, lower));
    }
    const int64_t least = arena_of(*std::ranges::min_element(starts, {}, arena_of));
    const int64_t most = memory_.smallest_arena ? least : std::max(least, limit);
    std::optional<Fit> best;
    for (const Fit& start : starts) {
      if (arena_of(start) > most) continue;
      Fit fit = improved(start, most);
      if (!best || time_of(fit) < time_of(*best)) best = std::move(fit);
    }
    if (arena_of(best.value()) <= limit) return *std::move(best);
    // Other kernels may pack better by chance, and an arena that was once reported must be granted.
    Fit unlimited = improved(planned(usual_, INT64_MAX), INT64_MAX);
    return arena_of(unlimited) <= limit ? std::move(unlimited) : *std::move(best);
  }

  MemoryProblem problem(const Choices& choices) const {
    return {graph_, describe_accesses(graph_, choices), memory_};
  }

 private:
  Fit planned(const Choices& choices, int64_t limit) const {
    MemoryProblem limited = problem(choices);
    limited.options.arena_limit = limit;
    return {choices, plan_memory(limited)};
  }

  // Kernels that need less of the arena. Where it is short, layers are streamed, and are priced so.
  Choices leaner() {
    Choices choices = usual_;
    for (size_t node = 0; node < choices.size(); ++node) {
      if (!can_trade(usual_[node])) continue;
      const Choice& usual = *usual_[node];
      const int64_t rows = usual.kernel.rows == RowMode::Output ? 1 : 0;
      const auto is_leaner = [&](const Choice& other) {
        return (scratch_of(other) < scratch_of(usual) ||
                other.kernel.rows_per_pass < usual.kernel.rows_per_pass) &&
               alternatives_.time(node, other, rows) <=
                   kMostSlowdown * alternatives_.time(node, usual, rows);
      };
      for (const int64_t budget : {int64_t{0}, kUsualScratchBudget / 2}) {
        Alternative* other = alternatives_.find(node, {budget, false, rows}, budget, usual);
        if (!other || !is_leaner(*other->choice)) continue;
        choices[node] = alternatives_.scheduled(node, *other);
        break;
      }
    }
    return choices;
  }

  // With faster kernels where the arena is idle, and where it pays to grow it, up to `most`.
  Fit improved(const Fit& plain, int64_t most) {
    const int64_t ceiling = std::min(arena_of(plain) + kMostGrowth, most);
    // The larger first, since most of its kernels then serve the smaller.
    std::optional<Fit> grown;
    if (ceiling > arena_of(plain)) grown = roomier(plain, ceiling, kWorthGrowing);
    if (grown && arena_of(*grown) <= arena_of(plain)) return *std::move(grown);
    Fit within = roomier(plain, arena_of(plain), kWorthReplanning).value_or(plain);
    const bool grows = grown && time_of(*grown) <= (1 - kWorthGrowing) * time_of(within);
    return grows ? *std::move(grown) : std::move(within);
  }

  // Offers each layer the bytes below `ceiling` that are idle while it runs, and packs the arena
  // anew. Nothing unless that saves the share `worth` of the time.
  std::optional<Fit> roomier(const Fit& fit, int64_t ceiling, double worth) {
    std::vector<Opening> openings = openings_of(fit, ceiling);
    for (int attempt = 0; attempt <= kMostReplans; ++attempt) {
      std::vector<Alternative*> faster(openings.size());
      double gain = 0;
      for (size_t node = 0; node < openings.size(); ++node) {
        const auto [room, gap, rows, call] = openings[node];
        faster[node] = faster_within(fit, node, room, rows, [](const Kernel&) { return true; });
        if (faster[node])
          gain += alternatives_.time(node, *fit.choices[node], rows) -
                  alternatives_.time(node, *faster[node]->choice, rows);
      }
      if (gain < worth * time_of(fit) && attempt == 0) return std::nullopt;
      if (gain < worth * time_of(fit)) break;
      Choices choices = fit.choices;
      for (size_t node = 0; node < openings.size(); ++node) {
        if (faster[node] &&
            scratch_of(alternatives_.scheduled(node, *faster[node])) <= openings[node].idle_bytes)
          choices[node] = faster[node]->choice;
      }
      std::optional<Plan> plan = plan_alike(problem(choices), fit.plan);
      if (!plan) break;
      Fit roomy{std::move(choices), *std::move(plan)};
      if (arena_of(roomy) <= ceiling && time_of(roomy) >= time_of(fit)) break;
      if (arena_of(roomy) <= ceiling) return attempt == 0 ? roomy : with_gaps_used(roomy, ceiling);
      // The rest of the arena did not pack around the scratch, or a kernel overlaps less.
      const std::vector<int64_t> excess = excess_of(roomy, ceiling, attempt);
      for (size_t node = 0; node < openings.size(); ++node) {
        if (excess[node] == 0 || !roomy.choices[node]) continue;
        const int64_t taken = scratch_of(*roomy.choices[node]);
        openings[node].idle_bytes = taken - excess[node];
      }
    }
    return with_gaps_used(fit, ceiling);
  }

  // Offers each layer the widest gap that the arena has while it runs, so that nothing else moves.
  Fit with_gaps_used(const Fit& fit, int64_t ceiling) {
    const std::vector<Opening> openings = openings_of(fit, ceiling);
    Choices choices = fit.choices;
    for (size_t node = 0; node < openings.size(); ++node) {
      const Opening& opening = openings[node];
      const auto suits = [&](const Kernel& kernel) {
        return kernel.inputs == choices[node]->kernel.inputs &&
               runs_as_placed(describe_access(graph_, static_cast<int>(node), kernel), opening);
      };
      Alternative* other = faster_within(fit, node, opening.gap_bytes, opening.call_rows, suits);
      if (other && suits(alternatives_.scheduled(node, *other).kernel))
        choices[node] = other->choice;
    }
    Plan plan = plan_around(problem(choices), fit.plan);
    return {std::move(choices), std::move(plan)};
  }

  // Null unless one that suits beats the fit's.
  Alternative* faster_within(const Fit& fit, size_t node, int64_t room, int64_t rows,
                             const std::function<bool(const Kernel&)>& suits) {
    if (room <= 0 || !can_trade(usual_[node])) return nullptr;
    double least = (1 - kWorthReplacing) * alternatives_.time(node, *fit.choices[node], rows);
    Alternative* best = nullptr;
    // Spare scratch goes to staging weights, which a streamed layer does again for each call.
    for (const bool spare : {true, false}) {
      if (!spare && rows == 0) break;
      // A budget is only a guide. Part of it is for an overlap, which a line buffer does without.
      int64_t budget = std::min(rows > 0 ? 2 * room : room, kLargestBudget);
      for (int64_t margin = 16; margin > 1; margin /= 2) {
        Alternative* other = alternatives_.find(node, {budget, spare, rows}, room, *usual_[node]);
        if (!other) break;
        const double time = alternatives_.time(node, *other->choice, rows);
        const int64_t scratch = scratch_of(*other->choice);
        if (time < least && scratch <= room && suits(other->choice->kernel) &&
            keeps_steps_short(node, *other->choice, *fit.choices[node]))
          std::tie(best, least) = std::pair(other, time);
        if (time >= least) break;
        budget = scratch > room ? budget * room / scratch * (margin - 1) / margin : budget / 2;
      }
    }
    return best;
  }

  // Speed is not worth a step that passes --step-cycles, or passes it by more.
  bool keeps_steps_short(size_t node, const Choice& other, const Choice& now) const {
    if (!memory_.step_cycles) return true;
    const auto step = [&](const Choice& choice) {
      return shortest_slice(describe_access(graph_, static_cast<int>(node), choice.kernel));
    };
    return step(other) <= std::max(static_cast<double>(*memory_.step_cycles), step(now));
  }

  const Graph& graph_;
  const MemoryOptions& memory_;
  Choices usual_;
  Alternatives alternatives_;
};

}  // namespace

Fit fit_kernels(const Graph& graph, const Target& target, const KernelList& preferred,
                const MemoryOptions& memory) {
  Fitter fitter(graph, target, preferred, memory);
  Fit fit = fitter.best();
  const MemoryProblem problem = fitter.problem(fit.choices);
  check_limit(problem, fit.plan);
  check_plan(problem, fit.plan);
  return fit;
}

}  // namespace thimble
