#include "plan/executor.h"

#include <new>

#include "base/deadline.h"
#include "base/float_mode.h"
#include "base/memory_account.h"
#include "plan/node_error.h"
#include "plan/plan_cache.h"
#include "plan/planner.h"
#include "plan/step_timer.h"

namespace recurra {
namespace {

using Entry = PlanCache::Entry;

std::uintptr_t address(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

std::vector<Tensor> without_elements(std::span<const Tensor> tensors) {
  std::vector<Tensor> types;
  for (const Tensor& tensor : tensors)
    types.push_back(Tensor::borrow(tensor.dtype(), tensor.shape(), nullptr));
  return types;
}

}  // namespace

struct Executor::State {
  // The memory of one plan of a chain, which later ones go on reading.
  struct Stage {
    Block arena;
    std::vector<ReusedTensor> dynamic_outputs;
  };

  const Program* program;
  PlanCache cache;
  std::vector<Stage> stages;
  std::vector<std::uintptr_t> regions;
  std::vector<Tensor> found;
  int64_t arena_bytes = 0;

  Entry& first_plan(std::span<const Tensor> inputs) {
    Entry& root = cache.begin_call();
    if (Entry* entry = cache.find(root, inputs)) return *entry;
    return cache.insert(root, without_elements(inputs), Planner::start(*program, types_of(inputs)));
  }

  void run_dynamic_step(const Plan& plan, Stage& stage, CallState& call) {
    const Suspension& suspension = *plan.suspension;
    if (std::ssize(stage.dynamic_outputs) < suspension.dynamic_outputs)
      stage.dynamic_outputs.resize(suspension.dynamic_outputs);
    const auto outputs = std::span(stage.dynamic_outputs).first(suspension.dynamic_outputs);
    for (ReusedTensor& output : outputs) output.reset({});
    const auto step = [&] {
      suspension.dynamic(StepArgs(regions.data(), suspension.operands.data(), nullptr, call),
                         outputs);
    };
    try {
      call.timer == nullptr ? step()
                            : call.timer->time(&plan, {suspension.origin, false, {}}, step);
    } catch (const Error& error) {
      throw_at(*suspension.origin.graph, *suspension.origin.node, error);
    }
    regions.resize(plan.arena_region + 1);
    for (const ReusedTensor& output : outputs)
      regions.push_back(address(found.emplace_back(output.view()).raw()));
  }

  Entry& next_plan(Entry& entry, Stage& stage, CallState& call) {
    const Suspension& suspension = *entry.plan->suspension;
    found.clear();
    if (suspension.dynamic) {
      run_dynamic_step(*entry.plan, stage, call);
    } else {
      const StepArgs args(regions.data(), suspension.operands.data(), nullptr, call);
      found.push_back(
          Tensor::borrow(suspension.needed_type.dtype, suspension.needed_type.shape, args.in(0)));
    }
    if (Entry* child = cache.find(entry, found)) return *child;
    std::vector<Tensor> key =
        suspension.dynamic ? without_elements(found) : std::vector{found[0].clone()};
    std::unique_ptr<Plan> plan = Planner::resume(*entry.plan, key);
    return cache.insert(entry, std::move(key), std::move(plan));
  }

  void run(std::span<const Tensor> inputs, OutputSink sink, CallState& call) {
    Entry* entry = &first_plan(inputs);
    arena_bytes = 0;
    regions.assign(entry->plan->arena_region, 0);
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      regions[kFirstInputRegion + index] = address(inputs[index].raw());
    }
    for (std::size_t depth = 0;; ++depth) {
      const Plan& plan = *entry->plan;
      if (depth == stages.size()) stages.emplace_back();
      regions.push_back(address(stages[depth].arena.reserve(plan.arena_bytes)));
      arena_bytes += plan.arena_bytes;
      for (int index = 0; index < std::ssize(plan.outputs); ++index) {
        regions[kFirstInputRegion + inputs.size() + index] =
            address(sink(index, plan.outputs[index]));
      }
      plan.run(regions.data(), call);
      if (!plan.suspension) return;
      entry = &next_plan(*entry, stages[depth], call);
    }
  }
};

Executor::Executor(const Program& program) : state_(new State{.program = &program}) {}
Executor::~Executor() = default;

void Executor::run(std::span<const Tensor> inputs, OutputSink sink, CallState& call) {
  const FloatMode mode;
  const Settings& settings = state_->program->settings();
  const MemoryScope memory(MemoryScope::current_or(settings.memory));
  const double seconds = settings.limits.max_call_seconds;
  const auto work = [&] { state_->run(inputs, sink, call); };
  try {
    if (seconds == 0) {
      work();
    } else if (!finishes_within(seconds, TimeKind::kElapsed, work)) {
      fail("The call has taken more than ", seconds,
           " s, which is the limit max_call_seconds. Feed a smaller input, or raise the limit.");
    }
  } catch (const std::bad_alloc&) {
    fail("out of memory. Feed a smaller batch or a shorter sequence, or free some memory.");
  }
}

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs, CallState call) {
  std::vector<Tensor> outputs(state_->program->graph().outputs.size());
  run(
      inputs,
      [&](int index, const TensorType& type) -> void* {
        if (type.dtype != DType::kUndefined) outputs[index] = Tensor(type.dtype, type.shape);
        return outputs[index].raw();
      },
      call);
  return outputs;
}

std::vector<StepTime> Executor::profile(std::span<const Tensor> inputs) {
  StepTimer timer;
  run(inputs, {.timer = &timer});
  return timer.take();
}

int64_t Executor::arena_bytes() const { return state_->arena_bytes; }

}  // namespace recurra
