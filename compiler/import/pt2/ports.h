#pragma once

// A program's inputs and outputs as the graph's ports, in the type and order of their buffers.

#include "compiler/import/import.h"
#include "compiler/import/pt2/call.h"

namespace thimble::pt2 {

struct PortInput {
  TensorId tensor = 0;       // as the program sees it
  bool holds_codes = false;  // which the program dequantizes
};

// One that --fix-input gives is a constant instead.
PortInput add_input_port(Context& context, const ProgramInput& input, const ImportOptions& options);

// `tensor` is the value of the program's tensor `source`.
void add_output_port(Context& context, const std::string& name, const std::string& source,
                     TensorId tensor);

// An input that the program dequantizes holds codes, and its data must be read as such.
void type_inputs_of_codes(Graph& graph);

}  // namespace thimble::pt2
