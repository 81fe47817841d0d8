#pragma once

// Orders straight-line code for the Cortex-M55, which starts one instruction a cycle, and on which
// a vector instruction holds one of three pipes for two. The M85 has much the same pipes.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace thimble::helium {

enum class Pipe : uint8_t { Scalar, Memory, Integer, Multiply };

struct Instruction {
  // A mnemonic that ends in '?' is predicated on P0: "vstrb?.16 q0, [r2]".
  explicit Instruction(std::string source);

  std::string text;  // without the '?'
  bool predicated = false;
  Pipe pipe = Pipe::Scalar;
  int busy = 1;
  int latency = 1;
  // A bit for each of r0 to r15, q0 to q7 and P0.
  uint32_t reads = 0;
  uint32_t results = 0;
  uint32_t stepped = 0;  // a base register that is written back
};

// When each pipe and each register is next available.
class Clock {
 public:
  int now() const { return now_; }
  int earliest(const Instruction& instruction) const;
  void issue(const Instruction& instruction);
  // Returns the cycles that they take.
  int issue(const std::vector<Instruction>& block);

 private:
  int now_ = 0;
  std::array<int, 4> pipes_{};
  std::array<int, 32> registers_{};
};

// Keeps every dependence through a register. Those through memory or flags are not seen, so a block
// must have none. The body of a loop is ordered to follow itself.
std::vector<Instruction> schedule(const std::vector<Instruction>& block, const Clock& start,
                                  bool is_loop);

}  // namespace thimble::helium
