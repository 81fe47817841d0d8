// Writes docs/operators.md from the kernel descriptors and the importers' tables.

#include "compiler/import/operators.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "compiler/data/files.h"
#include "compiler/import/import.h"
#include "compiler/lower/cmsis_nn/kernels.h"
#include "compiler/lower/registry.h"

namespace thimble::testing {
namespace {

constexpr std::string_view kIntroduction = R"(# Operators

<!-- Generated from the code by `make docs`. -->

Importers map many source operators onto a few of Thimble's own, and each of those has several
kernels. Of the kernels that the target runs and that accept a layer, the one with the fewest estimated
cycles runs it. `thimble inspect MODEL` tells whether a model is supported, attributes included.

A Helium core also runs the DSP kernels, and every Cortex-M the Armv6-M and portable ones. Reshapes and
contiguous slices are views, and need no kernel.
)";

std::string kernel_table(const KernelList& kernels, bool with_sets) {
  std::multimap<std::string, const KernelDescriptor*> by_op;
  for (const KernelDescriptor& kernel : kernels) {
    for (const std::string& op : kernel.ops) by_op.emplace(op, &kernel);
  }
  std::string text = with_sets ? "| Operator | Kernel | Needs | Accepts |\n|---|---|---|---|\n"
                               : "| Operator | Kernel | Accepts, in int8 |\n|---|---|---|\n";
  std::string previous;
  for (const auto& [op, kernel] : by_op) {
    text +=
        fmt::format("| {} | `{}` | {}{} |\n", op == previous ? "" : op, kernel->name,
                    with_sets ? fmt::format("{} | ", to_string(kernel->set)) : "", kernel->accepts);
    previous = op;
  }
  return text;
}

std::string name_list(const std::vector<std::string>& names) {
  constexpr size_t kColumns = 100;
  std::string text;
  size_t line = 0;
  for (const std::string& name : names) {
    const bool wraps = text.size() - line + name.size() + 3 > kColumns;
    if (!text.empty()) text += wraps ? '\n' : ' ';
    if (wraps) line = text.size();
    text += fmt::format("`{}`", name);
  }
  return text + '\n';
}

std::string operators_page() {
  return fmt::format(R"({}
## Kernels

{}
## CMSIS-NN

With [`--kernels cmsis-nn`](cmsis-nn.md), these come first.

{}
## From [PyTorch](pytorch.md)

{}
## From [TFLite](tflite.md)

{}
## From [ONNX](onnx.md)

{})",
                     kIntroduction, kernel_table(thimble_kernels(), true),
                     kernel_table(cmsis_nn_kernels(), false), name_list(pt2_operators()),
                     name_list(tflite_operators()), name_list(onnx_operators()));
}

TEST(Docs, TheOperatorsPageIsCurrent) {
  if (std::getenv("THIMBLE_WRITE_DOCS")) write_file("docs/operators.md", operators_page());
  EXPECT_EQ(read_file("docs/operators.md"), operators_page()) << "run `make docs`";
}

}  // namespace
}  // namespace thimble::testing
