#include "compiler/memory/access.h"

#include <algorithm>

namespace thimble {

int64_t overlap_lead(const Access& access, TensorId input) {
  const RowOperand& output = access.outputs.front();
  const int64_t apart = output.bytes() * access.images;
  if (access.images > 1 || access.outputs.size() > 1 || !output.window) return apart;
  int64_t lead = 0;
  for (const RowOperand& operand : access.inputs) {
    if (operand.tensor != input) continue;
    for (int64_t row = 0; row < access.rows; row += access.pass_rows()) {
      const RowRange pass{row, std::min(row + access.pass_rows(), access.rows)};
      lead = std::max(
          lead, pass.end * output.row_bytes - operand.rows_for(pass).begin * operand.row_bytes);
    }
  }
  return lead;
}

bool may_overlap(const Access& access, const RowOperand& input, int64_t distance) {
  if (distance == 0 && access.in_place && input.bytes() == access.outputs[0].bytes()) return true;
  return distance <= -input.bytes() * access.images ||
         distance >= overlap_lead(access, input.tensor);
}

}  // namespace thimble
