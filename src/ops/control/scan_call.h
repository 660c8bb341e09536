#pragma once

#include <vector>

#include "ir/graph.h"
#include "ops/operand.h"

namespace recurra {

/// On a Scan that autodiff has given the attribute `body_gradient` and a last output, its tape,
/// this attribute holds an undefined tensor.
inline constexpr const char* kTapeMark = "tape";

inline bool has_tape(const Node& node) {
  const auto found = node.attributes.find(kTapeMark);
  const Tensor* mark =
      found == node.attributes.end() ? nullptr : std::get_if<Tensor>(&found->second);
  return mark != nullptr && !mark->defined();
}

/// A counted loop with time in front, as PlanContext::scan takes it. The body's inputs are the
/// states, one slice of each sequence, then the captures. Its outputs are the next states, then
/// the slices to stack.
struct ScanCall {
  Subgraph body;
  /// Null unless a gradient is to follow. It takes the body's inputs and its outputs' gradients,
  /// and gives the inputs' gradients and then the body's outputs.
  Subgraph gradient;
  /// In the order of the body's inputs.
  std::vector<Operand> inputs;
  int states = 0;
  int sequences = 0;
  /// For each of the body's outputs, whether anything reads it.
  std::vector<bool> wanted;
  /// Unless 0, each trip works on this many independent slices. The outputs, and the inputs that
  /// `is_sliced` marks, have an axis for them: in front, or after time.
  int64_t slices = 0;
  std::vector<bool> is_sliced = {};

  int64_t steps() const { return inputs[states].shape[0]; }
};

}  // namespace recurra
