#include "compiler/ops/splice.h"

#include "compiler/ops/support/movement.h"

namespace thimble {

std::string Splice::attributes() const {
  std::string text;
  for (const auto& [count, from, from_step, to, to_step] : parts)
    text += fmt::format("({} from {} by {} to {} by {})", count, from, from_step, to, to_step);
  return text;
}

std::vector<TensorType> Splice::infer(Types inputs) const {
  THIMBLE_ASSERT(!inputs.empty() && inputs.size() == parts.size());
  Shape shape = inputs[0].shape;
  int64_t channels = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    shape.back() = inputs[i].shape.back();
    THIMBLE_ASSERT(inputs[i].shape == shape);
    movement::check_view({shape.back()}, {parts[i].count}, {&parts[i].from_step, 1}, parts[i].from);
    channels += parts[i].count;
  }
  shape.back() = channels;
  return {movement::result_type(inputs, shape)};
}

void Splice::evaluate_float(Inputs inputs, Outputs outputs) const {
  const int64_t channels = outputs[0].shape().back();
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [count, from, from_step, to, to_step] = parts[i];
    const Shape box{outputs[0].size() / channels, count};
    movement::copy(inputs[i],
                   strided_offsets(box, Shape{inputs[i].shape().back(), from_step}, from),
                   outputs[0], strided_offsets(box, Shape{channels, to_step}, to));
  }
}

void Splice::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Splice::role(size_t /*input*/) const { return InputRole::Shared; }

std::optional<RowWindow> Splice::row_window(Types inputs, size_t /*input*/) const {
  const Shape& shape = inputs[0].shape;
  if (shape.size() < 2 || row_axis(shape) == std::ssize(shape) - 1) return std::nullopt;
  return RowWindow{};
}

}  // namespace thimble
