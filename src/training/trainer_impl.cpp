#include "training/trainer_impl.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "ops/training/dropout.h"
#include "passes/autodiff.h"
#include "passes/node_kind.h"
#include "passes/outline.h"
#include "passes/recompute.h"
#include "plan/prepare.h"
#include "session/feeds.h"
#include "training/objective.h"
#include "training/shards.h"
#include "training/weights/graph_edits.h"

namespace recurra {
namespace {

constexpr int kLossOutputs = 2;

TrainerOptions checked(const TrainerOptions& options) {
  check_loss(options.loss);
  check_optimizer(options.optimizer);
  if (options.precision != Precision::kFp32) {
    fail("training runs in the model's own precision. Leave precision at fp32.");
  }
  if (options.clip_norm && !(*options.clip_norm > 0)) {
    fail("clip_norm is ", *options.clip_norm, ". Give a positive number, or none.");
  }
  return options;
}

double number_in(const Tensor& scalar) {
  double number = 0;
  convert(scalar.raw(), scalar.dtype(), &number, DType::kFloat64, 1);
  return number;
}

}  // namespace

Trainer::Impl::Impl(Model source, const TrainerOptions& given, bool is_checkpoint)
    : options(checked(given)),
      model(std::move(source), options, is_checkpoint),
      graph(model.graph()),
      state(graph, model.inputs(), options),
      optimizer(
          {model.buffers().begin(), model.buffers().begin() + std::ssize(model.weight_names())},
          UpdateRule{options.optimizer}, make_settings(options).threads),
      settings_(make_settings(options)),
      training_(make_pass(true, {})) {
  for (std::size_t index = optimizer.size(); index < model.buffers().size(); ++index) {
    statistics_.push_back(model.buffers()[index].clone());
  }
}

std::unique_ptr<Trainer::Impl::Pass> Trainer::Impl::make_pass(
    bool has_gradients, const std::vector<std::string>& inputs) const {
  Graph result = graph;
  if (has_gradients) {
    activate_dropout(result);
    chain_statistics(result);
  } else {
    use_inference_mode(result);
  }
  // Shards are summed, and divided by the terms of all of them afterwards.
  const LossValues loss =
      append_loss(result, model.judged(), options.loss, options.loss.sum || options.group.sum);
  result.outputs = {loss.loss, loss.terms};
  for (const CarriedState::Link& link : state.links()) result.outputs.push_back(link.output);
  if (has_gradients) {
    for (const ValueId next : model.next_statistics()) result.outputs.push_back(next);
  }
  prepare(result, settings_);

  if (has_gradients) {
    const auto weights = result.inputs.begin() + std::ssize(model.inputs());
    std::vector<ValueId> wanted(weights, weights + optimizer.size());
    for (const std::string& name : inputs) {
      const int index = find_declared(model.inputs(), name, "input");
      if (const DType dtype = model.inputs()[index].dtype; !is_float(dtype)) {
        fail("the input ", quote(name), " is ", dtype,
             ", so it has no gradient. Name float inputs.");
      }
      wanted.push_back(result.inputs[index]);
    }
    const Seed seed = {result.outputs[0]};
    for (const ValueId gradient : append_gradients(result, {&seed, 1}, wanted)) {
      result.outputs.push_back(gradient);
    }
    if (options.recompute) recompute(result);
  }
  if (options.outline) outline(result);
  auto pass = std::make_unique<Pass>(std::move(result), settings_);
  pass->has_gradients = has_gradients;
  pass->inputs = inputs;
  pass->scratch.resize(kLossOutputs + inputs.size());
  return pass;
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
  inputs.insert(inputs.end(),
                {target.values, target.mask, target.input_lengths, target.target_lengths});
}

void Trainer::Impl::execute(Pass& pass) {
  const auto into = [](const Tensor& buffer, const TensorType& type) {
    if (type != TensorType{buffer.dtype(), buffer.shape()}) {
      fail("a weight or statistic is ", buffer.dtype(), " of shape ", buffer.shape(),
           ", but its update is ", type.dtype, " of shape ", type.shape,
           ". Check the model's types with onnx.checker.");
    }
    return buffer.raw();
  };
  const auto sink = [&](int index, const TensorType& type) -> void* {
    if (index < kLossOutputs) return pass.scratch[index].reset(type);
    std::size_t at = index - kLossOutputs;
    if (at < state.links().size()) return state.links()[at].next.reset(type);
    at -= state.links().size();
    if (at < statistics_.size()) return into(statistics_[at], type);
    const auto weight = static_cast<int>(at - statistics_.size());
    if (weight < optimizer.size()) return into(optimizer.gradient(weight), type);
    return pass.scratch[kLossOutputs + weight - optimizer.size()].reset(type);
  };
  CallState call = {.random_key =
                        mix_key(mix_key(mix_key(0, options.seed), steps), options.group.rank)};
  running_ = true;
  try {
    pass.executor.run(inputs_, sink, call);
  } catch (...) {
    running_ = false;
    throw;
  }
  running_ = false;
}

void Trainer::Impl::join_shards(const Pass& pass, Outcome& outcome) {
  Shard shard = {.loss = outcome};
  if (pass.has_gradients) {
    if (!outcome.ran) optimizer.zero_gradients();
    shard.statistics = statistics_;
    shard.gradients = optimizer.flat_gradients();
  }
  const LossValue total = sum_shards(options.group, shard);
  outcome.loss = total.loss;
  outcome.terms = total.terms;
  if (options.loss.sum) return;
  outcome.gradient_scale = total.terms == 0 ? 0 : 1 / total.terms;
  outcome.loss = total.terms == 0 ? NAN : total.loss * outcome.gradient_scale;
}

Trainer::Impl::Outcome Trainer::Impl::run(Pass& pass, const Feeds& feeds, const Target& target) {
  check_target(options.loss, target);
  Outcome outcome;
  outcome.ran = !options.group.sum || !is_empty_shard(feeds, target);
  if (outcome.ran) {
    gather_inputs(feeds, target, false, inputs_);
    execute(pass);
    inputs_.clear();
    outcome.loss = number_in(pass.scratch[0].view());
    outcome.terms = number_in(pass.scratch[1].view());
  }
  if (options.group.sum) join_shards(pass, outcome);
  return outcome;
}

StepResult Trainer::Impl::step(const Feeds& feeds, const Target& target) {
  require_idle();
  if (optimizer.size() == 0) {
    fail("no tensor is trainable, so a step would change nothing. Name some in trainable.");
  }
  const Outcome outcome = run(*training_, feeds, target);
  StepResult result = {outcome, optimizer.gradient_norm() * outcome.gradient_scale};
  result.updated = std::isfinite(result.loss) && std::isfinite(result.gradient_norm);
  if (result.updated) {
    const double clip =
        options.clip_norm ? std::min(1.0, *options.clip_norm / (result.gradient_norm + 1e-6)) : 1;
    optimizer.step(outcome.gradient_scale * clip);
    // A group weights its shards' statistics by their terms.
    const bool has_statistics = !options.group.sum || outcome.terms != 0;
    for (std::size_t index = 0; index < statistics_.size() && has_statistics; ++index) {
      const Tensor& next = statistics_[index];
      std::memcpy(model.buffers()[optimizer.size() + index].raw(), next.raw(), next.bytes());
    }
    if (outcome.ran) state.advance();
  } else {
    ++skipped_steps;
  }
  ++steps;
  return result;
}

Feeds Trainer::Impl::gradients(const Feeds& feeds, const Target& target,
                               const std::vector<std::string>& inputs) {
  require_idle();
  if (!inputs.empty() && (!with_input_gradients_ || with_input_gradients_->inputs != inputs)) {
    with_input_gradients_ = make_pass(true, inputs);
  }
  Pass& pass = inputs.empty() ? *training_ : *with_input_gradients_;
  const Outcome outcome = run(pass, feeds, target);
  Feeds result;
  for (int index = 0; index < optimizer.size(); ++index) {
    result[model.weight_names()[index]] = optimizer.gradient(index).clone();
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (outcome.ran) {
      result[inputs[index]] = pass.scratch[kLossOutputs + index].view().clone();
    } else if (const auto fed = feeds.find(inputs[index]); fed != feeds.end()) {
      const DType dtype = model.inputs()[find_declared(model.inputs(), fed->first, "input")].dtype;
      result[fed->first] = Tensor::zeros(dtype, fed->second.shape());
    }
  }
  for (const auto& [name, gradient] : result) scale(gradient, outcome.gradient_scale);
  return result;
}

LossValue Trainer::Impl::evaluate(const Feeds& feeds, const Target& target, bool advance_state) {
  require_idle();
  if (!evaluation_) evaluation_ = make_pass(false, {});
  const Outcome outcome = run(*evaluation_, feeds, target);
  if (advance_state && outcome.ran) state.advance();
  return {outcome.loss, outcome.terms};
}

Trainer::Impl::Probe Trainer::Impl::probe(const std::map<std::string, Shape>& shapes) const {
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
  const std::vector<TensorType> types = infer_types(graph, types_of(inputs), settings_);
  Probe result = {types[model.judged()]};
  if (const auto cell = std::ranges::find_if(graph.nodes, is_cell); cell != graph.nodes.end()) {
    const Shape& x = types[cell->inputs[kCellX]].shape;
    if (x.rank() == 3) result.cell_batch = x[1 - sequence_axis(*cell)];
  }
  return result;
}

}  // namespace recurra
