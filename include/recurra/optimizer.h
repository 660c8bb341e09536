#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace recurra {

/// LAMB is AdamW with each tensor's step scaled by the weight's norm over the step's.
enum class OptimizerKind : std::uint8_t { kSgd, kAdam, kAdamW, kRmsProp, kLamb };

/// Hyperparameters that some weights have in place of the optimizer's own. A weight may be in
/// several groups, unless they give it two values for one hyperparameter.
struct WeightGroup {
  /// Names of trained tensors, or patterns in which `*` stands for any text.
  std::vector<std::string> weights;
  std::optional<double> learning_rate = {};
  std::optional<double> weight_decay = {};
  std::optional<double> momentum = {};
  std::optional<double> dampening = {};
  std::optional<bool> nesterov = {};
  std::optional<double> beta1 = {};
  std::optional<double> beta2 = {};
  std::optional<double> eps = {};
  std::optional<bool> amsgrad = {};
  std::optional<double> alpha = {};
  std::optional<bool> centered = {};
  std::optional<bool> bias_correction = {};
  std::optional<double> max_weight_norm = {};
};

/// An optimizer's hyperparameters, with the meanings that torch.optim gives them.
struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::kAdam;
  /// PyTorch's RMSprop defaults to 0.01.
  double learning_rate = 1e-3;
  /// AdamW and LAMB shrink the weights; the others add to the gradient. PyTorch's AdamW defaults to
  /// 0.01.
  double weight_decay = 0;

  // SGD. RMSprop has momentum too.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;

  // Adam and AdamW. LAMB has the betas and eps too, and RMSprop has eps.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool amsgrad = false;

  // RMSprop.
  double alpha = 0.99;
  bool centered = false;

  // LAMB.
  bool bias_correction = true;
  /// A weight's norm counts as at most this. 0 leaves the steps unscaled.
  double max_weight_norm = std::numeric_limits<double>::infinity();

  std::vector<WeightGroup> groups = {};
};

/// Throws, naming the hyperparameter, if one is out of range or is not of this kind of optimizer.
/// Trainer calls it too.
void check_optimizer(const OptimizerOptions& options);

}  // namespace recurra
