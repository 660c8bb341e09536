#include "onnx/declarations.h"

#include <algorithm>

#include "onnx/tensor_reader.h"

namespace recurra::onnx {

void declare(Value& value, const ValueInfoProto& info) {
  if (info.shape && info.shape->size() <= Shape::kMaxRank) value.declared_shape = info.shape;
  if (info.element_type > 0 && !lacks_dtype(info.element_type)) {
    value.declared_dtype = static_cast<DType>(info.element_type);
  }
}

void check_main_input(const ValueInfoProto& input) {
  if (!input.is_tensor) {
    throw UnsupportedType("it is a sequence or a map. Export it as a tensor.");
  }
  if (input.element_type == 0) fail("it has no element type. Export the model again.");
  supported_dtype(input.element_type);
  if (!input.shape) return;
  // Shape refuses too many axes, and a count of elements that overflows.
  Shape fixed;
  for (const DeclaredDim& dim : *input.shape) fixed.push_back(std::max<int64_t>(dim.size, 1));
  fixed.elements();
}

}  // namespace recurra::onnx
