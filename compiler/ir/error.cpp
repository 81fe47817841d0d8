#include "compiler/ir/error.h"

namespace thimble {

void assertion_failed(const char* condition, const char* file, int line) {
  internal_error("{}:{}: expected {}", file, line, condition);
}

}  // namespace thimble
