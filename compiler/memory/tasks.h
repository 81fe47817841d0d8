#pragma once

// A graph as the planner sees it: views and joins are gone, and tensors are places in storage.

#include <optional>
#include <string>
#include <vector>

#include "compiler/memory/plan.h"
#include "compiler/memory/problem.h"

namespace thimble {

struct Storage {
  std::string name;
  int64_t bytes = 0;
  std::optional<Address> fixed;  // not the planner's to place
  bool from_start = false;       // it holds an input or state
  bool to_end = false;           // it holds an output or state
  bool is_carried = false;       // from round to round of a loop
};

struct Place {
  int storage = 0;
  int64_t offset = 0;
};

// A kernel's work on one layer, a copy, the feeding of the input by the caller, or a jump.
struct Task {
  Access access;
  bool is_copy = false;
  bool is_feed = false;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  int scratch = 0;  // a storage, perhaps empty
  int parking = 0;  // an empty one, for a stage that parks the rows of its output
  std::optional<Flow> flow;
  double runs = 1;  // in one run of the model, by the loops around it
};

struct TaskList {
  std::vector<Storage> storages;
  std::vector<Task> tasks;  // in an order in which they can run
  // Where the graph's ports and states lie.
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  std::vector<Place> states;
  std::optional<Place> state_mark;
  // The last tasks, which copy each state's next value over the current one.
  size_t state_updates = 0;
  int64_t separate_state_bytes = 0;

  // What the planner must find room for.
  int64_t room(int storage) const { return storages[storage].fixed ? 0 : storages[storage].bytes; }
};

TaskList list_tasks(const MemoryProblem& problem);

// The first and last task to touch each storage: -1 and the number of tasks stand for before and
// after the run. One that nothing touches has first > last. What a loop finds there
// lasts until its end.
struct Lifetime {
  int first = 0;
  int last = 0;
};
std::vector<Lifetime> lifetimes(const TaskList& list);

// `output` may overlap `input` if it starts at least `lead` bytes below it, or with `in_place`
// right on it.
struct Overlap {
  int input = 0;
  int output = 0;
  int64_t lead = 0;
  bool in_place = false;
};

// The overlaps that one call of the task allows, if it is the last to read the input.
std::vector<Overlap> possible_overlaps(const TaskList& list, const Task& task);

// How much less room the two then need than side by side.
int64_t saving(const TaskList& list, const Overlap& overlap);

}  // namespace thimble
