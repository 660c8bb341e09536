#include "plan/executor.h"

#include "plan/call_limits.h"
#include "plan/node_error.h"
#include "plan/plan_cache.h"
#include "plan/planner.h"
#include "plan/replay.h"
#include "plan/step_timer.h"

namespace recurra {
namespace {

using Entry = PlanCache::Entry;

std::uintptr_t address(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

constexpr int64_t kStreamAllowanceBytes = 64 << 20;
// Branches in a row double the plans, each.
constexpr int kMostPlansAhead = 64;
constexpr int kMostPlansPrepared = 2048;

// The system maps a page when it is first written, which no step should wait for.
void map_pages(void* memory, int64_t bytes) {
  constexpr int64_t kPageBytes = 4096;
  for (int64_t at = 0; at < bytes; at += kPageBytes) static_cast<char*>(memory)[at] = 0;
}

bool is_branch(const Suspension& suspension) {
  return !suspension.dynamic && suspension.needed_type.dtype == DType::kBool &&
         suspension.needed_type.shape.elements() == 1;
}

std::string describe_gap(const Suspension& suspension) {
  return message(describe(*suspension.origin.graph, *suspension.origin.node),
                 is_branch(suspension)
                     ? " follows too many other branches on data for every way through them to be "
                       "planned ahead. Choose with Where in place of If."
                 : suspension.dynamic
                     ? " learns its shapes, trips or branches only when it runs, and a step plans "
                       "and allocates for those that are new. Export the model with fixed shapes "
                       "and trips, and with Where in place of an If inside a loop."
                     : " takes a shape or a setting from data, and a step plans and allocates for "
                       "each new value. Export the model with a constant there.");
}

}  // namespace

struct Executor::State {
  // The memory of one plan of a chain, which later ones go on reading.
  struct Stage {
    Block arena;
    std::vector<ReusedTensor> dynamic_outputs;
  };

  const Program* program;
  Planning planning;
  PlanCache cache{planning == Planning::kAhead ? kStreamAllowanceBytes : 0};
  std::vector<Stage> stages;
  std::vector<std::uintptr_t> regions;
  std::vector<Tensor> found;
  int64_t arena_bytes = 0;
  /// The last call's, if it took only one.
  const Plan* only_plan = nullptr;
  std::function<std::unique_ptr<Plan>(std::span<const TensorType>)> preferred = {};

  // Makes the plans that branches lead to from `entry`, which is at this depth of its chain, and
  // their memory. With `prepared` it pins them, and says there what it found.
  void plan_ahead(Entry& entry, std::size_t depth, int& plans_left, Prepared* prepared) {
    const Plan& plan = *entry.plan;
    if (depth == stages.size()) stages.emplace_back();
    void* const arena = stages[depth].arena.reserve(plan.arena_bytes);
    regions.reserve(plan.arena_region + 1);
    found.reserve(1);
    const bool goes_on = plan.suspension && is_branch(*plan.suspension) && plans_left > 0;
    if (prepared != nullptr) {
      cache.pin(entry);
      prepared->plan_bytes += plan.own_bytes();
      map_pages(arena, plan.arena_bytes);
      if (!plan.suspension) prepared->output_types.push_back(plan.outputs);
      if (plan.suspension && !goes_on) prepared->gaps.insert(describe_gap(*plan.suspension));
    }
    if (!goes_on) return;
    plans_left -= 2;
    for (const bool condition : {false, true}) {
      const Tensor value = Tensor::borrow(plan.suspension->needed_type.shape, &condition).clone();
      Entry* side = cache.find(entry, {&value, 1});
      try {
        if (side == nullptr)
          side = &cache.insert(entry, {&value, 1}, Planner::resume(plan, {&value, 1}));
        plan_ahead(*side, depth + 1, plans_left, prepared);
      } catch (const Error&) {
        continue;  // this side does not suit these shapes, which the call that takes it will hear
      }
    }
  }

  Entry& add_plan(Entry& parent, std::span<const Tensor> key, std::unique_ptr<Plan> plan,
                  std::size_t depth) {
    Entry& entry = cache.insert(parent, key, std::move(plan));
    int plans_left = kMostPlansAhead;
    if (planning == Planning::kAhead) plan_ahead(entry, depth, plans_left, nullptr);
    return entry;
  }

  Entry& first_plan(std::span<const Tensor> inputs) {
    Entry& root = cache.begin_call();
    if (Entry* entry = cache.find(root, inputs)) return *entry;
    const std::vector<TensorType> types = types_of(inputs);
    std::unique_ptr<Plan> plan = preferred ? preferred(types) : nullptr;
    return add_plan(root, inputs, plan ? std::move(plan) : Planner::start(*program, types), 0);
  }

  void run_phases(const Plan& plan, std::span<const Tensor> inputs, CallState& call) {
    CallState again = call;
    try {
      plan.run_phases(regions.data(), call);
    } catch (const Error&) {
      // A band's message has its own shapes and positions. The usual plan's has the caller's.
      const std::unique_ptr<Plan> usual = Planner::start(*program, types_of(inputs));
      regions.back() = address(stages[0].arena.reserve(usual->arena_bytes));
      usual->run(regions.data(), again);
      throw;
    }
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

  Entry& next_plan(Entry& entry, std::size_t depth, CallState& call) {
    const Suspension& suspension = *entry.plan->suspension;
    found.clear();
    if (suspension.dynamic) {
      run_dynamic_step(*entry.plan, stages[depth], call);
    } else {
      const StepArgs args(regions.data(), suspension.operands.data(), nullptr, call);
      found.push_back(
          Tensor::borrow(suspension.needed_type.dtype, suspension.needed_type.shape, args.in(0)));
    }
    if (Entry* child = cache.find(entry, found)) return *child;
    // The plan may keep the value, which lies in an arena.
    if (!suspension.dynamic) found[0] = found[0].clone();
    return add_plan(entry, found, Planner::resume(*entry.plan, found), depth + 1);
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
      plan.phases.empty() ? plan.run(regions.data(), call) : run_phases(plan, inputs, call);
      if (!plan.suspension) {
        only_plan = depth == 0 ? &plan : nullptr;
        return;
      }
      entry = &next_plan(*entry, depth, call);
    }
  }
};

Executor::Executor(const Program& program, Planning planning)
    : state_(new State{.program = &program, .planning = planning}) {}
Executor::~Executor() = default;

void Executor::prefer(std::function<std::unique_ptr<Plan>(std::span<const TensorType>)> planner) {
  state_->preferred = std::move(planner);
}

void Executor::run(std::span<const Tensor> inputs, OutputSink sink, CallState& call) {
  call_within_limits(state_->program->settings(), [&] { state_->run(inputs, sink, call); });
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

Replay Executor::replay() {
  if (state_->only_plan == nullptr || state_->program->settings().limits.max_call_seconds != 0)
    return {};
  return {*state_->only_plan, state_->regions.data(), state_->program->graph().inputs.size()};
}

Executor::Prepared Executor::prepare(std::span<const Tensor> inputs) {
  Prepared prepared;
  int plans_left = kMostPlansPrepared;
  call_within_limits(state_->program->settings(), [&] {
    state_->plan_ahead(state_->first_plan(inputs), 0, plans_left, &prepared);
  });
  return prepared;
}

std::vector<StepTime> Executor::profile(std::span<const Tensor> inputs) {
  StepTimer timer;
  run(inputs, {.timer = &timer});
  return timer.take();
}

int64_t Executor::arena_bytes() const { return state_->arena_bytes; }

}  // namespace recurra
