#include "training/tensor_update.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/isa.h"
#include "kernels/optimizer.h"

namespace recurra {
namespace {

template <class T>
T* exact_weights(const TensorUpdate& share) {
  return (share.state.master.defined() ? share.state.master : share.weight).template data<T>();
}

template <class T>
T* moment_of(const TensorUpdate& share, int index) {
  return index < moments_needed(share.rule) ? share.state.moments[index].data<T>() : nullptr;
}

void round_from_master(const TensorUpdate& share) {
  if (!share.state.master.defined()) return;
  convert(share.state.master.data<float>() + share.begin, DType::kFloat32,
          share.weight.data<Half>() + share.begin, DType::kFloat16, share.end - share.begin);
}

template <class T>
SgdUpdate<T> sgd_update(const TensorUpdate& share, double gradient_scale) {
  const UpdateRule& rule = share.rule;
  const bool undampened = share.state.steps == 1 && !rule.dampen_first_step;
  return {.weights = exact_weights<T>(share),
          .gradients = share.gradient.data<T>(),
          .velocity = moment_of<T>(share, 0),
          .gradient_scale = T(gradient_scale),
          .decay = T(rule.weight_decay),
          .rate = T(rule.learning_rate),
          .momentum = T(rule.momentum),
          .intake = T(undampened ? 1 : 1 - rule.dampening),
          .nesterov = rule.nesterov};
}

template <class T>
RmsPropUpdate<T> rms_prop_update(const TensorUpdate& share, double gradient_scale) {
  const UpdateRule& rule = share.rule;
  // Where the learning rate has gone into a velocity, PopART's decay does without it.
  const double decay_rate = rule.tensorflow && rule.momentum != 0 ? 1 : rule.learning_rate;
  const bool eps_is_inner = rule.tensorflow || rule.adadelta;
  return {.weights = exact_weights<T>(share),
          .gradients = share.gradient.data<T>(),
          .velocity = moment_of<T>(share, 0),
          .square = moment_of<T>(share, 1),
          .mean = rule.adadelta ? nullptr : moment_of<T>(share, 2),
          .step_square = rule.adadelta ? moment_of<T>(share, 2) : nullptr,
          .gradient_scale = T(gradient_scale),
          .decay = T(rule.decoupled_decay ? 0 : rule.weight_decay),
          .shrink = T(rule.decoupled_decay ? 1 - decay_rate * rule.weight_decay : 1),
          .rate = T(rule.tensorflow ? 1 : rule.learning_rate),
          .inner_rate = T(rule.tensorflow ? rule.learning_rate : 1),
          .momentum = T(rule.momentum),
          .alpha = T(rule.adagrad ? 1 : rule.alpha),
          .intake = T(rule.adagrad ? 1 : 1 - rule.alpha),
          .eps = T(eps_is_inner ? 0 : rule.eps),
          .inner_eps = T(eps_is_inner ? rule.eps : 0)};
}

template <class T>
AdamUpdate<T> adam_update(const TensorUpdate& share, double gradient_scale) {
  const UpdateRule& rule = share.rule;
  const auto correction = [&](double beta) {
    return rule.bias_correction ? 1 - std::pow(beta, static_cast<double>(share.state.steps)) : 1;
  };
  const bool is_lamb = rule.kind == OptimizerKind::kLamb;
  const bool decoupled = is_lamb ? !rule.coupled_decay : rule.kind == OptimizerKind::kAdamW;
  const double shrinking = decoupled ? rule.weight_decay : 0;
  return {.weights = exact_weights<T>(share),
          .gradients = share.gradient.data<T>(),
          .mean = moment_of<T>(share, 0),
          .square = moment_of<T>(share, 1),
          .peak_square = moment_of<T>(share, 2),
          .gradient_scale = T(gradient_scale),
          .decay = T(decoupled ? 0 : rule.weight_decay),
          .shrink = T(is_lamb ? shrinking : 1 - rule.learning_rate * shrinking),
          .rate = T((is_lamb ? 1 : rule.learning_rate) / correction(rule.beta1)),
          .mean_intake = T(1 - rule.beta1),
          .beta2 = T(rule.beta2),
          .square_intake = T(1 - rule.beta2),
          .root_scale = T(1 / std::sqrt(correction(rule.beta2))),
          .eps = T(rule.eps)};
}

}  // namespace

int moments_needed(const UpdateRule& rule) {
  if (rule.kind != OptimizerKind::kSgd)
    return rule.amsgrad || rule.centered || rule.adadelta ? 3 : 2;
  return rule.momentum != 0 || (rule.dampen_first_step && rule.dampening != 0) ? 1 : 0;
}

bool rests_at_zero(const UpdateRule& rule) {
  if (rule.weight_decay != 0 || rule.kind == OptimizerKind::kLamb || rule.tensorflow) return false;
  // Without eps, the others divide zero by zero.
  return rule.kind == OptimizerKind::kSgd || rule.eps >= std::numeric_limits<float>::min();
}

TrustNorms begin_update(const TensorUpdate& share, double gradient_scale) {
  const OptimizerKind kind = share.rule.kind;
  const int64_t begin = share.begin;
  const int64_t end = share.end;
  TrustNorms norms;
  dispatch_float(share.gradient.dtype(), [&]<class T>() {
    const OptimizerKernels<T>& rules = kernels<OptimizerKernels<T>>();
    const auto sweep = [&](const auto kernel, const auto& update) {
      share.blocks.for_each_run(begin, end,
                                [&](int64_t first, int64_t last) { kernel(update, first, last); });
    };
    if (kind == OptimizerKind::kSgd) {
      sweep(rules.sgd, sgd_update<T>(share, gradient_scale));
    } else if (kind == OptimizerKind::kRmsProp) {
      sweep(rules.rms_prop, rms_prop_update<T>(share, gradient_scale));
    } else if (kind == OptimizerKind::kLamb) {
      rules.lamb_directions(adam_update<T>(share, gradient_scale), begin, end);
      norms = {rules.sum_squares(exact_weights<T>(share) + begin, end - begin),
               rules.sum_squares(share.gradient.data<T>() + begin, end - begin)};
    } else {
      sweep(share.rule.adamax ? rules.adamax : rules.adam, adam_update<T>(share, gradient_scale));
    }
  });
  if (kind != OptimizerKind::kLamb) round_from_master(share);
  return norms;
}

void finish_lamb(const TensorUpdate& share, std::span<const TrustNorms> norms) {
  TrustNorms total;
  for (const TrustNorms& part : norms) {
    total.weights += part.weights;
    total.directions += part.directions;
  }
  double rate = share.rule.learning_rate;
  const double weight_norm = std::min(std::sqrt(total.weights), share.rule.max_weight_norm);
  if (weight_norm > 0 && total.directions > 0) rate *= weight_norm / std::sqrt(total.directions);
  dispatch_float(share.gradient.dtype(), [&]<class T>() {
    kernels<OptimizerKernels<T>>().sgd({.weights = exact_weights<T>(share),
                                        .gradients = share.gradient.data<T>(),
                                        .gradient_scale = 1,
                                        .rate = T(rate)},
                                       share.begin, share.end);
  });
  round_from_master(share);
}

}  // namespace recurra
