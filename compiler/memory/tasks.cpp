#include "compiler/memory/tasks.h"

#include <algorithm>
#include <set>

#include "compiler/ir/blocks.h"

namespace thimble {
namespace {

bool holds(const std::vector<Place>& places, int storage) {
  return std::ranges::count(places, storage, &Place::storage) > 0;
}

class TaskLister {
 public:
  explicit TaskLister(const MemoryProblem& problem)
      : problem_(problem), graph_(problem.graph), uses_(graph_), places_(graph_.tensors.size()) {}

  TaskList list() {
    place_inputs_and_states();
    place_carried_values();
    if (problem_.options.external_io) aim_at_external_outputs();
    aim_at_states();
    aim_at_joins();
    add_block(0);
    finish_outputs();
    update_states();
    return std::move(list_);
  }

 private:
  int64_t size(TensorId id) const { return graph_[id].type.bytes(); }

  Place add_storage(Storage storage) {
    list_.storages.push_back(std::move(storage));
    return {static_cast<int>(list_.storages.size() - 1)};
  }

  Place place(TensorId id) {
    if (!places_[id]) {
      Storage storage{graph_[id].name, size(id)};
      if (graph_[id].constant) storage.fixed = Address{Region::Constant, 0, id};
      places_[id] = add_storage(storage);
    }
    return *places_[id];
  }

  // The rows are the slices of the first axis that is longer than 1.
  void add_feed(const Port& port) {
    const Shape& shape = graph_[port.tensor].type.shape;
    if (graph_.inputs.size() > 1 || problem_.options.external_io) {
      user_error("--feed-rows is for a model with one input, and does not go with --external-io");
    }
    if (graph_.channels_first && port.order.empty() && shape.size() == 4 && shape[1] > 1) {
      user_error(
          "--feed-rows needs a row's channels together, and input '{}' is {}: add --io-layout nhwc",
          port.name, to_string(shape));
    }
    const auto axis = std::ranges::find_if(shape, [](int64_t extent) { return extent != 1; });
    if (shape.end() - axis < 2 || size(port.tensor) == 0) {
      user_error("--feed-rows needs an input that has rows, and '{}' is {}", port.name,
                 to_string(shape));
    }
    const RowOperand rows{port.tensor, *axis, size(port.tensor) / *axis, RowWindow{}};
    places_[port.tensor] = add_storage({port.name, size(port.tensor)});
    list_.tasks.push_back({.access = {.outputs = {rows}, .rows = rows.rows},
                           .is_feed = true,
                           .outputs = {*places_[port.tensor]},
                           .scratch = add_storage({}).storage,
                           .parking = add_parking(port.tensor)});
  }

  int add_parking(TensorId id) { return add_storage({"rows kept of " + graph_[id].name}).storage; }

  void place_inputs_and_states() {
    for (const Port& port : graph_.inputs) {
      if (problem_.options.feed_rows) {
        add_feed(port);
        continue;
      }
      Storage storage{.name = port.name, .bytes = size(port.tensor), .from_start = true};
      if (problem_.options.external_io)
        storage.fixed = Address{Region::Input, 0, static_cast<int>(list_.inputs.size())};
      places_[port.tensor] = list_.inputs.emplace_back(add_storage(storage));
    }
    for (const State& state : graph_.states)
      places_[state.current] =
          list_.states.emplace_back(add_state(state.name, size(state.current)));
    if (!graph_.states.empty()) list_.state_mark = add_state("mark of init", kStateMarkBytes);
  }

  Place add_state(const std::string& name, int64_t bytes) {
    Storage storage{.name = name, .bytes = bytes, .from_start = true, .to_end = true};
    if (problem_.options.separate_state) {
      storage.fixed =
          Address{Region::State, round_up(list_.separate_state_bytes, kTensorAlignment)};
      list_.separate_state_bytes = storage.fixed->offset + bytes;
    }
    return add_storage(storage);
  }

  // The tensor that holds exactly these bytes, behind any reshapes, if a kernel or a join writes it
  // and it has no place yet.
  std::optional<TensorId> unplaced_source(TensorId id) const {
    while (const std::optional<int> producer = uses_.producer(id)) {
      if (!std::holds_alternative<View>(problem_.nodes[*producer])) {
        return places_[id] ? std::nullopt : std::optional(id);
      }
      const TensorId viewed = graph_.nodes[*producer].inputs[0];
      if (size(viewed) != size(id)) break;
      id = viewed;
    }
    return std::nullopt;
  }

  void aim_at_external_outputs() {
    for (const Port& port : graph_.outputs) {
      const Address address{Region::Output, 0, static_cast<int>(list_.outputs.size())};
      list_.outputs.push_back(add_storage(
          {.name = port.name, .bytes = size(port.tensor), .fixed = address, .to_end = true}));
      if (const auto source = unplaced_source(port.tensor)) places_[*source] = list_.outputs.back();
    }
  }

  // Whether every reader of the tensor, or of a view of it, is one of the `ancestors`.
  bool is_read_only_before(TensorId id, const std::set<int>& ancestors) const {
    return !uses_.escapes(id) && std::ranges::all_of(uses_.readers(id), [&](int reader) {
      // The end of a loop names a carried value without reading it.
      const Node& node = graph_.nodes[reader];
      if (std::ranges::count(control::pairs_of(node), id, &control::Pair::current) > 0)
        return std::ranges::count(node.inputs, id) == 1;
      if (!std::holds_alternative<View>(problem_.nodes[reader])) return ancestors.contains(reader);
      return is_read_only_before(graph_.nodes[reader].output(), ancestors);
    });
  }

  // The next value of a state, or of what a loop carries, is written straight over the current one
  // where no order could still need it. It must be made in `block`.
  void aim_over(TensorId current, TensorId next, int block) {
    constexpr size_t kAncestorsSearched = 256;
    const std::optional<TensorId> source = unplaced_source(next);
    if (!source || blocks_.of_tensor(*source) != block ||
        !std::holds_alternative<Access>(problem_.nodes[*uses_.producer(*source)]))
      return;
    std::set<int> ancestors;
    std::vector<int> queue{*uses_.producer(*source)};
    for (size_t i = 0; i < queue.size() && i < kAncestorsSearched; ++i) {
      for (const TensorId input : graph_.nodes[queue[i]].inputs) {
        const std::optional<int> producer = uses_.producer(input);
        if (producer && ancestors.insert(*producer).second) queue.push_back(*producer);
      }
    }
    const auto& access = std::get<Access>(problem_.nodes[queue[0]]);
    const bool updates = access.updates_state && access.outputs.back().tensor == *source &&
                         access.inputs.back().tensor == current &&
                         is_read_only_before(current, {queue[0]}) &&
                         std::ranges::count(uses_.readers(current), queue[0]) == 1;
    if (updates || is_read_only_before(current, ancestors)) places_[*source] = place(current);
  }

  void aim_at_states() {
    for (const State& state : graph_.states) aim_over(state.current, state.next, 0);
  }

  // Each has a storage of its own, which nothing else may be aimed at.
  void place_carried_values() {
    for (const Node& node : graph_.nodes) {
      if (node.as<control::Loop>() || node.as<control::Carried>())
        list_.storages[place(node.output()).storage].is_carried = true;
      for (const auto [current, next] : control::pairs_of(node))
        aim_over(current, next, blocks_.of_tensor(node.inputs[1]));
    }
  }

  // Only if it is made in the block of `beside`: what enters a block may be read outside it too.
  void aim_within_block(TensorId id, TensorId beside, Place place) {
    const std::optional<TensorId> source = unplaced_source(id);
    if (source && blocks_.of_tensor(*source) == blocks_.of_tensor(beside)) places_[*source] = place;
  }

  // Backwards, so that a join that is part of another already has its place. The results of both
  // sides of a branch are joined too, on the same bytes.
  void aim_at_joins() {
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      for (size_t side = 0; side < 2 && node.as<control::Merge>(); ++side)
        aim_within_block(node.inputs[side], node.inputs[2 + side], place(node.output()));
      if (!std::holds_alternative<Join>(problem_.nodes[index])) continue;
      Place part = place(node.output());
      for (const TensorId input : node.inputs) {
        aim_within_block(input, node.output(), part);
        part.offset += size(input);
      }
    }
  }

  void add_copy(TensorId id, Place from, Place to) {
    if ((from.storage == to.storage && from.offset == to.offset) || size(id) == 0) return;
    const RowOperand whole{id, 1, size(id)};
    list_.tasks.push_back({.access = {.inputs = {whole}, .outputs = {whole}},
                           .is_copy = true,
                           .inputs = {from},
                           .outputs = {to},
                           .scratch = add_storage({}).storage});
  }

  Place copy_aside(TensorId id) {
    const Place aside = add_storage({graph_[id].name, size(id)});
    add_copy(id, place(id), aside);
    return aside;
  }

  void add_node(const Node& node, const NodeAccess& how) {
    if (const auto* view = std::get_if<View>(&how)) {
      const Place whole = place(node.inputs[0]);
      places_[node.output()] = {whole.storage, whole.offset + view->offset};
    } else if (const auto* access = std::get_if<Access>(&how)) {
      Task task{.access = *access, .runs = static_cast<double>(blocks_.runs(access->node))};
      for (const RowOperand& input : access->inputs) task.inputs.push_back(place(input.tensor));
      for (const RowOperand& output : access->outputs) task.outputs.push_back(place(output.tensor));
      task.scratch = add_storage({"scratch of " + node.name, access->scratch_bytes}).storage;
      task.parking = add_parking(node.output());
      list_.tasks.push_back(std::move(task));
    } else {
      Place part = place(node.output());
      for (const TensorId input : node.inputs) {
        add_copy(input, place(input), part);
        part.offset += size(input);
      }
    }
  }

  void add_block(int block) {
    for (const int index : blocks_[block].nodes) {
      const Node& node = graph_.nodes[index];
      if (node.as<control::Branch>()) {
        add_branch(index);
      } else if (node.as<control::Loop>()) {
        add_loop(index);
      } else if (!node.as<control::While>()) {
        add_node(node, problem_.nodes[index]);
      }
    }
  }

  void add_flow(Flow flow, const std::vector<TensorId>& inputs,
                const std::vector<TensorId>& outputs = {}) {
    Task task{.scratch = add_storage({}).storage, .flow = flow};
    for (const TensorId id : inputs) {
      task.access.inputs.push_back({id, 1, size(id)});
      task.inputs.push_back(place(id));
    }
    for (const TensorId id : outputs) {
      task.access.outputs.push_back({id, 1, size(id)});
      task.outputs.push_back(place(id));
    }
    list_.tasks.push_back(std::move(task));
  }

  int64_t bytes_made_in(int block) const {
    int64_t bytes = 0;
    for (const int index : blocks_[block].nodes) {
      if (std::holds_alternative<Access>(problem_.nodes[index]))
        bytes += size(graph_.nodes[index].output());
      const control::Statement* const inner = blocks_.statement(index);
      for (const int side : inner ? inner->blocks : std::vector<int>{})
        bytes += bytes_made_in(side);
    }
    return bytes;
  }

  // What both blocks read must outlast the first. So the larger comes second, and can overwrite it.
  void add_branch(int index) {
    const control::Statement& branch = *blocks_.statement(index);
    const int first = bytes_made_in(branch.blocks[0]) > bytes_made_in(branch.blocks[1]) ? 1 : 0;
    add_flow({Flow::Kind::If, index, first}, {graph_.nodes[index].inputs[0]});
    for (const int side : {first, 1 - first}) {
      add_block(branch.blocks[side]);
      std::vector<TensorId> results;
      for (const int merge : branch.results) {
        const TensorId own = graph_.nodes[merge].inputs[side];
        results.push_back(graph_.nodes[merge].output());
        if (graph_.nodes[index].as<control::Branch>()->missing != side)
          add_copy(own, place(own), place(results.back()));
      }
      add_flow({side == first ? Flow::Kind::Else : Flow::Kind::EndIf, index}, results);
    }
  }

  void add_loop(int index) {
    const control::Statement& loop = *blocks_.statement(index);
    const TensorId round = graph_.nodes[index].output();
    std::vector<TensorId> kept{round};
    for (const int carried : loop.carried) {
      const TensorId initial = graph_.nodes[carried].inputs[0];
      add_copy(initial, place(initial), place(kept.emplace_back(graph_.nodes[carried].output())));
    }
    std::vector<int> stacks = loop.results;
    std::erase_if(stacks, [&](int result) { return !graph_.nodes[result].as<control::Stack>(); });
    for (const int stack : stacks) kept.push_back(graph_.nodes[stack].output());

    add_flow({Flow::Kind::Loop, index}, {}, kept);
    add_block(loop.blocks[0]);
    for (const int stack : stacks) {
      const Node& node = graph_.nodes[stack];
      add_flow({Flow::Kind::Stack, stack}, {node.inputs[0], round}, node.outputs);
    }
    if (loop.test) {
      add_flow({Flow::Kind::While, index}, {round, graph_.nodes[*loop.test].inputs[0]});
      add_block(blocks_.statement(*loop.test)->blocks[0]);
    } else {
      add_flow({Flow::Kind::Exit, index}, {round});
    }
    const std::vector<control::Pair> pairs = control::pairs_of(graph_.nodes[*loop.end]);
    add_updates(pairs, set_aside(pairs));
    add_flow({Flow::Kind::Repeat, index}, {round});
    for (const int result : loop.results) {
      if (graph_.nodes[result].as<control::Last>()) add_last(graph_.nodes[result], loop.blocks[0]);
    }
  }

  // A value of the loop's own stays where it is, unless another place awaits it.
  void add_last(const Node& last, int block) {
    const TensorId id = last.inputs[0];
    const Storage& storage = list_.storages[place(id).storage];
    if (!places_[last.output()] && blocks_.of_tensor(id) == block && !storage.fixed &&
        !storage.from_start && !is_carried_around(place(id).storage, block))
      places_[last.output()] = place(id);
    add_copy(id, place(id), place(last.output()));
  }

  // Whether a loop around this block carries a value in the storage.
  bool is_carried_around(int storage, int block) {
    while ((block = blocks_[block].parent) > 0) {
      const control::Statement& around = *blocks_.statement(blocks_[block].opener);
      for (const int carried : around.carried) {
        if (place(graph_.nodes[carried].output()).storage == storage) return true;
      }
    }
    return false;
  }

  // Whether the tensor lies where one of these updates will overwrite it.
  bool is_overwritten(TensorId id, const std::vector<control::Pair>& pairs) {
    return std::ranges::any_of(pairs, [&](const control::Pair& pair) {
      const int storage = place(pair.current).storage;
      return place(id).storage == storage && place(pair.next).storage != storage;
    });
  }

  // Where each next value can wait while the others are copied.
  std::vector<Place> set_aside(const std::vector<control::Pair>& pairs) {
    std::vector<Place> sources;
    for (const auto [current, next] : pairs)
      sources.push_back(is_overwritten(next, pairs) ? copy_aside(next) : place(next));
    return sources;
  }

  void add_updates(const std::vector<control::Pair>& pairs, const std::vector<Place>& sources) {
    for (size_t i = 0; i < pairs.size(); ++i)
      add_copy(pairs[i].next, sources[i], place(pairs[i].current));
  }

  std::vector<control::Pair> state_pairs() const {
    std::vector<control::Pair> pairs;
    for (const State& state : graph_.states) pairs.push_back({state.current, state.next});
    return pairs;
  }

  void finish_outputs() {
    for (size_t index = 0; index < graph_.outputs.size(); ++index) {
      const TensorId id = graph_.outputs[index].tensor;
      if (problem_.options.external_io) {
        add_copy(id, place(id), list_.outputs[index]);
        continue;
      }
      const int storage = place(id).storage;
      // The layout keeps a small output off the inputs by moving all of its storage.
      const bool is_stuck =
          size(id) <= kSmallOutputBytes && !holds(list_.states, storage) &&
          (holds(list_.inputs, storage) || list_.storages[storage].bytes > kSmallOutputBytes);
      const bool stays =
          !list_.storages[storage].fixed && !is_overwritten(id, state_pairs()) && !is_stuck;
      list_.outputs.push_back(stays ? place(id) : copy_aside(id));
      list_.storages[list_.outputs.back().storage].to_end = true;
    }
  }

  void update_states() {
    const std::vector<Place> sources = set_aside(state_pairs());
    const size_t others = list_.tasks.size();
    add_updates(state_pairs(), sources);
    list_.state_updates = list_.tasks.size() - others;
  }

  const MemoryProblem& problem_;
  const Graph& graph_;
  Uses uses_;
  control::Blocks blocks_{graph_};
  std::vector<std::optional<Place>> places_;
  TaskList list_;
};

}  // namespace

TaskList list_tasks(const MemoryProblem& problem) { return TaskLister(problem).list(); }

std::vector<Lifetime> lifetimes(const TaskList& list) {
  const auto count = static_cast<int>(list.tasks.size());
  std::vector<Lifetime> result;
  for (const Storage& storage : list.storages) {
    result.push_back({storage.from_start ? -1 : count, storage.to_end ? count : -1});
  }
  for (int index = 0; index < count; ++index) {
    const auto touch = [&](int storage) {
      result[storage] = {std::min(result[storage].first, index),
                         std::max(result[storage].last, index)};
    };
    for (const Place& place : list.tasks[index].inputs) touch(place.storage);
    for (const Place& place : list.tasks[index].outputs) touch(place.storage);
    touch(list.tasks[index].scratch);
  }
  std::vector<int> open_loops;
  for (int index = 0; index < count; ++index) {
    const std::optional<Flow>& flow = list.tasks[index].flow;
    if (flow && flow->kind == Flow::Kind::Loop) open_loops.push_back(index);
    if (!flow || flow->kind != Flow::Kind::Repeat) continue;
    for (Lifetime& life : result) {
      if (life.first <= open_loops.back() && life.last >= open_loops.back())
        life.last = std::max(life.last, index);
    }
    open_loops.pop_back();
  }
  return result;
}

std::vector<Overlap> possible_overlaps(const TaskList& list, const Task& task) {
  if (task.flow) return {};
  const Access& access = task.access;
  const int output = task.outputs[0].storage;
  const int64_t output_bytes = access.outputs[0].bytes() * access.images;
  if (task.outputs.size() > 1 || list.room(output) != output_bytes ||
      list.storages[output].from_start || list.storages[output].is_carried)
    return {};

  std::vector<Overlap> overlaps;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const Place& input = task.inputs[i];
    if (list.room(input.storage) == 0 || list.storages[input.storage].to_end) continue;
    const int64_t input_bytes = access.inputs[i].bytes() * (i == 0 ? access.images : 1);
    const Overlap overlap{
        input.storage, output,
        std::max<int64_t>(0, overlap_lead(access, access.inputs[i].tensor) - input.offset),
        access.in_place && input.offset == 0 && input_bytes == output_bytes};
    const auto known = std::ranges::find(overlaps, input.storage, &Overlap::input);
    if (known == overlaps.end()) {
      overlaps.push_back(overlap);
    } else {
      known->lead = std::max(known->lead, overlap.lead);
      known->in_place = known->in_place && overlap.in_place;
    }
  }
  return overlaps;
}

int64_t saving(const TaskList& list, const Overlap& overlap) {
  const int64_t lead = overlap.in_place ? 0 : overlap.lead;
  return std::clamp<int64_t>(list.room(overlap.output) - lead, 0, list.room(overlap.input));
}

}  // namespace thimble
