// Operators whose result shares its input's memory in PyTorch, and the functional forms of a write
// through one.

#include <algorithm>
#include <unordered_map>

#include "compiler/import/pt2/converters.h"
#include "compiler/import/support/shaping.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/support/budget.h"

namespace thimble::pt2 {
namespace {

using TakeView = TensorId (*)(Call&, TensorId);

Convert of_self(TakeView view) {
  return [view](Call& c) { return view(c, c.self()); };
}

// `self`, with `src` written through a view of it.
Convert scatter_through(TakeView view) {
  return [view](Call& c) {
    Builder& b = c.builder();
    const TensorId x = c.self();
    const Array offsets = b.value(view(c, offsets_of(b, x))).value();
    return overwrite(b, x, offsets, c.operand("src", kind_of(b, x)));
  };
}

// The new shape by PyTorch's rules, for the operators that reshape_as_recorded() serves. One extent
// may be -1.
Shape shape_by_arguments(Call& c) {
  const std::string_view name = operator_name(c.node().target);
  const TensorId x = c.self();
  Shape shape = c.builder().shape(x);
  if (name.starts_with("unsqueeze")) {
    shape.insert(shape.begin() + c.axis("dim", shape.size() + 1), 1);
  } else if (name.starts_with("squeeze")) {
    const std::vector<int> axes =
        c.has("dim") ? c.axes("dim", shape.size()) : identity_permutation(shape.size());
    for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
      if (shape[axis] == 1 && std::ranges::count(axes, axis) != 0)
        shape.erase(shape.begin() + axis);
    }
  } else if (name == "flatten" && !shape.empty()) {
    const int first = c.axis("start_dim", shape.size(), 0);
    const int last = std::max(first, c.axis("end_dim", shape.size(), -1));
    shape.erase(shape.begin() + first, shape.begin() + last);
    shape[first] = -1;
  } else if (c.has("size") || c.has("shape")) {
    shape = c.integers(c.has("size") ? "size" : "shape");
  } else {
    return c.result_shape();
  }
  return shape;
}

// The record is to be preferred: under it, squeeze() keeps a dynamic batch that is now 1.
Results reshape_as_recorded(Call& c) {
  c.accept({"size", "sizes", "shape", "other", "dim", "start_dim", "end_dim"});
  const TensorId x = c.self();
  return source::reshape(c.builder(), x,
                         c.shapes_recorded_rightly() ? c.result_shape() : shape_by_arguments(c));
}

Results expand_as_recorded(Call& c) {
  c.accept({"size", "other", "implicit"});
  return compose::expand(c.builder(), c.self(), c.result_shape());
}

Results dropout(Call& c) {
  const double probability = c.number("p");
  if (c.flag("train", true) && probability != 0) throw TrainingMode("train=True");
  return c.self();
}

Results convert_type(Call& c) {
  c.accept({"dtype", "other", "copy"});
  if (c.meta("self").type == c.result_meta().type) return c.self();
  return c.converted("self");
}

size_t rank_of(Call& c, TensorId x) { return c.builder().shape(x).size(); }

Convert swap_of(std::string_view first, std::string_view second) {
  return [=](Call& c) {
    const TensorId x = c.self();
    const int a = c.axis(first, rank_of(c, x));
    const int b = c.axis(second, rank_of(c, x));
    return a == b ? x : swap_axes(c.builder(), x, a, b);
  };
}

TensorId reverse_axes(Call& c, TensorId x) {
  Permutation order = identity_permutation(rank_of(c, x));
  std::ranges::reverse(order);
  return c.builder().transpose(x, order);
}

TensorId permute(Call& c, TensorId x) {
  const Permutation order = c.axes("dims", rank_of(c, x));
  permuted(c.builder().shape(x), order);  // refuses what is no permutation
  return c.builder().transpose(x, order);
}

TensorId move_axes(Call& c, TensorId x) {
  const size_t rank = rank_of(c, x);
  const std::vector<int> from = c.axes("source", rank);
  const std::vector<int> to = c.axes("destination", rank);
  if (from.size() != to.size()) c.refuse("destination", "it should be as long as the source");
  if (rank == 0) return x;
  Permutation order(rank, -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (const int axis : identity_permutation(rank)) {
    const auto free = std::ranges::find(order, -1);
    if (free != order.end() && std::ranges::count(from, axis) == 0) *free = axis;
  }
  permuted(c.builder().shape(x), order);  // refuses repeated axes
  return c.builder().transpose(x, order);
}

TensorId slice_view(Call& c, TensorId x) {
  const int64_t step = c.integer("step", 1);
  if (step < 1) c.refuse("step", "it should be positive");
  return source::slice(c.builder(), x, c.axis("dim", rank_of(c, x), 0), c.integer("start", 0),
                       c.integer("end", kMaxElements), step);
}

TensorId narrow_view(Call& c, TensorId x) {
  const int axis = c.axis("dim", rank_of(c, x));
  const int64_t start = c.integer("start");
  const int64_t first = start < 0 ? start + extent_of(c.builder(), x, axis) : start;
  return compose::slice(c.builder(), x, axis, first, c.integer("length"));
}

TensorId select_view(Call& c, TensorId x) {
  return select(c.builder(), x, c.axis("dim", rank_of(c, x)), c.integer("index"));
}

Results split_as_recorded(Call& c) {
  c.accept({"split_size", "split_sizes", "chunks", "sections"});
  const TensorId x = c.self();
  const int axis = c.axis("dim", rank_of(c, x), 0);
  std::vector<TensorId> parts;
  int64_t start = 0;
  for (size_t i = 0; i < c.node().results.size(); ++i) {
    const Shape shape = c.result_shape(i);
    const int64_t count = shape[normalize_axis(axis, shape.size())];
    parts.push_back(compose::slice(c.builder(), x, axis, start, count));
    start += count;
  }
  return parts;
}

Results tensor_split(Call& c) {
  if (!c.has("indices")) return split_as_recorded(c);
  const TensorId x = c.self();
  const int axis = c.axis("dim", rank_of(c, x), 0);
  Integers ends = c.integers("indices");
  ends.push_back(kMaxElements);
  std::vector<TensorId> parts;
  for (size_t i = 0; i < ends.size(); ++i) {
    parts.push_back(source::slice(c.builder(), x, axis, i == 0 ? 0 : ends[i - 1], ends[i], 1));
  }
  return parts;
}

Results unbind(Call& c) {
  const TensorId x = c.self();
  const int axis = c.axis("dim", rank_of(c, x), 0);
  std::vector<TensorId> parts;
  for (int64_t i = 0; i < std::ssize(c.node().results); ++i) {
    parts.push_back(select(c.builder(), x, axis, i));
  }
  return parts;
}

TensorId unfold_view(Call& c, TensorId x) {
  const Shape shape = c.builder().shape(x);
  const int axis = normalize_axis(c.integer("dimension"), shape.size());
  c.accept({"size"});
  StridedCopy op;
  op.shape = c.result_shape();
  op.strides = contiguous_strides(shape);
  op.strides.push_back(op.strides[axis]);
  op.strides[axis] *= std::min(c.integer("step"), shape[axis]);
  return c.builder().add(op, {x});
}

TensorId diagonal_view(Call& c, TensorId x) {
  const Shape shape = c.builder().shape(x);
  const Integers strides = contiguous_strides(shape);
  const int rows = normalize_axis(c.integer("dim1", 0), shape.size());
  const int columns = normalize_axis(c.integer("dim2", 1), shape.size());
  const int64_t right = std::max<int64_t>(c.integer("offset", 0), 0);
  const int64_t down = right - c.integer("offset", 0);
  StridedCopy op;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis == rows || axis == columns) continue;
    op.shape.push_back(shape[axis]);
    op.strides.push_back(strides[axis]);
  }
  op.shape.push_back(std::max<int64_t>(std::min(shape[rows] - down, shape[columns] - right), 0));
  op.strides.push_back(strides[rows] + strides[columns]);
  op.start = down * strides[rows] + right * strides[columns];
  return c.builder().add(op, {x});
}

// The one operator that addresses PyTorch's memory, where x may lie in any order.
TensorId strided_view(Call& c, TensorId x) {
  const auto addresses = [&](const Shape& shape, const Integers& strides, int64_t start) {
    check_computed_size(shape);
    const auto modest = [](int64_t n) { return n >= 0 && n <= kMaxElements; };
    if (strides.size() != shape.size() || !std::ranges::all_of(strides, modest) || !modest(start)) {
      c.refuse("stride", "it does not fit the tensor");
    }
    return strided_offsets(shape, strides, start);
  };
  const TensorMeta& meta = c.meta("self");
  const int64_t own_start = c.symbols().evaluate(meta.offset);
  std::unordered_map<int64_t, int64_t> element_at;
  int64_t element = 0;
  for (const int64_t address :
       addresses(c.builder().shape(x), c.symbols().evaluate(meta.strides), own_start)) {
    element_at.emplace(address, element++);
  }
  const Shape shape = c.integers("size");
  Integers offsets = addresses(shape, c.integers("stride"), c.integer("storage_offset", own_start));
  for (int64_t& offset : offsets) {
    const auto found = element_at.find(offset);
    if (found == element_at.end()) c.refuse("stride", "it reaches memory outside its input");
    offset = found->second;
  }
  return take(c.builder(), x, Array::from_integers({DType::Int32, shape}, offsets));
}

}  // namespace

Converters view_converters() {
  using enum Aliasing;
  const Convert identity = [](Call& c) { return c.self(); };
  return {
      {"alias detach lift_fresh positive resolve_conj resolve_neg", identity, Always},
      {"alpha_dropout dropout feature_alpha_dropout feature_dropout", dropout, Always},
      {"as_strided", of_self(strided_view), Always},
      {"chunk split split_with_sizes unsafe_chunk unsafe_split", split_as_recorded, Always},
      {"diagonal", of_self(diagonal_view), Always},
      {"expand expand_as broadcast_to", expand_as_recorded, Always},
      {"mT", [](Call& c) { return swap_axes(c.builder(), c.self(), -1, -2); }, Always},
      {"movedim moveaxis", of_self(move_axes), Always},
      {"narrow", of_self(narrow_view), Always},
      {"permute", of_self(permute), Always},
      {"select", of_self(select_view), Always},
      {"slice", of_self(slice_view), Always},
      {"swapaxes", swap_of("axis0", "axis1"), Always},
      {"t numpy_T", of_self(reverse_axes), Always},
      {"tensor_split", tensor_split, Always},
      {"transpose swapdims", swap_of("dim0", "dim1"), Always},
      {"unbind", unbind, Always},
      {"unfold", of_self(unfold_view), Always},
      {"view view_as _unsafe_view squeeze unsqueeze unflatten", reshape_as_recorded, Always},

      {"contiguous", identity, IfPossible},
      {"reshape reshape_as flatten ravel", reshape_as_recorded, IfPossible},
      {"to type_as", convert_type, IfPossible},

      {"_to_copy", convert_type},
      {"clone", identity},
      {"native_dropout", dropout},

      {"as_strided_scatter", scatter_through(strided_view)},
      {"diagonal_scatter", scatter_through(diagonal_view)},
      {"select_scatter", scatter_through(select_view)},
      {"slice_scatter", scatter_through(slice_view)},
  };
}

}  // namespace thimble::pt2
