// Loops in core registers. A 32-bit lane is one register; narrow lanes are packed into one, at any
// alignment. Copies of the body run side by side, so that their loads are adjacent, which the
// Cortex-M4 pipelines, and so that the M7 and M33 have independent work.

#include <algorithm>

#include "compiler/lower/arithmetic/lanes/writer.h"

namespace thimble::lanes {
namespace {

class DspWriter final : public Writer {
 public:
  DspWriter(const LoopShape& shape, const Body& body)
      : Writer(shape, body, 14), lanes_(32 / shape.lane_bits) {}

  Operand load(Temp into, int stream, int64_t offset) override {
    const Stream& from = shape_.streams.at(stream);
    if (!from.steps) return {Operand::Kind::Held, stream};
    const std::string to = name(into);
    std::string base = core(stream);
    int64_t bytes = (position_ + offset) * byte_size(from.dtype);
    if (bytes >= 4096) {
      emit_all(add_constant(to, base, bytes / 4096 * 4096));
      base = to;
      bytes %= 4096;
    }
    // A lone narrow element has zeros beside it.
    const std::string narrow = shape_.lane_bits == 8 ? "ldrb" : "ldrh";
    emit("{} {}, [{}, #{}]",
         lanes_ == 1 ? load_mnemonic(from.dtype)
         : packed_   ? "ldr"
                     : narrow,
         to, base, bytes);
    return into;
  }

  void store(int stream, Temp x, int shift, CodeRange clamp) override {
    const DType dtype = shape_.streams.at(stream).dtype;
    const CodeRange whole = whole_range(dtype);
    if (lanes_ == 1) {
      emit("ssat {0}, #{1}, {0}{2}", name(x), bits_of(dtype),
           shift > 0 ? fmt::format(", asr #{}", shift) : "");
    }
    if (clamp.lowest > whole.lowest) compute(Operation::Maximum, x, x, clamp.lowest);
    if (clamp.highest < whole.highest) compute(Operation::Minimum, x, x, clamp.highest);
    store(stream, x);
  }

  void store(int stream, Temp x) override {
    const DType dtype = shape_.streams.at(stream).dtype;
    emit("{} {}, [r{}, #{}]", packed_ ? "str" : store_mnemonic(dtype), name(x), stream,
         position_ * byte_size(dtype));
  }

  void compute(Operation operation, Temp result, Operand x, Operand y) override {
    const std::string to = name(result);
    const std::string from = name(x);
    switch (operation) {
      case Operation::Add:
        if (y.is_constant() && std::abs(int64_t{y.value}) < 4096)
          return emit_all(add_constant(to, from, y.value));
        return emit("add {}, {}, {}", to, from, name(y));
      case Operation::Subtract:
        return emit("sub {}, {}, {}", to, from, name(y));
      case Operation::Multiply:
        return emit("mul {}, {}, {}", to, from, name(y));
      case Operation::MultiplyAdd:
        return emit("mla {0}, {1}, {2}, {0}", to, from, name(y));
      case Operation::MultiplyHigh:
        return multiply_high(to, from, y);
      case Operation::Minimum:
      case Operation::Maximum:
        return choose(operation == Operation::Maximum, to, from, name(y));
      case Operation::ShiftLeft:
        if (y.value == 0) return emit_all(add_constant(to, from, 0));
        return emit("lsl {}, {}, #{}", to, from, y.value);
      case Operation::ShiftLeftCapped:
        emit("ssat {}, #{}, {}", to, 31 - y.value, from);
        return emit("lsl {0}, {0}, #{1}", to, y.value);
      case Operation::ShiftRight:
        return emit("asr {}, {}, #{}", to, from, y.value);
      case Operation::LowBits:
        return emit("ubfx {}, {}, #0, #{}", to, from, y.value);
      case Operation::ShiftRightRounding:
        return emit("asrs {0}, {1}, {2}\n  adc {0}, {0}, #0", to, from,
                    y.is_constant() ? fmt::format("#{}", y.value) : name(y));
      case Operation::AddSign:
        return emit("add {0}, {1}, {1}, asr #31", to, from);
      case Operation::PositivePart:
        return emit("bic {0}, {1}, {1}, asr #31", to, from);
      case Operation::NegativePart:
        return emit("and {0}, {1}, {1}, asr #31", to, from);
    }
  }

  void affine(Temp result, Operand x, Operand factor, Operand offset) override {
    const std::string from = name(x);
    const std::string times = name(factor);
    const std::string added = name(offset);
    emit("mla {}, {}, {}, {}", name(result), from, times, added);
  }

  void multiply_top_add(Temp x, Operand y, Operand z) override {
    emit("smmla {0}, {0}, {1}, {2}", name(x), name(y), name(z));
  }

  void look_up(Temp result, int table_argument, DType dtype, Temp index) override {
    emit("{} {}, [r{}, {}, lsl #{}]", load_mnemonic(dtype), name(result), table_argument,
         name(index), byte_size(dtype) / 2);
  }

  void gather(Total total, Operand x) override {
    const std::string from = name(x);
    if (total == Total::Greatest || total == Total::Least) {
      greatest_ = total == Total::Greatest;
      const CodeRange range = whole_range(shape_.lane_bits == 8 ? DType::Int8 : DType::Int16);
      const std::string best =
          total_register(in_every_lane(*greatest_ ? range.lowest : range.highest));
      if (!packed_) spread(from);
      return choose(*greatest_, best, best, from);
    }
    if (shape_.lane_bits != 8) return gather_halves(total, from);
    for (const char* rotation : {"", ", ror #8"}) {
      emit("sxtb16 {}, {}{}", spare(), from, rotation);
      gather_halves(total, spare());
    }
  }

 private:
  // Enough to hide the loop's own cost, and few enough to keep its code small.
  static constexpr int64_t kLinesInLoop = 72;

  void plan() override {
    hold();
    lines_.clear();
    packed_ = lanes_ > 1;
    body_(*this);
    const int64_t lines = std::ssize(lines_);
    if (shape_.length && *shape_.length / lanes_ * lines > kLinesInLoop) counter_ = allocate();
    const int sets = std::min(free_registers() / slots(), 4);
    THIMBLE_ASSERT(sets > 0);
    for (int i = 0; i < sets * slots(); ++i) temporaries_.push_back(allocate());
    copies_ = std::clamp<int64_t>(kLinesInLoop / lines / sets, 1, 16 / sets) * sets;
  }

  void hold() override {
    for (int i = 0; const Stream& stream : shape_.streams) {
      if (!stream.steps) {
        const std::string to = name({Operand::Kind::Held, i});
        emit("{} {}, [r{}]", load_mnemonic(stream.dtype), to, i);
        spread(to);
      }
      ++i;
    }
  }

  double write_fixed_run(int64_t length) override {
    const int64_t step = copies_ * lanes_;
    double cycles = 0;
    advanced_ = 0;
    if (!counter_.empty() && length >= 2 * step) {
      advanced_ = length / step * step;
      const int64_t turns = length / step;
      emit_all(set_constant(counter_, turns));
      commit();
      const int top = code_.here();
      cycles = (write_copies(0, copies_, true) + advance(step) + 4) * static_cast<double>(turns);
      code_("subs {0}, {0}, #1", counter_);
      code_("bne {}b", top);
    }
    const int64_t left = length - advanced_;
    cycles += write_copies(0, left / lanes_, true);
    return cycles + write_copies(left - left % lanes_, left % lanes_, false);
  }

  double write_counted_run() override {
    const int64_t step = copies_ * lanes_;
    const int tail = code_.new_label();
    const int end = code_.new_label();
    code_("subs {0}, {0}, #{1}", count(), step);
    code_("blt {}f", tail);
    const int top = code_.here();
    double cycles = write_copies(0, copies_, true);
    cycles += advance(step) + 4;
    code_("subs {0}, {0}, #{1}", count(), step);
    code_("bge {}b", top);
    code_.place(tail);
    code_("adds {0}, {0}, #{1}", count(), step);
    code_("beq {}f", end);
    const int single = code_.here();
    write_copies(0, 1, false);
    advance(1);
    code_("subs {0}, {0}, #1", count());
    code_("bne {}b", single);
    code_.place(end);
    return cycles / static_cast<double>(step);
  }

  // The lanes of a packed extreme meet in the lowest.
  void finish_totals() override {
    if (!greatest_ || lanes_ == 1) return;
    const std::string best = total_register(0);
    set_ = 0;
    for (int bits = 16; bits >= shape_.lane_bits; bits /= 2) {
      emit("ror {}, {}, #{}", temporaries_[0], best, bits);
      choose(*greatest_, best, best, temporaries_[0]);
    }
    emit("sbfx {0}, {0}, #0, #{1}", best, shape_.lane_bits);
  }

  // From element `first` on: of whole words, or of single elements.
  double write_copies(int64_t first, int64_t count, bool whole_words) {
    packed_ = whole_words && lanes_ > 1;
    const int64_t sets = std::ssize(temporaries_) / slots();
    double cycles = 0;
    for (int64_t done = 0; done < count; done += sets) {
      std::vector<Lines> copies;
      for (set_ = 0; set_ < std::min(sets, count - done); ++set_) {
        position_ = first + (done + set_) * (packed_ ? lanes_ : 1);
        body_(*this);
        copies.push_back(std::exchange(lines_, {}));
      }
      const size_t longest = std::ranges::max(copies, {}, &Lines::size).size();
      for (size_t line = 0; line < longest; ++line) {
        for (const Lines& copy : copies) {
          if (line >= copy.size()) continue;
          code_("{}", copy[line]);
          cycles += 1 + static_cast<double>(std::ranges::count(copy[line], '\n'));
        }
      }
      cycles += 1;
    }
    return cycles;
  }

  double advance(int64_t elements) {
    for (int i = 0; const Stream& stream : shape_.streams) {
      if (stream.steps)
        emit_all(add_constant(core(i), core(i), elements * byte_size(stream.dtype)));
      ++i;
    }
    return commit();
  }

  std::string name(Operand operand) {
    switch (operand.kind) {
      case Operand::Kind::Temporary: {
        const int index = slot(operand.value);
        return temporaries_.empty() ? "r0" : temporaries_.at(set_ * slots() + index);
      }
      case Operand::Kind::Held:
        return once(fmt::format("value of r{}", operand.value),
                    [](const std::string&) { return Lines{}; });
      case Operand::Kind::Constant:
        return scalar(in_every_lane(operand.value));
      default:
        return scalar(operand);
    }
  }
  std::string spare() { return name(Temp{-1}); }

  int32_t in_every_lane(int32_t value) const {
    const auto bits = static_cast<uint32_t>(value);
    return static_cast<int32_t>(lanes_ == 4   ? (bits & 0xFF) * 0x01010101
                                : lanes_ == 2 ? (bits & 0xFFFF) * 0x10001
                                              : bits);
  }

  // Copies the lowest lane to the others.
  void spread(const std::string& value) {
    for (int bits = shape_.lane_bits; bits < 32; bits *= 2)
      emit("bfi {0}, {0}, #{1}, #{1}", value, bits);
  }

  // Instructions that pass flags stay on one line, so that no other copy comes between them.
  void choose(bool greater, const std::string& to, std::string x, std::string y) {
    if (lanes_ > 1) {
      return emit("ssub{} {}, {}, {}\n  sel {}, {}, {}", shape_.lane_bits, spare(), x, y, to,
                  greater ? x : y, greater ? y : x);
    }
    if (to == y) std::swap(x, y);
    emit_all(add_constant(to, x, 0));
    emit("cmp {0}, {1}\n  it {2}\n  mov{2} {0}, {1}", to, y, greater ? "lt" : "gt");
  }

  void multiply_high(const std::string& to, const std::string& x, Operand factor) {
    if (!factor.is_constant()) {
      return emit("smull {0}, {1}, {2}, {3}\n  lsrs {0}, {0}, #31\n  adc {1}, {0}, {1}, lsl #1",
                  spare(), to, x, name(factor));
    }
    // These divide by 2^32, so the factor is doubled. Where that overflows, x * 2^32 is missing.
    const int64_t doubled = 2 * int64_t{factor.value};
    const std::string wrapped = name(static_cast<int32_t>(doubled));
    if (doubled > INT32_MAX) return emit("smmlar {0}, {1}, {2}, {1}", to, x, wrapped);
    if (doubled >= INT32_MIN) return emit("smmulr {}, {}, {}", to, x, wrapped);
    emit("smmulr {}, {}, {}", spare(), x, wrapped);
    emit("sub {}, {}, {}", to, spare(), x);
  }

  // Of a whole register, or of its two halves.
  void gather_halves(Total total, const std::string& x) {
    if (total == Total::Squares) {
      const std::string low = squares_register(0);
      emit("{0} {1}, {2}, {3}, {3}", lanes_ == 1 ? "smlal" : "smlald", low, squares_register(1), x);
    } else if (const std::string sum = total_register(0); lanes_ == 1) {
      emit("add {0}, {0}, {1}", sum, x);
    } else {
      emit("smlad {0}, {1}, {2}, {0}", sum, x, scalar(0x10001));
    }
  }

  int64_t lanes_;
  Lines temporaries_;
  std::string counter_;
  int64_t copies_ = 1;  // in one pass of the loop
  std::optional<bool> greatest_;
  // Of the copy that is being written.
  int64_t set_ = 0;
  int64_t position_ = 0;
  bool packed_ = false;
};

}  // namespace

Loop write_dsp_loop(const LoopShape& shape, const Body& body) {
  return DspWriter(shape, body).write();
}

}  // namespace thimble::lanes
