#include "training/graphcore/batch_loop.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/interrupt.h"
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

bool overlap(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return false;
  const auto a_begin = reinterpret_cast<std::uintptr_t>(a.raw());
  const auto b_begin = reinterpret_cast<std::uintptr_t>(b.raw());
  return a_begin < b_begin + b.bytes() && b_begin < a_begin + a.bytes();
}

}  // namespace

BatchLoop::BatchLoop(Graph graph, const Feeds& weights, BatchLoopSpec spec,
                     const Settings& settings)
    : spec_(std::move(spec)),
      runs_(count_runs(spec_.loops)),
      weights_(weights),
      step_(make_step_graph(std::move(graph), weights, spec_, settings)),
      program_(std::move(step_.graph), settings),
      executor_(program_),
      inputs_(step_.input_types.size()) {
  for (const AnchorSpec& anchor : spec_.anchors) {
    anchors_.emplace_back(anchor, step_.types.at(anchor.tensor), spec_.loops);
  }
  for (std::size_t index = 0; index < step_.variables.size(); ++index) {
    inputs_[step_.feeds.size() + index] = weights.at(step_.variables[index]);
  }
  for (const auto& [name, value] : spec_.carried) {
    if (!weights.contains(name)) fail(quote(name), " is carried. Make it a weight.");
    carried_.emplace_back(weights.at(name).dtype(), weights.at(name).shape());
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
  const auto overwrites = [&](const Tensor& array) { return overlap(array, conformed); };
  return std::ranges::any_of(arrays, overwrites) ? conformed.clone() : conformed;
}

void BatchLoop::begin_training(const WeightUpdater* updater) {
  bool fits = updater != nullptr && updater->size() == std::ssize(step_.trained);
  for (int index = 0; fits && index < updater->size(); ++index) {
    const Tensor& own = weights_.at(step_.trained[index]);
    const Tensor& updated = updater->weight(index);
    fits = own.dtype() == updated.dtype() && own.shape() == updated.shape();
  }
  if (!fits) fail("the optimizer belongs to other weights. Make one for the trained ones.");
  const Tensor seed(DType::kFloat64, step_.input_types.back().shape);
  std::fill_n(seed.data<double>(), seed.elements(), updater->loss_scale());
  inputs_.back() = convert(seed, step_.input_types.back().dtype);
}

void BatchLoop::run(std::span<const Tensor> feeds, std::span<const Tensor> arrays,
                    WeightUpdater* updater, std::uint64_t random_key) {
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
    updater = nullptr;
  } else {
    begin_training(updater);
  }

  for (int64_t run = 0; run < runs_; ++run) {
    check_interrupt();
    for (std::size_t index = 0; index < data.size(); ++index) {
      const TensorType& type = step_.input_types[index];
      const char* first = static_cast<char*>(data[index].raw());
      inputs_[index] =
          Tensor::borrow(type.dtype, type.shape, first + data[index].bytes() / runs_ * run);
    }
    run_once(run, updater, {.random_key = mix_key(random_key, run) | 1});
  }
}

void BatchLoop::run_once(int64_t run, WeightUpdater* updater, CallState call) {
  const int64_t per_batch = spec_.loops.accumulation * spec_.loops.replicas;
  const bool first = run % per_batch == 0;
  const auto anchors = static_cast<int>(anchors_.size());
  const auto carried = static_cast<int>(carried_.size());
  const auto sink = [&](int index, const TensorType& type) {
    if (index < anchors) return anchors_[index].place(run, type);
    index -= anchors;
    const Tensor& like = index < carried ? carried_[index] : updater->weight(index - carried);
    if (type != TensorType{like.dtype(), like.shape()}) {
      fail("a weight of shape ", like.shape(), " got an update of shape ", type.shape,
           ". Keep its shape independent of the data.");
    }
    return index < carried ? like.raw() : updater->place(index - carried, first);
  };
  executor_.run(inputs_, sink, call);

  for (Anchor& anchor : anchors_) anchor.end_run(run);
  for (int index = 0; index < carried; ++index) {
    const Tensor& value = carried_[index];
    if (value.bytes() == 0) continue;
    std::memcpy(weights_.at(spec_.carried[index].first).raw(), value.raw(), value.bytes());
  }
  if (updater == nullptr) return;
  updater->end_run(first);
  if ((run + 1) % per_batch == 0) {
    updater->update(spec_.average_gradients ? 1 / static_cast<double>(per_batch) : 1);
  }
}

}  // namespace recurra
