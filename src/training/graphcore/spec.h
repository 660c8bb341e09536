#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace recurra {

/// Which batches of a step an anchor holds.
enum class AnchorKind : std::uint8_t { kAll, kFinal, kEveryN, kSum };

/// A tensor, or its gradient, that a step gives back.
struct AnchorSpec {
  std::string tensor;
  bool gradient = false;
  AnchorKind kind = AnchorKind::kAll;
  /// For kEveryN, which counts each run of a replica. It divides the batches of a step.
  std::int64_t period = 1;
};

/// A step runs the graph batches * accumulation * replicas times, nested in that order. Each batch
/// ends with one update of the weights.
struct StepLoops {
  std::int64_t batches = 1;
  std::int64_t accumulation = 1;
  std::int64_t replicas = 1;
};

/// After each `period` updates the loss's scale halves, if more than `share` of the gradients'
/// elements were above `edge` times the largest float16, and otherwise doubles.
struct LossScaling {
  double edge = 0.125;
  double share = 1e-7;
  std::int64_t period = 1;
};

/// What a step does with a graph. Tensors go by their names.
struct BatchLoopSpec {
  StepLoops loops;
  std::vector<AnchorSpec> anchors;
  /// Pairs of a weight and the tensor that replaces it after each run, such as a running mean.
  /// Each replica has its own.
  std::vector<std::pair<std::string, std::string>> carried;
  bool outline = false;

  /// Empty for inference, which ignores all that follows.
  std::string loss;
  /// The weights that may be trained. Those that the loss does not depend on are left alone.
  std::vector<std::string> trainable;
  /// A batch's gradient is the mean over its runs, rather than their sum.
  bool average_gradients = false;
  /// The processes that train together, each with its own runs.
  std::int64_t processes = 1;
  std::optional<LossScaling> loss_scaling;
  /// Recomputation, as in passes/recompute.h: chosen by the pass, or else as marked.
  bool auto_recompute = false;
  std::vector<std::string> recomputed;
  std::vector<std::string> checkpoints;
};

}  // namespace recurra
