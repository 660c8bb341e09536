#include "passes/loops/cells/gates.h"

#include <algorithm>
#include <utility>

#include "ops/attribute_reader.h"
#include "passes/loops/forms/counting.h"
#include "passes/node_kind.h"

namespace recurra::forms {
namespace {

// Cells are shallow. These keep a hostile file from a deep stack, or an endless sum.
constexpr int kDeepestGate = 24;
constexpr std::size_t kMostTerms = 16;

bool is_column_axis(int64_t axis) { return axis == 1 || axis == -1; }

bool is_scaled(const Gate& gate) {
  return std::ranges::any_of(gate.terms, [](const GateTerm& t) { return t.factor != kNoValue; });
}

}  // namespace

bool is_cell_activation(const Node& node) {
  return is_any_of(node, {"Sigmoid", "HardSigmoid", "Tanh", "Relu"});
}

GateReader::GateReader(Editor& editor, Examples& examples, const ScanParts& parts)
    : editor_(&editor),
      examples_(&examples),
      varying_(find_varying(editor, parts, parts.results())) {}

std::optional<Gate> GateReader::read(ValueId value, int depth) {
  value = original_of(*editor_, value);
  if (const auto known = gates_.find(value); known != gates_.end()) return known->second;
  const Node* node = editor_->producer(value);
  std::optional<Gate> gate;
  if (node != nullptr && varies(value) && depth < kDeepestGate) {
    const TensorType found = type(value);
    if (found.shape.rank() == 2) gate = read_node(*node, value, depth + 1);
    if (gate && (gate->width != found.shape[1] || gate->terms.size() > kMostTerms)) gate.reset();
  }
  return gates_[value] = gate;
}

std::optional<Gate> GateReader::read_node(const Node& node, ValueId value, int depth) {
  if (node.is("Add")) return read_sum(node, depth);
  if (node.is("MatMul") || node.is("Gemm")) return read_product(node);
  if (node.is("Mul")) return read_scaled(node, depth);
  if (!is_cell_activation(node) && !node.is("Split") && !node.is("Slice")) return std::nullopt;
  std::optional<Gate> gate = read(node.input(0), depth);
  if (!gate) return std::nullopt;
  if (is_cell_activation(node)) {
    if (gate->activation != nullptr) return std::nullopt;
    gate->activation = &node;
    return gate;
  }
  const std::optional<int64_t> first = first_column(node, value, gate->width, depth);
  if (!first || is_scaled(*gate)) return std::nullopt;
  for (GateTerm& term : gate->terms) term.first_output += *first;
  gate->width = type(value).shape[1];
  return gate;
}

std::optional<Gate> GateReader::read_sum(const Node& node, int depth) {
  const int side = varies(node.inputs[0]) ? 0 : 1;
  const ValueId other = node.inputs[1 - side];
  std::optional<Gate> gate = read(node.inputs[side], depth);
  if (!gate || gate->activation != nullptr) return std::nullopt;
  if (!varies(other)) return add_bias(*gate, other) ? gate : std::nullopt;
  const std::optional<Gate> more = read(other, depth);
  if (!more || more->activation != nullptr || more->width != gate->width) return std::nullopt;
  gate->terms.insert(gate->terms.end(), more->terms.begin(), more->terms.end());
  return gate;
}

bool GateReader::add_bias(Gate& gate, ValueId bias) {
  const TensorType found = type(bias);
  int64_t size = 1;
  for (int axis = 0; axis < found.shape.rank(); ++axis) {
    if (size != 1) return false;
    size = examples_->fixed_size(*editor_, bias, axis);
  }
  gate.terms.push_back({.weight = bias, .is_single = size == 1});
  return is_float(found.dtype) && (size == 1 || size == gate.width);
}

std::optional<Gate> GateReader::read_product(const Node& node) {
  AttributeReader attributes(node);
  const ValueId weight = node.inputs[1];
  if (varies(weight) || varies(node.input(2)) || type(weight).shape.rank() != 2 ||
      attributes.get<int64_t>("transA", 0) != 0 || attributes.get("alpha", 1.0) != 1 ||
      attributes.get("beta", 1.0) != 1) {
    return std::nullopt;
  }
  GateTerm term{.weight = weight, .is_transposed = attributes.get<int64_t>("transB", 0) != 0};
  Gate gate{examples_->fixed_size(*editor_, weight, term.is_transposed ? 0 : 1)};
  Values sources{original_of(*editor_, node.inputs[0])};
  if (const Node* join = editor_->made_by(sources[0], "Concat");
      join != nullptr && is_column_axis(int_attribute(*join, "axis", 0))) {
    sources = join->inputs;
  }
  for (const ValueId source : sources) {
    const Shape shape = type(source).shape;
    if (shape.rank() != 2) return std::nullopt;
    term.source = original_of(*editor_, source);
    term.first_input += std::exchange(term.inputs, shape[1]);
    gate.terms.push_back(term);
  }
  const int64_t inputs = examples_->fixed_size(*editor_, weight, term.is_transposed ? 1 : 0);
  if (inputs != term.first_input + term.inputs) return std::nullopt;
  if (node.input(2) != kNoValue && !add_bias(gate, node.input(2))) return std::nullopt;
  return gate;
}

// A GRU's reset gate, times the recurrent part of its candidate.
std::optional<Gate> GateReader::read_scaled(const Node& node, int depth) {
  for (const int side : {0, 1}) {
    std::optional<Gate> gate = read(node.inputs[side], depth);
    if (!gate || gate->activation != nullptr || is_scaled(*gate)) continue;
    for (GateTerm& term : gate->terms) term.factor = node.inputs[1 - side];
    return gate;
  }
  return std::nullopt;
}

std::optional<int64_t> GateReader::first_column(const Node& node, ValueId value, int64_t width,
                                                int depth) {
  if (node.is("Split")) {
    if (!is_column_axis(int_attribute(node, "axis", 0)) || !editor_->list(node, "split", 1))
      return std::nullopt;
    int64_t first = 0;
    for (auto part = node.outputs.begin(); *part != value; ++part) {
      const Shape shape = type(*part).shape;
      if (shape.rank() != 2) return std::nullopt;
      first += shape[1];
    }
    return first;
  }
  const auto bounds = [&](std::string_view name, int input) -> std::optional<Ints> {
    if (std::optional<Ints> listed = editor_->list(node, name, input)) return listed;
    const std::optional<int64_t> computed = number(node.input(input), depth);
    return computed ? std::optional(Ints{*computed}) : std::nullopt;
  };
  const std::optional<Ints> starts = bounds("starts", 1);
  const std::optional<Ints> ends = bounds("ends", 2);
  const std::optional<Ints> axes = editor_->list(node, "axes", 3);
  const std::optional<Ints> steps = editor_->list(node, "steps", 4);
  if (!starts || !ends || !axes || !steps || std::ranges::count(*steps, 1) != std::ssize(*steps))
    return std::nullopt;
  int64_t first = 0;
  for (int64_t index = 0; index < std::ssize(*starts); ++index) {
    const int64_t start = (*starts)[index];
    if (is_column_axis(axes->empty() ? index : (*axes)[index])) {
      first = std::clamp<int64_t>(start < 0 ? start + width : start, 0, width);
    } else if (start != 0 || (*ends)[index] < kNoEnd) {
      return std::nullopt;
    }
  }
  return first;
}

// PyTorch's `chunk` computes its bounds from the width.
std::optional<int64_t> GateReader::number(ValueId value, int depth) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  constexpr int kStride = 3;  // as each level may ask twice
  if (const std::optional<Ints> numbers = editor_->ints(value))
    return numbers->size() == 1 ? std::optional(numbers->front()) : std::nullopt;
  const Node* node = editor_->producer(value);
  if (node == nullptr || depth > kDeepestGate + kStride * 4) return std::nullopt;
  if (node->is("Gather")) {
    const Node* shape = editor_->made_by(node->input(0), "Shape");
    const std::optional<int64_t> axis = number(node->input(1), depth + kStride);
    if (shape == nullptr || !shape->attributes.empty() || !axis || !is_column_axis(*axis))
      return std::nullopt;
    const std::optional<Gate> gate = read(shape->input(0), 0);
    return gate ? std::optional(gate->width) : std::nullopt;
  }
  const bool keeps = is_any_of(*node, {"Identity", "Unsqueeze", "Squeeze", "Reshape"});
  if (!keeps && !is_any_of(*node, {"Add", "Mul", "Div"})) return std::nullopt;
  const std::optional<int64_t> a = number(node->input(0), depth + kStride);
  if (keeps) return a;
  const std::optional<int64_t> b = number(node->input(1), depth + kStride);
  if (!a || !b || *a < 0 || *b < 1 || *a > kLargest || *b > kLargest) return std::nullopt;
  return node->is("Add") ? *a + *b : node->is("Mul") ? *a * *b : *a / *b;
}

ValueId GateReader::add_weights(const GateTerm& term, int64_t width) {
  Editor& editor = *editor_;
  const int64_t first = term.first_output;
  if (term.source == kNoValue) {
    const ValueId flat = editor.add("Reshape", {term.weight, editor.add_ints({-1})});
    if (term.is_single) return editor.add("Expand", {flat, editor.add_ints({width})});
    return editor.add("Slice", {flat, editor.add_ints({first}), editor.add_ints({first + width})});
  }
  const ValueId matrix = term.is_transposed ? term.weight : editor.add("Transpose", {term.weight});
  return editor.add("Slice", {matrix, editor.add_ints({first, term.first_input}),
                              editor.add_ints({first + width, term.first_input + term.inputs})});
}

}  // namespace recurra::forms
