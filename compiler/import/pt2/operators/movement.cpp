// Copies that join, repeat, reorder or pad.

#include <algorithm>
#include <array>
#include <map>

#include "compiler/import/pt2/converters.h"
#include "compiler/ops/compose/compose.h"

namespace thimble::pt2 {
namespace {

std::vector<TensorId> parts_to_join(Call& c) {
  std::vector<TensorId> parts = c.tensors("tensors");
  for (TensorId& part : parts) part = cast(c.builder(), part, c.result_dtype());
  return parts;
}

Results concatenate(Call& c) {
  const std::vector<TensorId> parts = parts_to_join(c);
  size_t rank = 0;  // an empty part may have just one axis
  for (const TensorId part : parts) rank = std::max(rank, c.builder().shape(part).size());
  return compose::concat(c.builder(), parts, c.axis("dim", rank, 0));
}

Results stack_parts(Call& c) {
  const std::vector<TensorId> parts = parts_to_join(c);
  return stack(c.builder(), parts, c.axis("dim", c.builder().shape(parts[0]).size() + 1, 0));
}

// hstack and vstack, which first give their parts enough axes.
Convert join_along(int axis, size_t least_rank) {
  return [=](Call& c) {
    Builder& b = c.builder();
    std::vector<TensorId> parts = parts_to_join(c);
    for (TensorId& part : parts) {
      while (b.shape(part).size() < least_rank) part = unsqueeze(b, part, 0);
    }
    return compose::concat(b, parts, b.shape(parts[0]).size() == 1 ? 0 : axis);
  };
}

Results flip(Call& c) {
  Builder& b = c.builder();
  TensorId x = c.self();
  for (const int axis : c.axes("dims", b.shape(x).size())) {
    if (b.shape(x).empty()) break;
    x = compose::slice(b, x, axis, extent_of(b, x, axis) - 1, extent_of(b, x, axis), -1);
  }
  return x;
}

Results roll(Call& c) {
  Builder& b = c.builder();
  TensorId x = c.self();
  const Shape shape = b.shape(x);
  const Integers shifts = c.integers("shifts");
  std::vector<int> axes = c.axes("dims", shape.size());
  if (axes.empty()) {
    x = flatten(b, x);
    axes = {0};
  }
  if (shifts.size() != axes.size()) c.refuse("shifts", "it should be as long as dims");
  for (size_t i = 0; i < axes.size() && element_count(shape) > 0; ++i) {
    const int64_t extent = extent_of(b, x, axes[i]);
    const int64_t tail = (shifts[i] % extent + extent) % extent;
    x = compose::concat(b,
                        {compose::slice(b, x, axes[i], extent - tail, tail),
                         compose::slice(b, x, axes[i], 0, extent - tail)},
                        axes[i]);
  }
  return b.reshape(x, shape);
}

Results repeat_interleave(Call& c) {
  Builder& b = c.builder();
  if (c.is_tensor("repeats")) c.refuse("repeats", "give one Python integer");
  c.accept({"output_size"});
  const TensorId x = c.has("dim") ? c.self() : flatten(b, c.self());
  const int axis = c.axis("dim", b.shape(x).size(), 0) + 1;
  const TensorId spread = unsqueeze(b, x, axis);
  Shape shape = b.shape(spread);
  shape[axis] = c.integer("repeats");
  return b.reshape(compose::expand(b, spread, shape), c.result_shape());
}

// The last three axes, with all before them as one.
std::array<int64_t, 4> image_extents(const Shape& shape) {
  if (shape.size() < 3) user_error("its input {} should have at least 3 axes", to_string(shape));
  const auto image = std::span(shape).last(3);
  return {element_count(std::span(shape).first(shape.size() - 3)), image[0], image[1], image[2]};
}

int64_t positive_factor(Call& c, std::string_view name) {
  const int64_t factor = c.integer(name);
  if (factor < 1 || factor > kMaxElements) c.refuse(name, "it should be positive");
  return factor;
}

Results pixel_shuffle(Call& c) {
  Builder& b = c.builder();
  const int64_t r = positive_factor(c, "upscale_factor");
  const auto [n, channels, height, width] = image_extents(b.shape(c.self()));
  const TensorId x = b.reshape(c.self(), {n, channels / (r * r), r, r, height, width});
  return b.reshape(b.transpose(x, {0, 1, 4, 2, 5, 3}), c.result_shape());
}

Results pixel_unshuffle(Call& c) {
  Builder& b = c.builder();
  const int64_t r = positive_factor(c, "downscale_factor");
  const auto [n, channels, height, width] = image_extents(b.shape(c.self()));
  const TensorId x = b.reshape(c.self(), {n, channels, height / r, r, width / r, r});
  return b.reshape(b.transpose(x, {0, 1, 3, 5, 2, 4}), c.result_shape());
}

Results channel_shuffle(Call& c) {
  Builder& b = c.builder();
  const TensorId x = c.self();
  const int64_t groups = positive_factor(c, "groups");
  const int64_t channels = extent_of(b, x, 1);
  Shape grouped = b.shape(x);
  grouped[1] = channels / groups;
  grouped.insert(grouped.begin() + 1, groups);
  return b.reshape(swap_axes(b, b.reshape(x, grouped), 1, 2), b.shape(x));
}

// The amounts come in pairs, last axis first.
TensorId padded(Call& c, std::string_view amounts_name, Pad::Mode mode) {
  const TensorId x = c.self();
  const size_t rank = c.builder().shape(x).size();
  const Integers amounts = c.integers(amounts_name);
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * rank) {
    c.refuse(amounts_name, "it should hold at most a pair for each axis");
  }
  Pad op;
  op.mode = mode;
  op.value = c.element("value", 0);
  op.before.resize(rank);
  op.after.resize(rank);
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    op.before[rank - 1 - pair] = amounts[2 * pair];
    op.after[rank - 1 - pair] = amounts[2 * pair + 1];
  }
  return compose::pad(c.builder(), x, op);
}

Results pad_by_mode(Call& c) {
  static const std::map<std::string, Pad::Mode> kModes{{"constant", Pad::Mode::Constant},
                                                       {"reflect", Pad::Mode::Reflect},
                                                       {"replicate", Pad::Mode::Replicate},
                                                       {"circular", Pad::Mode::Circular}};
  const auto mode = kModes.find(c.text("mode", "constant"));
  if (mode == kModes.end()) c.refuse("mode", "use constant, reflect, replicate or circular");
  return padded(c, "pad", mode->second);
}

Convert triangle(bool upper) {
  return [upper](Call& c) {
    Builder& b = c.builder();
    const TensorId x = c.self();
    const TensorId rows = unsqueeze(b, counting(b, extent_of(b, x, -2)), 1);
    const TensorId above = binary(b, Binary::Kind::Sub, counting(b, extent_of(b, x, -1)), rows);
    const TensorId kept = compare(b, upper ? Compare::Kind::GreaterEqual : Compare::Kind::LessEqual,
                                  above, filled(b, DType::Int32, {}, c.number("diagonal", 0)));
    return where(b, kept, x, filled(b, kind_of(b, x), {}, 0));
  };
}

Results broadcast_tensors(Call& c) {
  std::vector<TensorId> parts = c.tensors("tensors");
  for (TensorId& part : parts) part = compose::expand(c.builder(), part, c.result_shape());
  return Results::views_of_items(parts);
}

Results meshgrid(Call& c) {
  Builder& b = c.builder();
  std::vector<TensorId> grids = c.tensors("tensors");
  const bool swapped = c.text("indexing", "ij") == "xy" && grids.size() > 1;
  for (size_t i = 0; i < grids.size(); ++i) {
    Shape line(grids.size(), 1);
    line[swapped && i < 2 ? 1 - i : i] = b.type(grids[i]).elements();
    grids[i] = compose::expand(b, b.reshape(grids[i], line), c.result_shape());
  }
  return Results::views_of_items(grids);
}

}  // namespace

Converters movement_converters() {
  return {
      {"broadcast_tensors", broadcast_tensors},
      {"cat concat concatenate", concatenate},
      {"channel_shuffle native_channel_shuffle", channel_shuffle},
      {"flip", flip},
      {"hstack", join_along(1, 1)},
      {"meshgrid", meshgrid},
      {"pad constant_pad_nd", pad_by_mode},
      {"pixel_shuffle", pixel_shuffle},
      {"pixel_unshuffle", pixel_unshuffle},
      {"reflection_pad1d reflection_pad2d reflection_pad3d",
       [](Call& c) { return padded(c, "padding", Pad::Mode::Reflect); }},
      {"repeat",
       [](Call& c) { return compose::tile(c.builder(), c.self(), c.integers("repeats")); }},
      {"repeat_interleave", repeat_interleave},
      {"replication_pad1d replication_pad2d replication_pad3d",
       [](Call& c) { return padded(c, "padding", Pad::Mode::Replicate); }},
      {"roll", roll},
      {"stack", stack_parts},
      {"tile", [](Call& c) { return compose::tile(c.builder(), c.self(), c.integers("dims")); }},
      {"tril", triangle(false)},
      {"triu", triangle(true)},
      {"vstack", join_along(0, 2)},
  };
}

}  // namespace thimble::pt2
