// Loops in vector registers: a few scheduled copies of the body under a low-overhead loop, and one
// more under tail predication for what is left.

#include <algorithm>
#include <bit>

#include "compiler/lower/arithmetic/lanes/helium_access.h"
#include "compiler/lower/arithmetic/lanes/writer.h"
#include "compiler/lower/matrix/helium/schedule.h"

namespace thimble::lanes {
namespace {

// GNU as 2.40 gives VQSHRNB the encoding of VQRSHRNB, which rounds. So it is written as a number.
std::string assemblable(const std::string& text) {
  constexpr std::string_view kMnemonic = "vqshrnb.s";
  if (!text.starts_with(kMnemonic)) return text;
  const auto number = [&](size_t at) { return static_cast<uint32_t>(std::stoul(text.substr(at))); };
  const uint32_t size_and_shift = number(kMnemonic.size()) - number(text.find('#') + 1);
  const uint32_t result = number(text.find(" q") + 2);
  const uint32_t source = number(text.rfind('q') + 1);
  return fmt::format(".inst.w {:#x}  // {}",
                     0xEE800F40 | size_and_shift << 16 | result << 13 | source << 1, text);
}

class HeliumWriter final : public Writer {
 public:
  HeliumWriter(const LoopShape& shape, const Body& body)
      : Writer(shape, body, 13), bits_(shape.lane_bits), lanes_(128 / bits_) {
    // First, since a widening load takes its address from a low register.
    if (std::ranges::any_of(shape.streams, &Stream::windowed)) address_ = allocate();
  }

  Operand load(Temp into, int stream, int64_t offset) override {
    const Stream& from = shape_.streams.at(stream);
    if (!from.steps) return {Operand::Kind::Held, stream};
    const std::string where = address(stream, offset);
    emit("{} {}, {}", vector_load(from.dtype, bits_), vector(into), where);
    return into;
  }

  void store(int stream, Temp x, int shift, CodeRange clamp) override {
    const DType dtype = shape_.streams.at(stream).dtype;
    const CodeRange whole = whole_range(dtype);
    if (bits_ == 32 && clamp.lowest == whole.lowest && clamp.highest == whole.highest) {
      // Each narrowing saturates, and can shift by as many bits as it leaves.
      const int excess = shift - (dtype == DType::Int8 ? 24 : 16);
      if (excess > 0) compute(Operation::ShiftRight, x, x, excess);
      shift -= std::max(excess, 0);
      for (int bits = 32; bits > bits_of(dtype); bits /= 2) {
        const int now = std::min(shift, bits / 2);
        if (now == 0) emit("vqmovnb.s{0} {1}, {1}", bits, vector(x));
        if (now != 0) emit("vqshrnb.s{0} {1}, {1}, #{2}", bits, vector(x), now);
        shift -= now;
      }
    } else {
      if (shift > 0) compute(Operation::ShiftRight, x, x, shift);
      if (bits_ == 32 || clamp.lowest > whole.lowest)
        compute(Operation::Maximum, x, x, clamp.lowest);
      if (bits_ == 32 || clamp.highest < whole.highest)
        compute(Operation::Minimum, x, x, clamp.highest);
    }
    store(stream, x);
  }

  void store(int stream, Temp x) override {
    emit("{} {}, {}", vector_store(shape_.streams.at(stream).dtype, bits_), vector(x),
         address(stream, 0));
  }

  void compute(Operation operation, Temp result, Operand x, Operand y) override {
    const std::string to = vector(result);
    const std::string from = vector(x);
    const auto with = [&](std::string_view mnemonic, const std::string& second) {
      emit("{}{} {}, {}, {}", mnemonic, bits_, to, from, second);
    };
    const auto either = [&] { return y.is_scalar() ? scalar(y) : vector(y); };
    const std::string immediate = fmt::format("#{}", y.value);
    switch (operation) {
      case Operation::Add:
        return with("vadd.i", either());
      case Operation::Subtract:
        return with("vsub.i", either());
      case Operation::Multiply:
        return with("vmul.i", either());
      case Operation::MultiplyAdd:
        return with("vmla.s", scalar(y));
      case Operation::MultiplyHigh:
        return with("vqrdmulh.s", scalar(y));
      case Operation::Minimum:
        return with("vmin.s", vector(y));
      case Operation::Maximum:
        return with("vmax.s", vector(y));
      case Operation::ShiftLeft:
        if (y.value != 0 || to != from) with("vshl.i", immediate);
        return;
      case Operation::ShiftLeftCapped:
        with("vqshl.s", fmt::format("#{}", y.value + 1));
        return emit("vshr.s32 {0}, {0}, #1", to);
      case Operation::ShiftRight:
        return with("vshr.s", immediate);
      case Operation::LowBits:
        return emit("vand {}, {}, {}", to, from, vector((1 << y.value) - 1));
      case Operation::ShiftRightRounding:
        if (y.is_constant()) return with("vrshr.s", immediate);
        THIMBLE_ASSERT(to == from);
        return emit("vrshl.s32 {}, {}", to,
                    once(fmt::format("minus r{}", y.value), [&](const std::string& name) {
                      return Lines{fmt::format("rsb {}, r{}, #0", name, y.value)};
                    }));
      case Operation::AddSign:
        // The top word of 2 * x is -1 or 0.
        THIMBLE_ASSERT(to == from);
        return with("vqdmlah.s", scalar(1));
      case Operation::PositivePart:
        return with("vmax.s", vector(0));
      case Operation::NegativePart:
        return with("vmin.s", vector(0));
    }
  }

  void affine(Temp result, Operand x, Operand factor, Operand offset) override {
    if (x == result) {
      const std::string times = vector(factor);
      return emit("vmlas.s32 {}, {}, {}", vector(x), times, scalar(offset));
    }
    compute(Operation::Multiply, result, x, factor);
    compute(Operation::Add, result, result, offset);
  }

  void multiply_top_add(Temp x, Operand y, Operand z) override {
    emit("vmulh.s32 {0}, {0}, {1}", vector(x), vector(y));
    compute(Operation::Add, x, x, z);
  }

  void look_up(Temp result, int table_argument, DType dtype, Temp index) override {
    const int64_t scale = byte_size(dtype) / 2;
    emit("{} {}, [r{}, {}{}]", vector_load(dtype, bits_), vector(result), table_argument,
         vector(index), scale == 0 ? "" : fmt::format(", uxtw #{}", scale));
  }

  void gather(Total total, Operand x) override {
    if (total == Total::Squares) {
      const std::string low = squares_register(0);
      const std::string high = squares_register(1);
      if (bits_ == 8) return emit("vmlava.s8 {0}, {1}, {1}", low, vector(x));
      return emit("vmlalva.s{0} {1}, {2}, {3}, {3}", bits_, low, high, vector(x));
    }
    if (total == Total::Sum) return emit("vaddva.s{} {}, {}", bits_, total_register(0), vector(x));
    const CodeRange range = whole_range(bits_ == 8 ? DType::Int8 : DType::Int16);
    const bool greatest = total == Total::Greatest;
    emit("v{}v.s{} {}, {}", greatest ? "max" : "min", bits_,
         total_register(greatest ? range.lowest : range.highest), vector(x));
  }

 private:
  void plan() override {
    hold();
    lines_.clear();
    body_(*this);
    copies_ = lines_.size() <= 14 ? 4 : 2;
    const int64_t needed = shape_.length ? ceil_div(*shape_.length, lanes_) : copies_;
    // Short runs do not repay the saving of q4 to q7.
    const int fixed = static_cast<int>(vectors_.size());
    const int available = shape_.once && needed <= 8 && fixed + slots() <= 4 ? 4 : 8;
    sets_ = std::min({int64_t{(available - fixed) / slots()}, copies_, needed});
    THIMBLE_ASSERT(sets_ > 0);
  }

  int vector_pairs_to_save() const override {
    return std::max(static_cast<int>(std::ssize(vectors_) + sets_ * slots()) - 4, 0);
  }

  void hold() override {
    for (int i = 0; const Stream& stream : shape_.streams) {
      if (!stream.steps) {
        emit("{} lr, [r{}]", load_mnemonic(stream.dtype), i);
        emit("vdup.{} {}, lr", bits_, vector({Operand::Kind::Held, i}));
      }
      ++i;
    }
  }

  double write_fixed_run(int64_t length) override {
    int64_t vectors = length / lanes_;
    advanced_ = round_up(length, lanes_);
    double cycles = 0;
    if (vectors >= 2 * copies_) {
      const int64_t turns = vectors / copies_;
      emit_all(set_constant("lr", turns));
      emit("dls lr, lr");
      cycles = commit() + 2;
      cycles += write_loop(copies_, "le") * static_cast<double>(turns);
      vectors %= copies_;
    }
    cycles += write_copies(vectors, false);
    if (length % lanes_ == 0) return cycles;
    code_("movw lr, #{}", length % lanes_);
    code_("dlstp.{} lr, lr", bits_);
    return cycles + 4 + write_loop(1, "letp");
  }

  double write_counted_run() override {
    const auto step = static_cast<uint64_t>(copies_ * lanes_);
    const int tail = code_.new_label();
    const int end = code_.new_label();
    code_("lsr lr, {}, #{}", count(), std::countr_zero(step));
    code_("and {0}, {0}, #{1}", count(), step - 1);
    code_("wls lr, lr, {}f", tail);
    const double cycles = write_loop(copies_, "le");
    code_.place(tail);
    code_("wlstp.{} lr, {}, {}f", bits_, count(), end);
    write_loop(1, "letp");
    code_.place(end);
    return cycles / static_cast<double>(step);
  }

  double write_loop(int64_t copies, std::string_view end) {
    const int top = code_.here();
    const double cycles = write_copies(copies, true);
    code_("{} lr, {}b", end, top);
    return cycles;
  }

  double write_copies(int64_t copies, bool is_loop) {
    if (copies == 0) return 0;
    for (copy_ = 0; copy_ < copies; ++copy_) body_(*this);
    for (int i = 0; const Stream& stream : shape_.streams) {
      if (stream.windowed)
        emit_all(add_constant(core(i), core(i), copies * lanes_ * byte_size(stream.dtype)));
      ++i;
    }
    std::vector<helium::Instruction> block;
    for (std::string& line : std::exchange(lines_, {})) block.emplace_back(std::move(line));
    helium::Clock clock;
    block = helium::schedule(block, clock, is_loop);
    for (const helium::Instruction& instruction : block) code_("{}", assemblable(instruction.text));
    if (is_loop) clock.issue(block);
    return clock.issue(block);
  }

  // Write-back also keeps a stream's accesses in order, which an overlapping output needs.
  std::string address(int stream, int64_t offset) {
    const Stream& at = shape_.streams.at(stream);
    const int64_t size = byte_size(at.dtype);
    if (!at.windowed) return fmt::format("[r{}], #{}", stream, lanes_ * size);
    offset += copy_ * lanes_;
    if (offset <= kVectorReach) return fmt::format("[r{}, #{}]", stream, offset * size);
    emit_all(add_constant(address_, core(stream), offset * size));
    return fmt::format("[{}]", address_);
  }

  // The vectors that never change come first, then each set of temporaries.
  std::string vector(Operand operand) {
    if (operand.kind == Operand::Kind::Temporary) {
      const int index = slot(operand.value);
      return fmt::format("q{}",
                         sets_ == 0 ? 0 : std::ssize(vectors_) + copy_ % sets_ * slots() + index);
    }
    const int64_t index = std::ranges::find(vectors_, operand) - vectors_.begin();
    if (index == std::ssize(vectors_)) {
      vectors_.push_back(operand);
      if (operand.is_constant())
        std::ranges::move(set_constant("lr", operand.value), std::back_inserter(setup_));
      if (operand.is_scalar()) {
        setup_.push_back(fmt::format("vdup.{} q{}, {}", bits_, index,
                                     operand.is_constant() ? "lr" : scalar(operand)));
      }
    }
    return fmt::format("q{}", index);
  }

  int bits_;
  int64_t lanes_;
  std::string address_;
  std::vector<Operand> vectors_;
  int64_t copies_ = 1;  // in one pass of the loop
  int64_t sets_ = 0;
  int64_t copy_ = 0;  // the one that is being written
};

}  // namespace

Loop write_helium_loop(const LoopShape& shape, const Body& body) {
  return HeliumWriter(shape, body).write();
}

}  // namespace thimble::lanes
