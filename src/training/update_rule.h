#pragma once

#include <span>
#include <string>
#include <vector>

#include "recurra/optimizer.h"

namespace recurra {

/// How one tensor is updated: PyTorch's rules, and the ways in which other frameworks differ. It
/// has no groups, and each kind but RMSprop and SGD heeds `bias_correction`.
struct UpdateRule : OptimizerOptions {
  /// SGD's velocity starts from zero, rather than from the first gradient.
  bool dampen_first_step = false;
  /// Adam and AdamW divide by a fading peak of the gradient's size, which makes them AdaMax.
  bool adamax = false;
  /// LAMB adds its weight decay to the gradient, as Adam does.
  bool coupled_decay = false;
  /// RMSprop shrinks the weights, as AdamW does.
  bool decoupled_decay = false;
  /// RMSprop sums the squares and never forgets one, which makes it AdaGrad.
  bool adagrad = false;
  /// RMSprop scales each step by the size of the earlier ones, which makes it AdaDelta.
  bool adadelta = false;
  /// RMSprop as TensorFlow has it: the square starts from 1, eps goes under the root, and the
  /// learning rate into the velocity.
  bool tensorflow = false;
};

/// Calls visit(name, member of OptimizerOptions, member of WeightGroup) on each hyperparameter.
template <class Visitor>
void for_each_hyperparameter(const Visitor& visit) {
  using Own = OptimizerOptions;
  visit("learning_rate", &Own::learning_rate, &WeightGroup::learning_rate);
  visit("weight_decay", &Own::weight_decay, &WeightGroup::weight_decay);
  visit("momentum", &Own::momentum, &WeightGroup::momentum);
  visit("dampening", &Own::dampening, &WeightGroup::dampening);
  visit("nesterov", &Own::nesterov, &WeightGroup::nesterov);
  visit("beta1", &Own::beta1, &WeightGroup::beta1);
  visit("beta2", &Own::beta2, &WeightGroup::beta2);
  visit("eps", &Own::eps, &WeightGroup::eps);
  visit("amsgrad", &Own::amsgrad, &WeightGroup::amsgrad);
  visit("alpha", &Own::alpha, &WeightGroup::alpha);
  visit("centered", &Own::centered, &WeightGroup::centered);
  visit("bias_correction", &Own::bias_correction, &WeightGroup::bias_correction);
  visit("max_weight_norm", &Own::max_weight_norm, &WeightGroup::max_weight_norm);
}

/// Throws, naming the hyperparameter, if one is out of range.
void check_rule(const OptimizerOptions& rule);

/// Kinds of one family keep the same moments, so one can go on from another's state.
OptimizerKind family_of(OptimizerKind kind);

/// The rule of each of these weights. Throws if a group's name or pattern finds none of them, or if
/// two groups disagree about one.
std::vector<UpdateRule> rules_for(const OptimizerOptions& options,
                                  std::span<const std::string> weights);

}  // namespace recurra
