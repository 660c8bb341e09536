#include "training/weights/weight_choice.h"

#include <algorithm>
#include <set>

#include "ir/traversal.h"
#include "training/name_patterns.h"

namespace recurra {
namespace {

using Names = std::set<std::string>;

void add_read_constants(const Graph& graph, Names& names) {
  for (const Node& node : graph.nodes) {
    for (const ValueId value : node.inputs) {
      if (graph.constant(value) != nullptr) names.insert(graph.values[value].name);
    }
    for_each_subgraph(node, [&](const Subgraph& body) { add_read_constants(*body, names); });
  }
}

Names find_weights(const WeightCandidates& candidates) {
  Graph needed = candidates.graph;
  needed.outputs = {candidates.judged};
  remove_dead_nodes(needed);
  Names read;
  add_read_constants(needed, read);

  // Some exporters keep weights in Constant nodes. Where the matrices are initializers, though,
  // those nodes hold literals of the program that was traced.
  const bool uses_initializers = std::ranges::any_of(candidates.constants, [&](const auto& entry) {
    return entry.second.is_initializer &&
           std::ranges::count(entry.second.uses, Role::kMatrix, &WeightUse::role) != 0;
  });
  Names weights;
  for (const auto& [name, constant] : candidates.constants) {
    const auto weighs = [](const WeightUse& use) { return is_weight(use.role); };
    const bool is_merged =
        !std::ranges::all_of(constant.uses, weighs) && is_uniform(constant.tensor);
    if (std::ranges::any_of(constant.uses, weighs) && !is_merged &&
        (constant.is_initializer || !uses_initializers) && read.contains(name) &&
        candidates.can_save(name)) {
      weights.insert(name);
    }
  }
  return weights;
}

/// The constant of this name, or else those of `among` that match it.
Names resolve(const WeightCandidates& candidates, const std::string& pattern, const Names& among,
              const char* option) {
  const auto copy = candidates.copies.find(pattern);
  if (copy != candidates.copies.end()) return {copy->second.original};
  if (candidates.constants.contains(pattern)) return {pattern};
  Names found;
  for (const std::string& name : among) {
    if (matches_pattern(pattern, name)) found.insert(name);
  }
  if (found.empty()) {
    fail(option, " names ", quote(pattern),
         ", which is no float constant of the model and matches ",
         "no weight. Exporters rename what they fold; the weights are: ", list_some_names(among),
         ".");
  }
  return found;
}

}  // namespace

std::vector<std::string> choose_weights(const WeightCandidates& candidates,
                                        const TrainerOptions& options) {
  const Names weights = find_weights(candidates);
  Names chosen = options.trainable ? Names{} : weights;
  for (const std::string& pattern : options.trainable.value_or(std::vector<std::string>{})) {
    chosen.merge(resolve(candidates, pattern, weights, "trainable"));
  }
  for (const std::string& pattern : options.frozen) {
    for (const std::string& name : resolve(candidates, pattern, weights, "frozen")) {
      chosen.erase(name);
    }
  }
  for (const std::string& name : chosen) {
    if (!candidates.can_save(name)) {
      fail(quote(name), " lies inside a function, where its trained value could not be saved. ",
           "Inline the model's functions with onnx.inliner first.");
    }
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace recurra
