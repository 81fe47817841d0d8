#include "cli/subcommand.h"
#include "compiler/driver/validate_report.h"

namespace thimble::cli {

Subcommand validate_command(Arguments& arguments) {
  const Flags own{arguments.model_flag(), target_flag(arguments, true), arguments.input_flag(),
                  path_flag("--labels", "FILE", "The class of each sample: .npy, .npz or .csv",
                            arguments.labels, false),
                  switch_flag("--json", "Print JSON, not tables", arguments.json)};
  return {"validate", "Compare the float model, the integer reference and the generated code",
          own + compile_flags(arguments) + simulator_flags(arguments), [&] {
            const CompileOptions& options = arguments.compile;
            std::vector<int64_t> labels;
            if (!arguments.labels.empty()) labels = read_labels(arguments.labels, options.observer);
            const Compilation compilation = compile(arguments.model, options);
            const Validation validation = validate(compilation, options, arguments.input_data(),
                                                   labels, simulated_device(arguments.simulator));
            fmt::print("{}", arguments.json ? validation_json(validation, options.target)
                                            : validation_text(validation, options.target) +
                                                  describe_widening(compilation, options));
            if (validation.divergence) {
              user_error(
                  "the generated code differs from the reference: this is a bug in Thimble "
                  "or in the C++ compiler; please report it with the model and the command");
            }
            return 0;
          }};
}

}  // namespace thimble::cli
