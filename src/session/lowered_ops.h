#pragma once

#include <string>
#include <vector>

namespace recurra {

/// The ops that reading a model writes in others, and that the op table therefore lacks. Each type
/// comes after its domain and a dot, unless that is ONNX's.
std::vector<std::string> lowered_ops();

}  // namespace recurra
