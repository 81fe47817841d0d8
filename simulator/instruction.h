#pragma once

// Thumb instructions, described just enough to time them.

#include <cstdint>
#include <map>
#include <string_view>

namespace thimble {

enum class Work : uint8_t {
  Alu,
  Packed,  // extends, saturation and the DSP extension's arithmetic
  Multiply,
  Divide,
  Load,
  Store,
  LoadMany,  // `count` words; LDRD too
  StoreMany,
  Branch,
  Call,
  LoopStart,
  LoopEnd,
  Float,
  FloatMultiplyAdd,
  FloatDivide,
  LaneMove,  // one word to or from the vector registers
  VectorLoad,
  VectorStore,
  Gather,  // of `count` lanes; a scatter too
  VectorInteger,
  VectorShift,  // rounding or saturating
  VectorNarrow,
  VectorMultiply,
  VectorToScalar,
};

// Bits 0 to 15 are r0 to r15, and bits 16 to 23 q0 to q7, which also stand for their parts.
using RegisterSet = uint32_t;

struct Instruction {
  uint32_t address = 0;
  uint32_t size = 2;
  Work work = Work::Alu;
  int count = 0;
  RegisterSet writes = 0;
  RegisterSet reads = 0;         // in its first cycle
  RegisterSet reads_late = 0;    // a store's data, or an accumulator
  RegisterSet address_from = 0;  // the part of `reads` that forms an address
};

// `mnemonic` and `operands` are as objdump prints them with its standard register names.
Instruction decode_instruction(std::string_view mnemonic, std::string_view operands);

// All that a listing of `objdump -d` holds, by address.
std::map<uint32_t, Instruction> parse_disassembly(std::string_view listing);

}  // namespace thimble
