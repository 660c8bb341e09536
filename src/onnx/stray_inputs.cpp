#include "onnx/stray_inputs.h"

#include <algorithm>
#include <optional>
#include <string>

namespace recurra::onnx {
namespace {

// How many inputs an If, Loop or Scan should have.
std::optional<std::size_t> due_inputs(const NodeProto& node, const Opsets& opsets) {
  if (!node.domain.empty()) return std::nullopt;
  if (node.op_type == "If") return 1;
  const auto body = std::ranges::find(node.attributes, "body", &AttributeProto::name);
  const auto opset = opsets.find("");
  if (body == node.attributes.end() || !body->graph || opset == opsets.end()) return std::nullopt;
  if (node.op_type == "Loop") return body->graph->inputs.size();
  // The first Scan also takes the sequences' lengths.
  if (node.op_type == "Scan") return body->graph->inputs.size() + (opset->second < 9 ? 1 : 0);
  return std::nullopt;
}

// Nothing, unless each input from `due` on is omitted or is a part of what the node captures.
std::optional<NodeEdit> mend_node(const NodeProto& node, std::size_t due) {
  NodeEdit edit;
  for (std::size_t index = due; index < node.inputs.size(); ++index) {
    const Bytes part = node.inputs[index];
    if (part.empty()) continue;
    const std::size_t mark = part.find_last_not_of("0123456789");
    const Bytes merged = part.substr(0, mark);
    if (mark >= part.size() - 1 || part[mark] != '~' ||
        !std::ranges::binary_search(node.captures, merged)) {
      return std::nullopt;
    }
    edit.captures.emplace(merged, part);
    edit.inputs.emplace(index, "");
  }
  if (edit.captures.empty()) return std::nullopt;
  return edit;
}

}  // namespace

ModelEdits mend_stray_inputs(const ModelProto& model) {
  ModelEdits edits;
  for (const NodeProto& node : model.graph.value().nodes) {
    const std::optional<std::size_t> due = due_inputs(node, model.opsets);
    if (!due || node.first_output().empty()) continue;
    if (auto edit = mend_node(node, *due))
      edits.nodes.emplace(node.first_output(), std::move(*edit));
  }
  return edits;
}

}  // namespace recurra::onnx
