#pragma once

// NumPy's .npy and .npz files, with any numeric type, byte order and memory order.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/port.h"

namespace thimble {

struct NumberType {
  char kind = 'f';  // NumPy's letter: 'f', 'i', 'u' or 'b'
  int bytes = 4;

  std::string name() const;  // "float32"
  bool operator==(const NumberType&) const = default;
};

NumberType number_type(DType dtype);

// Without its axes of extent 1.
Shape squeezed(Shape shape);

// An array that stays where it is and is read in parts, so it may be far larger than an Array.
struct StoredArray {
  std::string name;  // empty if it has none
  NumberType type;
  Shape shape;
  // `count` elements from `first` on, in C order. Safe to call from several threads.
  std::function<std::vector<double>(int64_t first, int64_t count)> read;
};

// The array of a .npy file, or those of a .npz file in their order.
std::vector<StoredArray> open_arrays(const std::filesystem::path& path);

// `bytes` are little-endian, in C order.
StoredArray array_in_memory(std::string name, NumberType type, Shape shape, std::string bytes);

struct NamedArray {
  std::string name;
  Array array;
};

// The same, read whole. Floats become Float32; an unsigned type becomes the next wider signed one.
std::vector<NamedArray> read_arrays(const std::filesystem::path& path);

// `values` as an Array; they must fit the type.
Array array_of(TensorType type, const std::vector<double>& values);

void write_npy(const std::filesystem::path& path, const Array& array);
void write_npz(const std::filesystem::path& path, const std::vector<NamedArray>& arrays);
// Writes `prefix`0, `prefix`1 and so on, each with the sample as a new first axis.
void write_samples(const std::filesystem::path& path, const std::string& prefix,
                   const std::vector<Sample>& samples);

}  // namespace thimble
