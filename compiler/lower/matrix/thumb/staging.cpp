#include "compiler/lower/matrix/thumb/staging.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/machine/code.h"
#include "compiler/machine/compiled.h"
#include "compiler/memory/plan.h"

namespace thimble::thumb {
namespace {

// More scratch is taken only to save this share of the layer's time, or this if it is to spare.
constexpr double kWorthScratch = 0.01, kWorthSpareScratch = 0.003;
// ChunkWalk::turn(), and a routine's entry and exit.
constexpr int kTurnInstructions = 22, kCallInstructions = 30, kTurnBytes = 200;

Routine write_table_copy(const Target& target) {
  using namespace machine;
  const int words = target.has(kThumb2) ? 8 : 4;
  const int64_t pass = 8 * words;
  Code code(target, "r0 table, r1 copy, r2 bytes");
  const auto copy = [&](int count) {
    const RegisterList all{consecutive(r3, std::min(count, 6)).set |
                           (count > 6 ? bit(r12.number) | bit(lr.number) : 0)};
    if (count == 1) {
      code << ldr(r3, r0[0]) << str(r3, r1[0]);
    } else {
      code << ldm(r0, all) << stm(r1, all);
    }
  };
  code << subs(r2, r2, pass);
  code.skip_if(lt, 0, [&] {
    code.loop_while(ge, groups_of(pass), [&] {
      copy(words);
      copy(words);
      code << subs(r2, r2, pass);
    });
  });
  // The low bits of r2 still count what is left.
  for (int count = words; count > 0; count /= 2) {
    code << lsls(r3, r2, 30 - std::countr_zero(static_cast<unsigned>(count)));
    code.skip_if(lo, 0.5, [&] { copy(count); });
  }
  return code.finish("stage", "armv6m::Stage");
}

// An armv6m::Table, which is staged if there is a routine.
Fields table_fields(const std::optional<Array>& table, const std::optional<Routine>& stage) {
  const Expression none{"nullptr"};
  return {{"table", table ? Value(*table) : Value(none)},
          {"stage", stage ? Value(*stage) : Value(none)},
          {"bytes", stage ? table->size() : 0}};
}

// From flash, each look-up would wait.
Fields lookup_fields(const Target& target, const std::optional<Array>& lookup) {
  return table_fields(lookup, lookup ? std::optional(write_table_copy(target)) : std::nullopt);
}

void add_staging(Kernel& kernel, const Target& target, int64_t bytes) {
  const double cycles = write_table_copy(target).cycles(bytes);
  kernel.scratch_bytes = kernel.scratch_bytes.value_or(0) + bytes;
  kernel.cycles += cycles;
  kernel.cycles_per_call += cycles;
}

int64_t group_bytes(const BlockedWeights& weights) { return weights.table.size() / weights.groups; }

int64_t whole_blocks(const BlockedWeights& weights) {
  return weights.block_channels == 0
             ? 1
             : std::max<int64_t>(weights.channels / weights.block_channels, 1);
}

// The last chunk has the channels that make no block.
int64_t last_channels(const BlockedWeights& weights, const Blocking& blocking) {
  return weights.channels - (blocking.chunks - 1) * blocking.chunk_blocks * weights.block_channels;
}
int64_t last_bytes(const BlockedWeights& weights, const Blocking& blocking) {
  return group_bytes(weights) - (blocking.chunks - 1) * blocking.chunk_blocks * weights.block_bytes;
}

class BlockingPricer {
 public:
  BlockingPricer(const Target& target, const BlockedWeights& weights)
      : target_(target),
        flash_(target.chip.flash),
        weights_(weights),
        stage_(weights.unpack ? *weights.unpack : write_table_copy(target)),
        lookup_bytes_(weights.lookup ? weights.lookup->size() : 0),
        lookup_cycles_(weights.lookup ? write_table_copy(target).cycles(lookup_bytes_) : 0) {}

  Blocking price(const Sweep& sweep, int64_t chunk_blocks, bool staged, bool in_rounds) const {
    Blocking plan{.chunks = ceil_div(whole_blocks(weights_), chunk_blocks),
                  .chunk_blocks = chunk_blocks,
                  .in_rounds = in_rounds};
    const auto chunks = static_cast<double>(plan.chunks);
    const auto groups = static_cast<double>(weights_.groups);
    const auto bytes = static_cast<double>(weights_.table.size());
    const double chunk_bytes = bytes / groups / chunks;
    const double strips = groups * sweep.strips;
    const double calls = groups * sweep.calls * chunks;
    plan.cycles = groups * (sweep.cycles + (chunks - 1) * sweep.cycles_per_chunk) +
                  machine::glue_cycles(target_, strips * chunks * kTurnInstructions +
                                                    (calls - calls / chunks) * kCallInstructions);
    if (in_rounds) plan.cycles += (chunks - 1) * sweep.filling.value();
    if (staged) {
      plan.kept = weights_.groups == 1 && !in_rounds ? 1 : 0;
      plan.staging_bytes = round_up(staging_bytes(plan), kScratchAlignment);
    } else if (weights_.groups == 1 && !in_rounds) {
      while (plan.kept < plan.chunks && flash_.evicted((plan.kept + 1.0) * chunk_bytes) < 0.2)
        ++plan.kept;
    }
    plan.scratch_bytes = lookup_bytes_ + plan.staging_bytes + sweep.tile_bytes;
    // The share of the table that is read again for each further strip.
    const double fresh = in_rounds ? 0 : 1 - plan.kept / chunks;
    const double again = (sweep.strips - 1) * fresh;
    plan.stalls = flash_.reading(bytes) * again * flash_.evicted(bytes);
    if (staged) {
      const double whole = groups * chunks * stage_.cycles(std::llround(chunk_bytes));
      plan.cycles += whole * (1 + again);
      plan.cycles_per_call = whole * (1 - fresh);
    } else {
      plan.stalls +=
          flash_.reading(bytes) * (sweep.passes - 1 - again) * flash_.evicted(chunk_bytes);
    }
    plan.cycles += lookup_cycles_;
    plan.cycles_per_call += lookup_cycles_;
    const int64_t turn_bytes = sweep.loop_bytes + kTurnBytes + (staged ? stage_.bytes : 0);
    const double fills = in_rounds ? strips * chunks : strips;
    plan.stalls += fills * refetch_stalls(target_, sweep.code_bytes) +
                   (calls - fills) * refetch_stalls(target_, turn_bytes);
    return plan;
  }

 private:
  int64_t staging_bytes(const Blocking& plan) const {
    if (!weights_.unpack)
      return std::max(plan.chunk_blocks * weights_.block_bytes, last_bytes(weights_, plan));
    return weights_.unpacked_block_bytes *
           std::max(plan.chunk_blocks,
                    ceil_div(last_channels(weights_, plan), weights_.block_channels));
  }

  const Target& target_;
  const machine::Flash& flash_;
  const BlockedWeights& weights_;
  Routine stage_;
  int64_t lookup_bytes_;
  double lookup_cycles_;
};

// Without a named chip the flash is a guess, and the code should stay fast if it is a wrong one.
double weight_of_stalls(const Target& target) { return target.chip.name.empty() ? 0.3 : 1; }

}  // namespace

std::vector<int64_t> even_parts(int64_t whole, int64_t unit) {
  const int64_t units = ceil_div(whole, unit);
  std::vector<int64_t> sizes;
  for (int64_t parts = units; parts > 0; parts = ceil_div(units, ceil_div(units, parts)) - 1)
    sizes.push_back(std::min(ceil_div(units, parts) * unit, whole));
  return sizes;
}

double refetch_stalls(const Target& target, int64_t bytes) {
  // A branch comes about this often, and the prefetcher does not follow it.
  constexpr double kBytesPerJump = 160;
  const machine::Flash& flash = target.chip.flash;
  const auto size = static_cast<double>(bytes);
  return bytes <= flash.code.bytes ? 0 : flash.fetching(size) + size / kBytesPerJump * flash.miss;
}

std::optional<Blocking> choose_blocking(const Layer& layer, const BlockedWeights& weights,
                                        const std::vector<Sweep>& sweeps) {
  const BlockingPricer pricer(layer.target, weights);
  const bool spare = layer.scratch_is_spare;
  const auto time_of = [weight = weight_of_stalls(layer.target)](const Blocking& plan) {
    return plan.cycles + weight * plan.stalls;
  };
  const std::vector<int64_t> sizes = even_parts(whole_blocks(weights));
  const int64_t overlap = std::min(layer.input().bytes(), layer.output().bytes());
  const auto footprint = [&](const Blocking& plan) {
    return plan.scratch_bytes + (plan.in_rounds ? overlap : 0);
  };
  std::vector<Blocking> plans;
  for (size_t sweep = 0; sweep < sweeps.size(); ++sweep) {
    if (sweep > 0 && sweeps[sweep].tile_bytes > layer.scratch_budget) break;
    std::optional<Blocking> in_place;
    const auto offer = [&](int64_t blocks, bool staged, bool in_rounds) {
      Blocking plan = pricer.price(sweeps[sweep], blocks, staged, in_rounds);
      plan.sweep = sweep;
      if (!staged && !in_rounds) {
        if (!in_place || time_of(plan) <= time_of(*in_place)) in_place = plan;
      } else if (footprint(plan) <= layer.scratch_budget) {
        plans.push_back(plan);
      }
    };
    for (const int64_t blocks : sizes) {
      for (const bool in_rounds : {false, true}) {
        if (in_rounds && (!spare || !sweeps[sweep].filling || blocks == sizes.back())) continue;
        if (!weights.unpack) offer(blocks, false, in_rounds);
        if (weights.unpack || spare) offer(blocks, true, in_rounds);
      }
    }
    if (in_place) plans.push_back(*in_place);
  }
  if (plans.empty()) return std::nullopt;
  // Waits for flash may take what is to spare, but the arena is not sized by them.
  const auto time = [&](const Blocking& plan) {
    return spare || weights.unpack ? time_of(plan) : sweeps[plan.sweep].cycles;
  };
  std::ranges::stable_sort(plans, {}, footprint);
  Blocking best = plans[0];
  for (const Blocking& plan : plans) {
    if (time(plan) < (1 - (spare ? kWorthSpareScratch : kWorthScratch)) * time(best)) best = plan;
  }
  return best;
}

Fields chunk_fields(const Target& target, const BlockedWeights& weights, const Blocking& blocking) {
  return {{"lookup", lookup_fields(target, weights.lookup)},
          {"table", weights.table},
          {"stage", blocking.staging_bytes == 0 ? Value(Expression{"nullptr"})
                    : weights.unpack            ? Value(*weights.unpack)
                                                : Value(write_table_copy(target))},
          {"staging_bytes", blocking.staging_bytes},
          {"count", blocking.chunks},
          {"in_turn", blocking.in_rounds ? 1 : blocking.chunks},
          {"kept", blocking.kept},
          {"channels", blocking.chunk_blocks * weights.block_channels},
          {"bytes", blocking.chunk_blocks * weights.block_bytes},
          {"last_channels", last_channels(weights, blocking)},
          {"last_bytes", last_bytes(weights, blocking)}};
}

void add_table(Kernel& kernel, const Layer& layer, const Array& table, double passes) {
  const machine::Flash& flash = layer.target.chip.flash;
  const int64_t bytes = table.size();
  const double stalls = (passes - 1) * flash.evicted(bytes) * flash.reading(bytes);
  const Routine copy = write_table_copy(layer.target);
  const bool staged = layer.scratch_is_spare &&
                      kernel.scratch_bytes.value_or(0) + bytes <= layer.scratch_budget &&
                      weight_of_stalls(layer.target) * stalls - copy.cycles(bytes) >
                          kWorthSpareScratch * kernel.cycles;
  kernel.params.insert(
      kernel.params.begin(),
      {"weights", table_fields(table, staged ? std::optional(copy) : std::nullopt)});
  if (staged) {
    add_staging(kernel, layer.target, bytes);
  } else {
    kernel.stalls += stalls;
  }
}

void add_lookup(Kernel& kernel, const Target& target, const std::optional<Array>& lookup) {
  kernel.params.insert(kernel.params.begin(), {"lookup", lookup_fields(target, lookup)});
  if (lookup) add_staging(kernel, target, lookup->size());
}

}  // namespace thimble::thumb
