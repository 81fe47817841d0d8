#include "compiler/lower/arithmetic/armv6m_sum.h"

#include "compiler/lower/assembly.h"

namespace thimble::arithmetic {

std::string armv6m_sum(const LinearSum& sum, CodeRange clamp) {
  Assembly code;
  code.comment("r0 to r2: the ends of a, the output and b; r3: minus the elements left");
  code.comment("r4, r5: values; r6, r7: weights; r12: the offset; lr: the lowest code");
  code("push {{r4-r7, lr}}");
  for (const int pointer : {0, 1, 2}) code("adds r{0}, r{0}, r3", pointer);
  code("rsbs r3, r3, #0");
  code("ldr r4, ={}", sum.offset);
  code("mov r12, r4");
  code("ldr r4, ={}", clamp.lowest);
  code("mov lr, r4");
  code("ldr r6, ={}", sum.a_weight);
  code("ldr r7, ={}", sum.b_weight);

  const int top = code.here();
  code("ldrsb r4, [r0, r3]");
  code("ldrsb r5, [r2, r3]");
  code("muls r4, r6, r4");
  code("muls r5, r7, r5");
  code("adds r4, r4, r5");
  code("add r4, r12");
  code("asrs r4, r4, #{}", sum.shift);

  const int store = code.new_label();
  const int too_high = code.new_label();
  if (clamp.highest >= 0) {
    code("cmp r4, #{}", clamp.highest);
  } else {
    code("movs r5, #{}", -clamp.highest);
    code("cmn r4, r5");
  }
  code("bgt {}f", too_high);
  code("cmp r4, lr");
  code("bge {}f", store);
  code("mov r4, lr");
  code.place(store);
  code("strb r4, [r1, r3]");
  code("adds r3, #1");
  code("bne {}b", top);
  code("pop {{r4-r7, pc}}");
  code.place(too_high);
  code("movs r4, #{}", clamp.highest & 0xFF);
  code("b {}b", store);
  return code.text();
}

}  // namespace thimble::arithmetic
