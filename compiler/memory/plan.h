#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace thimble {

inline constexpr int64_t kTensorAlignment = 4;
inline constexpr int64_t kScratchAlignment = 16;
// An output of up to this size shares no byte with an input, even if the arena must grow for it.
inline constexpr int64_t kSmallOutputBytes = 256;
inline constexpr int64_t kStateMarkBytes = 4;

enum class Region : uint8_t {
  Arena,
  Fast,      // a second, small and fast RAM
  State,     // state that is kept apart from the arena
  Input,     // the caller's own buffers; `index` tells which
  Output,    //
  Constant,  // `index` is the tensor
};

struct Address {
  Region region = Region::Arena;
  int64_t offset = 0;
  int index = 0;

  Address operator+(int64_t bytes) const { return {region, offset + bytes, index}; }
  bool operator==(const Address&) const = default;
};

// A step of a branch or a loop. Each names the addresses that it reads and writes.
struct Flow {
  enum class Kind : uint8_t {
    If,      // inputs: the condition
    Else,    // inputs: where the block before it has left the branch's results
    EndIf,   // likewise
    Loop,    // outputs: the round, each carried value, and each stack
    While,   // leaves the loop; inputs: the round and the condition
    Exit,    // leaves it after its last round; inputs: the round
    Repeat,  // inputs: the round
    Stack,   // a copy, whose target moves on by its source's size each round; input 1: the round
  };
  Kind kind = Kind::If;
  int node = 0;  // the Branch, the Loop or the Stack
  int side = 0;  // of an If: which of the branch's blocks comes first
};

// One call of a kernel, or without a node a copy of `bytes` from inputs[0] to outputs[0], which may
// overlap them from below. Without inputs either, the caller feeds these rows of the model's input,
// of `bytes` each, to outputs[0].
struct Step {
  std::optional<int> node;
  RowRange rows;
  std::vector<Address> inputs;  // one for each of Kernel::inputs
  std::vector<Address> outputs;
  Address scratch;
  int64_t bytes = 0;
  int64_t image = 0;  // for a kernel that takes a batch image by image

  std::optional<Flow> flow;  // in place of all three

  bool is_feed() const { return !node && !flow && inputs.empty(); }
  bool is_jump() const { return flow && flow->kind != Flow::Kind::Stack; }
};

struct Gap {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// One layer's turn, or a copy's. The turns of a streamed chain come round many times, but are
// listed once.
struct Moment {
  std::optional<int> node;
  int64_t live_bytes = 0;  // in the arena
  bool streamed = false;
  // Where else its scratch could lie: the widest gap between the other live buffers, and past the
  // last of them. No end if the scratch must stay.
  Gap gap;
  std::optional<int64_t> end;

  int64_t most_scratch(int64_t ceiling) const {
    return end ? std::max(gap.bytes, ceiling - *end) : 0;
  }
};

// Bytes that hold one tensor, line buffer or scratch from one moment to another, both included.
struct Allocation {
  std::string name;
  Address address;
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

// A stage (stage.h): the tasks [begin, end); its tallest tensor advances `chunk` rows at a time.
struct StageSpan {
  int begin = 0;
  int end = 0;
  int64_t chunk = 1;
  bool parks = false;

  auto operator<=>(const StageSpan&) const = default;
};

// When each kernel runs, and where everything lies.
struct Plan {
  std::vector<Step> steps;
  std::vector<Address> inputs;
  std::vector<Address> outputs;
  std::vector<Address> states;
  std::optional<Address> state_mark;  // a word beside the states, which says that they were reset
  int64_t arena_bytes = 0;
  int64_t fast_bytes = 0;
  int64_t state_bytes = 0;
  int64_t fed_rows = 0;  // with --feed-rows, those of the input, which then has no address
  int64_t longest_step_cycles = 0;  // with --step-cycles

  // What was chosen, for plan_alike() and plan_around().
  std::vector<int> task_order;
  std::vector<StageSpan> stages;
  std::vector<Address> places;  // by storage

  // For the report.
  std::vector<Moment> moments;
  std::vector<Allocation> allocations;
  double extra_cycles = 0;        // an estimate of what streaming costs
  int64_t lower_bound_bytes = 0;  // no packing of these steps needs less arena
};

}  // namespace thimble
