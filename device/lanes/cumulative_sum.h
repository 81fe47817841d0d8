#pragma once

#include "../copy.h"

namespace thimble {
namespace lanes {

// `sums` are of the centred codes before each input. Across lines, it adds the inputs to them.
using AddAndScale = void(const void* input, void* output, int32_t* sums, int32_t count);

// A row is [outer, extent, inner]. The scratch holds `chunk` sums.
struct CumulativeSum {
  int32_t outer;
  int32_t extent;
  int32_t inner;
  int32_t reverse;
  int32_t input_zero_point;
  int32_t chunk;
  AddAndScale* loop;
};

// Neighbouring lines take their steps together.
template <typename T>
inline void sum_across_lines(const CumulativeSum& p, const T* input, T* output, void* scratch,
                             Rows rows = {0, 1}) {
  auto* sums = static_cast<int32_t*>(scratch);
  const int32_t size = p.extent * p.inner;
  const int32_t step = p.reverse != 0 ? -p.inner : p.inner;
  for (int32_t left = (rows.end - rows.begin) * p.outer; left > 0; --left) {
    for (int32_t first = 0; first < p.inner; first += p.chunk) {
      const int32_t count = min(p.inner - first, p.chunk);
      fill_words(sums, 0, count);
      int32_t at = first + (p.reverse != 0 ? size - p.inner : 0);
      for (int32_t k = p.extent; k > 0; --k, at += step)
        p.loop(input + at, output + at, sums, count);
    }
    input += size;
    output += size;
  }
}

// The lines are contiguous. kStep is -1 if they are summed from their ends.
template <typename T, int kStep>
inline void sum_along_lines(const CumulativeSum& p, const T* input, T* output, void* scratch,
                            Rows rows = {0, 1}) {
  auto* sums = static_cast<int32_t*>(scratch);
  const int32_t zero_point = p.input_zero_point;
  for (int32_t left = (rows.end - rows.begin) * p.outer; left > 0; --left) {
    int32_t sum = 0;
    for (int32_t done = 0; done < p.extent; done += p.chunk) {
      const int32_t count = min(p.extent - done, p.chunk);
      const int32_t first = kStep > 0 ? done : p.extent - done - count;
      const auto add = [&](int32_t at) {
        const int32_t term = input[first + at] - zero_point;
        sums[at] = sum;
        sum += term;
      };
      int32_t at = kStep > 0 ? 0 : count - 1;
      for (int32_t fours = count / 4; fours > 0; --fours, at += 4 * kStep) {
        add(at);
        add(at + kStep);
        add(at + 2 * kStep);
        add(at + 3 * kStep);
      }
      for (int32_t rest = count % 4; rest > 0; --rest, at += kStep) add(at);
      p.loop(input + first, output + first, sums, count);
    }
    input += p.extent;
    output += p.extent;
  }
}

}  // namespace lanes
}  // namespace thimble
