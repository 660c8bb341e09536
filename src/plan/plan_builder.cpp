#include "plan/plan_builder.h"

#include <algorithm>

#include "base/memory_account.h"
#include "plan/copy_step.h"
#include "plan/node_error.h"

namespace recurra {
namespace {

using Kind = Buffer::Kind;

// A constant that is spread out to more than this is made on each call, not kept in every plan.
constexpr int64_t kMostFoldedBytes = 16 << 10;

template <class T>
void append_bytes(std::string& key, const T* data, std::size_t count) {
  key.append(reinterpret_cast<const char*>(data), count * sizeof(T));
}

bool writes_nothing(Operands writes) {
  return std::ranges::all_of(writes, [](const Operand& x) { return !x || x.elements() == 0; });
}

}  // namespace

PlanBuilder::PlanBuilder(const Program& program, int32_t arena_region)
    : program_(&program), settings_(program.settings()), plan_(std::make_unique<Plan>()) {
  plan_->arena_region = arena_region;
  const std::size_t nodes = program.graph().nodes.size();
  buffers_.reserve(4 * nodes);
  storage_.reserve(2 * nodes);
  drafts_.reserve(nodes);
  uses_.reserve(4 * nodes);
}

void PlanBuilder::use_bands(int bands) {
  bands_ = bands;
  plan_->band_threads = program_->settings().threads / bands;
}

void PlanBuilder::enter(int phase, int band) {
  phase_ = phase;
  band_ = band;
  use_threads(band == kWhole ? program_->settings().threads : plan_->band_threads);
}

void PlanBuilder::adopt(const Suspension& suspension) {
  buffers_.assign(suspension.buffers.begin(), suspension.buffers.end());
  storage_.assign(suspension.storage.begin(), suspension.storage.end());
}

Operand PlanBuilder::add_buffer(const Buffer& buffer, DType dtype, const Shape& shape) {
  buffers_.push_back(buffer);
  return {.dtype = dtype,
          .buffer = static_cast<int32_t>(buffers_.size() - 1),
          .shape = shape,
          .strides = dense_strides(shape)};
}

Operand PlanBuilder::region(int32_t index, const TensorType& type) {
  if (type.dtype == DType::kUndefined) return {};
  const int64_t bytes = type.shape.elements() * size_of(type.dtype);
  return add_buffer({.kind = Kind::kFixed, .bytes = bytes, .location = {index, 0}}, type.dtype,
                    type.shape);
}

Operand PlanBuilder::constant(const Tensor& tensor, Kind kind) {
  if (!tensor.defined()) return {};
  storage_.push_back(tensor);
  return add_buffer({.kind = kind,
                     .bytes = tensor.bytes(),
                     .location = {kAbsoluteRegion, reinterpret_cast<std::uintptr_t>(tensor.raw())},
                     .storage = static_cast<int32_t>(storage_.size() - 1)},
                    tensor.dtype(), tensor.shape());
}

bool PlanBuilder::is_known(const Operand& operand) const {
  return !operand || buffers_[operand.buffer].storage >= 0;
}

int64_t PlanBuilder::checked_bytes(DType dtype, const Shape& shape) const {
  const int64_t bytes = shape.elements() * size_of(dtype);
  const int64_t limit = program_->settings().limits.max_tensor_bytes;
  if (bytes > limit) {
    fail("a tensor of shape ", shape, " needs ", bytes, " bytes, and the limit is ", limit,
         ". Feed a smaller input, or raise max_tensor_bytes in the limits if you trust the model.");
  }
  return bytes;
}

Tensor PlanBuilder::known(const Operand& operand) {
  if (!operand) return {};
  if (operand.elements() == 0) return {operand.dtype, operand.shape};
  if (!is_known(operand)) return {};
  const Folding folding(*this, true);
  const Operand flat = dense(operand);
  const Tensor& owner = storage_[buffers_[flat.buffer].storage];
  if (owner.dtype() == flat.dtype && owner.elements() == flat.elements())
    return owner.reshaped(flat.shape);
  return Tensor::borrow(flat.dtype, flat.shape,
                        static_cast<const char*>(owner.raw()) + flat.offset * size_of(flat.dtype),
                        std::make_shared<Tensor>(owner));
}

Operand PlanBuilder::allocate(DType dtype, const Shape& shape) {
  const int64_t bytes = checked_bytes(dtype, shape);
  return folding_ ? constant(Tensor(dtype, shape)) : add_buffer({.bytes = bytes}, dtype, shape);
}

Location PlanBuilder::locate(const Operand& operand) const {
  if (!operand) return {};
  Location location = buffers_[operand.buffer].location;
  location.offset_bytes += operand.offset * size_of(operand.dtype);
  return location;
}

void PlanBuilder::run_now(Operands reads, Operands writes, const StepFunction& function) const {
  std::vector<Location> locations;
  locations.reserve(reads.size() + writes.size());
  for (const Operands& operands : {reads, writes}) {
    for (const Operand& operand : operands) {
      if (!is_known(operand))
        fail("a step on constants uses a tensor that is not one. Report this fault.");
      locations.push_back(locate(operand));
    }
  }
  constexpr std::uintptr_t kRegions[] = {0};
  CallState call;
  function(StepArgs(kRegions, locations.data(), locations.data() + reads.size(), call));
}

PlanBuilder::Draft* PlanBuilder::add_draft(Operands reads, Operands writes) {
  const auto record = [&](Operands operands) {
    for (const Operand& x : operands) uses_.push_back({x.buffer, x.offset * size_of(x.dtype)});
    return static_cast<std::uint32_t>(uses_.size());
  };
  Draft& draft = drafts_.emplace_back();
  draft.origin = origin;
  draft.phase = phase_;
  draft.band = band_;
  draft.reads = static_cast<std::uint32_t>(uses_.size());
  draft.writes = record(reads);
  draft.end = record(writes);
  draft.output_shape = writes[0].shape;
  return &draft;
}

void PlanBuilder::step(Operands reads, Operands writes, StepFunction function) {
  if (writes_nothing(writes)) return;
  if (folding_) {
    run_now(reads, writes, function);
  } else if (recording_) {
    tasks_.push_back({Task::Opaque{std::move(function)},
                      {reads.begin(), reads.end()},
                      {writes.begin(), writes.end()},
                      origin});
  } else {
    add_draft(reads, writes)->function = std::move(function);
  }
}

void PlanBuilder::add(Task task) {
  if (writes_nothing(task.writes)) return;
  if (recording_ && !folding_) {
    task.origin = origin;
    tasks_.push_back(std::move(task));
  } else if (auto* opaque = std::get_if<Task::Opaque>(&task.work)) {
    step(task.reads, task.writes, std::move(opaque->function));
  } else if (const auto* moving = task.as<Task::Copy>()) {
    add_copy(task.reads[0], task.writes[0], moving->sharing);
  } else {
    plan_task(*this, std::move(task));
  }
}

std::vector<Task> PlanBuilder::take_tasks() {
  recording_ = false;
  return std::exchange(tasks_, {});
}

void PlanBuilder::replay(Task task) {
  const Origin outer = origin;
  if (task.origin.node != nullptr) origin = task.origin;
  try {
    add(std::move(task));
  } catch (const Error& error) {
    if (origin.node == nullptr) throw;
    throw_at(*origin.graph, *origin.node, error);
  }
  origin = outer;
}

Tensor PlanBuilder::storage_of(int32_t buffer) const {
  return buffers_[buffer].storage < 0 ? Tensor{} : storage_[buffers_[buffer].storage];
}

void PlanBuilder::add_copy(const Operand& from, const Operand& to, Sharing sharing) {
  if (from.dtype != to.dtype) {
    fail("it joins tensors of ", from.dtype, " and ", to.dtype, ". Cast them to one type.");
  }
  const Operand source = from.shape == to.shape ? from : from.broadcast_to(to.shape);
  if (to.elements() == 0) return;
  if (folding_) {
    run_now({source}, {to}, copy_step(source, to, 1));
  } else if (recording_) {
    tasks_.push_back({Task::Copy{sharing}, {source}, {to}, origin});
  } else {
    add_draft({source}, {to})->copy = static_cast<int32_t>(copies_.size());
    copies_.push_back({source, to, sharing});
  }
}

Operand PlanBuilder::mutable_copy(const Operand& from) {
  const Operand to = allocate(from.dtype, from.shape);
  add_copy(from, to, Sharing::kIfLastUse);
  return to;
}

Operand PlanBuilder::dense(const Operand& operand) {
  if (!operand) return operand;
  if (operand.is_dense()) {
    Operand same = operand;
    same.strides = dense_strides(same.shape);  // an axis of size 1 may have had any stride
    return same;
  }
  const auto build = [&] { return mutable_copy(operand); };
  const int64_t bytes = checked_bytes(operand.dtype, operand.shape);
  const bool spreads = bytes > std::max(kMostFoldedBytes, buffers_[operand.buffer].bytes);
  return spreads ? build() : derive("dense", {operand}, build);
}

Operand PlanBuilder::cast(const Operand& operand, DType dtype) {
  if (!operand || operand.dtype == dtype) return operand;
  const Operand from = dense(operand);
  return derive(name_of(dtype), {from}, [&] {
    const Operand to = allocate(dtype, from.shape);
    add(cast_task(from, to));
    return to;
  });
}

Operand PlanBuilder::derive(std::string_view key, Operands sources, FunctionRef<Operand()> build) {
  if (!std::ranges::all_of(sources, [&](const Operand& x) { return is_known(x); })) return build();
  const Folding folding(*this, true);
  const auto is_weight = [&](const Operand& x) {
    return !x || buffers_[x.buffer].kind == Kind::kWeight;
  };
  if (!std::ranges::all_of(sources, is_weight)) return build();

  std::string full_key;
  full_key.reserve(key.size() + 128 * sources.size());
  full_key = key;
  for (const Operand& source : sources) {
    const std::uintptr_t head[] = {locate(source).offset_bytes,
                                   static_cast<std::uintptr_t>(source.rank()) << 8 |
                                       static_cast<std::uintptr_t>(source.dtype)};
    append_bytes(full_key, head, 2);
    append_bytes(full_key, source.shape.begin(), source.rank());
    append_bytes(full_key, source.strides.begin(), source.rank());
  }
  DerivedCache::Handle entry = program_->derived().find(full_key);
  if (!entry) {
    const MemoryScope shared(settings_.memory);  // it outlives the executor that asks first
    DerivedCache::Entry made{.view = build()};
    if (!made.view) return made.view;
    made.storage = storage_[buffers_[made.view.buffer].storage];
    for (const Operand& source : sources) {
      if (source) made.sources.push_back(storage_[buffers_[source.buffer].storage]);
    }
    entry = program_->derived().insert(full_key, std::move(made));
  }
  const Tensor& storage = entry->storage;
  Operand result = entry->view;
  result.buffer = constant(Tensor::borrow(storage.dtype(), storage.shape(), storage.raw(),
                                          std::const_pointer_cast<DerivedCache::Entry>(entry)),
                           Kind::kWeight)
                      .buffer;
  return result;
}

}  // namespace recurra
