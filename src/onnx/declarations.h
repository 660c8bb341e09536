#pragma once

#include "ir/graph.h"
#include "onnx/protos.h"

namespace recurra::onnx {

/// Gives the value whatever of the declared type and shape the engine can hold.
void declare(Value& value, const ValueInfoProto& info);

/// A main graph's inputs are bound by their declarations. Throws, without naming the input, if no
/// feed could meet this one: UnsupportedType if that is for its type.
void check_main_input(const ValueInfoProto& input);

}  // namespace recurra::onnx
