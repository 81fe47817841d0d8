#pragma once

// Fits device/armv6m/weights.h to a layer and a chip: how its weights are cut, and whether they are
// copied into the scratch.

#include <optional>
#include <vector>

#include "compiler/lower/kernel.h"

namespace thimble::thumb {

// One group of channels after the other. Each has whole blocks, and then the channels left over.
struct BlockedWeights {
  Array table;
  int64_t groups = 1;
  int64_t channels = 0;        // of a group
  int64_t block_channels = 0;  // 0 if the routine takes all channels at once
  int64_t block_bytes = 0;
  // If the routine reads them in another form than flash holds, what gives that, and its size.
  std::optional<Routine> unpack;
  int64_t unpacked_block_bytes = 0;
  std::optional<Array> lookup;  // for the outputs, which is always staged
};

// A layer in strips of some size, for one group of channels.
struct Sweep {
  int64_t tile_bytes = 0;
  int64_t strips = 0;
  int64_t calls = 0;   // of the routine that multiplies, for each chunk
  int64_t passes = 0;  // over each weight
  double cycles = 0;   // with the weights in one chunk, and no staging
  double cycles_per_chunk = 0;
  // The part of `cycles` that fills the tile, if the kernel can do that again for each chunk.
  std::optional<double> filling;
  // The code that each strip runs, and the part of it that multiplies.
  int64_t code_bytes = 0;
  int64_t loop_bytes = 0;
};

struct Blocking {
  size_t sweep = 0;
  int64_t chunks = 1;
  int64_t chunk_blocks = 0;
  // Each chunk has its own round through all pixels, so the output cannot overlap the input.
  bool in_rounds = false;
  int64_t kept = 0;
  int64_t staging_bytes = 0;  // 0 if the weights are read in place
  int64_t scratch_bytes = 0;
  double cycles = 0;
  double stalls = 0;
  double cycles_per_call = 0;
};

// The best of the sweeps, which come smallest first, and its chunks. The first is taken even if it
// is over the budget, unless the weights have to be unpacked.
std::optional<Blocking> choose_blocking(const Layer& layer, const BlockedWeights& weights,
                                        const std::vector<Sweep>& sweeps);
// An armv6m::Chunks.
Fields chunk_fields(const Target& target, const BlockedWeights& weights, const Blocking& blocking);

// Each size of part, in multiples of `unit`, that cuts `whole` evenly into some number of them.
// They rise.
std::vector<int64_t> even_parts(int64_t whole, int64_t unit = 1);

// Each gives the kernel an armv6m::Table as its first parameter: of weights, which it goes through
// so many times, or of the codes that its outputs are turned into, if any.
void add_table(Kernel& kernel, const Layer& layer, const Array& table, double passes);
void add_lookup(Kernel& kernel, const Target& target, const std::optional<Array>& lookup);

// The waits of each pass through a loop of so much code.
double refetch_stalls(const Target& target, int64_t bytes);

}  // namespace thimble::thumb
