#include "training/trainer_impl.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "ops/training/dropout.h"
#include "passes/node_kind.h"
#include "passes/outline.h"
#include "plan/prepare.h"
#include "session/feeds.h"
#include "training/differentiate.h"
#include "training/objective.h"
#include "training/shards.h"
#include "training/weights/graph_edits.h"

namespace recurra {
namespace {

constexpr int kLossOutputs = 2;

TrainerOptions checked(const TrainerOptions& options) {
  check_losses(options);
  check_optimizer(options.optimizer);
  if (options.precision != Precision::kFp32) {
    fail("training runs in the model's own precision. Leave precision at fp32.");
  }
  if (options.clip_norm && !(*options.clip_norm > 0)) {
    fail("clip_norm is ", *options.clip_norm, ". Give a positive number, or none.");
  }
  if (options.accumulate < 1) {
    fail("accumulate is ", options.accumulate, ". Give the steps of one update: 1 or more.");
  }
  return options;
}

double number_in(const Tensor& scalar) {
  double number = 0;
  convert(scalar.raw(), scalar.dtype(), &number, DType::kFloat64, 1);
  return number;
}

}  // namespace

Trainer::Impl::Impl(Model source, const TrainerOptions& given, const StoredWeights* stored)
    : options(checked(given)),
      model(std::move(source), options, stored),
      graph(model.graph()),
      state(graph, model.inputs(), options),
      optimizer(
          {model.buffers().begin(), model.buffers().begin() + std::ssize(model.weight_names())},
          std::vector<int>(model.weight_names().size()), make_settings(options).threads),
      settings_(make_settings(options)) {
  set_optimizer(options.optimizer);
  training_ = make_pass(true, {});
}

void Trainer::Impl::set_optimizer(const OptimizerOptions& settings) {
  optimizer.configure(
      {.rules = rules_for(settings, model.weight_names()),
       .max_norms = {options.clip_norm.value_or(std::numeric_limits<double>::infinity())},
       .norm_eps = 1e-6,  // as in clip_grad_norm_
       .skips_non_finite = true});
  options.optimizer = settings;
}

std::unique_ptr<Trainer::Impl::Pass> Trainer::Impl::make_pass(
    bool has_gradients, const std::vector<std::string>& inputs) const {
  Graph result = graph;
  result.outputs.clear();
  std::vector<Tensor> statistics;
  if (has_gradients) {
    chain_statistics(result);
    result.outputs = model.next_statistics();
    statistics.assign(model.buffers().begin() + optimizer.size(), model.buffers().end());
  } else {
    use_inference_mode(result);
  }
  const LossValues loss = append_loss(result, model.judged(), options);
  result.outputs.insert(result.outputs.end(), {loss.loss, loss.terms});
  for (const CarriedState::Link& link : state.links()) result.outputs.push_back(link.output);
  const bool shows = shows_output_ && inputs.empty();
  if (shows) result.outputs.push_back(model.judged().front());

  if (has_gradients) {
    Differentiation request = {.seeds = {{loss.loss}},
                               .recomputation = {.automatic = options.recompute}};
    for (const std::string& name : inputs) {
      const int index = find_declared(model.inputs(), name, "input");
      if (const DType dtype = model.inputs()[index].dtype; !is_float(dtype)) {
        fail("the input ", quote(name), " is ", dtype,
             ", so it has no gradient. Name float inputs.");
      }
      request.wanted.push_back(result.inputs[index]);
    }
    const auto weights = result.inputs.begin() + std::ssize(model.inputs());
    request.wanted.insert(request.wanted.end(), weights, weights + optimizer.size());
    differentiate(result, request, settings_);
  } else {
    prepare(result, settings_);
  }
  if (options.outline) outline(result);
  const auto trained = std::span(model.buffers()).first(has_gradients ? optimizer.size() : 0);
  auto pass = std::make_unique<Pass>(std::move(result), std::move(statistics), trained, settings_);
  for (int input = 0; input < std::ssize(model.inputs()); ++input) pass->step.mark_as_fed(input);
  pass->has_gradients = has_gradients;
  pass->inputs = inputs;
  pass->scratch.resize(kLossOutputs + (shows ? 1 : inputs.size()));
  return pass;
}

void Trainer::Impl::show_output() {
  if (std::exchange(shows_output_, true)) return;
  evaluation_.reset();
  try {
    training_ = make_pass(true, {});
  } catch (...) {
    shows_output_ = false;
    throw;
  }
}

void Trainer::Impl::share_weights() {
  if (options.group.sum) broadcast_from_first(options.group, model.buffers());
}

void Trainer::Impl::require_idle() const {
  if (running_) fail("the trainer was called from inside its own step. Wait for the step to end.");
}

void Trainer::Impl::gather_inputs(const Feeds& feeds, const Target& target, bool fresh_state,
                                  std::vector<Tensor>& inputs) const {
  const std::vector<TensorInfo>& declared = model.inputs();
  inputs.assign(graph.inputs.size(), {});
  for (const auto& [name, feed] : feeds) {
    const int index = find_declared(declared, name, "input");
    inputs[index] = conform_feed(declared[index], feed);
  }
  state.supply(declared, inputs, fresh_state);
  for (std::size_t index = 0; index < declared.size(); ++index) {
    if (!inputs[index].defined()) {
      fail("the input ", quote(declared[index].name), " is missing. Add it to the feeds.");
    }
  }
  std::ranges::copy(model.buffers(), inputs.begin() + std::ssize(declared));
  append_target(options, target, inputs);
}

void Trainer::Impl::execute(Pass& pass, std::uint64_t salt) {
  const auto results = [&](int index, const TensorType& type) {
    const auto links = static_cast<int>(state.links().size());
    if (index < kLossOutputs) return pass.scratch[index].reset(type);
    if (index < kLossOutputs + links) return state.links()[index - kLossOutputs].next.reset(type);
    return pass.scratch[index - links].reset(type);
  };
  execute(pass.step, inputs_, results, pass.has_gradients ? &optimizer : nullptr, salt);
}

void Trainer::Impl::execute(TrainingStep& graph_step, std::span<const Tensor> inputs,
                            OutputSink results, Optimizer* receiver, std::uint64_t salt) {
  const CallState call = {
      .random_key = mix_key(mix_key(mix_key(salt, options.seed), steps), options.group.rank)};
  running_ = true;
  try {
    graph_step.run(inputs, results, receiver, call);
  } catch (...) {
    running_ = false;
    throw;
  }
  running_ = false;
}

void Trainer::Impl::join_shards(bool has_gradients, std::span<const Tensor> statistics,
                                Outcome& outcome) {
  // Shards are summed, and a mean is divided by the terms of all of them afterwards.
  const double weight = outcome.sums ? 1 : outcome.terms;
  Shard shard = {.loss = {weight == 0 ? 0 : outcome.loss * weight, outcome.terms}};
  if (has_gradients) {
    shard.statistics = statistics;
    shard.gradients = optimizer.flat_gradients();
    for (const Tensor& flat : shard.gradients) {
      if (!outcome.ran) std::memset(flat.raw(), 0, flat.bytes());
      scale(flat, weight);
    }
  }
  const LossValue total = sum_shards(options.group, shard);
  outcome.loss = total.loss;
  outcome.terms = total.terms;
  if (outcome.sums) return;
  outcome.gradient_scale = total.terms == 0 ? 0 : 1 / total.terms;
  outcome.input_gradient_scale = weight * outcome.gradient_scale;
  outcome.loss = total.terms == 0 ? NAN : total.loss * outcome.gradient_scale;
}

Trainer::Impl::Outcome Trainer::Impl::run(Pass& pass, std::span<const Piece> pieces,
                                          std::vector<Tensor>* outputs) {
  for (const Piece& piece : pieces) check_target(options, *piece.target);
  if (options.group.sum && pieces.size() == 1 &&
      is_empty_shard(*pieces[0].feeds, *pieces[0].target))
    pieces = {};
  Outcome outcome;
  outcome.sums = sums_terms(options);
  outcome.ran = !pieces.empty();
  const std::span<const Tensor> statistics = pass.step.next_carried();
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    gather_inputs(*pieces[index].feeds, *pieces[index].target, false, inputs_);
    execute(pass, index);
    inputs_.clear();
    outcome.loss = number_in(pass.scratch[0].view());
    outcome.terms = number_in(pass.scratch[1].view());
    if (outputs != nullptr) outputs->push_back(pass.scratch[kLossOutputs].view().clone());
    if (pieces.size() == 1) break;
    piece_sum.add(
        {.is_first = index == 0, .is_last = index + 1 == pieces.size()}, outcome.sums, outcome,
        pass.has_gradients ? optimizer.flat_gradients() : std::span<const Tensor>(), statistics);
  }
  if (!options.group.sum) return outcome;
  join_shards(pass.has_gradients, statistics, outcome);
  // Statistics are weighted by their shards' terms. Without any, they stay as they are.
  for (std::size_t index = 0; index < statistics.size() && outcome.terms == 0; ++index) {
    const Tensor& now = model.buffers()[optimizer.size() + index];
    std::memcpy(statistics[index].raw(), now.raw(), now.bytes());
  }
  return outcome;
}

StepResult Trainer::Impl::step(std::span<const Piece> pieces, std::vector<Tensor>* outputs) {
  require_idle();
  if (optimizer.size() == 0) {
    fail("no tensor is trainable, so a step would change nothing. Name some in trainable.");
  }
  if (outputs != nullptr) show_output();
  return take(run(*training_, pieces, outputs));
}

StepResult Trainer::Impl::take(const Outcome& outcome) {
  Optimizer::Outcome taken = {.skipped = true};
  if (std::isfinite(outcome.loss)) {
    taken = training_->step.finish(
        &optimizer, {.scale = outcome.gradient_scale,
                     .terms = outcome.sums ? std::nullopt : std::optional(outcome.terms),
                     .is_last = optimizer.pending().runs + 1 >= options.accumulate});
  } else {
    taken.gradient_norm = optimizer.gradient_norm() * outcome.gradient_scale;
  }
  if (taken.skipped) {
    ++skipped_steps;
  } else if (outcome.ran) {
    state.advance();
  }
  ++steps;
  return {outcome, taken.gradient_norm, taken.updated, taken.skipped};
}

bool Trainer::Impl::flush() {
  require_idle();
  const Optimizer::Outcome taken = optimizer.flush();
  if (taken.skipped) ++skipped_steps;
  return taken.updated;
}

Feeds Trainer::Impl::weight_gradients(const Outcome& outcome) const {
  Feeds result;
  for (int index = 0; index < optimizer.size(); ++index) {
    scale(result[model.weight_names()[index]] = optimizer.inbox(index).clone(),
          outcome.gradient_scale);
  }
  return result;
}

Feeds Trainer::Impl::gradients(const Feeds& feeds, const Target& target,
                               const std::vector<std::string>& inputs) {
  require_idle();
  if (!inputs.empty() && (!with_input_gradients_ || with_input_gradients_->inputs != inputs)) {
    with_input_gradients_ = make_pass(true, inputs);
  }
  Pass& pass = inputs.empty() ? *training_ : *with_input_gradients_;
  const Piece whole = {&feeds, &target};
  const Outcome outcome = run(pass, {&whole, 1}, nullptr);
  Feeds result = weight_gradients(outcome);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (outcome.ran) {
      scale(result[inputs[index]] = pass.scratch[kLossOutputs + index].view().clone(),
            outcome.input_gradient_scale);
    } else if (const auto fed = feeds.find(inputs[index]); fed != feeds.end()) {
      const DType dtype = model.inputs()[find_declared(model.inputs(), fed->first, "input")].dtype;
      result[fed->first] = Tensor::zeros(dtype, fed->second.shape());
    }
  }
  return result;
}

LossValue Trainer::Impl::evaluate(std::span<const Piece> pieces, bool advance_state,
                                  std::vector<Tensor>* outputs) {
  require_idle();
  if (outputs != nullptr) show_output();
  if (!evaluation_) evaluation_ = make_pass(false, {});
  const Outcome outcome = run(*evaluation_, pieces, outputs);
  if (advance_state && outcome.ran) state.advance();
  return {outcome.loss, outcome.terms};
}

std::vector<TensorType> Trainer::Impl::planned_types(
    const std::map<std::string, Shape>& shapes) const {
  const std::vector<TensorInfo>& declared = model.inputs();
  Feeds feeds;
  for (const auto& [name, shape] : shapes) {
    const DType dtype = declared[find_declared(declared, name, "input")].dtype;
    // Planning reads no elements, so any address will do.
    feeds[name] = Tensor::borrow(dtype, shape, this);
  }
  std::vector<Tensor> inputs;
  gather_inputs(feeds, {}, true, inputs);
  inputs.resize(graph.inputs.size());  // the graph here has no loss, and so takes no target
  return infer_types(graph, types_of(inputs), settings_);
}

}  // namespace recurra
