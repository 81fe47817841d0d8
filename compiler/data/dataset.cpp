#include "compiler/data/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "compiler/data/csv.h"
#include "compiler/data/images.h"
#include "compiler/data/npy.h"

namespace thimble {
namespace {

constexpr NumberType kUint8{'u', 1};

template <typename Named>
std::string quoted_names(const std::vector<Named>& items) {
  std::vector<std::string> names;
  for (const Named& item : items) names.push_back("'" + item.name + "'");
  return fmt::format("{}", fmt::join(names, ", "));
}

// An array for each input: by name if every input has its namesake, else by order.
std::vector<StoredArray> match_arrays(const std::vector<StoredArray>& arrays,
                                      const std::vector<Buffer>& inputs, const std::string& label) {
  std::vector<StoredArray> named;
  bool out_of_place = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto array = std::ranges::find(arrays, inputs[i].name, &StoredArray::name);
    if (array == arrays.end() || array->name.empty()) continue;
    named.push_back(*array);
    out_of_place |= static_cast<size_t>(array - arrays.begin()) != i;
  }
  if (named.size() == inputs.size()) return named;
  if (arrays.size() == inputs.size() && !out_of_place) return arrays;
  user_error(
      "{} holds {}, and the model's {} {}; save one array for each input with np.savez, under the "
      "inputs' names or in their order",
      label, arrays[0].name.empty() ? "arrays without names" : quoted_names(arrays),
      inputs.size() == 1 ? "input is" : "inputs are", quoted_names(inputs));
}

Shape after_first(const Shape& shape) {
  return shape.empty() ? shape : Shape(shape.begin() + 1, shape.end());
}

// Why samples of shape `given` are not of shape `wanted`, if it is a common mistake.
std::string shape_hint(const Shape& given, const Shape& wanted) {
  const Shape have = squeezed(given);
  const Shape want = squeezed(wanted);
  const auto first_to_last = [](Shape shape) {
    if (!shape.empty()) std::ranges::rotate(shape, shape.begin() + 1);
    return shape;
  };
  if (have.size() == 3 && have == first_to_last(want)) {
    return "; the data is channels-last (NHWC) and the model channels-first (NCHW), so save it "
           "after np.moveaxis(data, -1, -3)";
  }
  if (have.size() == 3 && first_to_last(have) == want) {
    return "; the data is channels-first (NCHW) and the model channels-last (NHWC), so save it "
           "after np.moveaxis(data, -3, -1)";
  }
  if (have.size() == 2 && have == first_to_last(want)) {
    return "; two axes are swapped, as between channels-first and channels-last";
  }
  if (element_count(have) == element_count(want)) {
    return "; the sizes agree, so reshape it if its elements are in the model's order";
  }
  return "";
}

// Axes of extent 1 change no element's place, so they may be present or not.
int64_t count_samples(const Shape& given, const Buffer& input, const std::string& label) {
  const Shape wanted = input.source_shape();
  const Shape each = after_first(given);
  if (!given.empty() && squeezed(each) == squeezed(wanted)) return given[0];
  if (squeezed(given) == squeezed(wanted)) return 1;
  if (wanted.size() > 1 && wanted[0] > 1 && each == after_first(wanted)) {
    if (given[0] % wanted[0] == 0) return given[0] / wanted[0];
    user_error("{} has {} items, and input '{}' takes whole batches of {}", label, given[0],
               input.name, wanted[0]);
  }
  user_error("{} has the shape {}, but input '{}' needs a number of samples, each {}{}", label,
             to_string(given), input.name, to_string(wanted), shape_hint(each, wanted));
}

// The samples of one input.
class Column {
 public:
  Column(StoredArray array, const Buffer& input, const std::string& source)
      : array_(std::move(array)),
        label_(array_.name.empty() ? source : fmt::format("'{}' in {}", array_.name, source)),
        input_name_(input.name),
        type_(input.type.with_shape(input.source_shape())),
        size_(count_samples(array_.shape, input, label_)) {
    const bool is_unsigned_code = input.source_unsigned && array_.type == kUint8;
    if (is_unsigned_code && !type_.is_float()) {
      offset_ = -128;
    } else if (type_.is_real() && array_.type != number_type(type_.dtype)) {
      type_ = {DType::Float32, type_.shape};
    }
    if (size_ == 0) user_error("{} has no samples", label_);
  }

  int64_t size() const { return size_; }
  const std::string& label() const { return label_; }

  Array at(int64_t index) const {
    std::vector<double> values = array_.read(index * type_.elements(), type_.elements());
    for (double& value : values) check(value += offset_, index);
    return array_of(type_, values);
  }

 private:
  void check(double value, int64_t sample) const {
    if (type_.is_float()) {
      if (std::abs(value) <= std::numeric_limits<float>::max()) return;
      user_error("sample {} of {} holds {}; replace it with a finite float32, or drop the sample",
                 sample, label_, value);
    }
    const int64_t lowest = lowest_value(type_.dtype);
    const int64_t highest = highest_value(type_.dtype);
    if (value != std::trunc(value) || value < static_cast<double>(lowest) ||
        value > static_cast<double>(highest)) {
      user_error("sample {} of {} holds {}, but input '{}' takes whole numbers from {} to {}",
                 sample, label_, value, input_name_, lowest, highest);
    }
  }

  StoredArray array_;
  std::string label_;
  std::string input_name_;
  TensorType type_;  // of what at() returns
  int64_t size_;
  double offset_ = 0;
};

class ArrayDataset : public Dataset {
 public:
  ArrayDataset(const std::vector<StoredArray>& arrays, const std::vector<Buffer>& inputs,
               const std::string& label) {
    if (inputs.empty()) user_error("the model has no inputs to give {} to", label);
    if (arrays.empty()) user_error("{} has no samples", label);
    for (StoredArray& array : match_arrays(arrays, inputs, label)) {
      const Column& column =
          columns_.emplace_back(std::move(array), inputs[columns_.size()], label);
      if (column.size() != columns_[0].size()) {
        user_error("{} has {} samples, and {} has {}; each input needs as many",
                   columns_[0].label(), columns_[0].size(), column.label(), column.size());
      }
    }
  }

  int64_t size() const override { return columns_[0].size(); }

  Sample at(int64_t index) const override {
    Sample sample;
    for (const Column& column : columns_) sample.push_back(column.at(index));
    return sample;
  }

 private:
  std::vector<Column> columns_;
};

class SampleDataset : public Dataset {
 public:
  explicit SampleDataset(std::vector<Sample> samples) : samples_(std::move(samples)) {}
  int64_t size() const override { return std::ssize(samples_); }
  Sample at(int64_t index) const override { return samples_.at(index); }

 private:
  std::vector<Sample> samples_;
};

std::vector<StoredArray> open_data(const std::filesystem::path& path,
                                   const std::vector<Buffer>& inputs, const DataOptions& options) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored) || is_image(path)) {
    return {open_images(path, inputs, options)};
  }
  if (options.mean != DataOptions{}.mean || options.deviation != DataOptions{}.deviation) {
    options.observer.warning(
        fmt::format("--mean and --std apply to images only; {} is used as it is", path.string()));
  }
  return is_csv(path) ? open_csv(path, inputs, options.observer) : open_arrays(path);
}

}  // namespace

DataSource data_from_file(std::filesystem::path path, DataOptions options) {
  return [path = std::move(path), options = std::move(options)](const std::vector<Buffer>& inputs) {
    return std::make_unique<ArrayDataset>(open_data(path, inputs, options), inputs, path.string());
  };
}

DataSource data_from_arrays(std::vector<StoredArray> arrays, std::string label) {
  return [arrays = std::move(arrays), label = std::move(label)](const std::vector<Buffer>& inputs) {
    return std::make_unique<ArrayDataset>(arrays, inputs, label);
  };
}

DataSource data_from_samples(std::vector<Sample> samples) {
  return [samples = std::move(samples)](const std::vector<Buffer>&) {
    return std::make_unique<SampleDataset>(samples);
  };
}

Sample noise_sample(const std::vector<Buffer>& inputs) {
  Sample sample;
  std::minstd_rand noise;  // the standard fixes its sequence
  for (const Buffer& input : inputs) {
    Array& array = sample.emplace_back(input.type);
    if (!input.type.is_quantized()) continue;
    for (std::byte& byte : array.mutable_bytes()) byte = static_cast<std::byte>(noise() >> 16);
  }
  return sample;
}

}  // namespace thimble
