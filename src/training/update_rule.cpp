#include "training/update_rule.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string_view>

#include "base/error.h"
#include "training/name_patterns.h"

namespace recurra {
namespace {

void require_below(const char* name, double value, double limit) {
  if (value >= 0 && value < limit) return;
  fail("the optimizer's ", name, " is ", value, ". Give a number that is at least 0",
       std::isinf(limit) ? "" : message(" and below ", limit), ".");
}

bool has_hyperparameter(OptimizerKind kind, std::string_view name) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  if (among({"learning_rate", "weight_decay"})) return true;
  switch (kind) {
    case OptimizerKind::kSgd:
      return among({"momentum", "dampening", "nesterov"});
    case OptimizerKind::kRmsProp:
      return among({"momentum", "eps", "alpha", "centered"});
    case OptimizerKind::kLamb:
      return among({"beta1", "beta2", "eps", "bias_correction", "max_weight_norm"});
    default:
      return among({"beta1", "beta2", "eps", "amsgrad"});
  }
}

[[noreturn]] void refuse_hyperparameter(OptimizerKind kind, std::string_view name) {
  constexpr const char* kKindNames[] = {"SGD", "Adam", "AdamW", "RMSprop", "LAMB"};
  std::vector<std::string> own;
  for_each_hyperparameter([&](const char* other, auto, auto) {
    if (has_hyperparameter(kind, other)) own.emplace_back(other);
  });
  fail(kKindNames[static_cast<int>(kind)], " has no ", name,
       ". Leave it out, or use another optimizer. This one has: ", own, ".");
}

void apply_group(const WeightGroup& group, OptimizerOptions& rule) {
  for_each_hyperparameter(
      [&](const char*, auto own, auto given) { rule.*own = (group.*given).value_or(rule.*own); });
}

// Adds what `group` says to `settled`, which is what other groups have said of the weight.
void merge_group(const WeightGroup& group, const std::string& weight, WeightGroup& settled) {
  for_each_hyperparameter([&](const char* name, auto, auto given) {
    if (!(group.*given)) return;
    if (settled.*given && settled.*given != group.*given) {
      fail("two groups give the weight ", quote(weight), " different values of ", name, ", ",
           *(settled.*given), " and ", *(group.*given), ". Make one of them leave it out.");
    }
    settled.*given = group.*given;
  });
}

}  // namespace

void check_rule(const OptimizerOptions& rule) {
  constexpr double kAny = std::numeric_limits<double>::infinity();
  require_below("learning rate", rule.learning_rate, kAny);
  require_below("weight_decay", rule.weight_decay, kAny);
  require_below("momentum", rule.momentum, kAny);
  require_below("dampening", rule.dampening, kAny);
  require_below("beta1", rule.beta1, 1);
  require_below("beta2", rule.beta2, 1);
  require_below("eps", rule.eps, kAny);
  require_below("alpha", rule.alpha, 1);
  if (rule.max_weight_norm != kAny) require_below("max_weight_norm", rule.max_weight_norm, kAny);
  if (rule.nesterov && rule.momentum == 0) {
    fail("nesterov needs momentum, which is 0. Give a momentum such as 0.9.");
  }
}

void check_optimizer(const OptimizerOptions& options) {
  if (options.kind > OptimizerKind::kLamb) fail("the optimizer's kind is unknown. Give another.");
  const OptimizerOptions plain;
  for_each_hyperparameter([&](std::string_view name, auto own, auto given) {
    if (has_hyperparameter(options.kind, name)) return;
    // One set of options may serve as SGD and as Adam in turn.
    const bool may_rest = options.kind == OptimizerKind::kSgd &&
                          (name == "beta1" || name == "beta2" || name == "eps");
    const auto sets_it = [&](const WeightGroup& group) { return (group.*given).has_value(); };
    if ((options.*own != plain.*own && !may_rest) || std::ranges::any_of(options.groups, sets_it)) {
      refuse_hyperparameter(options.kind, name);
    }
  });
  check_rule(options);
  OptimizerOptions common = options;
  common.groups.clear();
  for (const WeightGroup& group : options.groups) {
    if (group.weights.empty()) fail("a group has no weights. Give it names or patterns.");
    OptimizerOptions rule = common;
    apply_group(group, rule);
    check_rule(rule);
  }
}

OptimizerKind family_of(OptimizerKind kind) {
  const bool is_adam = kind == OptimizerKind::kAdamW || kind == OptimizerKind::kLamb;
  return is_adam ? OptimizerKind::kAdam : kind;
}

std::vector<UpdateRule> rules_for(const OptimizerOptions& options,
                                  std::span<const std::string> weights) {
  check_optimizer(options);
  std::vector<WeightGroup> settled(weights.size());
  for (const WeightGroup& group : options.groups) {
    for (const std::string& pattern : group.weights) {
      bool found = false;
      for (std::size_t index = 0; index < weights.size(); ++index) {
        if (!matches_pattern(pattern, weights[index])) continue;
        merge_group(group, weights[index], settled[index]);
        found = true;
      }
      if (!found) {
        fail("a group of the optimizer names ", quote(pattern), ", which matches no trained ",
             "tensor. Exporters rename what they fold; those trained are: ",
             list_some_names({weights.begin(), weights.end()}), ".");
      }
    }
  }
  UpdateRule common = {options};
  common.groups.clear();
  std::vector<UpdateRule> rules(weights.size(), common);
  for (std::size_t index = 0; index < rules.size(); ++index) {
    apply_group(settled[index], rules[index]);
  }
  return rules;
}

}  // namespace recurra
