#pragma once

// What the two writers of loops share: core registers, constants, the frame and the loop over runs.
// Argument i stays in register i.

#include <map>
#include <set>

#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/lower/assembly.h"
#include "compiler/lower/immediates.h"

namespace thimble::lanes {

// "ldrsb" and "strb", "ldrsh" and "strh", ...
std::string load_mnemonic(DType dtype);
std::string store_mnemonic(DType dtype);

class Writer : public Lanes {
 public:
  Loop write();

 protected:
  // `registers` are the core ones that it may give out: 13, or 14 with lr.
  Writer(const LoopShape& shape, const Body& body, int registers);

  // Runs the body once, to see what registers it needs, and shares out the rest.
  virtual void plan() = 0;
  // Loads the streams that do not step.
  virtual void hold() = 0;
  // One run, which leaves each stream `advanced_` elements on. These return their cycles: in all,
  // and for each element.
  virtual double write_fixed_run(int64_t length) = 0;
  virtual double write_counted_run() = 0;
  virtual void finish_totals() {}
  virtual int vector_pairs_to_save() const { return 0; }

  template <typename... Args>
  void emit(fmt::format_string<Args...> format, Args&&... args) {
    lines_.push_back(fmt::format(format, std::forward<Args>(args)...));
  }
  void emit_all(const Lines& lines) { lines_.insert(lines_.end(), lines.begin(), lines.end()); }
  // Moves what was emitted into the routine as it stands, and returns how many lines that was.
  double commit();

  static std::string core(int index) { return index == 13 ? "lr" : fmt::format("r{}", index); }
  std::string count() const { return core(arguments_ - 1); }
  int free_registers() const { return static_cast<int>(free_.size()); }
  // The lowest that is free; with a parity, the lowest even or odd one.
  std::string allocate(std::optional<int> parity = std::nullopt);
  // A register that is set once, before the loops, by what `set` returns for its name.
  std::string once(const std::string& key, const std::function<Lines(const std::string&)>& set,
                   std::optional<int> parity = std::nullopt);
  // Of a constant or an argument.
  std::string scalar(Operand operand);
  // The register of the sum or extreme, and those of the sum of squares.
  std::string total_register(int32_t start);
  std::string squares_register(int half);
  // Temporaries are numbered in the order of their first use.
  int slot(int id) { return slots_.try_emplace(id, static_cast<int>(slots_.size())).first->second; }
  int slots() const { return std::max(static_cast<int>(slots_.size()), 1); }

  const LoopShape& shape_;
  const Body& body_;
  Lines setup_;
  Lines lines_;
  Assembly code_;
  int64_t advanced_ = 0;

 private:
  std::string frame(const std::string& loops);

  int arguments_;
  std::set<int> free_;
  int highest_used_;
  std::map<std::string, std::string> named_;
  std::map<int, int> slots_;
};

Loop write_dsp_loop(const LoopShape& shape, const Body& body);
Loop write_helium_loop(const LoopShape& shape, const Body& body);

}  // namespace thimble::lanes
