#pragma once

// Checksums, offsets and syntax would stop most changed bytes at the door, so these take a file
// apart, change a piece and put it together again. What they cannot parse, they change as bytes.

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>

namespace thimble::fuzz {

struct Mutation {
  std::minstd_rand random;
  // libFuzzer's own: changes `size` bytes to at most `room`, and returns how many there are then.
  size_t (*change_bytes)(uint8_t* data, size_t size, size_t room);

  size_t below(size_t count) { return random() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  // Near `old`, small, or at the edge of some type.
  int64_t integer(int64_t old);
  double real(double old);
};

std::string mutate_bytes(const std::string& contents, Mutation& mutation);
std::string mutate_json(const std::string& contents, Mutation& mutation);
// One member of a .pt2 or .npz file, or of an archive within it.
std::string mutate_archive(const std::string& contents, Mutation& mutation);
std::string mutate_tflite(const std::string& contents, Mutation& mutation);
std::string mutate_onnx(const std::string& contents, Mutation& mutation);

}  // namespace thimble::fuzz
