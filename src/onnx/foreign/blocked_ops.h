#pragma once

// At its highest level, ONNX Runtime moves convolutions and pools to the domain below, where
// channels lie in blocks: of 16 if the CPU has AVX-512 or is ARM's, and of 8 otherwise. The engine
// keeps such tensors in their usual order, with the same padding, so only weights are reordered.

#include <string>

#include "onnx/foreign/expansion.h"

namespace recurra::onnx {

inline constexpr std::string_view kBlockedDomain = "com.microsoft.nchwc";

/// Prepares those nodes for their expansions, in subgraphs too. A file does not state its block.
/// Where its shapes leave that open, this CPU's is taken, as in ONNX Runtime, and the result, which
/// is otherwise empty, says so.
std::string undo_channel_blocks(Graph& graph);

}  // namespace recurra::onnx
