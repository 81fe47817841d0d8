#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace thimble {

// Every tensor is contiguous in the order of its shape. A scalar has an empty shape.
using Shape = std::vector<int64_t>;

// Axis i of a transposed tensor is axis permutation[i] of the original.
using Permutation = std::vector<int>;

inline constexpr int kMaxRank = 8;
inline constexpr int64_t kMaxElements = int64_t{1} << 26;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

int64_t element_count(std::span<const int64_t> shape);

// Refuses a negative extent, and a rank or size past the limits above.
void check_limits(const Shape& shape);

// In elements.
std::vector<int64_t> contiguous_strides(const Shape& shape);

// NumPy's rule; a mismatch is the user's error.
Shape broadcast_shapes(const Shape& a, const Shape& b);

// The strides that read a tensor of shape `from` as if it were broadcast to `to`.
std::vector<int64_t> broadcast_strides(const Shape& from, const Shape& to);

// The element offset that each position of `shape`, in order, has in a strided view.
std::vector<int64_t> strided_offsets(const Shape& shape, std::span<const int64_t> strides,
                                     int64_t start = 0);

// Resolves a negative axis; one out of range is the user's error.
int normalize_axis(int64_t axis, size_t rank);

Permutation identity_permutation(size_t rank);
Permutation inverse(const Permutation& permutation);
Shape permuted(const Shape& shape, const Permutation& permutation);

// "[1, 28, 28]"
std::string to_string(std::span<const int64_t> shape);

// Tensors are computed, overlapped and streamed in rows: slices along the first axis, or along the
// second when the first is a batch of one. So the rows of [1, H, W, C] are H, and of [1, T, C], T.
int row_axis(const Shape& shape);
int64_t row_count(const Shape& shape);

}  // namespace thimble
