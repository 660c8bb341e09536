#include "training/graphcore/extra_updates.h"

#include <algorithm>
#include <cmath>

#include "base/denormals.h"

namespace recurra {
namespace {

// Turns gradients into the directions that weights move against, one element at a time.
template <class T>
class Directions {
 public:
  Directions(const WeightRule& rule, const Optimizer::State& state)
      : rule_(&rule),
        first_(state.moments[0].data<T>()),
        second_(state.moments[1].data<T>()),
        third_(rule.centered ? state.moments[2].data<T>() : nullptr),
        correction1_(correction(rule.beta1, state.steps)),
        correction2_(correction(rule.beta2, state.steps)) {}

  double next(ExtraUpdate update, int64_t at, double gradient) const {
    if (update == ExtraUpdate::kRmsProp) {
      double variance = blend(second_[at], rule_->beta2, gradient * gradient);
      if (third_ != nullptr) variance -= std::pow(blend(third_[at], rule_->beta2, gradient), 2);
      const double scaled = gradient / (std::sqrt(std::max(variance, 0.0)) + rule_->eps);
      return first_[at] = static_cast<T>(rule_->beta1 * first_[at] + scaled);
    }
    const double mean = blend(first_[at], rule_->beta1, gradient) / correction1_;
    if (update == ExtraUpdate::kAdaMax) {
      second_[at] = static_cast<T>(std::max(rule_->beta2 * second_[at], std::abs(gradient)));
      return mean / (second_[at] + rule_->eps);
    }
    const double square = blend(second_[at], rule_->beta2, gradient * gradient) / correction2_;
    return mean / (std::sqrt(square) + rule_->eps);
  }

 private:
  static double blend(T& average, double kept, double sample) {
    return average = static_cast<T>(kept * average + (1 - kept) * sample);
  }
  double correction(double beta, int64_t steps) const {
    return rule_->bias_correction ? 1 - std::pow(beta, static_cast<double>(steps)) : 1;
  }

  const WeightRule* rule_;
  T* first_;
  T* second_;
  T* third_;
  double correction1_;
  double correction2_;
};

// The directions overwrite the gradients, as LAMB needs their norm before any weight moves.
template <class T>
void descend(ExtraUpdate update, const WeightRule& rule, double gradient_scale,
             const Optimizer::State& state, T* weights, T* gradients, int64_t count) {
  const Directions<T> directions(rule, state);
  const double decoupled = rule.kind == OptimizerKind::kAdamW ? rule.weight_decay : 0;
  const double coupled = rule.weight_decay - decoupled;
  double weight_squares = 0;
  double direction_squares = 0;
  for (int64_t at = 0; at < count; ++at) {
    const double weight = weights[at];
    const double gradient = gradient_scale * gradients[at] + coupled * weight;
    const double direction = directions.next(update, at, gradient) + decoupled * weight;
    gradients[at] = static_cast<T>(direction);
    weight_squares += weight * weight;
    direction_squares += direction * direction;
  }
  double rate = rule.learning_rate;
  const double weight_norm = std::min(std::sqrt(weight_squares), rule.max_weight_norm);
  if (update == ExtraUpdate::kLamb && weight_norm > 0 && direction_squares > 0) {
    rate *= weight_norm / std::sqrt(direction_squares);
  }
  for (int64_t at = 0; at < count; ++at) weights[at] -= static_cast<T>(rate * gradients[at]);
}

}  // namespace

void apply_extra_update(ExtraUpdate update, const WeightRule& rule, double gradient_scale,
                        Optimizer& optimizer, int index) {
  const FlushDenormals flush;
  const Tensor& weight = optimizer.weight(index);
  const Tensor& gradient = optimizer.gradient(index);
  Optimizer::State& state = optimizer.state(index);
  for (int moment = 0; moment < (rule.centered ? 3 : 2); ++moment) {
    if (!state.moments[moment].defined()) {
      state.moments[moment] = Tensor::zeros(gradient.dtype(), weight.shape());
    }
  }
  ++state.steps;
  const Tensor& exact = state.master.defined() ? state.master : weight;
  dispatch_float(gradient.dtype(), [&]<class T>() {
    descend(update, rule, gradient_scale, state, exact.data<T>(), gradient.data<T>(),
            weight.elements());
  });
  if (state.master.defined()) {
    convert(exact.raw(), exact.dtype(), weight.raw(), weight.dtype(), weight.elements());
  }
}

}  // namespace recurra
