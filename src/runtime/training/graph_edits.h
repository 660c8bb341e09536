#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "onnx/writer.h"

namespace recurra {

/// Makes a float16 model compute in float32, in which small gradients and updates survive.
void widen_half(Graph& graph);

/// Moves the named constants out of subgraphs, at any depth, into `graph`.
void hoist_constants(Graph& graph, const std::set<std::string>& names);

/// Turns a constant into the graph's last input, and gives a copy of its elements.
Tensor make_input(Graph& graph, ValueId constant);

/// Whether the node is a BatchNormalization that uses its batch's statistics.
bool gathers_statistics(const Node& node);

/// Turns off Dropout and batch statistics, in subgraphs too.
void use_inference_mode(Graph& graph);
/// The same for the file that `graph` was read from, in its main graph.
void use_inference_mode(const Graph& graph, const ModelSource& source, ModelEdits& edits);

}  // namespace recurra
