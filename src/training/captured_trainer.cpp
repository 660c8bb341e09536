#include "training/captured_trainer.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>

#include "ops/training/dropout.h"
#include "passes/outline.h"
#include "plan/prepare.h"
#include "training/differentiate.h"
#include "training/objective.h"
#include "training/shards.h"
#include "training/trainer_impl.h"

namespace recurra {

struct CapturedPass::State {
  CapturedLoss loss = CapturedLoss::kNone;
  /// The outputs are the loss and its terms, if it has one, the results, the gradients of `inputs`,
  /// then those of `weights`.
  int results = 0;
  std::vector<std::string> inputs;
  std::vector<int> weights;
  std::optional<TrainingStep> step;
};

struct CapturedTrainer::Run {
  Trainer::Impl::Outcome outcome;
  /// For each weight, whether the loss reaches it.
  std::vector<bool> reached;
  /// Its place in the batch, and what any of the pieces so far has reached.
  int piece = 0;
  std::vector<bool> reached_by_pieces;
  Feeds input_gradients;
  /// Those without a loss, which take no step, and still must not repeat their random numbers.
  std::uint64_t predictions = 0;
};

namespace {

ValueId find_captured_input(const Graph& graph, const std::string& name) {
  for (const ValueId input : graph.inputs) {
    if (graph.values[input].name == name) return input;
  }
  fail("the graph has no input ", quote(name), ". Ask for the gradients of its inputs.");
}

}  // namespace

CapturedPass::CapturedPass(const Trainer& trainer, std::span<const std::byte> model,
                           CapturedLoss loss, const std::vector<std::string>& wanted)
    : state_(std::make_unique<State>()) {
  state_->loss = loss;
  const TrainerOptions options = trainer.options();
  const Settings settings = make_settings(options);
  Graph graph = read_model(model, options.limits).graph;
  std::vector<int> arguments;
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    if (graph.values[graph.inputs[input]].name.starts_with("argument:")) arguments.push_back(input);
  }
  if (loss == CapturedLoss::kNamed) {
    const auto judged = graph.outputs.begin() + std::ssize(judged_names(options));
    const LossValues values = append_loss(graph, {graph.outputs.begin(), judged}, options);
    graph.outputs.insert(graph.outputs.erase(graph.outputs.begin(), judged),
                         {values.loss, values.terms});
  }
  state_->results = static_cast<int>(graph.outputs.size()) - (loss == CapturedLoss::kNone ? 0 : 2);

  if (wanted.empty()) {
    activate_dropout(graph);
    prepare(graph, settings);
    optimize_for_inference(graph, settings, options.outline);
  } else {
    require_ops(graph);
    Differentiation request = {.seeds = {{graph.outputs.at(0)}},
                               .recomputation = {.automatic = options.recompute}};
    const std::vector<bool> reached = find_reached(graph, graph.outputs[0]);
    const std::vector<std::string>& names = trainer.trainable();
    std::vector<ValueId> weights;
    for (const std::string& name : wanted) {
      const ValueId input = find_captured_input(graph, name);
      const auto weight = std::ranges::lower_bound(names, name);
      if (weight == names.end() || *weight != name) {
        state_->inputs.push_back(name);
        request.wanted.push_back(input);
      } else if (reached[input]) {
        state_->weights.push_back(static_cast<int>(weight - names.begin()));
        weights.push_back(input);
      }
    }
    request.wanted.insert(request.wanted.end(), weights.begin(), weights.end());
    differentiate(graph, request, settings);
  }
  if (options.outline) outline(graph);
  std::vector<Tensor> trained;
  for (const int weight : state_->weights)
    trained.push_back(trainer.impl().optimizer.weight(weight));
  state_->step.emplace(std::move(graph), std::vector<Tensor>{}, trained, settings, state_->weights);
  for (const int input : arguments) state_->step->mark_as_fed(input);
}

CapturedPass::~CapturedPass() = default;

std::int64_t CapturedPass::arena_bytes() const { return state_->step->arena_bytes(); }

CapturedTrainer::CapturedTrainer(Trainer& trainer)
    : trainer_(&trainer.impl()), last_(std::make_unique<Run>()) {
  last_->reached.resize(trainer_->optimizer.size());
  trainer_->optimizer.set_reached(last_->reached);
}

CapturedTrainer::~CapturedTrainer() = default;

void CapturedTrainer::lend(std::span<const Tensor> weights) {
  const std::lock_guard lock(trainer_->mutex);
  trainer_->require_idle();
  const std::vector<Tensor>& own = trainer_->model.buffers();
  if (types_of(weights) != types_of(own)) {
    fail("the module's parameters have changed in number, element type or shape. Make a new ",
         "Trainer for it.");
  }
  for (int index = 0; index < std::ssize(weights); ++index) {
    trainer_->model.move_buffer(index, weights[index]);
    trainer_->optimizer.move_weight(index, weights[index]);
  }
}

std::vector<Tensor> CapturedTrainer::run(CapturedPass& pass, std::span<const Tensor> inputs,
                                         const Target& target, int piece) {
  const std::lock_guard lock(trainer_->mutex);
  trainer_->require_idle();
  CapturedPass::State& graph = *pass.state_;
  std::vector<Tensor> fed(inputs.begin(), inputs.end());
  if (graph.loss == CapturedLoss::kNamed) {
    check_target(trainer_->options, target);
    append_target(trainer_->options, target, fed);
  }
  if (fed.size() != graph.step->program().graph().inputs.size()) {
    fail("the graph was given ", inputs.size(), " inputs. Give one for each that it has.");
  }

  const int first_result = graph.loss == CapturedLoss::kNone ? 0 : 2;
  std::vector<Tensor> made(first_result + graph.results + graph.inputs.size());
  const auto sink = [&](int index, const TensorType& type) {
    return (made[index] = Tensor(type.dtype, type.shape)).raw();
  };
  last_->reached.assign(last_->reached.size(), false);
  for (const int weight : graph.weights) last_->reached[weight] = true;
  // Before the run too, since one that is dropped has written its inboxes all the same.
  if (!graph.weights.empty()) trainer_->optimizer.set_reached(last_->reached);
  const std::uint64_t salt = first_result == 0 ? ++last_->predictions : piece;
  trainer_->execute(*graph.step, fed, sink, &trainer_->optimizer, salt);

  last_->piece = piece;
  last_->outcome = {};
  last_->outcome.sums = graph.loss == CapturedLoss::kNamed ? sums_terms(trainer_->options)
                                                           : graph.loss == CapturedLoss::kSum;
  if (first_result != 0) {
    last_->outcome.loss = to_doubles(made[0]).at(0);
    last_->outcome.terms = to_doubles(made[1]).at(0);
  }
  const auto results = made.begin() + first_result;
  last_->input_gradients.clear();
  for (int index = 0; index < std::ssize(graph.inputs); ++index) {
    last_->input_gradients[graph.inputs[index]] = results[graph.results + index];
  }
  return {results, results + graph.results};
}

bool CapturedTrainer::add_piece(bool has_gradients, bool is_last) {
  const std::lock_guard lock(trainer_->mutex);
  std::span<const Tensor> gradients;
  if (has_gradients) {
    std::vector<bool>& reached = last_->reached;
    trainer_->optimizer.set_reached(reached);  // Zeros for the weights that this piece passed by.
    for (std::size_t weight = 0; last_->piece != 0 && weight < reached.size(); ++weight) {
      reached[weight] = reached[weight] || last_->reached_by_pieces.at(weight);
    }
    trainer_->optimizer.set_reached(last_->reached_by_pieces = reached);
    gradients = trainer_->optimizer.flat_gradients();
  }
  const bool is_finite = std::isfinite(last_->outcome.loss);
  trainer_->piece_sum.add({.is_first = last_->piece == 0, .is_last = is_last}, last_->outcome.sums,
                          last_->outcome, gradients, {});
  return is_finite;
}

void CapturedTrainer::run_nothing() {
  last_->outcome = {};
  last_->outcome.ran = false;
  last_->input_gradients.clear();
  last_->reached.assign(last_->reached.size(), false);
}

void CapturedTrainer::join(bool has_gradients, std::span<const Tensor> statistics) {
  trainer_->require_idle();
  std::vector<bool>& reached = last_->reached;
  const ProcessGroup& group = trainer_->options.group;
  if (has_gradients) trainer_->optimizer.set_reached(reached);
  if (!group.sum) return;
  // What holds in any process holds in all: they may have taken different paths, or none.
  std::vector<double> votes(reached.begin(), reached.end());
  votes.push_back(last_->outcome.sums ? 1 : 0);
  const Tensor ballot = Tensor::borrow({std::ssize(votes)}, votes.data());
  group.sum({&ballot, 1});
  last_->outcome.sums = votes.back() > 0;
  for (std::size_t weight = 0; weight < reached.size(); ++weight) {
    reached[weight] = votes[weight] > 0;
  }
  if (has_gradients) trainer_->optimizer.set_reached(reached);
  trainer_->join_shards(has_gradients, statistics, last_->outcome);
}

StepResult CapturedTrainer::step(std::span<const Tensor> statistics) {
  const std::lock_guard lock(trainer_->mutex);
  join(true, statistics);
  if (last_->outcome.terms != 0 && std::ranges::count(last_->reached, true) == 0) {
    fail("the loss depends on no parameter that is trained, so a step would change nothing. Look ",
         "for requires_grad=False, detach and no_grad.");
  }
  return trainer_->take(last_->outcome);
}

LossValue CapturedTrainer::evaluate() {
  const std::lock_guard lock(trainer_->mutex);
  join(false, {});
  return {last_->outcome.loss, last_->outcome.terms};
}

Feeds CapturedTrainer::gradients() {
  const std::lock_guard lock(trainer_->mutex);
  join(true, {});
  Feeds result = trainer_->weight_gradients(last_->outcome);
  for (const auto& [name, gradient] : last_->input_gradients) {
    scale(result[name] = gradient, last_->outcome.input_gradient_scale);
  }
  return result;
}

}  // namespace recurra
