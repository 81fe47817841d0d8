#include "compiler/lower/matrix/helium/code.h"

#include <cstdlib>
#include <set>
#include <utility>

#include "compiler/ir/error.h"

namespace thimble::helium {
namespace {

constexpr double kTakenBranchCycles = 3;

}  // namespace

void Code::flush(bool is_loop) {
  const std::vector<Instruction> ordered = schedule(block_, clock_, is_loop);
  block_.clear();
  if (is_loop) clock_.issue(ordered);
  cycles_ += clock_.issue(ordered);
  for (const Instruction& instruction : ordered) {
    if (instruction.predicated) assembly_("vpst");
    assembly_("{}", instruction.text);
  }
}

void Code::comment(std::string_view text) {
  fence();
  assembly_.comment(text);
}

void Code::fixed(std::string_view text, double cycles) {
  fence();
  assembly_("{}", text);
  cycles_ += cycles;
  clock_ = {};
}

void Code::place(int label) {
  fence();
  assembly_.place(label);
}

int64_t Code::enter(int64_t frame_bytes) {
  constexpr int64_t kSavedBytes = 9 * 4 + 8 * 8;
  frame_bytes_ = frame_bytes;
  fixed("push {r4-r11, lr}", 5);
  fixed("vpush {d8-d15}", 8);
  fixed(fmt::format("sub sp, #{}", frame_bytes));
  return frame_bytes + kSavedBytes;
}

void Code::leave() {
  fixed(fmt::format("add sp, #{}", frame_bytes_));
  fixed("vpop {d8-d15}", 8);
  fixed("pop {r4-r11, pc}", 7);
}

void Code::repeat(int64_t count, const Body& body) {
  if (count == 1) body();
  if (count <= 1) return;
  set("lr", count);
  repeat("lr", static_cast<double>(count), body);
}

void Code::repeat(std::string_view count, double expected, const Body& body) {
  fixed(".p2align 2", 0);
  fixed(fmt::format("dls lr, {}", count), 3);
  const int top = assembly_.here();
  const double before = cycles_;
  body();
  flush(true);
  assembly_("le lr, {}b  // about {} cycles a pass", top, cycles_ - before);
  cycles_ = before + (cycles_ - before) * expected;
}

void Code::count_down(std::string_view counter, int64_t count, const Body& body) {
  if (count == 1) body();
  if (count <= 1) return;
  const bool in_frame = counter.starts_with('[');
  const std::string_view name = in_frame ? "r12" : counter;
  set(name, count);
  const int top = new_label();
  place(top);
  const double before = cycles_;
  if (in_frame) (*this)("str r12, {}", counter);
  body();
  if (in_frame) {
    fence();
    (*this)("ldr r12, {}", counter);
  }
  fixed(fmt::format("subs {0}, {0}, #1", name));
  fixed(fmt::format("bne {}b", top), kTakenBranchCycles);
  cycles_ = before + (cycles_ - before) * static_cast<double>(count);
}

double Code::cycles() {
  fence();
  return cycles_;
}

std::string Code::text() {
  fence();
  return assembly_.text();
}

std::string Cursor::at(int64_t position, int64_t reach) {
  const int64_t unit = std::min<int64_t>(4, reach / kByteReach);
  if (std::abs(position - position_) > reach || (position - position_) % unit != 0)
    move_to(position);
  const int64_t step = position - std::exchange(position_, position);
  return step == 0 ? fmt::format("[{}]", name_) : fmt::format("[{}, #{}]!", name_, step);
}

void Cursor::move_to(int64_t position) {
  code_->add(name_, name_, position - std::exchange(position_, position));
}

std::vector<int64_t> tile_sizes(int64_t largest, const std::vector<int64_t>& runs) {
  std::set<int64_t> sizes{largest};
  for (const int64_t run : runs) sizes.insert(run % largest);
  sizes.erase(0);
  return {sizes.rbegin(), sizes.rend()};
}

TileLoop::TileLoop(Code& code, int64_t slot, const std::vector<int64_t>& sizes,
                   const std::function<void(int64_t)>& tile) {
  code.fence();
  code("ldr r0, [sp, #{}]", slot);
  for (const int64_t size : sizes) {
    const int top = code.new_label();
    const int done = code.new_label();
    code.comment(fmt::format("Tiles of {}", size));
    code.fixed(fmt::format("cmp r0, #{}", size));
    code.fixed(fmt::format("blt {}f", done));
    code.place(top);
    const double before = code.cycles();
    code("sub r0, r0, #{}", size);
    code("str r0, [sp, #{}]", slot);
    tile(size);
    code.fence();
    code("ldr r0, [sp, #{}]", slot);
    code.fixed(fmt::format("cmp r0, #{}", size), 2);
    code.fixed(fmt::format("bge {}b", top), kTakenBranchCycles);
    code.place(done);
    costs_.emplace_back(size, code.cycles() - before);
  }
}

double TileLoop::cycles(int64_t pixels) const {
  double total = 0;
  for (const auto& [size, cost] : costs_) {
    const int64_t tiles = pixels / size;
    total += 3 + cost * static_cast<double>(tiles);
    pixels %= size;
  }
  THIMBLE_ASSERT(pixels == 0);
  return total;
}

}  // namespace thimble::helium
