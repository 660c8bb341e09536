#include "training/graphcore/weight_updater.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace recurra {

WeightUpdater::WeightUpdater(const std::vector<Tensor>& weights, std::span<const int> groups,
                             ExtraUpdate extra, int threads)
    : extra_(extra), rules_(weights.size()) {
  if (groups.size() != weights.size() || std::ranges::any_of(groups, [](int g) { return g < 0; })) {
    fail("the weights' groups are wrong. Give each weight a number from 0 up.");
  }
  std::vector<std::vector<Tensor>> members;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    const int group = groups[index];
    if (group >= std::ssize(members)) members.resize(group + 1);
    slots_.push_back({.group = group, .index = static_cast<int>(members[group].size())});
    members[group].push_back(weights[index]);
  }
  for (std::vector<Tensor>& group : members) {
    groups_.emplace_back(std::move(group), UpdateRule{}, threads);
  }
  max_norms_.resize(groups_.size(), std::numeric_limits<double>::infinity());
}

const Tensor& WeightUpdater::weight(int index) const {
  const Slot& slot = slots_.at(index);
  return groups_[slot.group].weight(slot.index);
}

void WeightUpdater::configure(std::vector<WeightRule> rules, std::vector<double> max_norms,
                              double loss_scale) {
  if (rules.size() != slots_.size() || max_norms.size() < groups_.size()) {
    fail("the optimizer's settings are incomplete. Give a rule per weight, and a norm per group.");
  }
  for (const WeightRule& rule : rules) check_optimizer(rule);
  for (const double norm : max_norms) {
    if (!(norm > 0)) fail("the largest gradient norm is ", norm, ". Give a number above 0.");
  }
  if (!(loss_scale > 0 && std::isfinite(loss_scale))) {
    fail("the loss scaling is ", loss_scale, ". Give a finite number above 0.");
  }
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    groups_[slots_[index].group].set_rule(slots_[index].index, rules[index]);
  }
  rules_ = std::move(rules);
  max_norms_ = std::move(max_norms);
  loss_scale_ = loss_scale;
}

const Optimizer::State& WeightUpdater::state(int index) const {
  const Slot& slot = slots_.at(index);
  return groups_[slot.group].state(slot.index);
}

void WeightUpdater::set_state(int index, int64_t steps, std::span<const Tensor> moments) {
  const Slot& slot = slots_.at(index);
  Optimizer& optimizer = groups_[slot.group];
  const Tensor& like = optimizer.gradient(slot.index);
  Optimizer::State state{.steps = steps, .master = optimizer.state(slot.index).master};
  const auto fits = [&](const Tensor& moment) { return moment.shape() == like.shape(); };
  if (steps < 0 || steps == std::numeric_limits<int64_t>::max() ||
      moments.size() > state.moments.size() || !std::ranges::all_of(moments, fits)) {
    fail("the optimizer's saved state does not fit a weight of shape ", like.shape(),
         ". Load the state that was saved with this model.");
  }
  for (std::size_t moment = 0; moment < moments.size(); ++moment) {
    state.moments[moment] = convert(moments[moment], like.dtype()).clone();
  }
  optimizer.state(slot.index) = std::move(state);
}

void WeightUpdater::weights_changed() {
  for (Optimizer& group : groups_) group.weights_changed();
}

bool WeightUpdater::is_direct(const Slot& slot, bool first) const {
  const Optimizer& group = groups_[slot.group];
  return first && group.gradient(slot.index).dtype() == group.weight(slot.index).dtype();
}

void* WeightUpdater::place(int index, bool first) {
  Slot& slot = slots_[index];
  if (is_direct(slot, first)) return groups_[slot.group].gradient(slot.index).raw();
  if (!slot.scratch.defined()) slot.scratch = Tensor(weight(index).dtype(), weight(index).shape());
  return slot.scratch.raw();
}

void WeightUpdater::end_run(bool first) {
  for (const Slot& slot : slots_) {
    if (is_direct(slot, first)) continue;
    if (first) {
      const Tensor& sum = groups_[slot.group].gradient(slot.index);
      convert(slot.scratch.raw(), slot.scratch.dtype(), sum.raw(), sum.dtype(), sum.elements());
    } else {
      groups_[slot.group].accumulate(slot.index, slot.scratch);
    }
  }
}

void WeightUpdater::update(double scale) {
  std::vector<double> scales(groups_.size(), scale / loss_scale_);
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    if (std::isfinite(max_norms_[group])) {
      const double norm = scales[group] * groups_[group].gradient_norm();
      scales[group] *= max_norms_[group] / std::max(norm, max_norms_[group]);
    }
    if (extra_ == ExtraUpdate::kNone) groups_[group].step(scales[group]);
  }
  if (extra_ == ExtraUpdate::kNone) return;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    apply_extra_update(extra_, rules_[index], scales[slot.group], groups_[slot.group], slot.index);
  }
}

}  // namespace recurra
