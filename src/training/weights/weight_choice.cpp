#include "training/weights/weight_choice.h"

#include <algorithm>
#include <map>

#include "ir/traversal.h"
#include "training/name_patterns.h"
#include "training/weights/tensor_names.h"
#include "training/weights/tensor_values.h"

namespace recurra {
namespace {

using Names = std::set<std::string>;
using ReadConstants = std::map<std::string, Tensor>;

void add_read_constants(const Graph& graph, ReadConstants& read) {
  const auto add = [&](ValueId value) {
    if (const Tensor* constant = graph.constant(value)) read[graph.values[value].name] = *constant;
  };
  std::ranges::for_each(graph.outputs, add);
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, add);
    for_each_subgraph(node, [&](const Subgraph& body) { add_read_constants(*body, read); });
  }
}

ReadConstants find_read_constants(const WeightCandidates& candidates) {
  Graph needed = candidates.graph;
  needed.outputs.assign(candidates.judged.begin(), candidates.judged.end());
  remove_dead_nodes(needed);
  ReadConstants read;
  add_read_constants(needed, read);
  return read;
}

bool is_quantised(const Tensor& tensor) {
  return (tensor.dtype() == DType::kInt8 || tensor.dtype() == DType::kUint8) &&
         tensor.shape().rank() > 1 && std::ranges::max(tensor.shape()) < tensor.elements();
}

/// What is trained by default, and which of the others might have been.
struct Defaults {
  Names weights;
  Names unsure;

  Defaults(const WeightCandidates& candidates, const ReadConstants& read) {
    // Some exporters keep weights in Constant nodes. Where the matrices are initializers, though,
    // those nodes hold literals of the program that was traced.
    const bool uses_initializers = std::ranges::any_of(candidates.constants, [](const auto& entry) {
      return entry.second.value.is_initializer &&
             std::ranges::count(entry.second.uses, Role::kMatrix, &WeightUse::role) != 0;
    });
    const bool knows_literals = candidates.provenance.is_from_pytorch();
    for (const auto& [name, constant] : candidates.constants) {
      const bool is_literal = !constant.value.is_initializer && uses_initializers;
      if (!read.contains(name) || (is_literal && knows_literals)) continue;
      const auto any_use = [&](const auto& holds) {
        return std::ranges::any_of(constant.uses, holds);
      };
      // It could not be split from what an exporter merged it with.
      const bool is_merged = is_uniform(constant.tensor()) && any_use([](const WeightUse& use) {
                               return !is_weight(use.role) && use.claim.parameters.empty();
                             });
      const bool is_sure =
          any_use([](const WeightUse& use) { return is_weight(use.role) && !use.is_guess; });
      if (constant.is_used_as_weight() && !is_merged && !is_literal && candidates.can_save(name)) {
        weights.insert(name);
        if (!is_sure) unsure.insert(name);
      } else if (is_sure || (!is_literal && any_use(&WeightUse::is_guess))) {
        unsure.insert(name);
      }
    }
  }
};

void add_guesses(const WeightCandidates& candidates, const ReadConstants& read,
                 const Defaults& defaults, const Names& frozen, Guesses& guesses) {
  Names found;
  for (const auto& [name, constant] : candidates.constants) {
    if (candidates.ties.contains(name)) continue;
    found.insert(name);
    const bool is_trained = defaults.weights.contains(name) && !frozen.contains(name);
    for (const WeightUse& use : constant.uses) {
      found.insert(use.claim.parameters.begin(), use.claim.parameters.end());
      if (is_trained && use.claim.folding != Folding::kMoved) guesses.computed.insert(name);
    }
    if (defaults.unsure.contains(name) && !frozen.contains(name)) {
      (is_trained ? guesses.trained : guesses.untrained).insert(name);
    }
  }
  for (const std::string& name : candidates.provenance.lost_parameters(found)) {
    guesses.lost.insert(name);
  }
  for (const auto& [name, tensor] : read) {
    if (is_quantised(tensor)) guesses.quantised.insert(name);
  }
}

/// Empty unless they hold more values than the weights that the loss reaches.
Names find_unreached(const WeightCandidates& candidates, const ReadConstants& read) {
  Names unreached;
  int64_t surplus = 0;
  for (const auto& [name, constant] : candidates.constants) {
    if (!constant.is_used_as_weight() || candidates.ties.contains(name)) continue;
    if (!read.contains(name)) unreached.insert(name);
    surplus += constant.tensor().elements() * (read.contains(name) ? -1 : 1);
  }
  return surplus > 0 ? unreached : Names{};
}

std::string why_untrained(const FloatConstant& constant, bool is_read, bool is_default) {
  if (is_default) return "left out";
  if (std::ranges::count(constant.uses, Role::kStatistic, &WeightUse::role) != 0) {
    return "running statistic";
  }
  return constant.is_used_as_weight() && !is_read ? "does not reach the loss" : "fixed";
}

}  // namespace

std::vector<std::string> WeightNames::parameters_in(const std::string& name) const {
  if (provenance_->has_own_name(name)) return {};
  Names names;
  for (const WeightUse& use : constants_->at(name).uses) {
    names.insert(use.claim.parameters.begin(), use.claim.parameters.end());
  }
  return {names.begin(), names.end()};
}

bool WeightNames::matches(const std::string& pattern, const std::string& name) const {
  const auto fits = [&](std::string_view text) { return matches_pattern(pattern, text); };
  // A part that was split off has its own layer, so only the last word of its name is its own.
  const std::string merged(merged_name(name));
  const std::size_t last_word = merged.find_last_of("./_");
  const bool is_part = merged != name && constants_->contains(merged);
  if (fits(!is_part ? name : last_word == std::string::npos ? "~" : merged.substr(last_word))) {
    return true;
  }
  return std::ranges::any_of(parameters_in(name), fits) ||
         std::ranges::any_of(constants_->at(name).uses, [&](const WeightUse& use) {
           return !use.claim.layer.empty() && fits(use.claim.layer);
         });
}

Names WeightNames::resolve(const std::string& pattern, const Names& among,
                           const char* option) const {
  if (const auto tie = ties_->find(pattern); tie != ties_->end()) return {tie->second.original};
  if (constants_->contains(pattern)) return {pattern};
  Names found;
  for (const std::string& name : among) {
    if (matches(pattern, name)) found.insert(name);
  }
  for (const auto& [copy, tie] : *ties_) {
    if (among.contains(tie.original) && matches(pattern, copy)) found.insert(tie.original);
  }
  if (found.empty()) {
    fail(option, " names ", quote(pattern),
         ", which is no float constant of the model and matches ",
         "no weight. Exporters rename what they fold; the weights are: ", list_some_names(among),
         ".");
  }
  return found;
}

WeightChoice choose_weights(const WeightCandidates& candidates, const TrainerOptions& options,
                            Guesses& guesses) {
  const ReadConstants read = find_read_constants(candidates);
  const Defaults defaults(candidates, read);
  const WeightNames names(candidates.constants, candidates.ties, candidates.provenance);
  Names chosen = options.trainable ? Names{} : defaults.weights;
  for (const std::string& pattern : options.trainable.value_or(std::vector<std::string>{})) {
    chosen.merge(names.resolve(pattern, defaults.weights, "trainable"));
  }
  Names frozen, freezable = chosen;
  freezable.insert(defaults.weights.begin(), defaults.weights.end());
  freezable.insert(defaults.unsure.begin(), defaults.unsure.end());
  for (const std::string& pattern : options.frozen) {
    frozen.merge(names.resolve(pattern, freezable, "frozen"));
  }
  std::erase_if(chosen, [&](const std::string& name) { return frozen.contains(name); });
  for (const std::string& name : chosen) {
    if (!candidates.can_save(name)) {
      fail(quote(name), " lies inside a function, where its trained value could not be saved. ",
           "Inline the model's functions with onnx.inliner first.");
    }
  }
  if (!options.trainable) add_guesses(candidates, read, defaults, frozen, guesses);
  if (!options.trainable && options.output.empty() && options.losses.empty()) {
    guesses.unreached = find_unreached(candidates, read);
  }
  for (std::vector<Names>* groups : {&guesses.tied, &guesses.apart}) {
    std::erase_if(*groups, [&](const Names& group) {
      return std::ranges::find_first_of(group, chosen) == group.end();
    });
  }

  WeightChoice choice = {{chosen.begin(), chosen.end()}};
  for (const auto& [name, constant] : candidates.constants) {
    const bool is_trained = chosen.contains(name);
    const bool is_worth_a_line = constant.tensor().elements() > 1 || freezable.contains(name);
    if (candidates.ties.contains(name) ||
        !(is_worth_a_line && (is_trained || !constant.uses.empty()))) {
      continue;
    }
    choice.report.push_back({name, constant.tensor().shape(), names.parameters_in(name),
                             is_trained ? ""
                                        : why_untrained(constant, read.contains(name),
                                                        defaults.weights.contains(name))});
  }
  for (const auto& [name, tensor] : read) {
    if (is_quantised(tensor)) choice.report.push_back({name, tensor.shape(), {}, "quantised"});
  }
  return choice;
}

}  // namespace recurra
