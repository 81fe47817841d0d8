#pragma once

// The scratch of device/dsp/planes.h. A word holds two neighbouring inputs of one channel, less the
// zero point, so that padding is zero. The words of a chunk's channels lie together, then those of
// a line of the image, and then the lines. A line is a row or a column.

#include <vector>

#include "compiler/lower/matrix/convolution.h"
#include "compiler/lower/matrix/dsp/buffer.h"

namespace thimble::dsp {

// Groups of outputs along an axis that one piece of code serves.
struct GroupRun {
  int64_t first = 0;
  int64_t size = 0;
  int64_t repeats = 1;
};

struct PlaneAxis {
  WindowAxis window;
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t input_step = 0;  // in bytes
  int64_t output_step = 0;
  // The padding is stored and multiplied, so that the groups at the edges need no code of their
  // own.
  bool bordered = false;

  // The inputs that are stored.
  int64_t begin() const { return bordered ? window.tap(0, 0) : 0; }
  int64_t end() const {
    const int64_t read = window.tap(outputs - 1, window.size - 1) + 1;
    return bordered ? read : std::clamp<int64_t>(read, 1, inputs);
  }
  bool stores(int64_t input) const { return input >= begin() && input < end(); }
  // The last group takes what is left over, if it then has at most `most` outputs.
  std::vector<GroupRun> runs(int64_t size, int64_t most) const;
};

struct PlaneLayout {
  PlaneAxis along, across;  // the lines
  int64_t channels = 4;     // of a chunk

  int64_t line_words() const { return ceil_div(along.end() - along.begin(), 2); }
  int64_t lines() const { return across.end() - across.begin(); }
  int64_t word_step() const { return 4 * channels; }
  int64_t line_step() const { return line_words() * word_step(); }
  int64_t bytes() const { return lines() * line_step(); }
};

// A dsp::SplitPlanes.
Routine write_split(const Target& target, const Convolution& conv, const PlaneLayout& layout);

}  // namespace thimble::dsp
