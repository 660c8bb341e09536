#include "runtime/training/exporter_edits.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/interrupt.h"
#include "ir/traversal.h"
#include "runtime/training/weight_uses.h"

namespace recurra {
namespace {

bool is_from_pytorch(const Model& model) { return model.producer.starts_with("pytorch"); }

/// PyTorch's exporters keep a parameter's name, and make these up for what they fold.
bool is_made_up(std::string_view name) {
  return name.starts_with("val_") || name.starts_with("onnx::");
}

/// Whether `copy` is `original` repeated along new leading axes, or not at all.
bool repeats(const Tensor& copy, const Tensor& original) {
  const int added = copy.shape().rank() - original.shape().rank();
  if (copy.dtype() != original.dtype() || added < 0 ||
      !std::equal(original.shape().begin(), original.shape().end(), copy.shape().begin() + added)) {
    return false;
  }
  const auto* bytes = static_cast<const char*>(copy.raw());
  for (int64_t at = 0; at < copy.bytes(); at += original.bytes()) {
    if (std::memcmp(bytes + at, original.raw(), original.bytes()) != 0) return false;
  }
  return true;
}

/// Whether parameters could hold this value before any training, and so be equal by more than luck.
bool is_initial_value(const Tensor& tensor) {
  return is_uniform(tensor) &&
         (tensor.elements() > 1 || std::fmod(to_doubles(tensor)[0], 0.25) == 0);
}

/// The TorchScript exporter keeps the second of two equal parameters as an Identity of the first.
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
        !is_editable(*model.source, second.name) ||
        (is_made_up(second.name) && !is_uniform(first.constant))) {
      return false;
    }
    second.constant = first.constant;
    second.is_initializer = true;
    edits.nodes[second.name].drop = true;
    edits.extra_tensors[second.name] = second.constant;
    return true;
  });
}

}  // namespace

std::vector<FoldedCopy> tie_folded_copies(Model& model) {
  std::vector<FoldedCopy> copies;
  if (!is_from_pytorch(model)) return copies;
  Graph& graph = model.graph;
  std::vector<ValueId> originals;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Value& value = graph.values[id];
    if (value.is_initializer && is_float(value.constant.dtype()) && !is_uniform(value.constant) &&
        is_replaceable(*model.source, value.name)) {
      originals.push_back(id);
    }
  }
  std::ranges::stable_sort(originals, {}, [&](ValueId id) {
    return std::pair(graph.values[id].constant.shape().rank(), is_made_up(graph.values[id].name));
  });

  // An unrolled cell has a transposed matrix for each step, and its first step's product with a
  // zero state has become the bias, once for each row of the batch.
  std::vector<Node> expansions;
  std::vector<ValueId> kept;
  for (const ValueId id : originals) {
    check_interrupt();
    const Value copy = graph.values[id];
    const auto original = std::ranges::find_if(kept, [&](ValueId other) {
      const Tensor& tensor = graph.values[other].constant;
      const bool is_broadcast_bias = tensor.shape().rank() == 1 &&
                                     copy.constant.shape().rank() > 1 &&
                                     copy.name.find('.') == std::string::npos;
      return (is_broadcast_bias || copy.name.starts_with("val_")) && repeats(copy.constant, tensor);
    });
    if (original == kept.end()) {
      kept.push_back(id);
      continue;
    }
    const Shape& shape = copy.constant.shape();
    copies.push_back({copy.name, graph.values[*original].name, shape});
    graph.values[id] = {.name = copy.name};
    const ValueId dims = graph.add_constant(ints_tensor({shape.begin(), shape.end()}));
    expansions.push_back(shape == graph.values[*original].constant.shape()
                             ? Node{"Identity", {*original}, {id}}
                             : Node{"Expand", {*original, dims}, {id}});
  }
  graph.nodes.insert(graph.nodes.begin(), expansions.begin(), expansions.end());
  return copies;
}

void split_merged_weights(Model& model, ModelEdits& edits) {
  if (is_from_pytorch(model)) split_identities(model, edits);
  Graph& graph = model.graph;
  std::set<std::string> names;
  for (const Value& value : graph.values) names.insert(value.name);

  for (auto& [name, constant] : find_weight_uses(graph)) {
    const auto is_weight = [](const WeightUse& use) { return use.role != Role::kFixed; };
    const auto first = std::ranges::find_if(constant.uses, is_weight);
    if (first == constant.uses.end() || !is_initial_value(constant.tensor)) continue;
    // The first weight keeps the name. A read that serves several purposes goes with the first.
    std::map<std::string, ValueId> parts;
    std::set<std::pair<int, int>> settled = {{first->node, first->input}};
    for (const WeightUse& use : constant.uses) {
      if (!settled.emplace(use.node, use.input).second || use.purpose == first->purpose ||
          use.node < 0) {
        continue;
      }
      const ValueId output = first_output(graph.nodes[use.node]);
      const std::string reader = output == kNoValue ? "" : graph.values[output].name;
      if (!is_editable(*model.source, reader)) continue;
      const auto [part, is_new] = parts.try_emplace(use.purpose);
      if (is_new) {
        std::string part_name;
        for (auto number = parts.size() + 1;
             !names.insert(part_name).second || part_name.empty();) {
          part_name = message(name, "~", number++);
        }
        part->second = graph.add_constant(constant.tensor, part_name);
        graph.values[part->second].is_initializer = constant.is_initializer;
        edits.extra_tensors[part_name] = constant.tensor;
      }
      graph.nodes[use.node].inputs[use.input] = part->second;
      edits.nodes[reader].inputs[use.input] = graph.values[part->second].name;
    }
  }
}

}  // namespace recurra
