#include "plan/slice_executor.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "base/float_mode.h"
#include "base/interrupt.h"
#include "base/parallel.h"
#include "base/uninterrupted.h"
#include "kernels/copy.h"
#include "ops/shapes.h"
#include "passes/tasks/add_axis.h"
#include "passes/tasks/fuse_sweeps.h"
#include "plan/added_axis.h"
#include "plan/planner.h"

namespace recurra {

/// The slices that a plan is running for. It may be planned for more, which repeat the last.
struct SliceGroup {
  std::span<const Slices> inputs;
  std::span<const Slices> outputs;
  int64_t first = 0;
  int64_t count = 0;
};

struct GroupPlan {
  std::unique_ptr<Plan> plan;
  AddedAxis::Cost cost;
};

namespace {

// A group's memory stays in the second-level cache, unless the weights that it reads are larger.
constexpr int64_t kGroupBytes = 512 << 10;
// It fills the lanes of a vector even so, unless that takes this much.
constexpr int64_t kFewestInGroup = 16;
constexpr int64_t kMostGroupBytes = 64 << 20;
constexpr int64_t kMostInGroup = 192;
// Weights beyond this are better shared among threads than read by each, for a few slices.
constexpr double kSharedWeightBytes = 4 << 20;
// A slice of more multiply-adds, about a millisecond's, leaves the call open to cancelling.
constexpr double kMostUninterruptedWork = 1e8;
constexpr std::size_t kMostPlansPerWorker = 128;

/// Groups are planned for four sizes in each octave.
int64_t planned_size(int64_t count) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(count))) / 4;
  return round_up(count, std::max<int64_t>(step, 1));
}

Tensor shared_tensor(const Slices& input) {
  return Tensor::borrow(input.type.dtype, input.type.shape, input.addresses[0]);
}

StepFunction gather_step(const SliceGroup& group, std::size_t input, const Operand& all) {
  return [&group, input, size = all.shape[0], one = all.indexed(0, 0)](const StepArgs& args) {
    const Slices& from = group.inputs[input];
    const int64_t element_bytes = size_of(one.dtype);
    const StridedCopy copy(one.shape, from.strides, one.strides, element_bytes);
    const int64_t bytes = one.elements() * element_bytes;
    for (int64_t slice = 0; slice < size; ++slice) {
      copy(from.addresses[group.first + std::min(slice, group.count - 1)],
           args.out<char>(0) + slice * bytes);
    }
  };
}

StepFunction scatter_step(const SliceGroup& group, std::size_t output, const Operand& all) {
  return [&group, output, stride = all.strides[0], one = all.indexed(0, 0)](const StepArgs& args) {
    const Slices& to = group.outputs[output];
    const int64_t element_bytes = size_of(one.dtype);
    const StridedCopy copy(one.shape, one.strides, to.strides, element_bytes);
    for (int64_t slice = 0; slice < group.count; ++slice) {
      copy(args.in<char>(0) + slice * stride * element_bytes, to.addresses[group.first + slice]);
    }
  };
}

/// A plan that gathers all of a group's inputs first, and scatters its outputs last. The shared
/// inputs that have `values` are constants to it. No plan if data decides a shape or a branch, or
/// if planning fails: a single slice then says why.
GroupPlan plan_group(const Program& program, std::span<const Slices> inputs,
                     std::span<const Tensor> values, int64_t size, bool has_threads,
                     const SliceGroup& group) {
  AddedAxis axis(size);
  const auto make_inputs = [&](PlanBuilder& builder) {
    if (!has_threads) builder.use_one_thread();
    std::vector<Operand> operands;
    for (int index = 0; index < std::ssize(inputs); ++index) {
      const TensorType& type = inputs[index].type;
      if (values[index].defined()) {
        operands.push_back(builder.constant(values[index]));
      } else if (inputs[index].is_shared) {
        operands.push_back(builder.region(kFirstInputRegion + index, type));
      } else {
        const Operand all = builder.allocate(type.dtype, join_shapes({size}, type.shape));
        builder.step({}, {all}, gather_step(group, index, all));
        operands.push_back(axis.slice_of(builder, all));
      }
    }
    return operands;
  };
  GroupPlan made;
  const auto take = [&](PlanBuilder& builder, Operands outputs) {
    builder.origin = {};
    Marks kept(builder.buffer_count());
    for (const Operand& output : outputs) {
      if (output) kept[output.buffer] = true;
    }
    for (Task& task : fuse_sweeps(builder.take_tasks(), kept)) builder.replay(std::move(task));
    const Operand done = builder.allocate_scratch(1);
    std::vector<TensorType> types;
    for (const Operand& output : outputs) {
      const Operand all = axis.all_of(output);
      if (all) builder.step({all}, {done}, scatter_step(group, types.size(), all));
      types.push_back({output.dtype, output.shape});
    }
    made = {builder.finish({done}), axis.cost()};
    made.plan->outputs = std::move(types);
  };
  try {
    Planner::trace(program, make_inputs, take, &axis);
  } catch (const Error&) {
    return {};
  }
  return made;
}

}  // namespace

/// How the slices run, for inputs of some types.
struct SliceExecutor::Recipe {
  std::vector<TensorType> types;
  /// Defined for the shared inputs whose elements the plans were made for.
  std::vector<Tensor> values;
  /// For one slice; without a plan if they run one by one.
  GroupPlan single;
  /// By worker, size, and whether the steps have threads of their own.
  std::map<std::tuple<int, int64_t, bool>, std::unique_ptr<Plan>> plans;

  bool serves(std::span<const Slices> inputs) const {
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index].type != types[index]) return false;
      if (values[index].defined() && !same_tensor(values[index], shared_tensor(inputs[index])))
        return false;
    }
    return true;
  }

  int64_t group_size(const Limits& limits) const {
    const int64_t bytes = std::max<int64_t>(single.plan->arena_bytes, 1);
    const int64_t room = std::max(kGroupBytes, static_cast<int64_t>(single.cost.weight_bytes) / 2);
    const int64_t size = std::clamp(room / bytes, kFewestInGroup, kMostInGroup);
    const int64_t most = std::min(kMostGroupBytes, limits.max_tensor_bytes / 2) / bytes;
    return planned_size(std::clamp<int64_t>(most, 1, size / kFewestInGroup * kFewestInGroup));
  }
};

struct SliceExecutor::Worker {
  explicit Worker(const Program& program) : executor(program) {}

  /// Runs one slice into `results`.
  void run_alone(std::span<const Slices> inputs, int64_t slice, std::uint64_t key) {
    copies.resize(inputs.size());
    feeds.clear();
    for (const Slices& input : inputs) {
      if (input.is_shared) {
        feeds.push_back(shared_tensor(input));
        continue;
      }
      const auto& [dtype, shape] = input.type;
      ReusedTensor& own = copies[feeds.size()];
      const StridedCopy copy(shape, input.strides, dense_strides(shape), size_of(dtype));
      copy(input.addresses[slice], own.reset(input.type));
      feeds.push_back(own.view());
    }
    CallState call{.random_key = key_of_slice(key, slice)};
    try {
      executor.run(
          feeds, [&](int index, const TensorType& type) { return results[index].reset(type); },
          call);
    } catch (const Error& error) {
      throw SliceError(error, slice);
    }
  }

  void give_results(std::span<const Slices> outputs, int64_t slice) const {
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      const Tensor& result = results[index].view();
      const Slices& to = outputs[index];
      if (TensorType{result.dtype(), result.shape()} != to.type) {
        throw SliceError(
            Error(message("an output has shape ", result.shape(), ", and another's ", to.type.shape,
                          ", so they cannot be joined. Step it alone.")),
            slice);
      }
      if (!result.defined()) continue;
      const StridedCopy copy(result.shape(), dense_strides(result.shape()), to.strides,
                             size_of(result.dtype()));
      copy(result.raw(), to.addresses[slice]);
    }
  }

  void run_group(const Plan& plan, std::uint64_t key) {
    for (std::size_t index = 0; index < group.inputs.size(); ++index) {
      regions[kFirstInputRegion + index] =
          reinterpret_cast<std::uintptr_t>(group.inputs[index].addresses[0]);
    }
    regions[plan.arena_region] = reinterpret_cast<std::uintptr_t>(arena.data());
    CallState call{.random_key = key_of_slice(key, group.first)};
    const FloatMode mode;
    plan.run(regions.data(), call);
  }

  // For groups. This worker's plans point at `group`.
  SliceGroup group;
  Block arena;
  std::vector<std::uintptr_t> regions;
  /// For a whole group, and for a smaller last one.
  const Plan* plans[2] = {};

  // For single slices.
  Executor executor;
  std::vector<ReusedTensor> copies;
  std::vector<Tensor> feeds;
  std::vector<ReusedTensor> results;
};

SliceExecutor::SliceExecutor(const Program& program) : program_(&program) {}
SliceExecutor::~SliceExecutor() = default;

SliceExecutor::Worker& SliceExecutor::worker(int index) {
  while (std::ssize(workers_) <= index) {
    auto added = std::make_unique<Worker>(*program_);
    added->results.resize(program_->graph().outputs.size());
    workers_.push_back(std::move(added));
  }
  return *workers_[index];
}

SliceExecutor::Recipe& SliceExecutor::recipe_for(std::span<const Slices> inputs) {
  std::size_t plans = 0;
  for (auto recipe = recipes_.begin(); recipe != recipes_.end(); ++recipe) {
    if (recipe->serves(inputs)) {
      recipes_.splice(recipes_.begin(), recipes_, recipe);
      break;
    }
  }
  if (recipes_.empty() || !recipes_.front().serves(inputs)) {
    Recipe made{.values = std::vector<Tensor>(inputs.size())};
    for (const Slices& input : inputs) made.types.push_back(input.type);
    // A shared input may decide a branch, as a sample rate does. A float is likelier to be a gain,
    // whose every value would need a plan, so those are tried last.
    const auto plans_with = [&](FunctionRef<bool(DType)> is_fixed) {
      for (std::size_t index = 0; index < inputs.size(); ++index) {
        const bool fixes = inputs[index].is_shared && is_fixed(inputs[index].type.dtype);
        made.values[index] = fixes ? shared_tensor(inputs[index]).clone() : Tensor();
      }
      made.single = plan_group(*program_, inputs, made.values, 1, false, worker(0).group);
      return made.single.plan != nullptr;
    };
    const auto is_discrete = [](DType dtype) { return !is_float(dtype); };
    if (!plans_with([](DType) { return false; }) && !plans_with(is_discrete) &&
        !plans_with([](DType) { return true; })) {
      for (Tensor& value : made.values) {
        if (value.defined() && is_float(value.dtype())) value = {};
      }
    }
    recipes_.push_front(std::move(made));
  }
  auto last = recipes_.begin();
  while (last != recipes_.end() && plans <= kMostPlansPerWorker * workers_.size()) {
    plans += 1 + (last++)->plans.size();
  }
  recipes_.erase(last, recipes_.end());
  return recipes_.front();
}

bool SliceExecutor::run_groups(Recipe& recipe, int64_t count, std::span<const Slices> inputs,
                               std::span<Slices> outputs, Place place) {
  const Settings& settings = program_->settings();
  const AddedAxis::Cost& cost = recipe.single.cost;
  const bool has_threads =
      settings.threads > 1 && (count == 1 || (cost.weight_bytes > kSharedWeightBytes &&
                                              count < 8 * int64_t{settings.threads}));
  const int useful =
      useful_threads(settings.threads, cost.multiply_adds * static_cast<double>(count));
  const auto workers = static_cast<int>(has_threads ? 1 : std::min<int64_t>(useful, count));
  const int64_t size = recipe.group_size(settings.limits);
  const auto share_start = [&](int index) { return count * index / workers; };

  for (int index = 0; index < workers; ++index) {
    Worker& own = worker(index);
    const int64_t share = share_start(index + 1) - share_start(index);
    const int64_t sizes[] = {share < size ? 0 : size, share % size};
    for (int kind = 0; kind < 2; ++kind) {
      if (sizes[kind] == 0) continue;
      const int64_t planned = planned_size(sizes[kind]);
      std::unique_ptr<Plan>& plan = recipe.plans[{index, planned, has_threads}];
      if (!plan) {
        plan = plan_group(*program_, inputs, recipe.values, planned, has_threads, own.group).plan;
      }
      if (!plan) return false;
      own.plans[kind] = plan.get();
      own.arena.reserve(plan->arena_bytes);
      own.regions.resize(plan->arena_region + 1);
    }
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    outputs[index].type = recipe.single.plan->outputs[index];
  }
  const bool may_overwrite = !cost.may_fail && cost.multiply_adds < kMostUninterruptedWork &&
                             settings.limits.max_call_seconds == 0;
  check_interrupt();
  place(may_overwrite);
  parallel_run(workers, [&](int index) {
    std::optional<Uninterrupted> uninterrupted;
    if (may_overwrite) uninterrupted.emplace();
    Worker& own = *workers_[index];
    const int64_t end = share_start(index + 1);
    for (int64_t first = share_start(index); first < end; first += size) {
      check_interrupt();
      own.group = {inputs, outputs, first, std::min(size, end - first)};
      try {
        own.run_group(*own.plans[own.group.count == size ? 0 : 1], key_);
      } catch (const Error&) {
        // To find the slice at fault. There is none if only their sum passed a limit.
        for (int64_t slice = first; slice < first + own.group.count; ++slice) {
          own.run_alone(inputs, slice, key_);
          own.give_results(outputs, slice);
        }
      }
    }
  });
  return true;
}

void SliceExecutor::run_singly(int64_t count, std::span<const Slices> inputs,
                               std::span<Slices> outputs, Place place) {
  Worker& lead = worker(0);
  lead.run_alone(inputs, 0, key_);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& result = lead.results[index].view();
    outputs[index].type = {result.dtype(), result.shape()};
  }
  place(false);
  lead.give_results(outputs, 0);
  const int64_t rest = count - 1;
  const auto workers = static_cast<int>(std::clamp<int64_t>(rest, 1, program_->settings().threads));
  worker(workers - 1);
  parallel_run(workers, [&](int index) {
    for (int64_t slice = 1 + rest * index / workers; slice <= rest * (index + 1) / workers;
         ++slice) {
      check_interrupt();
      workers_[index]->run_alone(inputs, slice, key_);
      workers_[index]->give_results(outputs, slice);
    }
  });
}

void SliceExecutor::run(int64_t count, std::span<const Slices> inputs, std::span<Slices> outputs,
                        Place place) {
  Recipe& recipe = recipe_for(inputs);
  if (!recipe.single.plan || !run_groups(recipe, count, inputs, outputs, place)) {
    recipe.single = {};
    recipe.plans.clear();
    run_singly(count, inputs, outputs, place);
  }
  key_ = key_of_slice(key_, count);
}

}  // namespace recurra
