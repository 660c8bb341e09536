#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/graph.h"
#include "onnx/writer.h"
#include "ops/math/batch_norm.h"

namespace recurra {

/// The constants of the graph itself, not of its subgraphs.
std::map<std::string, ValueId> find_constants_by_name(const Graph& graph);

/// The names of all values, those of subgraphs too.
std::set<std::string> all_names(const Graph& graph);
/// Adds to `names` the first of "stem~2", "stem~3" and so on that it lacks, and gives that.
std::string add_part_name(std::set<std::string>& names, const std::string& stem);

/// Makes a float16 model compute in float32, in which small gradients and updates survive.
void widen_half(Graph& graph);

/// Moves the named constants out of subgraphs, at any depth, into `graph`.
void hoist_constants(Graph& graph, const std::set<std::string>& names);

/// Turns a constant into the graph's last input, and gives a copy of its elements.
Tensor make_input(Graph& graph, ValueId constant);

/// Where several such nodes share a statistic, as those of a layer that is applied twice do, makes
/// each go on from the update of the one before.
void chain_statistics(Graph& graph);

/// Turns off Dropout and batch statistics, in subgraphs too.
void use_inference_mode(Graph& graph);
/// The same for the file that `graph` was read from, in its main graph.
void use_inference_mode(const Graph& graph, const ModelSource& source, ModelEdits& edits);

}  // namespace recurra
