#include "compiler/lower/arithmetic/lanes/writer.h"

namespace thimble::lanes {

std::string load_mnemonic(DType dtype) {
  if (dtype == DType::Bool) return "ldrb";
  return dtype == DType::Int8 ? "ldrsb" : dtype == DType::Int16 ? "ldrsh" : "ldr";
}

std::string store_mnemonic(DType dtype) {
  return byte_size(dtype) == 1 ? "strb" : dtype == DType::Int16 ? "strh" : "str";
}

Writer::Writer(const LoopShape& shape, const Body& body, int registers)
    : shape_(shape),
      body_(body),
      arguments_(static_cast<int>(shape.streams.size()) + shape.other_arguments +
                 (shape.once ? 0 : 1)),
      highest_used_(arguments_ - 1) {
  THIMBLE_ASSERT(shape.length || !shape.once);
  for (int index = arguments_; index < registers; ++index) free_.insert(index);
}

double Writer::commit() {
  const auto count = static_cast<double>(lines_.size());
  for (const std::string& line : lines_) code_("{}", line);
  lines_.clear();
  return count;
}

std::string Writer::allocate(std::optional<int> parity) {
  const auto found =
      std::ranges::find_if(free_, [&](int index) { return !parity || index % 2 == *parity; });
  THIMBLE_ASSERT(found != free_.end());
  const int index = *found;
  free_.erase(found);
  highest_used_ = std::max(highest_used_, index);
  return core(index);
}

std::string Writer::once(const std::string& key,
                         const std::function<Lines(const std::string&)>& set,
                         std::optional<int> parity) {
  if (!named_.contains(key)) {
    const Lines lines = set(named_[key] = allocate(parity));
    setup_.insert(setup_.end(), lines.begin(), lines.end());
  }
  return named_[key];
}

std::string Writer::scalar(Operand operand) {
  THIMBLE_ASSERT(operand.is_scalar());
  if (!operand.is_constant()) return core(operand.value);
  return once(std::to_string(operand.value),
              [&](const std::string& to) { return set_constant(to, operand.value); });
}

// Helium wants totals in even registers, and the high half of a long one in an odd register.
std::string Writer::total_register(int32_t start) {
  return once("total", [&](const std::string& to) { return set_constant(to, start); }, 0);
}

std::string Writer::squares_register(int half) {
  return once(
      fmt::format("squares {}", half), [](const std::string& to) { return set_constant(to, 0); },
      half);
}

Loop Writer::write() {
  plan();
  lines_.clear();
  Loop loop;
  const int top = code_.here();
  hold();
  const double holding = commit();
  if (!shape_.length) {
    loop.cycles_per_count = write_counted_run();
    loop.cycles_per_call = 20;
  } else {
    loop.cycles_per_count = holding + write_fixed_run(*shape_.length);
  }
  if (shape_.length && !shape_.once) {
    for (int i = 0; const Stream& stream : shape_.streams) {
      const int64_t elements = stream.run_stride - (stream.steps ? advanced_ : 0);
      emit_all(add_constant(core(i), core(i), elements * byte_size(stream.dtype)));
      ++i;
    }
    emit("subs {0}, {0}, #1", count());
    emit("bne {}b", top);
    loop.cycles_per_count += commit() + 2;
  }
  finish_totals();
  if (named_.contains("squares 0")) {
    emit("strd {}, {}, [r{}]", squares_register(0), squares_register(1), shape_.streams.size());
  }
  if (named_.contains("total")) emit("mov r0, {}", named_["total"]);
  loop.cycles_per_call += commit() + static_cast<double>(setup_.size()) + 8 + 2 * highest_used_;
  loop.text = frame(code_.text());
  return loop;
}

std::string Writer::frame(const std::string& loops) {
  std::string saved;
  int saved_words = 1;
  for (int index = 4; index <= std::min(highest_used_, 11); ++index, ++saved_words) {
    saved += core(index) + ", ";
  }
  const int pairs = vector_pairs_to_save();
  Assembly entry;
  Assembly exit;
  std::string map = fmt::format("r0 to r{}: arguments", arguments_ - 1);
  for (const auto& [key, name] : named_) map += fmt::format("; {}: {}", name, key);
  entry.comment(map);
  entry("push {{{}lr}}", saved);
  for (int index = 4; index < arguments_; ++index) {
    entry("ldr r{}, [sp, #{}]", index, 4 * (saved_words + index - 4));
  }
  if (pairs > 0) {
    entry("vpush {{d8-d{}}}", 7 + 2 * pairs);
    exit("vpop {{d8-d{}}}", 7 + 2 * pairs);
  }
  for (const std::string& line : setup_) entry("{}", line);
  exit("pop {{{}pc}}", saved);
  return entry.text() + loops + exit.text();
}

}  // namespace thimble::lanes
