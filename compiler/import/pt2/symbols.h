#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/import/import.h"
#include "compiler/import/pt2/program.h"

namespace thimble::pt2 {

// Raised for a size or number that only the data determines.
class DataDependent : public UserError {
 public:
  DataDependent()
      : UserError(
            "its result is a shape or a Python number that depends on the data, and memory is "
            "planned ahead of time. Use torch.where or a mask of fixed size") {}
};

// The values of a program's dynamic sizes. The file gives every size as an expression of a few
// symbols, so its own arithmetic on sizes never has to be run.
class Symbols {
 public:
  // Pins the inputs' symbols from the options, and a remaining batch axis to 1.
  Symbols(const SourceProgram& program, const ImportOptions& options);

  bool known(const Size& size) const;
  // These raise DataDependent for what is not known.
  double evaluate(const std::string& expression) const;
  int64_t evaluate(const Size& size) const;
  std::vector<int64_t> evaluate(const std::vector<Size>& sizes) const;
  // Within the limits of a tensor.
  Shape shape(const TensorMeta& meta) const;

  // If the expression is linear in one symbol without a value, gives it the one that fits.
  void solve(const std::string& expression, double value);

 private:
  void pin(const std::string& input, const TensorMeta& meta, const Shape& shape);

  std::map<std::string, double> values_;
};

// A function of one or more operands by its SymPy name, if it is known. Truth is 0 or 1.
std::optional<double> apply_size_function(std::string_view name, const std::vector<double>& xs);

// The nearest int64, for a double of any size.
int64_t saturated(double value);

}  // namespace thimble::pt2
