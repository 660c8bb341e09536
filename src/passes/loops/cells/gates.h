#pragma once

// Reads a value of a loop's body as a gate: an activation of a sum of products and biases.

#include <optional>
#include <unordered_map>
#include <vector>

#include "passes/loops/forms/scan_parts.h"

namespace recurra::forms {

/// A product with a block of a matrix, or without a source, a part of a bias.
struct GateTerm {
  ValueId source = kNoValue;
  ValueId weight = kNoValue;
  /// The matrix is [outputs, inputs].
  bool is_transposed = false;
  int64_t first_input = 0;
  int64_t inputs = 0;
  int64_t first_output = 0;
  /// One number for all outputs.
  bool is_single = false;
  /// What the term is multiplied by, if anything.
  ValueId factor = kNoValue;
};

struct Gate {
  int64_t width = 0;
  std::vector<GateTerm> terms = {};
  /// Null for the sum itself.
  const Node* activation = nullptr;
};

/// Whether a cell can apply the node as one of its activations.
bool is_cell_activation(const Node& node);

/// Gates have the shape [rows, width], and weights that are the same on every trip.
class GateReader {
 public:
  /// The examples know the types in the body.
  GateReader(Editor& editor, Examples& examples, const ScanParts& parts);

  std::optional<Gate> read(ValueId value) { return read(value, 0); }
  TensorType type(ValueId value) { return examples_->find_in_same(*editor_, value); }
  bool varies(ValueId value) const { return varying_.values.contains(value); }

  /// The term's weights, as [width, inputs], or its bias, as [width].
  ValueId add_weights(const GateTerm& term, int64_t width);

 private:
  std::optional<Gate> read(ValueId value, int depth);
  std::optional<Gate> read_node(const Node& node, ValueId value, int depth);
  std::optional<Gate> read_sum(const Node& node, int depth);
  std::optional<Gate> read_product(const Node& node);
  std::optional<Gate> read_scaled(const Node& node, int depth);
  /// Where a Split's or a Slice's result starts among the columns of its data.
  std::optional<int64_t> first_column(const Node& node, ValueId value, int64_t width, int depth);
  std::optional<int64_t> number(ValueId value, int depth);
  bool add_bias(Gate& gate, ValueId bias);

  Editor* editor_;
  Examples* examples_;
  Varying varying_;
  std::unordered_map<ValueId, std::optional<Gate>> gates_;
};

}  // namespace recurra::forms
