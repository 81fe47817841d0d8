// Shows some drawings of digits to a CNN and to a GRU.
#include <stdio.h>

#include "cnn.h"
#include "gru.h"

enum { kSide = 8, kDrawings = 5, kClasses = CNN_OUTPUT_0_COUNT };

static const char kDigits[kDrawings] = {0, 1, 3, 4, 7};
static const char* const kRows[kSide] = {
    "  +##+     +#+    ####+     #+    #####+", "  #++#    +##+    +  ##    ##        +# ",
    " +#  #+   ###+      +#+   +#+ +      #+ ", " +#  ++    ##+     ##+    ## +#   +####+",
    " +#  ++    ##+      +#+  +#####+  ++#+  ", " +#  #+    ##+       +#   ++##+    +#   ",
    "  #++#     ##+    +  ##     ##     #+   ", "  +##+     +##    ####+     #+    +#    ",
};

// The models take turns, and keep nothing between runs, so they can share their memory.
static union {
  _Alignas(CNN_ARENA_ALIGN) char cnn[CNN_ARENA_SIZE];
  _Alignas(GRU_ARENA_ALIGN) char gru[GRU_ARENA_SIZE];
} arena;

// From 0 to 1, as in training.
static float ink(int drawing, int pixel) {
  const char mark = kRows[pixel / kSide][drawing * kSide + pixel % kSide];
  return mark == '#' ? 0.95f : mark == '+' ? 0.45f : 0.0f;
}

// Codes are in the same order as the numbers that they stand for.
static int best_class(const int8_t* scores) {
  int best = 0;
  for (int i = 1; i < kClasses; ++i) best = scores[i] > scores[best] ? i : best;
  return best;
}

static int ask_cnn(int drawing) {
  cnn_init(&arena);
  int8_t* image = cnn_input_image(&arena);
  for (int i = 0; i < CNN_INPUT_0_COUNT; ++i) image[i] = cnn_quantize_input_0(ink(drawing, i));
  return cnn_run(&arena) == 0 ? best_class(cnn_output(&arena, 0)) : -1;
}

static int ask_gru(int drawing) {
  gru_init(&arena);
  int8_t* image = gru_input_image(&arena);
  for (int i = 0; i < GRU_INPUT_0_COUNT; ++i) image[i] = gru_quantize_input_0(ink(drawing, i));
  return gru_run(&arena) == 0 ? best_class(gru_output(&arena, 0)) : -1;
}

int main(void) {
  if (cnn_self_test(&arena) != 0 || gru_self_test(&arena) != 0) {
    puts("self-test failed");
    return 1;
  }
  printf("self-test passed; the arena has %u bytes\n", (unsigned)sizeof arena);
  for (int row = 0; row < kSide; ++row) puts(kRows[row]);
  for (int drawing = 0; drawing < kDrawings; ++drawing) {
    printf("drawn %d: CNN %d, GRU %d\n", kDigits[drawing], ask_cnn(drawing), ask_gru(drawing));
  }
  return 0;
}
