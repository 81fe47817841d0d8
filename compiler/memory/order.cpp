#include "compiler/memory/order.h"

#include <algorithm>
#include <random>
#include <set>
#include <span>
#include <tuple>
#include <unordered_set>

namespace thimble {
namespace {

// Some tasks, in an order in which they can run.
struct PartialOrder {
  std::vector<bool> done;
  std::vector<int> ready;  // ascending
  int64_t live = 0;
  int64_t peak = 0;
  uint64_t key = 0;  // of `done`
  int trail = -1;
};

struct Extension {
  int64_t peak, live;
  int task;
  size_t parent;
};

class OrderSearch {
 public:
  explicit OrderSearch(const TaskList& list)
      : list_(list),
        count_(static_cast<int>(list.tasks.size() - list.state_updates)),
        users_(list.storages.size()),
        touched_(count_),
        before_(count_),
        after_(count_) {
    // Tasks keep their order wherever one writes bytes that the other touches.
    struct Use {
      int task;
      int64_t begin, end;
    };
    std::vector<std::vector<Use>> reads(list.storages.size());
    std::vector<std::vector<Use>> writes(list.storages.size());
    std::mt19937_64 keys;  // NOLINT(cert-msc51-cpp): plans must be repeatable
    for (int index = 0; index < std::ssize(list.tasks); ++index) {
      const Task& task = list.tasks[index];
      const auto note = [&](const Place& place, const RowOperand& operand, bool writing) {
        users_[place.storage].push_back(index);
        if (index >= count_) return;
        const Use use{index, place.offset, place.offset + operand.bytes() * task.access.images};
        const auto follow = [&](const std::vector<Use>& earlier) {
          for (const Use& other : earlier) {
            if (other.task == index || other.end <= use.begin || use.end <= other.begin) continue;
            if (before_[index].insert(other.task).second) after_[other.task].push_back(index);
          }
        };
        follow(writes[place.storage]);
        if (writing) follow(reads[place.storage]);
        (writing ? writes : reads)[place.storage].push_back(use);
        touched_[index].insert(place.storage);
      };
      for (size_t i = 0; i < task.inputs.size(); ++i)
        note(task.inputs[i], task.access.inputs[i], false);
      for (size_t i = 0; i < task.outputs.size(); ++i)
        note(task.outputs[i], task.access.outputs[i], true);
      if (index < count_) keep_within_jumps(index);
      overlaps_.push_back(possible_overlaps(list, task));
      keys_.push_back(keys());
    }
  }

  // With a beam of 1 and one choice at a time, this is the given order.
  std::pair<int64_t, std::vector<int>> search(size_t beam_width, size_t choices) const {
    PartialOrder start{std::vector<bool>(list_.tasks.size())};
    for (int task = 0; task < count_; ++task) {
      if (before_[task].empty()) start.ready.push_back(task);
    }
    for (int storage = 0; storage < std::ssize(list_.storages); ++storage) {
      if (list_.storages[storage].from_start) start.live += list_.room(storage);
    }
    std::vector<std::pair<int, int>> trails;  // a task, and the trail before it
    std::vector<PartialOrder> beam{start};
    for (int step = 0; step < count_; ++step) {
      std::vector<Extension> extensions;
      for (size_t parent = 0; parent < beam.size(); ++parent) {
        // The newest tasks as well as the oldest, so that a branch once begun can be finished.
        const std::vector<int>& ready = beam[parent].ready;
        const size_t oldest = std::min(choices, ready.size());
        const size_t newest = std::min(choices - 1, ready.size() - oldest);
        for (const auto tasks : {std::span(ready).first(oldest), std::span(ready).last(newest)}) {
          for (const int task : tasks) extensions.push_back(extend(beam[parent], parent, task));
        }
      }
      std::ranges::stable_sort(
          extensions, {}, [](const Extension& e) { return std::tuple(e.peak, e.live, e.task); });
      std::vector<PartialOrder> next;
      std::unordered_set<uint64_t> seen;
      for (const Extension& extension : extensions) {
        if (next.size() == beam_width) break;
        const PartialOrder& parent = beam[extension.parent];
        if (!seen.insert(parent.key ^ keys_[extension.task]).second) continue;
        trails.emplace_back(extension.task, parent.trail);
        next.push_back(applied(parent, extension, static_cast<int>(trails.size() - 1)));
      }
      beam = std::move(next);
    }
    std::vector<int> order;
    for (int trail = beam[0].trail; trail >= 0; trail = trails[trail].second)
      order.push_back(trails[trail].first);
    std::ranges::reverse(order);
    return {beam[0].peak, order};
  }

 private:
  // No task moves past a jump, into another block.
  void keep_within_jumps(int index) {
    const bool is_jump = list_.tasks[index].flow.has_value();
    for (int other = std::max(last_jump_, 0); other < (is_jump ? index : last_jump_ + 1); ++other) {
      if (before_[index].insert(other).second) after_[other].push_back(index);
    }
    if (is_jump) last_jump_ = index;
  }

  Extension extend(const PartialOrder& from, size_t parent, int task) const {
    int64_t born = 0;
    int64_t freed = 0;
    int64_t saved = 0;
    for (const int storage : touched_[task]) {
      if (list_.room(storage) == 0) continue;
      const std::vector<int>& users = users_[storage];
      if (!list_.storages[storage].from_start &&
          std::ranges::none_of(users, [&](int user) { return from.done[user]; })) {
        born += list_.room(storage);
      }
      if (list_.storages[storage].to_end ||
          !std::all_of(users.rbegin(), users.rend(),
                       [&](int user) { return user == task || from.done[user]; })) {
        continue;
      }
      freed += list_.room(storage);
      for (const Overlap& overlap : overlaps_[task]) {
        if (overlap.input == storage) saved = std::max(saved, saving(list_, overlap));
      }
    }
    const int64_t during = from.live + born - saved + list_.room(list_.tasks[task].scratch);
    return {std::max(from.peak, during), from.live + born - freed, task, parent};
  }

  PartialOrder applied(PartialOrder order, const Extension& extension, int trail) const {
    order.done[extension.task] = true;
    std::erase(order.ready, extension.task);
    for (const int task : after_[extension.task]) {
      if (std::all_of(before_[task].rbegin(), before_[task].rend(),
                      [&](int other) { return order.done[other]; })) {
        order.ready.insert(std::ranges::lower_bound(order.ready, task), task);
      }
    }
    order.live = extension.live;
    order.peak = extension.peak;
    order.key ^= keys_[extension.task];
    order.trail = trail;
    return order;
  }

  const TaskList& list_;
  int count_;                            // of the tasks that may move
  std::vector<std::vector<int>> users_;  // by storage
  std::vector<std::set<int>> touched_;   // the rest by task
  std::vector<std::set<int>> before_;
  std::vector<std::vector<int>> after_;
  std::vector<std::vector<Overlap>> overlaps_;
  std::vector<uint64_t> keys_;
  int last_jump_ = -1;
};

}  // namespace

std::vector<int> order_for_lowest_peak(const TaskList& list) {
  constexpr size_t kBeamWidth = 48;
  constexpr size_t kChoices = 8;
  const OrderSearch search(list);
  const auto best = search.search(kBeamWidth, kChoices);
  const auto given = search.search(1, 1);
  return (best.first < given.first ? best : given).second;
}

}  // namespace thimble
