// Walks a program's nodes, and keeps track of state, in-place writes and refusals.

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/import/import.h"
#include "compiler/import/pt2/archive.h"
#include "compiler/import/pt2/converters.h"
#include "compiler/import/pt2/guards.h"
#include "compiler/import/pt2/liveness.h"
#include "compiler/import/pt2/ports.h"
#include "compiler/import/pt2/records.h"
#include "compiler/import/pt2/values.h"
#include "compiler/import/support/source.h"

namespace thimble {
namespace pt2 {
namespace {

using Names = std::set<std::string>;

std::string reason_unknown(std::string_view name) {
  if (name.starts_with("higher_order.")) {
    return "of the operators that hold a graph, Thimble takes torch.cond, torch.while_loop, scan "
           "and map";
  }
  return "this operator is not supported";
}

// Refuses a folded constant that is not what PyTorch gets in integers of this type.
void check_integers(const Array& folded, ScalarType type) {
  constexpr double kExactInFloat = 0x1p24;
  if (!folded.type().is_real() && !is_narrow_integer(type)) return;
  for (const double value : numbers_in(folded)) {
    if (!holds(type, value)) {
      user_error("it gives {}, which wraps around in 8 or 16 bits. Use a wider dtype", value);
    }
    if (std::abs(value) >= kExactInFloat) {
      user_error("it gives the integer {}, and is exact only below {}", value, kExactInFloat);
    }
  }
}

class ProgramImporter {
 public:
  // `states` names the stored tensors that the program changes.
  ProgramImporter(const Archive& archive, const ImportOptions& options, Budget budget, Names states)
      : archive_(archive),
        options_(options),
        budget_(std::move(budget)),
        program_(archive.program()),
        context_{program_, Symbols(program_, options), Builder(result_.graph, &budget_)},
        b_(context_.builder),
        values_(b_),
        states_(std::move(states)) {
    context_.run_block = [this](const SourceBlock& block, const std::vector<TensorId>& operands) {
      return run_block(block, operands);
    };
    context_.loop_limit = options.loop_limit;
  }

  Imported run() {
    check_guards(program_, context_.symbols);
    std::vector<std::string> inputs;
    for (const ProgramInput& input : program_.inputs) {
      if (!input.stored) inputs.push_back(input.name);
    }
    source::check_fixed_inputs(inputs, options_);
    result_.graph.channels_first = true;
    for (const auto& mutation : program_.mutations) context_.needed.insert(mutation.second);
    const std::vector<const SourceNode*> nodes =
        live_nodes(program_.nodes, program_.outputs, context_.needed);
    for (const ProgramInput& input : program_.inputs) {
      b_.set_layer(input.name);
      input.stored ? add_stored(input) : add_input(input);
      tidy_new_tensors();
    }
    import_nodes(nodes);
    check_assertions(program_, context_.symbols);
    add_outputs();
    context_.detections.lists().finish(b_);
    tidy_new_tensors();
    type_inputs_of_codes(result_.graph);
    if (training_layers_ > 1) {
      result_.unsupported[first_training_layer_].reason +=
          fmt::format(" ({} layers show it)", training_layers_);
    }
    return std::move(result_);
  }

  // Known only after a run: the signature of a default export does not say.
  Names changed_tensors() const {
    Names names;
    for (const ProgramInput& input : program_.inputs) {
      if (input.stored &&
          (values_.written(input.tensor) || program_.mutations.contains(input.name))) {
        names.insert(input.name);
      }
    }
    return names;
  }

 private:
  void import_nodes(const std::vector<const SourceNode*>& nodes) {
    for (const SourceNode* node : nodes) {
      budget_.charge_operator(node->arguments.size() + node->results.size());
      import_node(*node);
      tidy_new_tensors();
    }
  }

  std::vector<TensorId> run_block(const SourceBlock& block, const std::vector<TensorId>& operands) {
    const auto is_tensor = [](const Argument& argument) {
      return argument.kind == Argument::Kind::Tensor;
    };
    if (std::ranges::count_if(block.inputs, is_tensor) != std::ssize(operands) ||
        !std::ranges::all_of(block.outputs, is_tensor))
      user_error(
          "its graph takes or gives other values than tensors. Wrap each number in torch.tensor()");
    for (size_t i = 0; const Argument& input : block.inputs) {
      if (is_tensor(input)) values_.define(input.text, operands[i++]);
    }
    import_nodes(live_nodes(block.nodes, block.outputs, context_.needed));
    for (const Argument& input : block.inputs) {
      if (is_tensor(input) && values_.written(input.text))
        user_error("its graph writes to an operand in place. Return the new value instead");
    }
    std::vector<TensorId> results;
    for (const Argument& output : block.outputs) {
      if (is_lost(output)) throw FollowsRefusal();
      if (codes_.contains(output.text))
        user_error("its graph gives the codes of a quantized tensor. Dequantize them within it");
      results.push_back(values_.read(output.text));
    }
    return results;
  }

  TensorType recorded_type(const std::string& tensor) const {
    return pt2::recorded_type(context_, tensor);
  }

  bool touches_complex(const SourceNode& node) const {
    std::vector<std::string> names = tensors_read(node);
    for (const Argument& result : node.results) names.push_back(result.text);
    return std::ranges::any_of(names, [&](const std::string& name) {
      const auto found = program_.tensors.find(name);
      return found != program_.tensors.end() && is_complex(found->second.type);
    });
  }

  void add_stored(const ProgramInput& input) {
    const bool is_state = states_.contains(input.name);
    if (!is_state && !context_.needed.contains(input.tensor)) return;
    const TensorType type = recorded_type(input.tensor);
    Array value = archive_.tensor(input.name);
    if (value.type() != type) {
      user_error("the weight '{}' is stored as {}, but the program expects {}", input.name,
                 to_string(value.type()), to_string(type));
    }
    if (!is_state) return values_.define(input.tensor, b_.constant(std::move(value)));
    budget_.charge_constant(value);
    const TensorId current = result_.graph.add_tensor(input.name, type);
    result_.graph.states.push_back({input.name, current, current, std::move(value)});
    state_tensors_.push_back(input.tensor);
    values_.define(input.tensor, current);
  }

  void add_input(const ProgramInput& input) {
    const PortInput port = add_input_port(context_, input, options_);
    if (port.holds_codes) codes_.insert(input.tensor);
    values_.define(input.tensor, port.tensor);
  }

  void add_outputs() {
    if (program_.outputs.empty()) user_error("the model returns no tensor");
    for (const Argument& output : program_.outputs) {
      const std::string name = fmt::format("output_{}", result_.graph.outputs.size());
      b_.set_layer(name);
      if (const auto length = context_.detections.length(b_, output.text)) {
        b_.output(name, *length);
      } else if (output.kind != Argument::Kind::Tensor) {
        const SourceNode number{.arguments = {{name, output}}};
        Call call(context_, number, nullptr);
        if (result_.unsupported.empty()) b_.output(name, call.operand(name, call.dtype_of(name)));
      } else if (!lost_.contains(output.text)) {
        add_output_port(context_, name, output.text, values_.read(output.text));
      }
    }
    for (size_t i = 0; i < state_tensors_.size() && result_.unsupported.empty(); ++i) {
      State& state = result_.graph.states[i];
      b_.set_layer(state.name);
      const auto mutation = program_.mutations.find(state.name);
      const TensorId next =
          values_.read(mutation == program_.mutations.end() ? state_tensors_[i] : mutation->second);
      state.next = b_.reshape(cast(b_, next, state.initial.dtype()), state.initial.shape());
    }
  }

  // A computed tensor is float, even if it took its type from a quantized weight.
  void tidy_new_tensors() {
    for (; tidied_ < result_.graph.tensors.size(); ++tidied_) {
      Tensor& tensor = result_.graph.tensors[tidied_];
      if (!tensor.constant && tensor.type.is_quantized()) {
        tensor.type = {DType::Float32, tensor.type.shape};
      }
    }
  }

  // Whether it comes from a refused node, and not even its type is known.
  bool is_lost(const Argument& argument) const {
    if (argument.kind == Argument::Kind::Symbolic)
      return !context_.symbols.known({0, argument.text});
    if (argument.kind == Argument::Kind::Tensor) return lost_.contains(argument.text);
    return std::ranges::any_of(argument.items, [&](const Argument& item) { return is_lost(item); });
  }

  void note_wrong_records(const SourceNode& node) {
    Names& wrong = context_.misrecorded;
    const bool inherits = std::ranges::any_of(
        tensors_read(node), [&](const std::string& name) { return wrong.contains(name); });
    for (const Argument& result : node.results) {
      if (result.kind != Argument::Kind::Tensor) continue;
      if (inherits ||
          (node.target == "aten.lstm.input" && program_.meta(result.text).sizes.size() == 4))
        wrong.insert(result.text);
    }
  }

  void import_node(const SourceNode& node) {
    const Conversion conversion = find_conversion(node.target, touches_complex(node));
    const bool follows_a_refusal =
        !result_.unsupported.empty() &&
        std::ranges::any_of(node.arguments,
                            [&](const NamedArgument& argument) { return is_lost(argument.value); });
    note_wrong_records(node);
    b_.set_layer(node.layer);
    try {
      if (conversion.convert == nullptr) {
        // A result of a type or shape that cannot be had is the better reason.
        if (!follows_a_refusal && !node.target.starts_with("higher_order.")) {
          for (const Argument& result : node.results) {
            if (result.kind == Argument::Kind::Tensor) recorded_type(result.text);
          }
        }
        throw UserError(reason_unknown(operator_name(node.target)));
      }
      if (!follows_a_refusal) return convert(node, conversion);
    } catch (const FollowsRefusal&) {  // NOLINT(bugprone-empty-catch): the cause is listed
    } catch (const TrainingMode& error) {
      if (training_layers_++ == 0) {
        first_training_layer_ = result_.unsupported.size();
        refuse(node, error);
      }
    } catch (const UserError& error) {
      refuse(node, error);
    }
    b_.set_layer(node.layer);
    add_placeholders(node);
  }

  void refuse(const SourceNode& node, const UserError& error) {
    result_.unsupported.push_back({node.layer, node.target, error.what()});
  }

  // Lets the import go on past a refused node, to find the others.
  void add_placeholders(const SourceNode& node) {
    // What is made of constants may be needed as one, and a placeholder is none.
    const std::vector<std::string> read = tensors_read(node);
    const bool is_constant =
        !read.empty() && std::ranges::all_of(read, [&](const std::string& name) {
          return lost_.contains(name) || (values_.contains(name) && b_.value(values_.read(name)));
        });
    for (const Argument& result : node.results) {
      if (result.kind != Argument::Kind::Tensor) continue;
      if (is_constant || context_.misrecorded.contains(result.text)) lost_.insert(result.text);
      try {
        values_.define(result.text,
                       result_.graph.add_tensor(node.layer, recorded_type(result.text)));
      } catch (const UserError&) {
        lost_.insert(result.text);
      }
    }
  }

  void convert(const SourceNode& node, const Conversion& conversion) {
    Call call(context_, node, [&](const std::string& name) { return values_.read(name); });
    call.accept({"out"});
    const size_t first_new = result_.graph.nodes.size();
    const auto [tensors, view_items] = (*conversion.convert)(call);
    call.refuse_unread_arguments();
    follow_codes(call, conversion);
    context_.detections.check(call, tensors);

    const std::optional<std::string> written = tensor_written(node);
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (node.results[i].kind != Argument::Kind::Tensor) continue;
      if (i >= tensors.size()) {
        if (call.result_needed(i))
          user_error("the model uses its result {}, which is not supported", i);
        continue;
      }
      const std::string& name = node.results[i].text;
      const TensorId tensor = as_recorded(name, tensors[i]);
      if (program_.meta(name).type == ScalarType::Int64)
        source::forbid_wrapping(result_.graph, first_new);
      if (written && i == 0) {
        if (b_.shape(tensor) != values_.shape(*written)) {
          call.refuse("out", "it should have the shape of the result");
        }
        values_.write(*written, tensor);
        values_.define_synonym(name, *written);
      } else if (view_items || shares_memory(call, conversion.aliasing)) {
        const std::string parent =
            view_items ? tensors_read(node).at(i) : node.arguments.front().value.text;
        values_.define_view(name, parent, tensor,
                            view_of(node, conversion, parent, i, b_.shape(tensor)));
      } else {
        values_.define(name, tensor);
      }
    }
  }

  // The graph holds what a quantized tensor's codes stand for, so they can only be moved about.
  void follow_codes(const Call& call, const Conversion& conversion) {
    const SourceNode& node = call.node();
    const auto holds_codes = [&](const std::string& name) { return codes_.contains(name); };
    if (node.target.starts_with("quantized_decomposed.dequantize")) return;
    if (std::ranges::any_of(tensors_read(node), holds_codes)) {
      if (conversion.aliasing == Aliasing::Never || !is_narrow_integer(call.result_meta().type)) {
        user_error("it works on the codes of a quantized tensor. Dequantize them first");
      }
    } else if (!node.target.starts_with("quantized_decomposed.quantize")) {
      return;
    }
    for (const Argument& result : node.results) codes_.insert(result.text);
  }

  // Checks a result against the file's own record of it.
  TensorId as_recorded(const std::string& name, TensorId tensor) {
    const TensorMeta& meta = program_.meta(name);
    if (context_.misrecorded.contains(name)) return cast(b_, tensor, graph_dtype(meta.type));
    const Shape shape = b_.shape(tensor);
    // Sizes that PyTorch took to depend on data, such as under a constant mask, are known now.
    for (size_t axis = 0; axis < std::min(shape.size(), meta.sizes.size()); ++axis) {
      const std::string& expression = meta.sizes[axis].expression;
      if (!expression.empty()) context_.symbols.solve(expression, static_cast<double>(shape[axis]));
    }
    const TensorType recorded = recorded_type(name);
    if (shape != recorded.shape) {
      user_error("it gives the shape {}, but the file records {}", to_string(shape),
                 to_string(recorded.shape));
    }
    // A narrow input, or what a quantize gives, stands in the graph as a real tensor.
    const std::optional<Array> known = b_.value(tensor);
    const bool codes = codes_.contains(name) || (is_narrow_integer(meta.type) && !known);
    if (codes && b_.type(tensor).is_real()) return tensor;
    if (known && recorded.dtype == DType::Int32) check_integers(*known, meta.type);
    return cast(b_, tensor, recorded.dtype);
  }

  bool shares_memory(Call& call, Aliasing aliasing) const {
    if (aliasing != Aliasing::IfPossible) return aliasing == Aliasing::Always;
    const TensorMeta& from = call.meta(call.first());
    const TensorMeta& to = call.result_meta();
    return !call.flag("copy") && from.type == to.type && lie_alike(context_.symbols, from, to);
  }

  Values::View view_of(const SourceNode& node, const Conversion& conversion,
                       const std::string& parent_name, size_t result, const Shape& shape) {
    if (conversion.aliasing == Aliasing::IfPossible) {
      return [this, shape](TensorId parent) { return b_.reshape(parent, shape); };
    }
    return [this, &node, conversion, parent_name, result](TensorId parent) {
      Call call(context_, node, [&](const std::string& name) {
        // Any other tensor, as in meshgrid, gives only its shape.
        return name == parent_name ? parent : b_.constant(Array(recorded_type(name)));
      });
      return (*conversion.convert)(call).tensors.at(result);
    };
  }

  const Archive& archive_;
  const ImportOptions& options_;
  Budget budget_;
  const SourceProgram& program_;
  Imported result_{"pt2"};
  Context context_;
  Builder& b_;
  Values values_;
  Names states_;
  std::vector<std::string> state_tensors_;  // parallel to the graph's states
  Names lost_;                              // results of refused nodes, of unknown type
  Names codes_;  // quantized tensors, between a quantize and a dequantize
  size_t tidied_ = 0;
  int training_layers_ = 0;
  size_t first_training_layer_ = 0;
};

Imported import_archive(const ZipReader& zip, const ImportOptions& options, const Budget& budget) {
  const Archive archive(zip, budget);
  ProgramImporter stateless(archive, options, budget, {});
  Imported imported = stateless.run();
  Names states = stateless.changed_tensors();
  return states.empty() ? imported
                        : ProgramImporter(archive, options, budget, std::move(states)).run();
}

}  // namespace
}  // namespace pt2

Imported import_pt2(const std::filesystem::path& path, const ImportOptions& options) {
  const Budget budget(source::file_size(path));
  const ZipReader zip(path);
  try {
    return pt2::import_archive(zip, options, budget);
  } catch (const UserError& error) {
    if (std::string_view(error.what()).starts_with(path.string())) throw;
    user_error("{}: {}", path.string(), error.what());
  }
}

}  // namespace thimble
