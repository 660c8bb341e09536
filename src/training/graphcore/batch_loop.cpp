#include "training/graphcore/batch_loop.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "onnx/model.h"
#include "ops/training/dropout.h"
#include "session/feeds.h"

namespace recurra {
namespace {

int64_t count_runs(const StepLoops& loops) {
  const Shape trips = {loops.batches, loops.accumulation, loops.replicas};
  if (std::ranges::min(trips) < 1) {
    fail("batches, accumulation and replicas are ", trips, ". Make each at least 1.");
  }
  return trips.elements();
}

std::vector<Tensor> carried_weights(const Feeds& weights, const BatchLoopSpec& spec) {
  std::vector<Tensor> carried;
  for (const auto& [name, value] : spec.carried) {
    if (!weights.contains(name)) fail(quote(name), " is carried. Make it a weight.");
    carried.push_back(weights.at(name));
  }
  return carried;
}

std::vector<Tensor> trained_weights(const Feeds& weights, const StepGraph& step) {
  std::vector<Tensor> trained;
  for (const std::string& name : step.trained) trained.push_back(weights.at(name));
  return trained;
}

}  // namespace

BatchLoop::BatchLoop(std::span<const std::byte> model, const Feeds& weights, BatchLoopSpec spec,
                     ProcessGroup group)
    : spec_(std::move(spec)),
      runs_(count_runs(spec_.loops)),
      weights_(weights),
      step_(make_step_graph(read_model(model, {}, ReadFor::kAnchoring).graph, weights, spec_,
                            graphcore_settings())),
      training_(std::move(step_.graph), carried_weights(weights, spec_),
                trained_weights(weights, step_), graphcore_settings()),
      replicas_(carried_weights(weights, spec_), spec_.loops.replicas),
      group_(std::move(group)),
      scaler_(spec_.loss_scaling),
      inputs_(step_.input_types.size()) {
  for (const AnchorSpec& anchor : spec_.anchors) {
    anchors_.emplace_back(anchor, step_.types.at(anchor.tensor), spec_.loops);
  }
  for (std::size_t index = 0; index < step_.variables.size(); ++index) {
    inputs_[step_.feeds.size() + index] = weights.at(step_.variables[index]);
  }
}

Tensor BatchLoop::checked_feed(std::size_t index, const Tensor& feed,
                               std::span<const Tensor> arrays) const {
  const TensorType& type = step_.input_types[index];
  Tensor conformed = conform_feed({.name = step_.feeds[index], .dtype = type.dtype}, feed);
  if (conformed.elements() != Shape{runs_, type.shape.elements()}.elements()) {
    fail("the input ", quote(step_.feeds[index]), " has shape ", feed.shape(),
         ", but a step reads ", runs_, runs_ == 1 ? " tensor" : " tensors", " of shape ",
         type.shape, ". Give that number of elements.");
  }
  const auto overwrites = [&](const Tensor& array) { return share_memory(array, conformed); };
  return std::ranges::any_of(arrays, overwrites) ? conformed.clone() : conformed;
}

void BatchLoop::begin_training(Optimizer* optimizer) {
  bool fits = optimizer != nullptr && optimizer->size() == std::ssize(step_.trained);
  for (int index = 0; fits && index < optimizer->size(); ++index) {
    const Tensor& own = weights_.at(step_.trained[index]);
    const Tensor& updated = optimizer->weight(index);
    fits = own.dtype() == updated.dtype() && own.shape() == updated.shape();
  }
  if (!fits) fail("the optimizer belongs to other weights. Make one for the trained ones.");
  seed_gradient(*optimizer);
  optimizer->discard();  // what a step left that failed or was cancelled
}

void BatchLoop::seed_gradient(const Optimizer& optimizer) {
  const Tensor seed(DType::kFloat64, step_.input_types.back().shape);
  std::fill_n(seed.data<double>(), seed.elements(), optimizer.plan().loss_scale * loss_factor());
  inputs_.back() = convert(seed, step_.input_types.back().dtype);
}

void BatchLoop::run(std::span<const Tensor> feeds, std::span<const Tensor> arrays,
                    Optimizer* optimizer, std::uint64_t random_key) {
  if (feeds.size() != step_.feeds.size() || arrays.size() != anchors_.size()) {
    fail("a step takes ", step_.feeds.size(), " inputs and ", anchors_.size(), " anchors.");
  }
  std::vector<Tensor> data;
  for (std::size_t index = 0; index < feeds.size(); ++index) {
    data.push_back(checked_feed(index, feeds[index], arrays));
  }
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    anchors_[index].begin_step(arrays[index]);
  }
  if (spec_.loss.empty()) {
    optimizer = nullptr;
  } else {
    begin_training(optimizer);
  }

  replicas_.begin_step();
  for (int64_t run = 0; run < runs_; ++run) {
    check_interrupt();
    for (std::size_t index = 0; index < data.size(); ++index) {
      const TensorType& type = step_.input_types[index];
      const char* first = static_cast<char*>(data[index].raw());
      inputs_[index] =
          Tensor::borrow(type.dtype, type.shape, first + data[index].bytes() / runs_ * run);
    }
    const std::uint64_t key = mix_key(random_key, group_.rank * runs_ + run) | 1;
    try {
      run_once(run, optimizer, {.random_key = key});
    } catch (...) {
      replicas_.turn_to(0);
      throw;
    }
    replicas_.turn_to(0);
  }
}

void BatchLoop::run_once(int64_t run, Optimizer* optimizer, CallState call) {
  const auto results = [&](int index, const TensorType& type) {
    return anchors_[step_.anchors[index]].place(run, type);
  };
  const int64_t replica = run % spec_.loops.replicas;
  replicas_.turn_to(replica);
  training_.run(inputs_, results, optimizer, call);
  for (const int index : step_.anchors) anchors_[index].end_run(run);
  const bool ends_turn = replica + 1 == spec_.loops.replicas;
  if (ends_turn) anchor_weights(run, false);
  finish_run(run, optimizer);
  if (ends_turn) anchor_weights(run, true);
}

void BatchLoop::finish_run(int64_t run, Optimizer* optimizer) {
  const int64_t per_batch = spec_.loops.accumulation * spec_.loops.replicas;
  const bool is_last = (run + 1) % per_batch == 0;
  const bool reads_sums = optimizer != nullptr && (scaler_ || group_.sum);
  const auto processes = static_cast<double>(spec_.processes);
  training_.finish(optimizer,
                   {.scale = 1 / loss_factor() / (spec_.average_gradients ? processes : 1),
                    .terms = spec_.average_gradients ? std::optional(1.0) : std::nullopt,
                    .is_last = is_last && !reads_sums});
  if (!is_last || !reads_sums) return;

  std::vector<Tensor> sums(optimizer->size());
  for (int index = 0; index < optimizer->size(); ++index)
    sums[index] = optimizer->writable_sum(index);
  if (group_.sum) group_.sum(sums);
  const double terms = static_cast<double>(per_batch) * (spec_.average_gradients ? 1 : processes);
  if (!scaler_ || scaler_->observe(sums, loss_factor() / terms, optimizer->plan().loss_scale)) {
    optimizer->flush();
  }
  optimizer->discard();
  seed_gradient(*optimizer);
}

// As in PopART, a weight is read after its update, unless that comes after a loop of accumulation.
void BatchLoop::anchor_weights(int64_t last_run, bool updated) {
  for (const int index : step_.weight_anchors) {
    const AnchorSpec& spec = spec_.anchors[index];
    if (updated != (spec_.loops.accumulation == 1 || spec.kind == AnchorKind::kFinal)) continue;
    const Tensor& weight = weights_.at(spec.tensor);
    for (int64_t run = last_run + 1 - spec_.loops.replicas; run <= last_run; ++run) {
      replicas_.turn_to(run % spec_.loops.replicas);
      void* place = anchors_[index].place(run, {weight.dtype(), weight.shape()});
      std::copy_n(static_cast<const char*>(weight.raw()), weight.bytes(),
                  static_cast<char*>(place));
      anchors_[index].end_run(run);
    }
  }
}

}  // namespace recurra
