#include "recurra/trainer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/file.h"
#include "session/loading.h"
#include "training/kept_outputs.h"
#include "training/trainer_impl.h"

namespace recurra {
namespace {

using Lock = std::lock_guard<TurnLock>;

template <class Source, class Make>
std::unique_ptr<Trainer::Impl> load(const Source& source, const Limits& limits, const Make& make) {
  const Loading loading(limits);
  Model model = read_model(source, limits, ReadFor::kSaving);
  std::unique_ptr<Trainer::Impl> impl;
  loading.compile(model, [&] { impl = make(std::move(model)); });
  return impl;
}

template <class Source>
std::unique_ptr<Trainer::Impl> load(const Source& source, const TrainerOptions& options) {
  return load(source, options.limits, [&](Model model) {
    return std::make_unique<Trainer::Impl>(std::move(model), options, nullptr);
  });
}

}  // namespace

Trainer::Trainer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) { impl_->share_weights(); }

Trainer::Trainer(const std::filesystem::path& model, const TrainerOptions& options)
    : Trainer(load(model, options)) {}

Trainer::Trainer(std::span<const std::byte> model, const TrainerOptions& options)
    : Trainer(load(model, options)) {}

Trainer Trainer::resume(const std::filesystem::path& checkpoint, const Options& options,
                        const ProcessGroup& group, Feeds* attachments) {
  Feeds unwanted;
  return Trainer(load(checkpoint, options.limits, [&](Model model) {
    return read_checkpoint(std::move(model), options, group,
                           attachments != nullptr ? *attachments : unwanted);
  }));
}

Trainer::Trainer(Trainer&& other) noexcept = default;
Trainer& Trainer::operator=(Trainer&& other) noexcept = default;
Trainer::~Trainer() = default;

StepResult Trainer::step(const Feeds& feeds, const Target& target) {
  const Lock lock(impl_->mutex);
  const Piece whole = {&feeds, &target};
  return impl_->step({&whole, 1}, nullptr);
}

bool Trainer::flush() {
  const Lock lock(impl_->mutex);
  return impl_->flush();
}

Feeds Trainer::gradients(const Feeds& feeds, const Target& target,
                         const std::vector<std::string>& inputs) {
  const Lock lock(impl_->mutex);
  return impl_->gradients(feeds, target, inputs);
}

LossValue Trainer::evaluate(const Feeds& feeds, const Target& target, bool advance_state) {
  const Lock lock(impl_->mutex);
  const Piece whole = {&feeds, &target};
  return impl_->evaluate({&whole, 1}, advance_state, nullptr);
}

void Trainer::reset_state() {
  const Lock lock(impl_->mutex);
  impl_->require_idle();
  impl_->state.reset();
}

const std::vector<TensorInfo>& Trainer::inputs() const noexcept { return impl_->model.inputs(); }

const std::vector<std::string>& Trainer::trainable() const noexcept {
  return impl_->model.weight_names();
}

const std::string& Trainer::guesses() const noexcept { return impl_->model.guesses(); }

Feeds Trainer::weights() const {
  const Lock lock(impl_->mutex);
  Feeds copies;
  for (int index = 0; index < impl_->optimizer.size(); ++index) {
    copies[trainable()[index]] = impl_->optimizer.weight(index).clone();
  }
  return copies;
}

void Trainer::set_weights(const Feeds& weights) {
  const Lock lock(impl_->mutex);
  impl_->require_idle();
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, value] : weights) {
    const auto found = std::ranges::lower_bound(trainable(), name);
    if (found == trainable().end() || *found != name) {
      fail(quote(name), " is not being trained. Use the names in trainable.");
    }
    const Tensor& weight = impl_->optimizer.weight(static_cast<int>(found - trainable().begin()));
    if (!value.defined() || value.shape() != weight.shape()) {
      fail("the weight ", quote(name), " has shape ", weight.shape(), ", but its new value has ",
           value.shape(), ". Keep the shape.");
    }
    copies.emplace_back(value, weight);
  }
  for (const auto& [from, to] : copies) {
    convert(from.raw(), from.dtype(), to.raw(), to.dtype(), to.elements());
  }
}

Feeds Trainer::snapshot() const {
  const Lock lock(impl_->mutex);
  const TrainableModel& model = impl_->model;
  Feeds copies;
  for (std::size_t index = 0; index < model.buffers().size(); ++index) {
    copies[model.buffer_name(index)] = model.buffers()[index].clone();
  }
  return copies;
}

void Trainer::restore(const Feeds& snapshot) {
  const Lock lock(impl_->mutex);
  const TrainableModel& model = impl_->model;
  Feeds weights = snapshot;
  std::vector<std::pair<Tensor, Tensor>> statistics;
  for (std::size_t index = trainable().size(); index < model.buffers().size(); ++index) {
    const auto saved = weights.extract(model.buffer_name(index));
    if (saved.empty()) continue;
    const Tensor& from = saved.mapped();
    const Tensor& to = model.buffers()[index];
    if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
      fail("the snapshot is damaged: its ", quote(saved.key()), " is ", from.dtype(), " of shape ",
           from.shape(), ". Take one of this model, or resume from an earlier checkpoint.");
    }
    statistics.emplace_back(from, to);
  }
  set_weights(weights);
  for (const auto& [from, to] : statistics) std::memcpy(to.raw(), from.raw(), to.bytes());
}

TrainerOptions Trainer::options() const {
  const Lock lock(impl_->mutex);
  return impl_->options;
}

void Trainer::set_optimizer(const OptimizerOptions& optimizer) {
  const Lock lock(impl_->mutex);
  impl_->set_optimizer(optimizer);
}

std::int64_t Trainer::steps() const {
  const Lock lock(impl_->mutex);
  return impl_->steps;
}

std::int64_t Trainer::skipped_steps() const {
  const Lock lock(impl_->mutex);
  return impl_->skipped_steps;
}

std::int64_t Trainer::pending_steps() const {
  const Lock lock(impl_->mutex);
  return impl_->optimizer.pending().runs;
}

bool Trainer::is_running() const noexcept { return impl_->is_running(); }

std::int64_t Trainer::arena_bytes() const {
  const Lock lock(impl_->mutex);
  return impl_->arena_bytes();
}

void Trainer::save(const std::filesystem::path& path,
                   const std::vector<std::string>& outputs) const {
  const Lock lock(impl_->mutex);
  if (outputs.empty()) {
    write_model(impl_->model.source(), impl_->model.edits(true), path);
    return;
  }
  const std::string model = serialize(outputs);
  AtomicFile file(path);
  file.write(model);
  file.commit();
}

std::string Trainer::serialize(const std::vector<std::string>& outputs) const {
  const Lock lock(impl_->mutex);
  std::string whole = serialize_model(impl_->model.source(), impl_->model.edits(true));
  if (outputs.empty()) return whole;
  return keep_outputs(whole, outputs, impl_->options);
}

void Trainer::checkpoint(const std::filesystem::path& path, const Feeds& attachments) const {
  const Lock lock(impl_->mutex);
  write_checkpoint(*impl_, path, attachments);
}

}  // namespace recurra
