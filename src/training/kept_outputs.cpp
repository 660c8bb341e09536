#include "training/kept_outputs.h"

#include <algorithm>
#include <set>

#include "ir/traversal.h"
#include "onnx/extraction.h"
#include "onnx/model.h"
#include "plan/prepare.h"
#include "plan/program.h"
#include "training/name_patterns.h"

namespace recurra {
namespace {

/// The results that some of the inputs give by themselves, and that then meet the others, as a
/// prediction meets its target.
std::set<std::string> find_predictions(const Graph& graph) {
  std::vector<std::uint64_t> needs(graph.values.size());
  for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
    needs[graph.inputs[index]] = std::uint64_t{1} << std::min<std::size_t>(index, 63);
  }
  const std::vector<int> producers = find_producers(graph);
  std::set<std::string> names;
  for (const Node& node : graph.nodes) {
    std::uint64_t all = 0;
    for (const ValueId input : node.inputs) all |= input == kNoValue ? 0 : needs[input];
    for (const ValueId input : node.inputs) {
      if (input != kNoValue && producers[input] >= 0 && needs[input] != 0 && needs[input] != all) {
        names.insert(graph.values[input].name);
      }
    }
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) needs[output] = all;
    }
  }
  names.erase("");
  return names;
}

[[noreturn]] void refuse_output(const Graph& graph, const std::string& name) {
  std::set<std::string> outputs;
  for (const ValueId output : graph.outputs) outputs.insert(graph.values[output].name);
  const std::set<std::string> predictions = find_predictions(graph);
  fail("outputs names ", quote(name), ", which no node of the model gives. Name some of its ",
       "outputs (", list_some_names(outputs), ") or any node's output",
       predictions.empty() ? "" : ", such as " + list_some_names(predictions), ".");
}

/// The values' types for some sizes of the inputs' open axes. Empty if the graph takes none.
std::vector<TensorType> example_types(const Graph& graph, const Settings& settings) {
  for (const int64_t open_size : {2, 1, 64, 1024}) {
    std::vector<TensorType> inputs;
    for (const ValueId input : graph.inputs) {
      const Value& value = graph.values[input];
      TensorType& type = inputs.emplace_back(TensorType{value.declared_dtype});
      for (const DeclaredDim& dim : value.declared_shape.value_or(std::vector<DeclaredDim>{})) {
        type.shape.push_back(dim.size < 0 ? open_size : dim.size);
      }
    }
    try {
      return infer_types(graph, inputs, settings);
    } catch (const Error&) {
      continue;
    }
  }
  return {};
}

}  // namespace

std::string keep_outputs(std::string_view model, const std::vector<std::string>& outputs,
                         const Options& options) {
  Graph graph = read_model(std::as_bytes(std::span(model)), options.limits).graph;
  const std::vector<int> producers = find_producers(graph);
  std::vector<ValueId> values;
  for (const std::string& name : outputs) {
    const ValueId value = name.empty() ? kNoValue : graph.find_value(name);
    if (value == kNoValue || producers[value] < 0) refuse_output(graph, name);
    if (std::ranges::count(values, value) != 0) {
      fail("outputs names ", quote(name), " twice. Name each once.");
    }
    values.push_back(value);
  }
  graph.outputs = values;
  remove_dead_nodes(graph);
  const std::vector<TensorType> types = example_types(graph, make_settings(options));
  std::vector<KeptOutput> kept;
  for (const ValueId value : values) {
    KeptOutput& output = kept.emplace_back(KeptOutput{graph.values[value].name});
    if (types.empty() || types[value].dtype == DType::kUndefined) continue;
    output.dtype = types[value].dtype;
    output.rank = types[value].shape.rank();
  }
  return extract_model(model, kept);
}

}  // namespace recurra
