#include "compiler/lower/matrix/dsp/triple_words.h"

#include <functional>
#include <utility>
#include <vector>

#include "compiler/ir/shape.h"

namespace thimble::dsp {
namespace {

// Each of these pointers moves on by its bytes for each step.
using Strides = std::vector<std::pair<Reg, int64_t>>;

// Writes `steps` steps, as a loop if that pays, and then moves the first pointers `onward`, counted
// from where they started. `step` is given its index, from where the pointers are.
void write_steps_and_move(Code& code, Reg counter, int64_t steps, double runs,
                          const Strides& strides, const std::vector<int64_t>& onward,
                          const std::function<void(int64_t)>& step) {
  // These loops are a small part of a layer's time, and each layer has its own.
  constexpr int64_t kMostSteps = 12;
  const int64_t body =
      code.steps_per_pass(steps, runs, std::ssize(strides) + 1, [&] { step(0); }, kMostSteps);
  const int64_t looped = body == steps ? 0 : steps / body * body;
  code.count_down(counter, looped / body, [&] {
    for (int64_t i = 0; i < body; ++i) step(i);
    for (const auto& [pointer, bytes] : strides) code.add(pointer, body * bytes);
  });
  for (int64_t i = 0; i < steps - looped; ++i) step(i);
  for (size_t i = 0; i < onward.size(); ++i)
    code.add(strides[i].first, onward[i] - looped * strides[i].second);
}

void store_word(Code& code, Reg low, Reg high, const Mem& to) {
  code << add(low, low, high.lsl(kFieldBits)) << str(low, to);
}

}  // namespace

Routine write_triple_stage(const Target& target, const TripleBlock& block, int64_t blocks) {
  Code code(target, "r0 table, r1 copy, r2 end of the table, r3 counter", Aliasing::None);
  const auto copy = [&](int64_t from, int64_t bytes) {
    for (int64_t at = from; at < from + bytes; at += 4) code << str(code.load(r0[at]), r1[at]);
  };
  constexpr int64_t kStart = TripleBlock::kStartBytes;
  code << add(r2, r2, r0);
  const auto whole = [each = block.flash_bytes()](double bytes) { return bytes / each; };
  code.loop_while(ne, whole, [&] {
    copy(0, kStart);
    write_steps_and_move(code, r3, block.steps, blocks,
                         {{r0, kTripleChannels}, {r1, kTripleStepBytes}},
                         {block.flash_bytes(), block.staged_bytes()}, [&](int64_t step) {
                           for (const int64_t c : {0, 2}) {
                             const Mem from = r0[kStart + kTripleChannels * step + c];
                             const Reg low = code.load(from, ldrsb);
                             store_word(code, low, code.load(from + 1, ldrsb),
                                        r1[kStart + kTripleStepBytes * step + 2 * c]);
                           }
                         });
    copy(-block.constant_bytes, block.constant_bytes);
    code << cmp(r0, r2);
  });
  return code.finish("stage", "armv6m::Stage");
}

Routine write_triple_gather(const Target& target, const TriplePiece& piece) {
  Code code(target,
            "r0, r3, r12 the inputs of three pixels, r1 tile, r2 pixels, r4 and r5 the steps "
            "between the three, lr counter",
            Aliasing::None);
  code.set(r4, piece.input_step);
  code << mov(r5, r4) << cmp(r2, 2) << when(lt, mov(r4, 0)) << when(le, mov(r5, 0));
  const auto groups = [](int64_t pixels) { return ceil_div(pixels, kTriplePixels); };
  code.loop_while(gt, groups, [&] {
    code << subs(r2, r2, kTriplePixels) << when(lt, mla(r0, r2, r5, r0)) << add(r3, r0, r4)
         << add(r12, r3, r5);
    write_steps_and_move(code, lr, piece.values, piece.runs,
                         {{r0, 1}, {r1, kTripleStepBytes}, {r3, 1}, {r12, 1}},
                         {kTriplePixels * piece.input_step, piece.tile_step}, [&](int64_t step) {
                           const Reg p = code.load(r0[step], ldrsb);
                           const Reg q = code.load(r3[step], ldrsb);
                           const Reg r = code.load(r12[step], ldrsb);
                           store_word(code, p, q, r1[kTripleStepBytes * step]);
                           store_word(code, q, r, r1[kTripleStepBytes * step + 4]);
                         });
    code << cmp(r2, 0);
  });
  return code.finish("gather", "armv6m::Gather");
}

}  // namespace thimble::dsp
