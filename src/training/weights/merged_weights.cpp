#include "training/weights/merged_weights.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "ir/traversal.h"
#include "onnx/export_notes.h"
#include "training/weights/graph_edits.h"
#include "training/weights/tensor_names.h"
#include "training/weights/tensor_values.h"
#include "training/weights/weight_uses.h"

namespace recurra {
namespace {

/// The TorchScript exporter keeps the second of two equal parameters as an Identity of the first.
/// One with a made-up name may as well be the same parameter, folded again.
void split_identities(Model& model, ModelEdits& edits) {
  Graph& graph = model.graph;
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (!node.is("Identity") || node.input(0) == kNoValue || node.output(0) == kNoValue ||
        std::ranges::count(graph.outputs, node.output(0)) != 0) {
      return false;
    }
    const Value& first = graph.values[node.input(0)];
    Value& second = graph.values[node.output(0)];
    if (!first.is_initializer || !is_float(first.constant.dtype()) ||
        !is_editable(*model.source, second.name) || node.name.starts_with("node_") ||
        (is_made_up(second.name) && (is_made_up(first.name) || !is_uniform(first.constant)))) {
      return false;
    }
    second.constant = first.constant;
    second.is_initializer = true;
    edits.nodes[second.name].drop = true;
    edits.extra_tensors[second.name] = second.constant;
    return true;
  });
}

/// Equal for the uses of a constant that are of one parameter, and empty for those of none.
std::string owner_of(const WeightUse& use, bool is_fresh) {
  const Claim& claim = use.claim;
  if (claim.parameters.empty()) return is_fresh ? use.purpose : "";
  return message(claim.parameters, claim.is_loose && is_fresh ? use.purpose : "");
}

class Splitter {
 public:
  Splitter(Model& model, const Provenance& provenance, ModelEdits& edits)
      : model_(&model),
        provenance_(&provenance),
        edits_(&edits),
        names_(all_names(model.graph)),
        file_inputs_(read_node_inputs(*model.source)) {}

  /// Gives the weights that it was split into, if that was a guess.
  Guesses::Names split(const std::string& name, const FloatConstant& constant) {
    const std::vector<WeightUse>& uses = constant.uses;
    const bool is_fresh = is_initial_value(constant.tensor());
    const auto is_claimed = [](const WeightUse& use) { return !use.claim.parameters.empty(); };
    const auto is_fixed = [](const WeightUse& use) { return use.role == Role::kFixed; };
    if (std::ranges::all_of(uses, is_fixed) ||
        !(is_fresh || std::ranges::all_of(uses, is_claimed))) {
      return {};
    }
    const WeightUse& keeper =
        *std::ranges::max_element(uses, {}, [&](const WeightUse& use) { return rank(name, use); });
    // A read that serves several purposes goes with the first.
    std::set<std::pair<int, int>> settled = {{keeper.node, keeper.input}};
    std::map<std::string, ValueId> parts = {{owner_of(keeper, is_fresh), kNoValue}};
    Guesses::Names unsure;
    for (const WeightUse& use : uses) {
      if (reader_of(name, use).empty() || !settled.emplace(use.node, use.input).second) continue;
      const auto [part, is_new] = parts.try_emplace(owner_of(use, is_fresh));
      if (is_new) {
        const std::string part_name = name_part(name, use);
        part->second = model_->graph.add_constant(constant.tensor(), part_name);
        model_->graph.values[part->second].is_initializer = constant.value.is_initializer;
        edits_->extra_tensors[part_name] = constant.tensor();
        if (is_weight(use.role) && is_unsure(name, use, is_fresh)) unsure.insert({name, part_name});
      }
      if (part->second != kNoValue)
        redirect(use, part->second, edits_->nodes[reader_of(name, use)]);
    }
    return unsure;
  }

 private:
  /// The name under which the file's reader can be edited; empty in a subgraph or a function.
  std::string reader_of(const std::string& constant, const WeightUse& use) const {
    const Graph& graph = model_->graph;
    const ValueId output = use.node < 0 ? kNoValue : first_output(graph.nodes[use.node]);
    if (output == kNoValue || !is_editable(*model_->source, graph.values[output].name)) return "";
    // A foreign op has been expanded, and its last node has other inputs than the file's.
    const Node& node = graph.nodes[use.node];
    const std::string& name = graph.values[output].name;
    const bool is_captured = use.input >= std::ssize(node.inputs) - count_captures(node);
    const auto listed = file_inputs_.find(name);
    return is_captured || (listed != file_inputs_.end() && use.input < std::ssize(listed->second) &&
                           listed->second[use.input] == constant)
               ? name
               : "";
  }

  /// The name stays with a read that cannot be edited, or else with the layer that it is of.
  std::tuple<bool, bool, bool, bool, bool, std::ptrdiff_t> rank(const std::string& name,
                                                                const WeightUse& use) const {
    return {reader_of(name, use).empty(),
            std::ranges::count(use.claim.parameters, name) != 0,
            use.role == Role::kFixed && provenance_->has_own_name(name) &&
                use.claim.standing == Standing::kNoParameter && !is_named_as_weight(name),
            is_weight(use.role),
            use.role != Role::kFixed,
            std::ranges::mismatch(name, use.claim.layer).in1 - name.begin()};
  }

  bool is_unsure(const std::string& name, const WeightUse& use, bool is_fresh) const {
    // Of Keras's layers, any two fresh ones have equal biases.
    if (use.claim.parameters.empty()) return !provenance_->is_from_keras();
    // A trace is the same for a layer's copy and for another layer with its matrix.
    return !is_fresh && is_made_up(name) && use.claim.standing != Standing::kParameter &&
           !provenance_->shows_clones();
  }

  std::string name_part(const std::string& name, const WeightUse& use) {
    const Claim& claim = use.claim;
    if (provenance_->has_own_name(name) && claim.parameters.size() == 1 &&
        names_.insert(claim.parameters[0]).second) {
      return claim.parameters[0];
    }
    const std::size_t scope_end = claim.layer.rfind('/');
    return add_part_name(names_,
                         scope_end == std::string::npos
                             ? name
                             : message(claim.layer.substr(0, scope_end + 1), leaf_of(name)));
  }

  /// Makes a use read `part`, in the graph and in the file.
  void redirect(const WeightUse& use, ValueId part, NodeEdit& edit) {
    Graph& graph = model_->graph;
    Node& node = graph.nodes[use.node];
    const ValueId merged = std::exchange(node.inputs[use.input], part);
    if (use.input < std::ssize(node.inputs) - count_captures(node)) {
      edit.inputs[use.input] = graph.values[part].name;
    } else {
      edit.captures[graph.values[merged].name] = graph.values[part].name;
    }
  }

  Model* model_;
  const Provenance* provenance_;
  ModelEdits* edits_;
  std::set<std::string> names_;
  NodeInputs file_inputs_;
};

}  // namespace

std::vector<Guesses::Names> split_merged_weights(Model& model, const Provenance& provenance,
                                                 ModelEdits& edits) {
  if (provenance.is_from_pytorch()) split_identities(model, edits);
  Splitter splitter(model, provenance, edits);
  std::vector<Guesses::Names> unsure;
  for (const auto& [name, constant] : find_weight_uses(model.graph, provenance)) {
    Guesses::Names parts = splitter.split(name, constant);
    if (!parts.empty()) unsure.push_back(std::move(parts));
  }
  return unsure;
}

}  // namespace recurra
