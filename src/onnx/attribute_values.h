#pragma once

#include "ir/graph.h"
#include "onnx/protos.h"
#include "onnx/tensor_reader.h"

namespace recurra::onnx {

/// The value of an attribute that is neither a graph nor a reference.
Attribute decode_attribute(const AttributeProto& attribute, TensorReader& tensors);

/// What a Constant node with this attribute gives.
Tensor constant_value(Bytes attribute_name, const Attribute& value);

}  // namespace recurra::onnx
