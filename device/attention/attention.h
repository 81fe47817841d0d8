#pragma once

// Attention, a query or two at a time, over just the span of keys that their mask allows.

#include "work.h"

namespace thimble {
namespace attention {

// In bytes.
struct Strides {
  int32_t batch;
  int32_t head;
  int32_t position;
};

template <typename Steps>
struct Attention {
  int32_t batches;
  int32_t key_heads;
  int32_t group;  // the heads of queries to one of keys
  int32_t queries;
  int32_t length;  // of the keys
  Strides query;
  Strides key;
  Strides value;
  Strides mask;
  Strides output;
  int32_t position_offset;
  bool blank_is_uniform;
  Steps steps;
};

struct Span {
  int32_t begin;
  int32_t end;  // not above `begin` if there are no keys
};

// The three kinds of mask.
struct AllKeys {
  static constexpr bool kIsMask = false;
  static constexpr bool kHasHoles = false;
  Span span(const uint8_t*, int32_t length, int32_t) { return {0, length}; }
};

struct FirstKeys {
  static constexpr bool kIsMask = true;
  static constexpr bool kHasHoles = false;
  Span span(const uint8_t* mask, int32_t length, int32_t offset) {
    const int32_t position = *static_cast<const int32_t*>(static_cast<const void*>(mask));
    return {0, clamp(position, -offset, length - offset) + offset};
  }
};

struct ChosenKeys {
  static constexpr bool kIsMask = true;
  static constexpr bool kHasHoles = true;
  // Heads and queries often share a mask.
  const uint8_t* scanned;
  Span found;

  static bool none_of_four(const uint8_t* mask) {
    return (mask[0] | mask[1] | mask[2] | mask[3]) == 0;
  }
  Span span(const uint8_t* mask, int32_t length, int32_t) {
    if (mask == scanned) return found;
    int32_t begin = 0;
    int32_t end = length;
    while (end >= 4 && none_of_four(mask + end - 4)) end -= 4;
    while (end > 0 && mask[end - 1] == 0) --end;
    while (begin + 4 <= end && none_of_four(mask + begin)) begin += 4;
    while (begin < end && mask[begin] == 0) ++begin;
    scanned = mask;
    return found = {begin, end};
  }
};

// Narrows the work to the keys that any of its lines may see, and returns the first of them.
template <int kLines, typename Keys, typename Steps>
inline int32_t narrow(const Attention<Steps>& p, Keys& allowed, Work& work) {
  Span all = {p.length, 0};
  for (int i = 0; i < kLines; ++i) {
    Line& line = work.lines[i];
    Span own = allowed.span(line.mask, p.length, p.position_offset);
    line.count = own.end - own.begin;
    if (Keys::kIsMask && line.count == 0) own = {0, p.blank_is_uniform ? p.length : 1};
    all = {min(all.begin, own.begin), max(all.end, own.end)};
  }
  for (int i = 0; Keys::kHasHoles && i < kLines; ++i) work.lines[i].mask += all.begin;
  work.count = all.end - all.begin;
  return Keys::kHasHoles ? all.begin : 0;
}

template <int kLines, typename Keys, typename Steps>
inline void attend(const Attention<Steps>& p, const void* queries, const void* keys,
                   const void* values, const void* mask, void* output, void* scratch, Rows rows) {
  const auto at = [](const void* base, const Strides& strides, int32_t batch, int32_t head) {
    return static_cast<const uint8_t*>(base) + batch * strides.batch + head * strides.head;
  };
  Keys allowed = {};
  Work work;
  work.scratch = scratch;
  p.steps.begin(work);
  for (int32_t batch = 0; batch < p.batches; ++batch) {
    for (int32_t head = 0; head < p.key_heads; ++head) {
      const uint8_t* const head_keys = at(keys, p.key, batch, head);
      const uint8_t* const head_values = at(values, p.value, batch, head);
      const uint8_t* query = at(queries, p.query, batch, head * p.group);
      const uint8_t* line_mask =
          Keys::kIsMask ? at(mask, p.mask, batch, head * p.group) + rows.begin * p.mask.position
                        : nullptr;
      uint8_t* result =
          static_cast<uint8_t*>(output) + batch * p.output.batch + head * p.group * p.output.head;
      int32_t member = 0;
      for (int32_t left = (rows.end - rows.begin) * p.group; left > 0;) {
        for (int i = 0; i < kLines; ++i) {
          work.lines[i].query = query;
          work.lines[i].output = result;
          work.lines[i].mask = line_mask;
          // An odd line at the end is its own partner.
          if (--left <= 0) continue;
          const bool wraps = ++member == p.group;
          if (wraps) member = 0;
          const auto step = [&](const Strides& strides) {
            return wraps ? strides.position - (p.group - 1) * strides.head : strides.head;
          };
          query += step(p.query);
          result += step(p.output);
          if (Keys::kIsMask) line_mask += step(p.mask);
        }
        const int32_t first = narrow<kLines>(p, allowed, work);
        work.keys = head_keys + first * p.key.position;
        work.values = head_values + first * p.value.position;
        p.steps.template run<kLines, Keys>(work, p.blank_is_uniform);
      }
    }
  }
}

// With or without a mask, and for some rows of queries or for all.
template <int kLines, typename Keys, typename Steps>
inline void attend(const Attention<Steps>& p, const void* queries, const void* keys,
                   const void* values, const void* mask, void* output, void* scratch) {
  attend<kLines, Keys>(p, queries, keys, values, mask, output, scratch, Rows{0, p.queries});
}

template <int kLines, typename Keys, typename Steps>
inline void attend(const Attention<Steps>& p, const void* queries, const void* keys,
                   const void* values, void* output, void* scratch, Rows rows) {
  attend<kLines, Keys>(p, queries, keys, values, nullptr, output, scratch, rows);
}

template <int kLines, typename Keys, typename Steps>
inline void attend(const Attention<Steps>& p, const void* queries, const void* keys,
                   const void* values, void* output, void* scratch) {
  attend<kLines, Keys>(p, queries, keys, values, nullptr, output, scratch, Rows{0, p.queries});
}

}  // namespace attention
}  // namespace thimble
