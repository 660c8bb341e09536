#include "c_api/training/options.h"

#include <optional>
#include <utility>

#include "c_api/boundary.h"

namespace recurra::c {
namespace {

// The fields that the structs of both languages have under one name and type.
template <class From, class To>
void copy_hyperparameters(const From& from, To& to) {
  to.nesterov = from.nesterov;
  to.amsgrad = from.amsgrad;
  to.centered = from.centered;
  to.bias_correction = from.bias_correction;
  to.learning_rate = from.learning_rate;
  to.weight_decay = from.weight_decay;
  to.momentum = from.momentum;
  to.dampening = from.dampening;
  to.beta1 = from.beta1;
  to.beta2 = from.beta2;
  to.eps = from.eps;
  to.alpha = from.alpha;
  to.max_weight_norm = from.max_weight_norm;
}

template <class From, class To>
void copy_loss_settings(const From& from, To& to) {
  to.sum = from.sum;
  to.probabilities = from.probabilities;
  to.zero_infinity = from.zero_infinity;
  to.batch_first = from.batch_first;
  to.log_variance = from.log_variance;
  to.full = from.full;
  to.ignore_index = from.ignore_index;
  to.blank = from.blank;
  to.label_smoothing = from.label_smoothing;
  to.delta = from.delta;
  to.eps = from.eps;
}

recurra_optimizer_options default_optimizer() {
  const OptimizerOptions defaults;
  recurra_optimizer_options options = {.kind = static_cast<std::int32_t>(defaults.kind)};
  copy_hyperparameters(defaults, options);
  return options;
}

recurra_loss_options default_loss() {
  const OutputLoss defaults;
  recurra_loss_options options = {.weight = defaults.weight};
  copy_loss_settings(defaults.loss, options);
  return options;
}

recurra_trainer_options default_trainer() { return {.accumulate = TrainerOptions().accumulate}; }

WeightGroup group_of(const recurra_weight_setting& setting) {
  WeightGroup group{.weights = {std::string(text_argument(setting.weights, "settings[].weights"))}};
  const auto name = text_argument(setting.hyperparameter, "settings[].hyperparameter");
  std::vector<std::string> known;
  bool is_set = false;
  const auto offer = [&]<class T>(const char* own_name, std::optional<T>& field) {
    known.emplace_back(own_name);
    if (name != own_name) return;
    field = static_cast<T>(setting.value);
    is_set = true;
  };
  offer("learning_rate", group.learning_rate);
  offer("weight_decay", group.weight_decay);
  offer("momentum", group.momentum);
  offer("dampening", group.dampening);
  offer("nesterov", group.nesterov);
  offer("beta1", group.beta1);
  offer("beta2", group.beta2);
  offer("eps", group.eps);
  offer("amsgrad", group.amsgrad);
  offer("alpha", group.alpha);
  offer("centered", group.centered);
  offer("bias_correction", group.bias_correction);
  offer("max_weight_norm", group.max_weight_norm);
  if (!is_set) refuse("no hyperparameter is named ", quote(name), ". Name one of ", known, ".");
  return group;
}

std::vector<std::string> names_argument(const recurra_names& names, std::string_view argument) {
  std::vector<std::string> result;
  for (const char* name : array_argument(names.items, names.count, argument)) {
    result.emplace_back(text_argument(name, argument));
  }
  return result;
}

void copy_any(const recurra_numbers& from, std::vector<double>& to, std::string_view argument) {
  const auto numbers = array_argument(from.items, from.count, argument);
  if (!numbers.empty()) to.assign(numbers.begin(), numbers.end());
}

OutputLoss loss_argument(const recurra_loss_options* options) {
  const recurra_loss_options given = read_options(options, default_loss());
  OutputLoss result{.weight = given.weight};
  copy_loss_settings(given, result.loss);
  if (given.output != nullptr) result.output = given.output;
  if (given.name != nullptr) result.loss.name = given.name;
  if (given.variance != nullptr) result.loss.variance = given.variance;
  copy_any(given.class_weights, result.loss.class_weights, "class_weights");
  copy_any(given.quantiles, result.loss.quantiles, "quantiles");
  copy_any(given.pos_weight, result.loss.pos_weight, "pos_weight");
  return result;
}

}  // namespace

OptimizerOptions optimizer_argument(const recurra_optimizer_options* options) {
  const recurra_optimizer_options given = read_options(options, default_optimizer());
  if (given.kind < RECURRA_SGD || given.kind > RECURRA_LAMB) {
    refuse("the optimizer's `kind` is ", given.kind, ". Give RECURRA_ADAM or one of its kin.");
  }
  OptimizerOptions result{.kind = static_cast<OptimizerKind>(given.kind)};
  copy_hyperparameters(given, result);
  for (const auto& setting : array_argument(given.settings, given.setting_count, "settings")) {
    result.groups.push_back(group_of(setting));
  }
  return result;
}

TrainerOptions trainer_options_argument(const recurra_trainer_options* options) {
  const recurra_trainer_options given = read_options(options, default_trainer());
  TrainerOptions result{options_argument(given.engine)};
  result.optimizer = optimizer_argument(given.optimizer);
  for (const auto* loss : array_argument(given.losses, given.loss_count, "losses")) {
    result.losses.push_back(loss_argument(loss));
  }
  if (result.losses.size() == 1 && result.losses[0].weight == 1) {
    result.loss = std::move(result.losses[0].loss);
    result.output = std::move(result.losses[0].output);
    result.losses.clear();
  }
  if (given.trainable.items != nullptr || given.trainable.count != 0) {
    result.trainable = names_argument(given.trainable, "trainable");
  }
  result.frozen = names_argument(given.frozen, "frozen");
  if (given.tied != nullptr) result.tied.emplace();
  for (const recurra_names& group : array_argument(given.tied, given.tied_count, "tied")) {
    result.tied->push_back(names_argument(group, "tied"));
  }
  result.state = state_argument(given.state, given.state_count);
  result.carry_cell_state = given.carry_cell_state;
  result.recompute = given.recompute;
  if (given.clip_norm != 0) result.clip_norm = given.clip_norm;
  result.seed = given.seed;
  result.accumulate = given.accumulate;
  return result;
}

}  // namespace recurra::c

using namespace recurra::c;

recurra_status recurra_optimizer_options_init(recurra_optimizer_options* options,
                                              size_t struct_size) {
  return guarded(__func__, [&] { write_options(options, struct_size, default_optimizer()); });
}

recurra_status recurra_loss_options_init(recurra_loss_options* options, size_t struct_size) {
  return guarded(__func__, [&] { write_options(options, struct_size, default_loss()); });
}

recurra_status recurra_trainer_options_init(recurra_trainer_options* options, size_t struct_size) {
  return guarded(__func__, [&] { write_options(options, struct_size, default_trainer()); });
}
