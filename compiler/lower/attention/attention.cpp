#include "compiler/ops/attention.h"

#include <array>

#include "compiler/lower/attention/blocks.h"
#include "compiler/lower/elementwise.h"

namespace thimble::attention {
namespace {

// What C++ does for a line, and in the portable steps for a key and for an output.
constexpr Operations kLineGlue{
    .plain = 24, .loads = 10, .stores = 7, .multiplies = 2, .divides = 1, .branches = 2};
constexpr Operations kKeyWeight{
    .plain = 11, .loads = 3, .stores = 1, .multiplies = 1, .branches = 2};
// Up to so many keys that are all read, Helium's loop along them is written out.
constexpr int64_t kLongestFixedSpan = 96;

// A struct of steps for device/attention/attention.h.
struct Steps {
  std::string header = "attention/steps.h";
  std::string type;
  Fields fields;
  int64_t lines = 1;
  int64_t scratch_bytes = 0;
  Times cycles = 0;  // of one pass over so many keys
};

class AttentionLowering {
 public:
  explicit AttentionLowering(const Layer& layer)
      : layer_(layer),
        op_(layer.op<Attention>()),
        dtype_(layer.output().dtype),
        bytes_(byte_size(dtype_)),
        queries_(op_.extents(Attention::kQueries, layer.input(Attention::kQueries))),
        values_(op_.extents(Attention::kValues, layer.input(Attention::kValues))),
        key_strides_(op_.strides(Attention::kKeys, layer.input(Attention::kKeys))),
        value_strides_(op_.strides(Attention::kValues, layer.input(Attention::kValues))) {
    if (layer.node.inputs.size() > Attention::kMask) {
      masking_ =
          layer.input(Attention::kMask).dtype == DType::Bool ? Masking::Bool : Masking::Position;
    }
  }

  Lowering lower(InstructionSet set) const {
    if (layer_.output().is_float()) return kernel(float_steps());
    const bool helium = set == InstructionSet::Helium;
    // A gather takes eight values of a channel, by 16-bit offsets.
    if (helium && sums(set).is_wide() && 7 * sums(set).element_stride > UINT16_MAX)
      return Refusal{"needs values whose positions are closer together"};
    // Two lines share their loads of keys and values, for twice the scratch.
    const bool pairs = lines_of_a_head() > 1 && (!helium || (bytes_ == 1 && depth() <= 256)) &&
                       layout().bytes <= layer_.scratch_budget;
    return candidates(layer_, kInBlocks + 1, {}, [&](int variant) -> std::optional<Kernel> {
      if (variant == kInBlocks) return in_blocks(set);
      if (set < InstructionSet::Dsp)
        return variant == 0 ? std::optional(kernel(looped_steps(set))) : std::nullopt;
      if (variant == 1 && !pairs) return std::nullopt;
      return kernel(written_steps(set, variant + 1));
    });
  }

 private:
  int64_t depth() const { return queries_[Attention::kChannel]; }
  int64_t width() const { return values_[Attention::kChannel]; }
  int64_t length() const { return values_[Attention::kPosition]; }
  int64_t group() const { return queries_[Attention::kHead] / values_[Attention::kHead]; }
  int64_t lines_of_a_head() const { return group() * queries_[Attention::kPosition]; }
  int64_t key_heads() const { return values_[Attention::kBatch] * values_[Attention::kHead]; }
  LineLayout layout() const { return {depth(), width(), length()}; }
  Extent span() const { return masking_ == Masking::None ? Extent(length()) : std::nullopt; }

  Dots scores() const {
    return {Dots::Left::Query,
            bytes_,
            bytes_,
            span(),
            depth(),
            key_strides_[Attention::kPosition] * bytes_,
            bytes_};
  }

  Dots sums(InstructionSet set) const {
    return {Dots::Left::Weights,
            bytes_,
            bytes_,
            width(),
            set != InstructionSet::Helium || length() <= kLongestFixedSpan ? span() : std::nullopt,
            value_strides_[Attention::kChannel] * bytes_,
            value_strides_[Attention::kPosition] * bytes_};
  }

  Attention::Scaling integer_scaling() const {
    return op_.scaling(layer_.graph.types(layer_.node.inputs), layer_.output());
  }
  // It rounds the output's shift, and brings the zero point.
  int32_t output_offset(int shift) const {
    return (2 * layer_.output().zero_point() + 1) * (1 << shift >> 1);
  }

  Steps integer_steps(const std::string& halves, Fields fields, int32_t code_offset) const {
    const Attention::Scaling scaling = integer_scaling();
    const int shift = scaling.output_shift;
    return {.type = fmt::format("thimble::attention::IntegerSteps<{}, {}>", c_type(dtype_), halves),
            .fields = {
                {"factors", Fields{{"powers", scaling.powers},
                                   {"limit", scaling.limit},
                                   {"slope", scaling.slope},
                                   {"score_shift", scaling.score_shift},
                                   {"offset", output_offset(shift)},
                                   {"shift", shift}}},
                {"mantissa", scaling.mantissa},
                {"value_zero_point", layer_.input(Attention::kValues).zero_point() + code_offset},
                {"halves", std::move(fields)}}};
  }

  Steps written_steps(InstructionSet set, int64_t lines) const {
    const Plan plan{lines, dtype_, masking_, layout(),
                    static_cast<double>(key_heads() * ceil_div(lines_of_a_head(), lines))};
    const auto first = phases(layer_.target, set, plan);
    const auto second = phases(layer_.target, set, plan);
    first->multiply(scores());
    second->multiply(sums(set));
    for (int64_t line = 0; line < lines; ++line) {
      first->weigh(line, span());
      second->rescale(line, width());
    }
    const Routine weigh = first->finish("weigh_keys");
    const Routine blend = second->finish("blend_values");
    Steps steps = integer_steps("thimble::attention::Routines",
                                {{"weigh_keys", weigh}, {"blend_values", blend}},
                                second->code_offset(sums(set)));
    steps.lines = lines;
    steps.scratch_bytes = lines * layout().bytes;
    steps.cycles = [=](int64_t count) { return weigh.cycles(count) + blend.cycles(count); };
    return steps;
  }

  Steps looped_steps(InstructionSet set) const {
    const DotsPolicy first = dots_policy(layer_.target, set, scores());
    const DotsPolicy second = dots_policy(layer_.target, set, sums(set));
    Steps steps =
        integer_steps(fmt::format("thimble::attention::Loops<{}, {}, {}, {}>", c_type(dtype_),
                                  bytes_ == 1 ? "uint8_t" : "int16_t", first.type, second.type),
                      {{"width", width()}, {"scores", first.fields}, {"sums", second.fields}}, 0);
    steps.scratch_bytes = 4 * (width() + length());
    const double key = cycles_of(layer_, 1, kKeyWeight);
    const double outputs = cycles_of(layer_, width(), cost::kRescaledSum);
    steps.cycles = [=](int64_t count) {
      return first.cycles(count) + second.cycles(count) + count * key + outputs;
    };
    return steps;
  }

  Steps float_steps() const {
    const double key = cycles_of(layer_, depth() + width(), cost::kFloatProduct) +
                       cycles_of(layer_, 1, cost::kFloatFunction);
    return {.header = "attention/float_steps.h",
            .type = "thimble::attention::FloatSteps",
            .fields = {{"scale", op_.scale},
                       {"depth", depth()},
                       {"width", width()},
                       {"key_stride", key_strides_[Attention::kPosition]},
                       {"value_stride", value_strides_[Attention::kPosition]},
                       {"channel_stride", value_strides_[Attention::kChannel]}},
            .scratch_bytes = 4 * length(),
            .cycles = [=](int64_t count) { return count * key; }};
  }

  // Of a pass, on average. A position is taken to be anywhere with equal chance.
  double pass_cycles(const Steps& steps) const {
    constexpr int64_t kSamples = 9;
    if (masking_ != Masking::Position) return steps.cycles(length());
    double total = 0;
    for (int64_t i = 0; i < kSamples; ++i)
      total += steps.cycles(1 + (2 * i + 1) * length() / (2 * kSamples));
    return total / kSamples;
  }

  static Fields strides(const std::vector<int64_t>& elements, int64_t bytes) {
    return {{"batch", elements[Attention::kBatch] * bytes},
            {"head", elements[Attention::kHead] * bytes},
            {"position", elements[Attention::kPosition] * bytes}};
  }
  RowMode row_mode() const {
    return op_.row_window(layer_.graph.types(layer_.node.inputs), Attention::kQueries)
               ? RowMode::Output
               : RowMode::Whole;
  }

  std::optional<Kernel> in_blocks(InstructionSet set) const {
    const int64_t queries = queries_[Attention::kPosition];
    if (set == InstructionSet::Portable || masking_ != Masking::None ||
        !sums(set).is_contiguous() || queries == 1)
      return std::nullopt;
    const std::vector<int64_t> query_strides = op_.strides(Attention::kQueries, layer_.input());
    const std::vector<int64_t> output_strides = op_.strides(Attention::kQueries, layer_.output());
    const int64_t heads = key_heads() * group();
    const Attention::Scaling scaling = integer_scaling();
    const HeadShape shape{dtype_,
                          {length(), depth(), scores().row_stride},
                          {width(), length(), sums(set).row_stride},
                          query_strides[Attention::kPosition] * bytes_,
                          output_strides[Attention::kPosition] * bytes_,
                          scaling.slope,
                          heads,
                          queries};
    const std::optional<Blocks> blocks =
        (set == InstructionSet::Helium ? helium_blocks
         : set == InstructionSet::Dsp  ? dsp_blocks
                                       : armv6m_blocks)(layer_.target, shape);
    if (!blocks || blocks->scratch_bytes > layer_.scratch_budget) return std::nullopt;
    const auto call = [&](int64_t lines) {
      return heads * (blocks->cycles(lines) + glue_cycles(layer_.target, 25)) +
             glue_cycles(layer_.target, 50);
    };
    const double each_query = (call(queries) - call(0)) / static_cast<double>(queries);
    return Kernel{.header = blocks->header,
                  .function = "attention::attend_in_blocks",
                  .params_type = fmt::format("attention::InBlocks<{}>", blocks->type),
                  .params = {{"batches", queries_[Attention::kBatch]},
                             {"key_heads", values_[Attention::kHead]},
                             {"group", group()},
                             {"queries", queries},
                             {"query", strides(query_strides, bytes_)},
                             {"key", strides(key_strides_, bytes_)},
                             {"value", strides(value_strides_, bytes_)},
                             {"output", strides(output_strides, bytes_)},
                             {"scaling", Fields{{"powers", scaling.powers},
                                                {"slope", scaling.slope},
                                                {"mantissa", scaling.mantissa},
                                                {"value_zero_point",
                                                 layer_.input(Attention::kValues).zero_point()},
                                                {"offset", output_offset(scaling.output_shift)},
                                                {"shift", scaling.output_shift},
                                                {"limit", scaling.limit},
                                                {"score_shift", scaling.score_shift}}},
                             {"attend", blocks->attend}},
                  .inputs = identity_permutation(layer_.node.inputs.size()),
                  .scratch_bytes = blocks->scratch_bytes,
                  .rows = row_mode(),
                  .cycles = call(queries),
                  // A call's last block repeats, on average, half of the queries that it could.
                  .cycles_per_call = call(0) + (call(1) - call(0) - each_query) / 2};
  }

  Kernel kernel(const Steps& steps) const {
    Fields mask = strides({0, 0, 0}, 0);
    if (masking_ != Masking::None) {
      const TensorType& type = layer_.input(Attention::kMask);
      Shape all = queries_;
      all.back() = type.shape.back();
      mask = strides(broadcast_strides(type.shape, all), byte_size(type.dtype));
    }
    const std::array keys{"AllKeys", "FirstKeys", "ChosenKeys"};
    const double pass = pass_cycles(steps) + cycles_of(layer_, steps.lines, kLineGlue) +
                        cycles_of(layer_, 2, cost::kRoutineCall);
    const double setup = glue_cycles(layer_.target, 40 + 25 * static_cast<double>(key_heads()));
    return {
        .header = steps.header,
        .function = fmt::format("attention::attend<{}, thimble::attention::{}>", steps.lines,
                                keys.at(static_cast<size_t>(masking_))),
        .params_type = fmt::format("attention::Attention<{}>", steps.type),
        .params = {{"batches", queries_[Attention::kBatch]},
                   {"key_heads", values_[Attention::kHead]},
                   {"group", group()},
                   {"queries", queries_[Attention::kPosition]},
                   {"length", length()},
                   {"query", strides(op_.strides(Attention::kQueries, layer_.input()), bytes_)},
                   {"key", strides(key_strides_, bytes_)},
                   {"value", strides(value_strides_, bytes_)},
                   {"mask", mask},
                   {"output", strides(op_.strides(Attention::kQueries, layer_.output()), bytes_)},
                   {"position_offset", op_.position_offset},
                   {"blank_is_uniform", op_.blank_is_uniform},
                   {"steps", steps.fields}},
        .inputs = identity_permutation(layer_.node.inputs.size()),
        .scratch_bytes = steps.scratch_bytes,
        .rows = row_mode(),
        .cycles = setup + pass * key_heads() * ceil_div(lines_of_a_head(), steps.lines),
        // A call may end in a line without a partner.
        .cycles_per_call = setup + (group() % steps.lines != 0 ? pass * key_heads() / 4 : 0)};
  }

  const Layer& layer_;
  const Attention& op_;
  DType dtype_;
  int64_t bytes_;
  Shape queries_;  // these four by Attention::Axis
  Shape values_;
  std::vector<int64_t> key_strides_;
  std::vector<int64_t> value_strides_;
  Masking masking_ = Masking::None;
};

}  // namespace

Lowering lower_attention(const Layer& layer, InstructionSet set) {
  return AttentionLowering(layer).lower(set);
}

}  // namespace thimble::attention
