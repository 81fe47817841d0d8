// Convolutions, linear layers and matrix products, with weights that are packed once. An image is
// centred and padded once too, so that a window is a few segments of it and is never copied.

#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/host/offers.h"
#include "compiler/ops/host/vectors.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/support/weighted.h"

namespace thimble::host {
namespace {

// As many products of a 16-bit code and a weight fit 32 bits.
constexpr int64_t kMostWideProducts = 510;
// Their sums stay in the cache.
constexpr int64_t kRowsAtOnce = 64;

// Loops may read a vector past the end of the codes, and multiply it by zero or drop it.
std::vector<int16_t> room_for(int64_t codes) { return std::vector<int16_t>(codes + kVectorLanes); }

void centre_codes(const Array& x, int64_t first, int64_t count, int16_t* output) {
  if (x.dtype() == DType::Int16) {
    std::copy_n(&x.values<int16_t>()[first], count, output);
  } else {
    centre(&x.values<int8_t>()[first], count, x.type().zero_point(), output);
  }
}

// Where a stretch of each column's weights meets a row: `count` codes from `offset` on.
struct Reach {
  int64_t offset, count;
};

// Columns of weights, in blocks whose sums cannot overflow if they are to be widened.
class PackedColumns {
 public:
  // weight(column, k) counts k through the reaches.
  template <typename Weight>
  PackedColumns(int64_t columns, std::span<const Reach> reaches, bool wide, const Weight& weight)
      : panels_(ceil_div(columns, kVectorLanes)) {
    const int64_t most = wide ? kMostWideProducts : INT64_MAX - 1;
    int64_t room = 0;
    for (const Reach& reach : reaches) panel_size_ += round_up(reach.count, 2) * kVectorLanes;
    weights_.resize(panels_ * panel_size_);
    int64_t k = 0;
    int64_t place = 0;
    for (const auto [offset, count] : reaches) {
      for (int64_t done = 0; done < count;) {
        if (room == 0) blocks_.push_back({place * kVectorLanes + done * kVectorLanes});
        if (room == 0) room = most;
        const int64_t taken = std::min(round_up(count - done, 2), room);
        blocks_.back().segments.push_back({offset + done, taken / 2});
        room -= taken;
        done += taken;
      }
      for (int64_t column = 0; column < columns; ++column) {
        int16_t* to = &weights_[column / kVectorLanes * panel_size_ + place * kVectorLanes +
                                column % kVectorLanes * 2];
        for (int64_t i = 0; i < count; ++i)
          to[i / 2 * 2 * kVectorLanes + i % 2] = weight(column, k + i);
      }
      k += count;
      place += round_up(count, 2);
    }
  }

  size_t blocks() const { return blocks_.size(); }
  void sum(size_t block, std::span<const int16_t* const> rows, int32_t* sums,
           int64_t stride) const {
    sum_products(rows, blocks_[block].segments, &weights_[blocks_[block].start], panels_,
                 panel_size_, sums, stride);
  }

 private:
  struct Block {
    int64_t start = 0;  // in a panel
    std::vector<Segment> segments;
  };

  int64_t panels_;
  int64_t panel_size_ = 0;
  std::vector<int16_t> weights_;
  std::vector<Block> blocks_;
};

// From rows of centred codes to the rows of an output.
class RowFinisher {
 public:
  RowFinisher(TensorType output, const Clamp& clamp, std::vector<int64_t> biases,
              std::vector<Multiplier> multipliers)
      : output_(std::move(output)),
        clamp_(clamp.codes(output_)),
        biases_(std::move(biases)),
        multipliers_(std::move(multipliers)) {
    for (size_t c = 0; c < biases_.size(); ++c) {
      words_[0].push_back(static_cast<int32_t>(biases_[c]));
      words_[1].push_back(multipliers_[c].mantissa);
      words_[2].push_back(multipliers_[c].exponent);
    }
    for (std::vector<int32_t>& words : words_) words.resize(round_up(channels_, kVectorLanes));
  }

  const TensorType& output() const { return output_; }
  bool is_wide() const { return output_.dtype == DType::Int16; }

  // sum(block, rows, sums) gives the sums of a block of the weights, `stride` to a row.
  template <typename Sum>
  void write(std::span<const int16_t* const> rows, size_t blocks, int64_t stride, const Sum& sum,
             Array& result, int64_t first_row = 0) const {
    std::vector<int32_t> sums(std::min<int64_t>(kRowsAtOnce, std::ssize(rows)) * stride);
    std::vector<int64_t> totals;
    for (int64_t first = 0; first < std::ssize(rows); first += kRowsAtOnce) {
      const auto some = rows.subspan(first, std::min(kRowsAtOnce, std::ssize(rows) - first));
      const int64_t at = (first_row + first) * channels_;
      if (!is_wide()) {
        sum(0, some, sums.data());
        requantize(sums.data(), std::ssize(some), stride, channels_,
                   {words_[0].data(), words_[1].data(), words_[2].data(), output_.zero_point(),
                    clamp_.lowest, clamp_.highest},
                   &result.mutable_values<int8_t>()[at]);
        continue;
      }
      totals.assign(sums.size(), 0);
      for (size_t block = 0; block < blocks; ++block) {
        sum(block, some, sums.data());
        std::ranges::transform(totals, sums, totals.begin(), std::plus());
      }
      finish_wide(totals.data(), std::ssize(some), stride, &result.mutable_values<int16_t>()[at]);
    }
  }

 private:
  void finish_wide(const int64_t* totals, int64_t rows, int64_t stride, int16_t* codes) const {
    const int64_t zero_point = output_.zero_point();
    for (; rows > 0; --rows, totals += stride) {
      for (int64_t c = 0; c < channels_; ++c) {
        *codes++ = static_cast<int16_t>(
            std::clamp<int64_t>(multipliers_[c].apply_wide(totals[c] + biases_[c]) + zero_point,
                                clamp_.lowest, clamp_.highest));
      }
    }
  }

  TensorType output_;
  CodeRange clamp_;
  std::vector<int64_t> biases_;
  std::vector<Multiplier> multipliers_;
  int64_t channels_ = std::ssize(biases_);
  std::array<std::vector<int32_t>, 3> words_;  // of a Requantization
};

bool is_plain_weighted(const Graph& graph, const Node& node) {
  const TensorType& weights = graph[node.inputs[1]].type;
  return weighted::has_constants(graph, node) && is_codes(graph[node.inputs[0]].type) &&
         is_codes(graph[node.output()].type) && weights.is_quantized() &&
         weighted::suits_kernels(weights);
}

RowFinisher weighted_finisher(const Graph& graph, const Node& node, const Clamp& clamp) {
  const TensorType& output = graph[node.output()].type;
  return {output, clamp, graph[node.inputs[2]].constant.value().integers(),
          weighted::multipliers(graph[node.inputs[0]].type, graph[node.inputs[1]].type, output)};
}

// Of `count` rows, each `depth` codes after the last.
std::vector<const int16_t*> rows_from(const int16_t* first, int64_t count, int64_t depth) {
  std::vector<const int16_t*> rows(count);
  for (int64_t i = 0; i < count; ++i) rows[i] = first + i * depth;
  return rows;
}

void multiply_rows(std::span<const int16_t* const> rows, const PackedColumns& columns,
                   const RowFinisher& finisher, Array& result, int64_t first_row = 0) {
  const int64_t stride = round_up(result.shape().back(), kVectorLanes);
  const auto sum = [&](size_t block, auto some, int32_t* sums) {
    columns.sum(block, some, sums, stride);
  };
  finisher.write(rows, columns.blocks(), stride, sum, result, first_row);
}

class HostConvolution {
 public:
  HostConvolution(const Graph& graph, const Node& node)
      : op_(*node.as<Conv2d>()),
        in_(graph[node.inputs[0]].type.shape),
        finisher_(weighted_finisher(graph, node, op_.clamp)) {
    const Window& window = op_.window;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      taps_.push_back((tap / window.x.size * window.y.dilation * width_ +
                       tap % window.x.size * window.x.dilation) *
                      in_[3]);
    }
    const std::span weights = graph[node.inputs[1]].constant.value().values<int8_t>();
    const bool depthwise = op_.groups == in_[3] && op_.groups == channels_ && op_.groups > 1;
    depthwise&& window.taps() <= kMostWideProducts ? pack_by_tap(weights) : pack_groups(weights);
  }

  std::vector<Array> operator()(Inputs inputs) const {
    const Window& window = op_.window;
    const Shape& out = finisher_.output().shape;
    std::vector<int16_t> image = room_for(in_[0] * height_ * width_ * in_[3]);
    const auto pixel = [&](int64_t batch, int64_t y, int64_t x) {
      return &image[((batch * height_ + y) * width_ + x) * in_[3]];
    };
    for (int64_t row = 0; row < in_[0] * in_[1]; ++row) {
      centre_codes(inputs[0], row * in_[2] * in_[3], in_[2] * in_[3],
                   pixel(row / in_[1], row % in_[1] + window.y.pad_before, window.x.pad_before));
    }
    std::vector<const int16_t*> corners;
    corners.reserve(out[0] * out[1] * out[2]);
    for (int64_t row = 0; row < out[0] * out[1]; ++row) {
      const int16_t* first = pixel(row / out[1], row % out[1] * window.y.stride, 0);
      for (int64_t x = 0; x < out[2]; ++x) corners.push_back(first + x * window.x.stride * in_[3]);
    }
    // A group's last panel spills into the next group, which then writes over it.
    const int64_t stride =
        round_up(channels_, kVectorLanes) + (groups_.size() > 1 ? kVectorLanes : 0);
    const auto sum = [&](size_t block, auto some, int32_t* sums) {
      if (groups_.empty()) sum_by_channel(some, taps_, by_tap_.data(), stride, sums);
      for (int64_t group = 0; group < std::ssize(groups_); ++group)
        groups_[group].sum(block, some, sums + group * (channels_ / op_.groups), stride);
    };
    std::vector result{Array(finisher_.output())};
    finisher_.write(corners, groups_.empty() ? 1 : groups_[0].blocks(), stride, sum, result[0]);
    return result;
  }

 private:
  void pack_by_tap(std::span<const int8_t> weights) {
    const int64_t stride = round_up(channels_, kVectorLanes);
    const int64_t taps = std::ssize(taps_);
    by_tap_.resize(taps * stride);
    for (int64_t i = 0; i < std::ssize(weights); ++i)
      by_tap_[i % taps * stride + i / taps] = weights[i];
  }

  void pack_groups(std::span<const int8_t> weights) {
    const int64_t inputs = in_[3] / op_.groups;
    const int64_t columns = channels_ / op_.groups;
    const int64_t depth = std::ssize(taps_) * inputs;
    for (int64_t group = 0; group < op_.groups; ++group) {
      std::vector<Reach> reaches;
      for (const int64_t tap : taps_) {
        const int64_t offset = tap + group * inputs;
        if (reaches.empty() || reaches.back().offset + reaches.back().count != offset)
          reaches.push_back({offset, 0});
        reaches.back().count += inputs;
      }
      groups_.emplace_back(columns, reaches, finisher_.is_wide(), [&](int64_t column, int64_t k) {
        return weights[(group * columns + column) * depth + k];
      });
    }
  }

  const Conv2d& op_;
  Shape in_;
  RowFinisher finisher_;
  int64_t channels_ = finisher_.output().shape[3];
  int64_t height_ = op_.window.y.pad_before + in_[1] + op_.window.y.pad_after;
  int64_t width_ = op_.window.x.pad_before + in_[2] + op_.window.x.pad_after;
  std::vector<int64_t> taps_;  // from a window's corner
  std::vector<PackedColumns> groups_;
  std::vector<int16_t> by_tap_;  // of a depthwise layer
};

}  // namespace

Offer convolution_offer(const Graph& graph, const Node& node) {
  // Padding must not dwarf the image.
  const auto is_modest = [&](const WindowAxis& axis, int index) {
    return axis.pad_before + axis.pad_after <= 4 * graph[node.inputs[0]].type.shape[index] + 16;
  };
  const Window& window = node.as<Conv2d>()->window;
  if (!is_plain_weighted(graph, node) || !is_modest(window.y, 1) || !is_modest(window.x, 2))
    return {};
  return {[&] { return Shortcut(HostConvolution(graph, node)); }};
}

Offer linear_offer(const Graph& graph, const Node& node) {
  if (!is_plain_weighted(graph, node)) return {};
  return {[&]() -> Shortcut {
    const Array& weights = graph[node.inputs[1]].constant.value();
    const int64_t depth = weights.shape()[1];
    const RowFinisher finisher = weighted_finisher(graph, node, node.as<Linear>()->clamp);
    const std::span codes = weights.values<int8_t>();
    const PackedColumns columns(
        weights.shape()[0], std::array{Reach{0, depth}}, finisher.is_wide(),
        [&](int64_t column, int64_t k) { return codes[column * depth + k]; });
    return [=](Inputs inputs) {
      std::vector<int16_t> x = room_for(inputs[0].size());
      centre_codes(inputs[0], 0, inputs[0].size(), x.data());
      std::vector result{Array(finisher.output())};
      multiply_rows(rows_from(x.data(), inputs[0].size() / depth, depth), columns, finisher,
                    result[0]);
      return result;
    };
  }};
}

Offer batch_matmul_offer(const Graph& graph, const Node& node) {
  const TensorType& a = graph[node.inputs[0]].type;
  const TensorType& b = graph[node.inputs[1]].type;
  const TensorType& output = graph[node.output()].type;
  if (!is_codes(a) || !is_codes(b) || output.dtype != DType::Int8 || b.dtype != DType::Int8)
    return {};
  return {[&]() -> Shortcut {
    const BatchMatmul& op = *node.as<BatchMatmul>();
    const int64_t rows = output.shape[1];
    const int64_t width = output.shape[2];
    const int64_t depth = a.shape[2];
    const RowFinisher finisher(output, op.clamp, std::vector<int64_t>(width),
                               std::vector(width, op.multiplier(a, b, output)));
    return [=, &op](Inputs inputs) {
      std::array sides{room_for(a.elements()), room_for(b.elements())};
      for (size_t i = 0; i < 2; ++i)
        centre_codes(inputs[i], 0, inputs[i].size(), sides.at(i).data());
      const auto [across, down] =
          op.b_transposed ? std::pair(depth, int64_t{1}) : std::pair(int64_t{1}, width);
      std::vector result{Array(output)};
      for (int64_t batch = 0; batch < output.shape[0]; ++batch) {
        const int16_t* right = &sides[1][batch % b.shape[0] * width * depth];
        const PackedColumns columns(
            width, std::array{Reach{0, depth}}, false,
            [=](int64_t column, int64_t k) { return right[column * across + k * down]; });
        multiply_rows(rows_from(&sides[0][batch % a.shape[0] * rows * depth], rows, depth), columns,
                      finisher, result[0], batch * rows);
      }
      return result;
    };
  }};
}

}  // namespace thimble::host
