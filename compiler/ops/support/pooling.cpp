#include "compiler/ops/support/pooling.h"

#include <limits>

#include "compiler/ops/support/fixed_point.h"

namespace thimble::pooling {
namespace {

// Sets each output to finish(the sum or maximum of its taps, their number, the number counted).
template <typename T, typename Sum, typename Finish>
void pool_all(const Problem& problem, const Shape& shape, const T* input, T* output, Sum lowest,
              const Finish& finish) {
  const bool average = problem.kind == Pool2d::Kind::Average;
  const int64_t channels = shape[3];
  std::vector<Sum> totals;
  for (int64_t image = 0; image < shape[0]; ++image) {
    for (const Bin& y : problem.down) {
      for (const Bin& x : problem.across) {
        totals.assign(channels, average ? 0 : lowest);
        for (int64_t tap = 0; tap < y.taps * x.taps; ++tap) {
          const int64_t row = image * shape[1] + y.first + tap / x.taps * y.step;
          const T* pixel = input + (row * shape[2] + x.first + tap % x.taps * x.step) * channels;
          for (Sum& total : totals) {
            total = average ? total + *pixel : std::max<Sum>(total, *pixel);
            ++pixel;
          }
        }
        for (const Sum total : totals) {
          *output++ = finish(total, y.taps * x.taps, y.counted * x.counted);
        }
      }
    }
  }
}

}  // namespace

void check_image(const TensorType& input) {
  if (!input.is_real() || input.rank() != 4 || input.shape[1] == 0 || input.shape[2] == 0) {
    user_error("its input, {}, is not a batch of images", to_string(input));
  }
}

void pool(const Problem& problem, const Array& input, Array& output) {
  const bool average = problem.kind == Pool2d::Kind::Average;
  const TensorType type = output.type();
  if (type.is_float()) {
    pool_all(problem, input.shape(), input.values<float>().data(),
             output.mutable_values<float>().data(), -std::numeric_limits<double>::infinity(),
             [&](double total, int64_t /*taps*/, int64_t counted) {
               const int64_t divisor = problem.divisor.value_or(std::max<int64_t>(counted, 1));
               return problem.clamp(
                   static_cast<float>(average ? total / static_cast<double>(divisor) : total));
             });
    return;
  }
  const CodeRange range = problem.clamp.codes(type);
  const int64_t zero = input.type().zero_point();
  std::vector<int64_t> codes(output.size());
  pool_all(problem, input.shape(), input.integers().data(), codes.data(), lowest_value(type.dtype),
           [&](int64_t total, int64_t taps, int64_t counted) {
             if (average) {
               const int64_t divisor = problem.divisor.value_or(std::max<int64_t>(counted, 1));
               total = fixed_point::divide_rounding(total + (divisor - taps) * zero, divisor);
             }
             return std::clamp<int64_t>(total, range.lowest, range.highest);
           });
  output = Array::from_integers(type, codes);
}

}  // namespace thimble::pooling
