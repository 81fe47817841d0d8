#include "compiler/ops/suppress.h"

#include <array>
#include <cmath>

#include "compiler/ops/support/movement.h"
#include "compiler/ops/support/numbers.h"

namespace thimble {
namespace {

struct Detection {
  int32_t box = 0;
  int32_t label = 0;
  double score = 0;
};

// In the units of the tensors' elements. A double holds each product of codes exactly.
struct SuppressionRule {
  double most_overlap = 0;
  double least_score = 0;
  double group_distance = 0;
};

class Suppressor {
 public:
  Suppressor(const Suppress& op, const SuppressionRule& rule, Inputs inputs)
      : op_(op),
        rule_(rule),
        corners_(stored_numbers(inputs[0])),
        scores_(stored_numbers(inputs[1])),
        classes_(inputs[1].shape()[1]),
        boxes_(std::clamp<int64_t>(inputs[2].integers()[0], 0, inputs[0].shape()[0])),
        groups_(inputs.size() > 3 ? inputs[3].integers() : std::vector<int64_t>(boxes_)) {
    for (int64_t i = 0; op.any_corners && i < 4 * boxes_; ++i) {
      if (i % 4 < 2 && corners_[i] > corners_[i + 2]) std::swap(corners_[i], corners_[i + 2]);
    }
  }

  void write(Outputs outputs) const {
    std::vector<Detection> all;
    for (int32_t label = 0; label < classes_; ++label)
      std::ranges::copy(survivors(label), std::back_inserter(all));
    if (!op_.by_class) std::ranges::stable_sort(all, std::greater(), &Detection::score);
    all.resize(std::min<int64_t>(std::ssize(all), op_.capacity));
    for (size_t i = 0; i < all.size(); ++i) {
      outputs[0].mutable_values<int32_t>()[i] = all[i].box;
      outputs[1].mutable_values<int32_t>()[i] = all[i].label;
    }
    outputs[2].mutable_values<int32_t>()[0] = static_cast<int32_t>(all.size());
  }

 private:
  bool overlaps(int64_t first, int64_t second) const {
    const double* const a = &corners_[4 * first];
    const double* const b = &corners_[4 * second];
    const auto groups_apart = static_cast<double>(groups_[second] - groups_[first]);
    const double moved = groups_apart == 0 ? 0 : groups_apart * rule_.group_distance;
    double shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      shared *= std::max(
          std::min(a[axis + 2], b[axis + 2] + moved) - std::max(a[axis], b[axis] + moved), 0.0);
    }
    const double areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
    return shared > 0 && shared > rule_.most_overlap * (areas - shared);
  }

  std::vector<Detection> survivors(int32_t label) const {
    std::vector<Detection> candidates;
    for (int32_t box = 0; box < boxes_; ++box) {
      const double score = scores_[box * classes_ + label];
      if (score >= rule_.least_score) candidates.push_back({box, label, score});
    }
    std::ranges::stable_sort(candidates, std::greater(), &Detection::score);
    std::vector<Detection> kept;
    for (const Detection& candidate : candidates) {
      if (std::ssize(kept) == std::min(op_.most_per_class, op_.capacity)) break;
      const auto hides = [&](const Detection& other) { return overlaps(other.box, candidate.box); };
      if (std::ranges::none_of(kept, hides)) kept.push_back(candidate);
    }
    return kept;
  }

  const Suppress& op_;
  SuppressionRule rule_;
  std::vector<double> corners_;
  std::vector<double> scores_;
  int64_t classes_;
  int64_t boxes_;
  std::vector<int64_t> groups_;
};

}  // namespace

Suppress::Limits Suppress::limits(const TensorType& boxes, const TensorType& scores) const {
  // The least code that a dequantized score, rounded to a float, reaches the threshold with.
  auto code = static_cast<int32_t>(lowest_value(scores.dtype));
  while (code <= highest_value(scores.dtype) &&
         scores.scale() * static_cast<float>(code - scores.zero_point()) < least_score)
    ++code;
  const float distance = std::min<float>(group_distance / boxes.scale(), kApart);
  return {static_cast<int32_t>(std::lround(std::ldexp(most_overlap, kOverlapBits))), code,
          static_cast<int32_t>(std::lround(distance))};
}

std::string Suppress::attributes() const {
  return fmt::format("overlap<={} score>={} capacity={} per_class={} group_distance={}{}{}",
                     most_overlap, least_score, capacity, most_per_class, group_distance,
                     by_class ? " by_class" : "", any_corners ? " any_corners" : "");
}

std::vector<TensorType> Suppress::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 3 || inputs.size() == 4);
  const Shape& scores = inputs[1].shape;
  if (!inputs[0].is_real() || !inputs[1].is_real() || scores.size() != 2 ||
      inputs[1].elements() == 0 || inputs[0].shape != Shape{scores[0], 4}) {
    user_error("its boxes {} do not fit its scores {}", to_string(inputs[0]), to_string(inputs[1]));
  }
  for (const TensorType& type : inputs.subspan(2)) movement::check_indices(type);
  THIMBLE_ASSERT(inputs[2].elements() == 1);
  THIMBLE_ASSERT(inputs.size() == 3 || inputs[3].elements() == scores[0]);
  if (!(most_overlap >= 0 && most_overlap <= 1))
    user_error("its IoU threshold is {}, and should be from 0 to 1", most_overlap);
  if (std::isnan(least_score)) user_error("its score threshold is NaN");
  if (capacity < 1 || most_per_class < 1)
    user_error("it may keep {} boxes; let it keep one or more", std::min(capacity, most_per_class));
  check_limits({capacity});
  return {{DType::Int32, {capacity}}, {DType::Int32, {capacity}}, {DType::Int32, {1}}};
}

void Suppress::evaluate_float(Inputs inputs, Outputs outputs) const {
  Suppressor(*this, {most_overlap, least_score, group_distance}, inputs).write(outputs);
}

void Suppress::evaluate_integer(Inputs inputs, Outputs outputs) const {
  const Limits codes = limits(inputs[0].type(), inputs[1].type());
  const SuppressionRule rule{std::ldexp(codes.most_overlap, -kOverlapBits),
                             static_cast<double>(codes.least_score),
                             static_cast<double>(codes.group_distance)};
  Suppressor(*this, rule, inputs).write(outputs);
}

}  // namespace thimble
