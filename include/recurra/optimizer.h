#pragma once

#include <cstdint>

namespace recurra {

enum class OptimizerKind : std::uint8_t { kSgd, kAdam, kAdamW };

/// An optimizer's hyperparameters, with the meanings that torch.optim gives them.
struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::kAdam;
  double learning_rate = 1e-3;
  /// AdamW shrinks the weights; the others add to the gradient. PyTorch's AdamW defaults to 0.01.
  double weight_decay = 0;

  // SGD.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;

  // Adam and AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool amsgrad = false;
};

}  // namespace recurra
