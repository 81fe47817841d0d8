#include "compiler/lower/matrix/helium/gemm.h"

namespace thimble::helium {
namespace {

// A channel's bias, mantissa and shift. All channels' come before the weights.
constexpr int64_t kWideConstantBytes = 16;

int32_t wide_shift(const Multiplier& multiplier) { return 15 - multiplier.exponent; }

}  // namespace

WideGemm::WideGemm(const GemmShape& shape, const Convolution& conv)
    : shape_(shape), clamp_(conv.clamp), bias_(conv.bias), multipliers_(conv.multipliers) {
  write();
}

WideGemm::WideGemm(const GemmShape& shape, Multiplier multiplier, CodeRange clamp)
    : shape_(shape), clamp_(clamp), multipliers_{multiplier} {
  write();
}

void WideGemm::pack(PackedStream& stream, int64_t first, const Weight& weight) const {
  for (int64_t channel = first; channel < first + shape_.channels; ++channel) {
    stream.put(bias_[channel]);
    stream.put(multipliers_[channel].short_mantissa());
    stream.put(wide_shift(multipliers_[channel]));
  }
  for (int64_t channel = first; channel < first + shape_.channels; ++channel) {
    for (int64_t k = 0; k < shape_.depth; ++k) stream.put(weight(channel, k));
  }
  stream.align(4);
}

// r1  pixel    r2, r3  two filters    r4-r7  their sums    r8  their constants    r11  output
void WideGemm::write() {
  constexpr int64_t kPairsSlot = 4;
  Code code;
  const int64_t stream_slot = code.enter(12);
  code("mov r11, r1");
  code("mov r1, r0");
  code("str r2, [sp]");
  code.set("r0", shape_.depth % 8);
  code("vctp.16 r0");
  tiles = TileLoop(code, 0, {1}, [&](int64_t) {
    code("ldr r8, [sp, #{}]", stream_slot);
    code.add("r2", "r8", bias_.empty() ? 0 : shape_.channels * kWideConstantBytes);
    code.count_down(fmt::format("[sp, #{}]", kPairsSlot), shape_.channels / 2,
                    [&] { write_channels(code, 2); });
    if (shape_.channels % 2 != 0) write_channels(code, 1);
    code.add("r1", "r1", shape_.input_stride);
    code.add("r11", "r11", shape_.output_stride - 2 * shape_.channels);
  });
  code.leave();
  text = code.text();
}

void WideGemm::write_channels(Code& code, int64_t count) const {
  const bool packed = !bias_.empty();
  const int64_t weight_bytes = packed ? 1 : 2;
  for (int64_t i = 0; i < count; ++i) {
    if (packed) {
      code("ldrd r{}, r{}, [r8, #{}]", 4 + 2 * i, 5 + 2 * i, i * kWideConstantBytes);
    } else {
      code.set(fmt::format("r{}", 4 + 2 * i), 0);
      code.set(fmt::format("r{}", 5 + 2 * i), 0);
    }
  }
  code("mov r0, r1");
  if (count == 2) code.add("r3", "r2", shape_.depth * weight_bytes);
  const auto step = [&](int64_t lanes) {
    const char* const predicate = lanes < 8 ? "?" : "";
    code("vldrh{}.u16 q0, [r0], #16", predicate);
    for (int64_t i = 0; i < count; ++i) {
      code("vldr{}{}.s16 q{}, [r{}], #{}", packed ? 'b' : 'h', predicate, 1 + i, 2 + i,
           lanes * weight_bytes);
      code("vmlalva.s16 r{}, r{}, q0, q{}", 4 + 2 * i, 5 + 2 * i, 1 + i);
    }
  };
  code.repeat(shape_.depth / 8, [&] { step(8); });
  if (shape_.depth % 8 != 0) step(shape_.depth % 8);
  if (count == 2) code("mov r2, r3");

  const auto put = [&]<typename... Args>(fmt::format_string<Args...> format, Args&&... args) {
    code.fixed(fmt::format(format, std::forward<Args>(args)...));
  };
  if (!packed) {
    code.set("r9", multipliers_[0].short_mantissa());
    code.set("r10", wide_shift(multipliers_[0]));
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t low = 4 + 2 * i;
    const int64_t high = low + 1;
    if (packed) {
      code.fence();
      code("ldrd r9, r10, [r8, #8]");
      code.add("r8", "r8", kWideConstantBytes);
    }
    put("mul r0, r{}, r9", high);
    if (!packed && multipliers_[0].short_mantissa() < 0) put("sub r0, r0, r{}", low);
    put("umull r{0}, r{1}, r{0}, r9", low, high);
    put("add r{0}, r{0}, r0", high);
    put("sqrshrl r{}, r{}, #64, r10", low, high);
    put("sqshll r{}, r{}, #32", low, high);
    put("ssat r{0}, #16, r{0}", high);
    for (const auto& [bound, condition] :
         {std::pair(clamp_.lowest, "lt"), {clamp_.highest, "gt"}}) {
      if (bound == INT16_MIN || bound == INT16_MAX) continue;
      code.set("r0", bound);
      put("cmp r{}, r0", high);
      put("it {}", condition);
      put("mov{} r{}, r0", condition, high);
    }
    put("strh r{}, [r11], #2", high);
  }
}

}  // namespace thimble::helium
