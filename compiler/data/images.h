#pragma once

#include <filesystem>
#include <vector>

#include "compiler/data/dataset.h"
#include "compiler/data/stored_array.h"

namespace thimble {

// By its extension: PNG or JPEG.
bool is_image(const std::filesystem::path& path);

// One image, or all in and below a folder in the order of their paths, as the model's one input.
// Each is decoded when it is read, and must be read whole.
StoredArray open_images(const std::filesystem::path& path, const std::vector<Buffer>& inputs,
                        const DataOptions& options);

}  // namespace thimble
