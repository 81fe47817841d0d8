#pragma once

#include <string>
#include <vector>

#include "compiler/data/files.h"
#include "simulator/simulator.h"

namespace thimble::testing {

inline Sample four_bytes(const std::vector<int64_t>& values) {
  return {Array::from_integers({DType::Int8, {4}}, values)};
}

// A folder with the generated API, whose model_run is `body`. In it, at[0..3] is the input and
// at[4..7] the output, which model_init clears.
class Handwritten : public TemporaryFolder {
 public:
  Handwritten(const std::string& target, const std::string& body) {
    const Buffer buffer{{"bytes"}, {DType::Int8, {4}}};
    info = {"model", target, {buffer}, {buffer}, {{"first"}, {"second"}}};
    write_file(path() / "model.h", R"(#include <stdint.h>
#define MODEL_ARENA_SIZE 8
#define MODEL_ARENA_ALIGN 16
#define MODEL_INPUT_COUNT 1
#define MODEL_OUTPUT_COUNT 1
#define MODEL_LAYER_COUNT 2
void model_init(void *arena);
int model_run(void *arena);
void *model_input(void *arena, int index);
const void *model_output(void *arena, int index);
void model_layer_hook(int layer, int finished);
)");
    write_file(path() / "model.c", R"(#include "model.h"
void model_init(void *arena) { ((int32_t *)arena)[1] = 0; }
void *model_input(void *arena, int index) { return (int32_t *)arena + index; }
const void *model_output(void *arena, int index) { return (int32_t *)arena + 1 + index; }
int model_run(void *arena) {
  int8_t *at = arena;
)" + body + "\n  return 0;\n}\n");
  }

  FolderInfo info;
};

}  // namespace thimble::testing
