#pragma once

// A head of int8 attention on Armv6-M, with two products in each multiply. The keys and values are
// first packed in scratch, two codes to a word: see compiler/lower/attention/armv6m_blocks.cpp.

#include "blocks.h"
#include "steps.h"

namespace thimble {
namespace attention {

// Fills in the tiles' sums, negated. That of the keys returns the least of them.
using MultiplyPairs = int32_t(const uint32_t* line, uint32_t* tiles);
// From the keys' tiles to a line of the weights less 128. Returns the weights' total.
using WeighPairs = int32_t(const uint32_t* tiles, uint32_t* line, int32_t least,
                           const HeadScaling* scaling);

// A tile is two rows: a word of each for every two columns, and then their sums.
struct PairedRows {
  int32_t rows;
  int32_t depth;
  int32_t row_stride;
  int32_t start;  // of the tiles, in words of scratch
  int32_t tile_words;
  MultiplyPairs* multiply;

  static uint32_t pair(int32_t low, int32_t high) {
    return static_cast<uint32_t>(low) - (static_cast<uint32_t>(high) << 16);
  }

  // Returns the sum of its codes.
  int32_t pack_row(const int8_t* codes, uint32_t* word) const {
    int32_t total = 0;
    for (const int8_t* const end = codes + (depth & ~1); codes != end; codes += 2, word += 2) {
      const int32_t first = codes[0];
      const int32_t second = codes[1];
      total += first + second;
      *word = pair(second, first);
    }
    if (depth % 2 == 0) return total;
    *word = pair(0, *codes);
    return total + *codes;
  }

  // The last row stands in for one that its tile lacks. Each row's total goes to `totals`, if any.
  void pack(const void* matrix, uint32_t* scratch, uint32_t* totals) const {
    for (int32_t row = 0; row < rows + rows % 2; ++row) {
      const int32_t total =
          pack_row(static_cast<const int8_t*>(matrix) + min(row, rows - 1) * row_stride,
                   scratch + start + (row >> 1) * tile_words + (row & 1));
      if (totals) totals[row] = static_cast<uint32_t>(total);
    }
  }
};

// The scratch starts with the line: a query, and then its weights.
struct PairedHead {
  PairedRows keys;
  PairedRows values;
  int32_t totals_start;  // of the values' rows
  int32_t query_stride;
  int32_t output_stride;
  WeighPairs* weigh;

  void pack_query(const int8_t* query, uint32_t* line) const {
    for (int32_t left = keys.depth; left > 0; left -= 2, query += 2)
      *line++ = PairedRows::pair(query[0], left > 1 ? query[1] : 0);
  }

  void put_outputs(const Line line, const uint32_t* scratch, const HeadScaling& scaling) const {
    const int32_t offset = scaling.offset;
    const int32_t shift = scaling.shift;
    const uint32_t* total = scratch + totals_start;
    const uint32_t* sums = scratch + values.start - 2;
    for (int32_t row = 0, rows = values.rows; row < rows; ++row) {
      if (row % 2 == 0) sums += values.tile_words;
      const auto sum = static_cast<int32_t>(128 * *total++ - sums[row % 2]);
      static_cast<int8_t*>(line.output)[row] = output_of<int8_t>(line, sum, offset, shift);
    }
  }

  void operator()(Head* head) const {
    auto* const scratch = static_cast<uint32_t*>(head->scratch);
    keys.pack(head->keys, scratch, nullptr);
    values.pack(head->values, scratch, scratch + totals_start);
    for (int32_t i = 0; i < head->lines; ++i) {
      pack_query(static_cast<const int8_t*>(head->queries) + i * query_stride, scratch);
      const int32_t least = keys.multiply(scratch, scratch + keys.start);
      Line line;
      line.output = static_cast<int8_t*>(head->output) + i * output_stride;
      line.total = weigh(scratch + keys.start, scratch, least, &head->scaling);
      normalize<int8_t>(line, head->scaling.mantissa, head->scaling.value_zero_point);
      values.multiply(scratch, scratch + values.start);
      put_outputs(line, scratch, head->scaling);
    }
  }
};

}  // namespace attention
}  // namespace thimble
