#pragma once

// NumPy's .npy and .npz files, with any numeric type, byte order and memory order.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/data/stored_array.h"
#include "compiler/ir/port.h"

namespace thimble {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// The array of a .npy file, or those of a .npz file in their order.
std::vector<StoredArray> open_arrays(const std::filesystem::path& path);

struct NamedArray {
  std::string name;
  Array array;
};

// As open_arrays, read whole. Floats become Float32; an unsigned type becomes the next wider signed
// one.
std::vector<NamedArray> read_arrays(const std::filesystem::path& path);

void write_npy(const std::filesystem::path& path, const Array& array);
void write_npz(const std::filesystem::path& path, const std::vector<NamedArray>& arrays);
// Writes `prefix`0, `prefix`1 and so on, each with the sample as a new first axis.
void write_samples(const std::filesystem::path& path, const std::string& prefix,
                   const std::vector<Sample>& samples);

}  // namespace thimble
