#include <algorithm>

#include "base/interrupt.h"
#include "ops/cells/onnx_cells.h"
#include "passes/loops/cells/cell_patterns.h"
#include "passes/loops/forms/forms.h"
#include "passes/node_kind.h"

namespace recurra::forms {
namespace {

// Each is tried again after every cell that is found.
constexpr std::size_t kMostStates = 64;

class CellExtraction {
 public:
  CellExtraction(Editor& editor, Examples& examples, const Node& scan)
      : editor_(&editor), examples_(&examples), scan_(&scan), parts_(open_scan(editor, scan)) {}

  bool run() {
    if (parts_.states.empty() || parts_.states.size() > kMostStates ||
        !assume_steady_types(*editor_, parts_, *examples_)) {
      return false;
    }
    const std::size_t states = parts_.states.size();
    // A layer's input is a frame once the layer below it has left.
    while (extract_one()) check_interrupt();
    if (parts_.states.size() == states) return false;
    add_scan(*editor_, parts_, *scan_);
    return true;
  }

 private:
  bool extract_one() {
    GateReader gates(*editor_, *examples_, parts_);
    for (std::size_t state = 0; state < parts_.states.size(); ++state) {
      const std::optional<CellStep> cell = match_cell(*editor_, gates, parts_, state);
      if (!cell || !stands_alone(*cell)) continue;
      extract(*cell, gates);
      return true;
    }
    return false;
  }

  /// What the roots need of the body, down to the values `given`.
  struct Needs {
    std::vector<int> nodes;
    std::unordered_set<ValueId> values;
  };
  Needs find_needs(const Values& roots, const Values& given) const {
    Needs needs;
    needs.nodes = editor_->ancestors(roots, [&](ValueId value) {
      return editor_->producer_index(value) < parts_.first_node ||
             std::ranges::count(given, value) != 0;
    });
    needs.values.insert(roots.begin(), roots.end());
    for (const int index : needs.nodes)
      needs.values.insert(editor_->node(index).inputs.begin(), editor_->node(index).inputs.end());
    return needs;
  }

  // Whether its input follows from the frames alone, and the rest of the body takes only its h.
  bool stands_alone(const CellStep& cell) const {
    Values rest = parts_.results();
    for (const std::size_t state : cell.states) rest[state] = kNoValue;
    Values results;
    for (const auto& [value, ones] : cell.results) results.push_back(value);
    const Needs before = find_needs(cell.sources, {});
    const Needs after = find_needs(rest, results);
    for (std::size_t state = 0; state < parts_.states.size(); ++state) {
      const ValueId current = parts_.states[state].current;
      if (before.values.contains(current) ||
          (after.values.contains(current) && std::ranges::count(cell.states, state) != 0)) {
        return false;
      }
    }
    return std::ranges::all_of(before.nodes, [&](int index) {
      return is_repeatable(editor_->node(index)) || std::ranges::count(after.nodes, index) == 0;
    });
  }

  ValueId add_input_sequence(const CellStep& cell) {
    ScanParts before{.first_node = parts_.first_node, .inputs = parts_.inputs};
    Values sequences;
    for (const ValueId source : cell.sources) {
      sequences.push_back(editor_->graph().add_value(editor_->graph().values[source].name));
      before.outputs.push_back({sequences.back(), source});
    }
    add_scan(*editor_, before, *scan_);
    return sequences.size() == 1 ? sequences[0]
                                 : editor_->add("Concat", sequences, {{"axis", int64_t{2}}});
  }

  void extract(const CellStep& cell, GateReader& gates) {
    Editor& editor = *editor_;
    Graph& graph = editor.graph();
    const auto with_axis = [&](std::string_view type, ValueId value, int64_t axis) {
      return editor.add(type, {value, editor.add_ints({axis})});
    };
    Node node = cell.node;
    if (node.name.empty()) node.name = scan_->name;
    node.inputs.resize(std::max(node.inputs.size(), kCellInitialH + cell.states.size()), kNoValue);
    node.inputs[kCellX] = add_input_sequence(cell);
    node.outputs = {graph.add_value(message(node.type, ":", graph.values.size()))};
    for (std::size_t index = 0; index < cell.states.size(); ++index) {
      const State& state = parts_.states[cell.states[index]];
      const bool is_flat = gates.type(state.current).shape.rank() == 2;
      node.inputs[kCellInitialH + index] =
          is_flat ? with_axis("Unsqueeze", state.initial, 0) : state.initial;
      const ValueId last = node.outputs.emplace_back(graph.add_value());
      editor.alias(state.last, is_flat ? with_axis("Squeeze", last, 0) : last);
    }
    TensorType type = gates.type(parts_.states[cell.states[0]].current);
    if (type.shape.rank() == 3) type.shape.erase(0);
    const Framed h{with_axis("Squeeze", node.outputs[0], 1), graph.add_value("h")};
    examples_->assume(h.frame, type);
    editor.add(std::move(node));
    parts_.inputs.push_back(h);
    for (const auto& [value, ones] : cell.results) {
      ValueId same = h.frame;
      for (int axis = 0; axis < ones; ++axis) same = with_axis("Unsqueeze", same, 0);
      editor.alias(value, same);
    }
    for (const std::size_t state : cell.states) parts_.states[state].current = kNoValue;
    std::erase_if(parts_.states, [](const State& state) { return state.current == kNoValue; });
  }

  Editor* editor_;
  Examples* examples_;
  const Node* scan_;
  ScanParts parts_;
};

bool may_hold_cell(const Node& node) {
  if (!node.is("Scan") || node.opset < 9 || !is_well_formed(node) ||
      std::ranges::count(node.inputs, kNoValue) != 0) {
    return false;
  }
  const Graph& body = *std::get<Subgraph>(node.attributes.at("body"));
  return std::ranges::any_of(
      body.nodes, [](const Node& inner) { return is_cell(inner) || is_cell_activation(inner); });
}

}  // namespace

bool extract_cells(Graph& graph, Examples& examples) {
  if (std::ranges::none_of(graph.nodes, may_hold_cell)) return false;
  Editor editor(graph);
  bool has_changed = false;
  for (int index = 0, count = editor.size(); index < count; ++index) {
    if (may_hold_cell(editor.node(index)))
      has_changed = CellExtraction(editor, examples, editor.node(index)).run() || has_changed;
  }
  editor.finish();
  return has_changed;
}

}  // namespace recurra::forms
