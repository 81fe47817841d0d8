#include "compiler/data/images.h"

#include <stb_image.h>
#include <stb_image_resize.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "compiler/data/files.h"

namespace thimble {
namespace {

constexpr int64_t kMaxPixels = int64_t{1} << 26;
constexpr int kRgb = 3;

struct ImageLayout {
  int height;
  int width;
  int channels;
  bool channels_first;
};

ImageLayout image_layout(const Buffer& input) {
  Shape shape = input.source_shape();
  while (shape.size() > 3 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  const auto is_colour_axis = [](int64_t extent) { return extent == 1 || extent == kRgb; };
  const std::vector<int> extents(shape.begin(), shape.end());
  if (shape.size() == 3 && is_colour_axis(shape[0])) {
    return {extents[1], extents[2], extents[0], true};
  }
  if (shape.size() == 3 && is_colour_axis(shape[2])) {
    return {extents[0], extents[1], extents[2], false};
  }
  user_error("input '{}' is {}, which is not one image of 1 or 3 channels; give its data as .npy",
             input.name, to_string(input.source_shape()));
}

std::vector<std::filesystem::path> list_images(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_directory(path, ignored)) return {path};
  std::vector<std::filesystem::path> files;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    // macOS leaves a "._" twin beside each file, and Jupyter a folder of checkpoints.
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (is_image(entry->path())) {
      files.push_back(entry->path());
    }
  }
  if (error) user_error("cannot read {}: {}", path.string(), error.message());
  if (files.empty()) user_error("{} holds no .png, .jpg or .jpeg files", path.string());
  std::ranges::sort(files);
  return files;
}

// Interleaved RGB of the layout's size. Transparency is dropped.
std::vector<uint8_t> decode_image(const std::filesystem::path& path, const ImageLayout& layout,
                                  bool resize) {
  int width = 0;
  int height = 0;
  int stored = 0;
  if (stbi_info(path.c_str(), &width, &height, &stored) != 0) {
    if (int64_t{width} * height > kMaxPixels) {
      user_error("{} is past the limit of {} pixels", path.string(), kMaxPixels);
    }
    if (!resize && (width != layout.width || height != layout.height)) {
      user_error("{} is {}x{} and the model takes {}x{}; add --resize to scale and crop it",
                 path.string(), width, height, layout.width, layout.height);
    }
  }
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stored > 0 ? stbi_load(path.c_str(), &width, &height, &stored, kRgb) : nullptr,
      stbi_image_free);
  if (!pixels) user_error("cannot read {}: it is no whole PNG or JPEG image", path.string());

  std::vector<uint8_t> result(size_t{kRgb} * layout.width * layout.height);
  if (width == layout.width && height == layout.height) {
    std::copy_n(pixels.get(), result.size(), result.begin());
    return result;
  }
  const double scale = std::min(1.0 * width / layout.width, 1.0 * height / layout.height);
  const int crop_width = std::clamp(static_cast<int>(std::lround(scale * layout.width)), 1, width);
  const int crop_height =
      std::clamp(static_cast<int>(std::lround(scale * layout.height)), 1, height);
  const int64_t corner = int64_t{(height - crop_height) / 2} * width + (width - crop_width) / 2;
  stbir_resize_uint8_generic(pixels.get() + kRgb * corner, crop_width, crop_height, kRgb * width,
                             result.data(), layout.width, layout.height, 0, kRgb,
                             STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                             STBIR_COLORSPACE_LINEAR, nullptr);
  return result;
}

// ITU-R BT.601, rounded.
int luma(const uint8_t* rgb) { return (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000; }

std::vector<float> for_each_channel(const std::vector<float>& values, int channels,
                                    std::string_view flag) {
  if (values.size() == 1) return std::vector<float>(channels, values[0]);
  if (std::ssize(values) == channels) return values;
  user_error("{} has {} values, and the model's images have {} {}", flag, values.size(), channels,
             channels == 1 ? "channel" : "channels");
}

}  // namespace

bool is_image(const std::filesystem::path& path) {
  const std::string extension = lower_case_extension(path);
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg";
}

StoredArray open_images(const std::filesystem::path& path, const std::vector<Buffer>& inputs,
                        const DataOptions& options) {
  if (inputs.size() != 1) {
    user_error("images can feed one input, and the model has {}; give its data as .npz",
               inputs.size());
  }
  const ImageLayout layout = image_layout(inputs[0]);
  const std::vector<float> mean = for_each_channel(options.mean, layout.channels, "--mean");
  const std::vector<float> deviation =
      for_each_channel(options.deviation, layout.channels, "--std");
  if (std::ranges::count(deviation, 0.0F) > 0) user_error("--std cannot be 0");
  const std::vector<std::filesystem::path> files = list_images(path);

  const auto read = [=, resize = options.resize](int64_t first, int64_t count) {
    std::vector<double> values(count);
    if (count == 0) return values;
    const std::vector<uint8_t> rgb = decode_image(files.at(first / count), layout, resize);
    const int64_t pixels = count / layout.channels;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int channel = 0; channel < layout.channels; ++channel) {
        const uint8_t* colour = &rgb[kRgb * pixel];
        const auto level =
            static_cast<float>(layout.channels == 1 ? luma(colour) : colour[channel]);
        values[layout.channels_first ? channel * pixels + pixel
                                     : pixel * layout.channels + channel] =
            (level / 255 - mean[channel]) / deviation[channel];
      }
    }
    return values;
  };
  Shape shape = inputs[0].source_shape();
  shape.insert(shape.begin(), std::ssize(files));
  return {"", {}, shape, read};
}

}  // namespace thimble
