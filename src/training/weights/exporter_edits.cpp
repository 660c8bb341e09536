#include "training/weights/exporter_edits.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "base/interrupt.h"
#include "ir/traversal.h"
#include "training/weights/weight_uses.h"

namespace recurra {
namespace {

bool is_from_pytorch(const Model& model) { return model.producer.starts_with("pytorch"); }

/// PyTorch's exporters keep a parameter's name, and make these up for what they fold.
bool is_made_up(std::string_view name) {
  return name.starts_with("val_") || name.starts_with("onnx::");
}

/// The type, shape and bytes of a tensor.
using Contents = std::tuple<DType, std::vector<int64_t>, std::string_view>;

/// The contents of the first block of the tensor's last `rank` axes.
Contents first_block(const Tensor& tensor, int rank) {
  const std::vector<int64_t> dims(tensor.shape().end() - rank, tensor.shape().end());
  const int64_t bytes = Shape(dims).elements() * size_of(tensor.dtype());
  return {tensor.dtype(), dims, std::string_view(static_cast<const char*>(tensor.raw()), bytes)};
}

/// The one of `originals` that `copy` repeats, along new leading axes or not at all; or kNoValue.
/// An unrolled cell has a transposed matrix for each step, and its first step's product with a zero
/// state has become the bias, once for each row of the batch.
ValueId find_original(const Value& copy, const std::map<Contents, ValueId>& originals) {
  const Tensor& tensor = copy.constant;
  const std::string_view whole(static_cast<const char*>(tensor.raw()), tensor.bytes());
  for (int rank = 1; rank <= tensor.shape().rank(); ++rank) {
    const bool is_broadcast_bias =
        rank == 1 && tensor.shape().rank() > 1 && copy.name.find('.') == std::string::npos;
    if (!is_broadcast_bias && !copy.name.starts_with("val_")) continue;
    const Contents block = first_block(tensor, rank);
    const auto found = originals.find(block);
    // What starts with its own tail, one block on, is that block over and over.
    if (found != originals.end() && whole.starts_with(whole.substr(std::get<2>(block).size()))) {
      return found->second;
    }
  }
  return kNoValue;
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

void add_names(const Graph& graph, std::set<std::string>& names) {
  for (const Value& value : graph.values) names.insert(value.name);
  for (const Node& node : graph.nodes) {
    for_each_subgraph(node, [&](const Subgraph& body) { add_names(*body, names); });
  }
}

/// Makes a use read `part`, in the graph and in the file.
void redirect(Graph& graph, const WeightUse& use, ValueId part, NodeEdit& edit) {
  Node& node = graph.nodes[use.node];
  const ValueId merged = std::exchange(node.inputs[use.input], part);
  if (use.input < std::ssize(node.inputs) - count_captures(node)) {
    edit.inputs[use.input] = graph.values[part].name;
  } else {
    edit.captures[graph.values[merged].name] = graph.values[part].name;
  }
}

}  // namespace

FoldedCopies tie_folded_copies(Model& model, const std::set<std::string>& apart) {
  FoldedCopies copies;
  if (!is_from_pytorch(model)) return copies;
  Graph& graph = model.graph;
  std::vector<ValueId> candidates;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Value& value = graph.values[id];
    if (value.is_initializer && is_float(value.constant.dtype()) && !is_uniform(value.constant) &&
        is_replaceable(*model.source, value.name)) {
      candidates.push_back(id);
    }
  }
  std::ranges::stable_sort(candidates, {}, [&](ValueId id) {
    return std::pair(graph.values[id].constant.shape().rank(), is_made_up(graph.values[id].name));
  });

  std::vector<Node> expansions;
  std::map<Contents, ValueId> originals;
  for (const ValueId id : candidates) {
    check_interrupt();
    const Value copy = graph.values[id];
    const Shape& shape = copy.constant.shape();
    const ValueId original = apart.contains(copy.name) ? kNoValue : find_original(copy, originals);
    if (original == kNoValue) {
      originals.emplace(first_block(copy.constant, shape.rank()), id);
      continue;
    }
    copies[copy.name] = {graph.values[original].name, shape};
    graph.values[id] = {.name = copy.name};
    const ValueId dims = graph.add_constant(ints_tensor({shape.begin(), shape.end()}));
    expansions.push_back(shape == graph.values[original].constant.shape()
                             ? Node{"Identity", {original}, {id}}
                             : Node{"Expand", {original, dims}, {id}});
  }
  graph.nodes.insert(graph.nodes.begin(), expansions.begin(), expansions.end());
  return copies;
}

void split_merged_weights(Model& model, ModelEdits& edits) {
  if (is_from_pytorch(model)) split_identities(model, edits);
  Graph& graph = model.graph;
  std::set<std::string> names;
  add_names(graph, names);

  // The name under which the file's reader can be edited; empty in a subgraph or a function.
  const auto reader_of = [&](const WeightUse& use) -> std::string {
    const ValueId output = use.node < 0 ? kNoValue : first_output(graph.nodes[use.node]);
    if (output == kNoValue || !is_editable(*model.source, graph.values[output].name)) return "";
    return graph.values[output].name;
  };
  // The name stays with a read that cannot be edited, or else with the first weight.
  const auto claim = [&](const WeightUse& use) {
    return std::tuple(reader_of(use).empty(), is_weight(use.role), use.role != Role::kFixed);
  };

  for (auto& [name, constant] : find_weight_uses(graph)) {
    const auto is_fixed = [](const WeightUse& use) { return use.role == Role::kFixed; };
    if (std::ranges::all_of(constant.uses, is_fixed) || !is_initial_value(constant.tensor))
      continue;
    const auto keeper = std::ranges::max_element(constant.uses, {}, claim);
    // A read that serves several purposes goes with the first.
    std::map<std::string, ValueId> parts;
    std::set<std::pair<int, int>> settled = {{keeper->node, keeper->input}};
    for (const WeightUse& use : constant.uses) {
      const std::string reader = reader_of(use);
      if (!settled.emplace(use.node, use.input).second || use.purpose == keeper->purpose ||
          reader.empty()) {
        continue;
      }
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
      redirect(graph, use, part->second, edits.nodes[reader]);
    }
  }
}

}  // namespace recurra
