#pragma once

#include <string>
#include <string_view>

namespace recurra {

/// The importer's inlining of one call, written back as ONNX, for a front end that translates each
/// node. The model's graph is that call alone. Gives a GraphProto of the function's nodes, which
/// may be calls again. Their values are named after the call's first output.
std::string inline_call(std::string_view model);

}  // namespace recurra
