#include "onnx/export_notes.h"

#include <algorithm>
#include <utility>

#include "onnx/field_numbers.h"
#include "onnx/source.h"

namespace recurra::onnx {
namespace {

Bytes find_note(Bytes message, int number, Bytes key) {
  for (const Field& field : Fields(message)) {
    if (field.number == number && find_bytes(field.bytes(), entry_field::kKey) == key) {
      return find_bytes(field.payload, entry_field::kValue);
    }
  }
  return {};
}

/// Takes off what precedes the first of `marks`, and that mark.
Bytes take_until(Bytes& text, Bytes marks) {
  const Bytes head = text.substr(0, text.find_first_of(marks));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

/// The words that each follow `opening` and end at one of `closing`.
std::vector<std::string> marked_words(Bytes text, Bytes opening, Bytes closing) {
  std::vector<std::string> words;
  for (take_until(text, opening); !text.empty(); take_until(text, opening)) {
    words.emplace_back(take_until(text, closing));
  }
  return words;
}

/// Reads lines such as `p_head_bias: PARAMETER target='head.bias'`, and gives the targets by name.
std::map<std::string, std::string> read_signature(Bytes text, ExportNotes& notes) {
  std::map<std::string, std::string> targets;
  while (!text.empty()) {
    Bytes line = take_until(text, "\n");
    const Bytes name = take_until(line, ":");
    const std::vector<std::string> target = marked_words(line, "'", "'");
    if (target.empty()) continue;
    (line.starts_with(" PARAMETER") ? notes.parameters : notes.buffers).insert(target[0]);
    targets.emplace(name, target[0]);
  }
  return targets;
}

/// Reads a line such as `%add : [num_users=1] = call_function[...](args = (%x, %p_bias), ...)`.
void read_call(Bytes node, const std::map<std::string, std::string>& targets, ExportNotes& notes) {
  std::vector<std::string> words = marked_words(
      find_note(node, node_field::kMetadataProps, "pkg.torch.onnx.fx_node"), "%", " ,)]}");
  if (words.empty()) return;
  for (std::string& word : words) {
    if (const auto found = targets.find(word); found != targets.end()) word = found->second;
  }
  for (const Field& field : Fields(node)) {
    if (field.number != node_field::kOutput || field.payload.empty()) continue;
    notes.calls.emplace(field.payload, NotedCall{words[0], {words.begin() + 1, words.end()}});
    return;
  }
}

ExportNotes read_graph_notes(Bytes graph) {
  ExportNotes notes;
  const auto targets = read_signature(find_note(graph, graph_field::kMetadataProps,
                                                "pkg.torch.export.ExportedProgram.graph_signature"),
                                      notes);
  if (notes.parameters.empty()) return {};
  for (const Field& field : Fields(graph)) {
    if (field.number == graph_field::kNode) read_call(field.bytes(), targets, notes);
    if (field.number != graph_field::kValueInfo) continue;
    const Bytes sources = find_note(field.bytes(), value_info_field::kMetadataProps,
                                    "pkg.onnxscript.optimizer.folded_from");
    if (sources.empty()) continue;
    notes.folded_from.emplace(find_bytes(field.payload, value_info_field::kName),
                              marked_words(sources, "'", "'"));
  }
  return notes;
}

}  // namespace
}  // namespace recurra::onnx

namespace recurra {

ExportNotes read_export_notes(const ModelSource& source) {
  try {
    return onnx::read_graph_notes(onnx::find_bytes(source.bytes, onnx::model_field::kGraph));
  } catch (const onnx::WireError&) {
    return {};  // The model runs without its notes.
  }
}

NodeInputs read_node_inputs(const ModelSource& source) {
  NodeInputs found;
  for (const onnx::Field& graph : onnx::Fields(source.bytes)) {
    if (graph.number != onnx::model_field::kGraph) continue;
    for (const onnx::Field& node : onnx::Fields(graph.payload)) {
      if (node.number != onnx::graph_field::kNode) continue;
      std::vector<std::string_view> inputs;
      std::string_view output;
      for (const onnx::Field& field : onnx::Fields(node.payload)) {
        if (field.number == onnx::node_field::kInput) inputs.push_back(field.payload);
        if (field.number == onnx::node_field::kOutput && output.empty()) output = field.payload;
      }
      found.emplace(output, std::move(inputs));
    }
  }
  return found;
}

}  // namespace recurra
