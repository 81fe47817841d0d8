// r0 from, r1 to, r2 lines left, r3 elements in a line, r4 and r5 a vector's step in each,
// r6 spare, lr the loop count; q0 data, q1 and q2 the offsets of a gather and a scatter.

#include <algorithm>
#include <cstdlib>

#include "compiler/ir/shape.h"
#include "compiler/lower/movement/constants.h"
#include "compiler/lower/movement/lines.h"

namespace thimble::movement {
namespace {

constexpr int64_t kMostUnrolledVectors = 4;

class HeliumLineWriter {
 public:
  explicit HeliumLineWriter(const LineShape& shape) : shape_(shape) {
    CopyLoop elements{shape.run_bytes, 1, 1};
    if (shape.runs.count > 1) {
      elements = shape.runs;
      width_ = shape.run_bytes;
    }
    count_ = elements.count;
    // An offset is as wide as its lane.
    const int64_t farthest = std::max(std::abs(elements.from), std::abs(elements.to));
    lanes_ = 16 / width_;
    while (lanes_ > 4 && ((lanes_ - 1) * farthest) >> lane_bits() != 0) lanes_ /= 2;
    from_ = {"r0", "r4", "q1", shape.fills ? 0 : elements.from};
    to_ = {"r1", "r5", "q2", elements.to};
  }

  LineRoutine write() {
    a_("push {{r4-r6, lr}}");
    if (shape_.fills) {
      a_("ldr r4, [r0]");
      a_("vdup.32 q0, r4");
    } else {
      prepare(from_);
    }
    prepare(to_);

    const int64_t vectors = ceil_div(count_, lanes_);
    const int64_t last = count_ % lanes_;
    const bool unrolled = vectors <= kMostUnrolledVectors;
    load_constant(a_, "r3", unrolled ? last : count_);
    if (unrolled && last != 0) a_("vctp.{} r3", lane_bits());
    if (unrolled) a_("dls lr, r2");
    const int line = a_.here();
    if (unrolled) {
      for (int64_t i = 0; i < vectors; ++i) move_vector(i == vectors - 1 && last != 0);
    } else {
      a_("dlstp.{} lr, r3", lane_bits());
      const int loop = a_.here();
      move_vector(false);
      a_("letp lr, {}b", loop);
    }
    add_constant(a_, "r0", shape_.lines.from - vectors * lanes_ * from_.stride, "r6");
    add_constant(a_, "r1", shape_.lines.to - vectors * lanes_ * to_.stride, "r6");
    if (unrolled) {
      a_("le lr, {}b", line);
    } else {
      a_("subs r2, #1");
      a_("bne {}b", line);
    }
    a_("pop {{r4-r6, pc}}");

    // Some cores serialize a scatter far more than a gather.
    const double load = shape_.fills ? 0 : access_cycles(from_, 0.5);
    const double vector = load + access_cycles(to_, 0.75);
    return {a_.text(), 24, static_cast<double>(vectors) * vector + (unrolled ? 3 : 10)};
  }

 private:
  struct Side {
    std::string_view pointer, step, offsets;
    int64_t stride = 0;
  };

  int64_t lane_bits() const { return 128 / lanes_; }
  bool is_contiguous(const Side& side) const { return side.stride == width_; }
  double access_cycles(const Side& side, double per_lane) const {
    return is_contiguous(side) ? 2 : per_lane * static_cast<double>(lanes_);
  }

  void prepare(const Side& side) {
    if (is_contiguous(side)) return;
    a_("movs r6, #0");
    a_("vidup.u{} {}, r6, #1", lane_bits(), side.offsets);
    load_constant(a_, "r6", side.stride);
    a_("vmul.i{0} {1}, {1}, r6", lane_bits(), side.offsets);
    if (side.stride < 0) {
      // Offsets are unsigned, so the pointer is at the last lane's element.
      load_constant(a_, "r6", -side.stride * (lanes_ - 1));
      a_("vadd.i{0} {1}, {1}, r6", lane_bits(), side.offsets);
      a_("subs {0}, {0}, r6", side.pointer);
    }
    load_constant(a_, side.step, lanes_ * side.stride);
  }

  void move_vector(bool predicated) {
    const char size = width_ == 1 ? 'b' : width_ == 2 ? 'h' : 'w';
    const auto access = [&](std::string_view verb, std::string_view type, const Side& side) {
      if (predicated) a_("vpst");
      const std::string instruction =
          fmt::format("{}{}{}.{}{}", verb, size, predicated ? "t" : "", type, lane_bits());
      if (is_contiguous(side)) {
        a_("{} q0, [{}], #{}", instruction, side.pointer, lanes_ * width_);
      } else {
        a_("{} q0, [{}, {}]", instruction, side.pointer, side.offsets);
        a_("add {}, {}", side.pointer, side.step);
      }
    };
    if (!shape_.fills) access("vldr", "u", from_);
    access("vstr", "", to_);
  }

  const LineShape& shape_;
  int64_t width_ = 1;  // of an element
  int64_t count_ = 1;  // of elements in a line
  int64_t lanes_ = 16;
  Side from_;
  Side to_;
  Assembly a_;
};

}  // namespace

std::optional<LineRoutine> helium_lines(const LineShape& shape) {
  if (shape.runs.count > 1 && (shape.run_bytes > shape.alignment || shape.runs.to == 0)) {
    return std::nullopt;
  }
  return HeliumLineWriter(shape).write();
}

}  // namespace thimble::movement
