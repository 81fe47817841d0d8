#include "compiler/ir/port.h"

namespace thimble {

Shape Buffer::source_shape() const {
  return order.empty() ? type.shape : permuted(type.shape, inverse(order));
}

Array Buffer::from_source(const Array& array) const {
  THIMBLE_ASSERT(array.shape() == source_shape());
  const Array ordered = order.empty() ? array : transposed(array, order);
  if (type.is_float()) return to_float(ordered);
  if (ordered.type().is_float() && type.quantization) {
    return quantize(ordered, type.dtype, *type.quantization);
  }
  THIMBLE_ASSERT(ordered.dtype() == type.dtype);
  return ordered.reinterpreted(type);
}

Array Buffer::to_source(const Array& array) const {
  return order.empty() ? array : transposed(array, inverse(order));
}

}  // namespace thimble
