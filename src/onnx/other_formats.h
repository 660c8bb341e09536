#pragma once

#include <string_view>

#include "onnx/wire.h"

namespace recurra::onnx {

/// For bytes that are no ONNX model: what they are and what to do, as in "a Git LFS pointer...",
/// judged by their start. Empty if that is unknown.
std::string_view identify_other_format(Bytes bytes);

}  // namespace recurra::onnx
