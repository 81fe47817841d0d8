#include "compiler/memory/layout.h"

#include <algorithm>
#include <tuple>

#include "compiler/memory/pack.h"

namespace thimble {
namespace {

// Blocks are storages, and time counts tasks: -1 is before the run.
class LayoutBuilder {
 public:
  LayoutBuilder(const TaskList& list, const std::vector<StageSpan>& spans) : list_(list) {
    const std::vector<Lifetime> lives = lifetimes(list);
    const auto count = static_cast<int>(list.tasks.size());
    // A whole tensor is in use for all of a stage that touches it.
    const auto stage_of = [&](int task) {
      if (task < 0 || task == count) return StageSpan{task, task + 1};
      return *std::ranges::upper_bound(spans, task, {}, &StageSpan::end);
    };
    for (int storage = 0; storage < std::ssize(lives); ++storage) {
      const auto [first, last] = lives[storage];
      blocks_.push_back({first <= last ? list.room(storage) : 0, kTensorAlignment,
                         stage_of(first).begin, stage_of(last).end - 1});
    }
    for (const Task& task : list.tasks) blocks_[task.scratch].alignment = kScratchAlignment;

    plan_.stages = spans;
    for (const StageSpan& span : spans) {
      Stage stage = build_stage(list, lives, span, true);
      for (const LocalBuffer& local : stage.locals) {
        blocks_[local.storage] = {local.bytes, blocks_[local.storage].alignment, local.first,
                                  local.last};
      }
      overlaps_.insert(overlaps_.end(), stage.overlaps.begin(), stage.overlaps.end());
      std::ranges::move(stage.steps, std::back_inserter(plan_.steps));
      streamed_.resize(span.end, span.end > span.begin + 1);
      plan_.extra_cycles += stage.extra_cycles;
    }
  }

  Plan build(int64_t fast_bytes) {
    addresses_.resize(blocks_.size());
    std::vector<bool> in_arena(blocks_.size(), true);
    if (fast_bytes > 0) {
      const std::vector<bool> fast = choose_fast(fast_bytes);
      plan_.fast_bytes = place(fast, Region::Fast);
      in_arena = fast;
      in_arena.flip();
    }
    // C has no arrays of size 0.
    plan_.arena_bytes = std::max<int64_t>(1, place(in_arena, Region::Arena));
    return finish();
  }

  Plan build_around(const Plan& model) {
    THIMBLE_ASSERT(model.places.size() == blocks_.size());
    addresses_ = model.places;
    plan_.arena_bytes = model.arena_bytes;
    plan_.fast_bytes = model.fast_bytes;
    for (size_t task = 0; task < list_.tasks.size(); ++task) {
      const int scratch = list_.tasks[task].scratch;
      const int64_t bytes = blocks_[scratch].bytes;
      const Moment& moment = model.moments[task];
      if (bytes == 0 || !moment.end) continue;
      const int64_t offset = bytes <= moment.gap.bytes ? moment.gap.offset : *moment.end;
      addresses_[scratch] = {Region::Arena, offset};
      plan_.arena_bytes = std::max(plan_.arena_bytes, offset + bytes);
    }
    return finish();
  }

 private:
  Plan finish() {
    std::vector<bool> in_arena;
    for (const Address& address : addresses_) in_arena.push_back(address.region != Region::Fast);
    const auto [blocks, overlaps] = only(in_arena);
    plan_.lower_bound_bytes = packing_bound(blocks, overlaps);
    plan_.state_bytes = list_.separate_state_bytes;
    plan_.places = addresses_;
    relocate();
    describe(blocks);
    return std::move(plan_);
  }

  std::pair<std::vector<Block>, std::vector<Overlap>> only(const std::vector<bool>& chosen) const {
    std::pair result(blocks_, overlaps_);
    for (size_t block = 0; block < blocks_.size(); ++block) {
      if (!chosen[block]) result.first[block].bytes = 0;
    }
    std::erase_if(result.second,
                  [&](const Overlap& o) { return !chosen[o.input] || !chosen[o.output]; });
    return result;
  }

  int64_t place(const std::vector<bool>& chosen, Region region) {
    const auto [blocks, overlaps] = only(chosen);
    Packing packing = pack(blocks, overlaps);
    if (region == Region::Arena) {
      for (const Place& output : list_.outputs) move_off_inputs(output.storage, blocks, packing);
    }
    for (size_t block = 0; block < blocks.size(); ++block) {
      if (chosen[block])
        addresses_[block] =
            list_.storages[block].fixed.value_or(Address{region, packing.offsets[block]});
    }
    return packing.bytes;
  }

  // So that writing the next inputs leaves the output intact. Only a small one may grow the arena.
  void move_off_inputs(int output, const std::vector<Block>& blocks, Packing& packing) const {
    const Block& block = blocks[output];
    if (block.bytes == 0 || list_.storages[output].from_start) return;
    std::vector<std::pair<int64_t, int64_t>> taken;  // begin and end
    bool is_on_input = false;
    for (int other = 0; other < std::ssize(blocks); ++other) {
      const int64_t begin = packing.offsets[other];
      const int64_t end = begin + blocks[other].bytes;
      const bool is_input = list_.storages[other].from_start;
      if (other == output || begin == end || (!is_input && blocks[other].last < block.first))
        continue;
      taken.emplace_back(begin, end);
      is_on_input |= is_input && begin < packing.offsets[output] + block.bytes &&
                     packing.offsets[output] < end;
    }
    if (!is_on_input) return;
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin >= offset + block.bytes) break;
      offset = std::max(offset, round_up(end, block.alignment));
    }
    if (block.bytes > kSmallOutputBytes && offset + block.bytes > packing.bytes) return;
    packing.offsets[output] = offset;
    packing.bytes = std::max(packing.bytes, offset + block.bytes);
  }

  // The buffers with the most cycles spent on them for their size, as far as they fit.
  std::vector<bool> choose_fast(int64_t room) const {
    std::vector<double> cycles(blocks_.size());
    for (const Task& task : list_.tasks) {
      const double work = task.access.cycles * task.runs;
      for (const Place& input : task.inputs) cycles[input.storage] += work;
      // An output is touched once a value; inputs and scratch, many times.
      for (const Place& output : task.outputs) cycles[output.storage] += work / 4;
      cycles[task.scratch] += work;
    }
    std::vector<int> order;
    for (int block = 0; block < std::ssize(blocks_); ++block) {
      const Storage& storage = list_.storages[block];
      if (blocks_[block].bytes > 0 && !storage.from_start && !storage.to_end)
        order.push_back(block);
    }
    std::ranges::stable_sort(order, std::greater<>(), [&](int b) {
      return cycles[b] / static_cast<double>(blocks_[b].bytes);
    });

    std::vector<bool> chosen(blocks_.size());
    std::vector<int> taken;
    std::vector<int64_t> live(list_.tasks.size());
    for (const int index : order) {
      const Block& block = blocks_[index];
      const auto during = std::span(live).subspan(block.first, block.last - block.first + 1);
      const int64_t bytes = round_up(block.bytes, kScratchAlignment);
      if (std::ranges::max(during) + bytes > room) continue;
      for (int64_t& total : during) total += bytes;
      chosen[index] = true;
      taken.push_back(index);
    }
    // Gaps may still make it overflow.
    for (auto [blocks, overlaps] = only(chosen); pack(blocks, overlaps).bytes > room;
         std::tie(blocks, overlaps) = only(chosen)) {
      for (size_t drop = 1 + taken.size() / 8; drop > 0; --drop) {
        chosen[taken.back()] = false;
        taken.pop_back();
      }
    }
    return chosen;
  }

  void relocate() {
    const auto resolve = [&](Address& address) {
      address = addresses_[address.index] + address.offset;
    };
    for (Step& step : plan_.steps) {
      std::ranges::for_each(step.inputs, resolve);
      std::ranges::for_each(step.outputs, resolve);
      resolve(step.scratch);
    }
    const auto resolved = [&](const std::vector<Place>& places) {
      std::vector<Address> result;
      for (const Place& place : places) result.push_back(addresses_[place.storage] + place.offset);
      return result;
    };
    for (const Task& task : list_.tasks) {
      if (task.is_feed) plan_.fed_rows = task.access.rows;
    }
    plan_.inputs = resolved(list_.inputs);
    plan_.outputs = resolved(list_.outputs);
    plan_.states = resolved(list_.states);
    if (list_.state_mark) plan_.state_mark = addresses_[list_.state_mark->storage];
  }

  // The figures for the report.
  void describe(const std::vector<Block>& arena) {
    const auto count = static_cast<int>(list_.tasks.size());
    using Range = std::tuple<int64_t, int64_t, int, int>;  // begin, end, last task, storage
    std::vector<std::vector<Range>> arriving(count);
    for (size_t index = 0; index < blocks_.size(); ++index) {
      const Block& block = blocks_[index];
      if (block.bytes == 0) continue;
      const int first = std::clamp(block.first, 0, std::max(count - 1, 0));
      const int last = std::clamp(block.last, 0, std::max(count - 1, 0));
      const int64_t offset = addresses_[index].offset;
      if (count > 0 && arena[index].bytes > 0)
        arriving[first].emplace_back(offset, offset + block.bytes, last, index);
      plan_.allocations.push_back(
          {list_.storages[index].name, addresses_[index], block.bytes, first, last});
    }
    std::vector<Range> in_use;  // sorted
    for (int task = 0; task < count; ++task) {
      for (const Range& range : arriving[task])
        in_use.insert(std::ranges::lower_bound(in_use, range), range);
      std::erase_if(in_use, [&](const Range& range) { return std::get<2>(range) < task; });
      const Task& work = list_.tasks[task];
      Moment& moment = plan_.moments.emplace_back();
      if (!work.is_copy && !work.is_feed && !work.flow) moment.node = work.access.node;
      moment.streamed = streamed_[task];
      moment.live_bytes = arena[work.scratch].bytes;
      Gap widest;
      int64_t covered = 0;
      for (const auto& [begin, end, last, storage] : in_use) {
        if (storage == work.scratch) continue;
        const int64_t free = round_up(covered, kScratchAlignment);
        if (begin - free > widest.bytes) widest = {free, begin - free};
        moment.live_bytes += std::max(end, covered) - std::max(begin, covered);
        covered = std::max(end, covered);
      }
      if (work.access.accumulates || addresses_[work.scratch].region != Region::Arena) continue;
      moment.gap = widest;
      moment.end = round_up(covered, kScratchAlignment);
    }
  }

  const TaskList& list_;
  std::vector<Block> blocks_;
  std::vector<Overlap> overlaps_;
  std::vector<bool> streamed_;  // by task
  std::vector<Address> addresses_;
  Plan plan_;
};

}  // namespace

Plan lay_out(const TaskList& list, const std::vector<StageSpan>& spans, int64_t fast_bytes) {
  return LayoutBuilder(list, spans).build(fast_bytes);
}

Plan lay_out_around(const TaskList& list, const Plan& model) {
  return LayoutBuilder(list, model.stages).build_around(model);
}

}  // namespace thimble
