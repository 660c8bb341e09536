#include "plan/loops/trip.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ir/traversal.h"
#include "passes/tasks/phases.h"
#include "passes/tasks/rewrite.h"
#include "passes/tasks/split_products.h"
#include "plan/loops/trace.h"

namespace recurra {
namespace {

// With a longer tape than this, the trip to memory and back costs as much as elementwise work.
constexpr int64_t kCachedTapeBytes = 16 << 20;

bool is_elementwise_or_rows(const Task& task) {
  return task.as<Task::Sweep>() != nullptr || task.as<Task::Copy>() != nullptr ||
         task.as<Task::Rows>() != nullptr;
}

bool is_zero(const Tensor& tensor) {
  const auto* bytes = static_cast<const std::uint8_t*>(tensor.raw());
  return tensor.defined() &&
         std::all_of(bytes, bytes + tensor.bytes(), [](auto b) { return b == 0; });
}

bool has_fixed_types(const Trace& trace, int states) {
  if (!std::ranges::all_of(trace.outputs, [](const Operand& x) { return bool{x}; })) return false;
  for (int index = 0; index < states; ++index) {
    const Operand& old = trace.inputs[index];
    const Operand& next = trace.outputs[index];
    if (old.dtype != next.dtype || old.shape != next.shape) return false;
  }
  return true;
}

/// Turns a trace into a Trip.
class Analysis {
 public:
  Analysis(Trace trace, const ScanCall& call)
      : call_(&call), list_(std::move(trace.list)), outputs_(std::move(trace.outputs)) {
    trip_.constants = std::move(trace.constants);
    trip_.is_weight = std::move(trace.is_weight);
    trip_.inputs = std::move(trace.inputs);
    trip_.keepsake = std::move(trace.keepsake);
  }

  Trip run(bool has_gradient) {
    const int inputs = static_cast<int>(call_->inputs.size());
    split_sweeps(list_);
    end_forward(has_gradient ? inputs : 0);
    if (has_gradient) end_backward(inputs);
    trip_.inputs.resize(inputs);
    rewrite_products();

    Marks varying_tasks;
    trip_.varies = find_varying(&varying_tasks);
    trip_.invariant = select_tasks(list_.tasks, varying_tasks, false);
    list_.tasks = select_tasks(list_.tasks, varying_tasks);
    trip_.bulky = find_bulky(list_, trip_.varies, marks_of({&sequences_, &slices_, &slice_seeds_}));
    for (const auto* carries : {&trip_.states, &trip_.state_gradients}) {
      for (const auto& [old, next] : *carries) {
        if (old && trip_.bulky[old.buffer] != trip_.bulky[next.buffer]) mark_both_bulky(old, next);
      }
    }
    Marks needed = marks_of({&next_states_, &slices_});
    trip_.forward = select_tasks(list_.tasks, mark_sources(list_.tasks, needed));
    trip_.saved.resize(list_.bytes.size());
    if (has_gradient) select_backward();
    trip_.bytes = std::move(list_.bytes);
    trip_.constants.resize(trip_.bytes.size());
    trip_.is_weight.resize(trip_.bytes.size());
    return std::move(trip_);
  }

 private:
  using Group = std::vector<Operand>;

  Marks marks_of(std::initializer_list<const Group*> groups) const {
    Marks marks(list_.bytes.size());
    for (const Group* group : groups) {
      for (const Operand& x : *group) {
        if (x) marks[x.buffer] = true;
      }
    }
    return marks;
  }

  Marks dependents(std::initializer_list<const Group*> groups) const {
    Marks buffers = marks_of(groups);
    Marks tasks(list_.tasks.size());
    mark_dependents(list_.tasks, buffers, tasks);
    return buffers;
  }

  Marks results() const { return marks_of({&next_states_, &slices_, &gradients_}); }

  Marks find_varying(Marks* tasks = nullptr) const {
    Marks buffers = marks_of({&old_states_, &next_states_, &sequences_, &slices_, &state_seeds_,
                              &slice_seeds_, &gradients_, &trip_.totals.sums});
    Marks marked(list_.tasks.size());
    std::transform(list_.tasks.begin(), list_.tasks.end(), marked.begin(), is_volatile);
    mark_dependents(list_.tasks, buffers, marked);
    if (tasks != nullptr) *tasks = std::move(marked);
    return buffers;
  }

  /// A new buffer with the elements of `view`.
  Operand copied(const Operand& view) {
    const Operand result = list_.add_buffer(view.dtype, view.shape);
    if (view.elements() > 0) {
      list_.tasks.push_back({Task::Copy{Task::Copy::Sharing::kAlways}, {view}, {result}});
    }
    return result;
  }

  /// A buffer for a carry's next value: the view's own, if that is `free`.
  Operand claimed(const Operand& view, Marks& free) {
    if (!free[view.buffer] || !list_.is_whole(view)) return copied(view);
    free[view.buffer] = false;
    Operand whole = view;
    whole.strides = dense_strides(view.shape);
    return whole;
  }

  /// The buffers that tasks compute from these.
  Marks computed_from(const Group& carried) const {
    Marks marks = dependents({&carried});
    for (const Operand& x : carried) {
      if (x) marks[x.buffer] = false;
    }
    return marks;
  }

  /// The body's outputs start at `first`.
  void end_forward(int first) {
    const auto states = trip_.inputs.begin() + call_->states;
    old_states_.assign(trip_.inputs.begin(), states);
    sequences_.assign(states, states + call_->sequences);
    Marks free = computed_from(old_states_);
    for (int index = 0; index < std::ssize(call_->wanted); ++index) {
      const Operand output = outputs_[first + index];
      if (index < call_->states) {
        trip_.states.push_back(
            {old_states_[index], next_states_.emplace_back(claimed(output, free))});
      } else {
        slices_.push_back(call_->wanted[index] ? copied(output) : Operand{});
      }
    }
    trip_.slices = slices_;
  }

  void end_backward(int inputs) {
    const auto seeds = trip_.inputs.begin() + inputs;
    state_seeds_.assign(seeds, seeds + call_->states);
    slice_seeds_.assign(seeds + call_->states, trip_.inputs.end());
    trip_.slice_gradients = slice_seeds_;
    // A state that is made afresh on each trip passes no gradient on, but its first value has one.
    for (int index = 0; index < call_->states; ++index) {
      const Operand& gradient = outputs_[index];
      if (state_seeds_[index] || !gradient) continue;
      state_seeds_[index] = list_.add_buffer(gradient.dtype, gradient.shape);
    }
    Marks free = computed_from(state_seeds_);
    Group wanted;
    for (int index = 0; index < inputs; ++index) {
      const Operand gradient = outputs_[index];
      if (index >= call_->states + call_->sequences) {
        wanted.push_back(gradient);
      } else if (index >= call_->states) {
        trip_.input_gradients.push_back(gradient ? gradients_.emplace_back(copied(gradient))
                                                 : gradient);
      } else if (const Operand& seed = state_seeds_[index]) {
        const Operand next = gradient ? claimed(gradient, free) : copied(zeros_like(seed));
        trip_.state_gradients.push_back({seed, gradients_.emplace_back(next)});
      } else {
        trip_.state_gradients.emplace_back();
      }
    }
    drop_unneeded(wanted);
    const Marks varies = find_varying();
    Marks zeros(list_.bytes.size());
    for (std::size_t buffer = 0; buffer < trip_.constants.size(); ++buffer) {
      zeros[buffer] = !trip_.is_weight[buffer] && is_zero(trip_.constants[buffer]);
    }
    for (Operand& gradient : wanted) {
      if (gradient && !varies[gradient.buffer]) gradient = {};
    }
    trip_.totals = sum_over_trips(list_, wanted, varies, zeros, results());
    trip_.input_gradients.insert(trip_.input_gradients.end(), wanted.begin(), wanted.end());
  }

  Operand zeros_like(const Operand& like) {
    const Operand zero = list_.add_buffer(like.dtype, {});
    trip_.constants.resize(list_.bytes.size());
    trip_.is_weight.resize(list_.bytes.size());
    trip_.constants.back() = scalar_tensor(0, like.dtype);
    return zero.broadcast_to(like.shape);
  }

  void drop_unneeded(const Group& more) {
    Marks needed = marks_of({&next_states_, &slices_, &gradients_, &trip_.totals.sums, &more});
    list_.tasks = select_tasks(list_.tasks, mark_sources(list_.tasks, needed));
  }

  void rewrite_products() {
    Group later;
    for (const Task& task : trip_.totals.finish) {
      later.insert(later.end(), task.reads.begin(), task.reads.end());
    }
    split_depths(list_, dependents({&old_states_}), find_varying());
    drop_unneeded(later);
    const std::initializer_list<const Group*> kept = {&next_states_, &slices_, &gradients_, &later};
    join_weights(list_, find_varying(), marks_of(kept), call_->steps());
    drop_unneeded(later);
    Group next_seeds;
    for (const Carry& seed : trip_.state_gradients) next_seeds.push_back(seed.next);
    split_columns(list_, dependents({&old_states_, &state_seeds_}),
                  marks_of({&next_states_, &next_seeds}), marks_of(kept));
    reshape_products(list_);
    const Marks by_stage[] = {find_varying(), dependents({&old_states_}),
                              dependents({&slice_seeds_}), dependents({&state_seeds_})};
    std::vector<int> stages(list_.bytes.size());
    for (std::size_t buffer = 0; buffer < stages.size(); ++buffer) {
      for (int stage = 0; stage < std::ssize(by_stage); ++stage) {
        if (by_stage[stage][buffer]) stages[buffer] = stage + 1;
      }
    }
    absorb_sums(list_, stages, marks_of(kept));
  }

  void mark_both_bulky(const Operand& old, const Operand& next) {
    trip_.bulky[old.buffer] = trip_.bulky[next.buffer] = true;
  }

  void select_backward() {
    const int64_t all_bytes = select_backward(false);
    if (all_bytes < kCachedTapeBytes / std::max<int64_t>(call_->steps(), 1)) return;
    if (select_backward(true) > all_bytes / 4 * 3) select_backward(false);
  }

  /// Gives the bytes that each trip saves. If it `is_sparing`, the gradient works out again all
  /// but the products and reductions.
  int64_t select_backward(bool is_sparing) {
    // What the forward pass can hand over.
    Marks made = marks_of({&old_states_, &next_states_});
    for (const Task& task : trip_.forward) {
      if (is_sparing && is_elementwise_or_rows(task)) continue;
      for (const Operand& write : task.writes) {
        if (write && !trip_.bulky[write.buffer]) made[write.buffer] = true;
      }
    }
    trip_.replay.clear();
    trip_.saved.assign(list_.bytes.size(), false);
    Marks needed = marks_of({&gradients_, &trip_.totals.sums});
    trip_.backward = select_tasks(list_.tasks, mark_sources(list_.tasks, needed, made));
    Marks replayed(list_.bytes.size());
    Marks ends(list_.bytes.size());
    for (const auto& [old, next] : trip_.states) {
      if (trip_.bulky[old.buffer]) replayed[old.buffer] = replayed[next.buffer] = true;
      ends[next.buffer] = trip_.bulky[old.buffer];
    }
    if (std::ranges::any_of(trip_.backward, [&](const Task& t) { return touches(t, replayed); })) {
      trip_.replay = select_tasks(list_.tasks, mark_sources(list_.tasks, ends, made));
    }
    for (const auto* tasks : {&trip_.backward, &trip_.replay}) {
      for (const Task& task : *tasks) {
        for_each_operand(task, [&](const Operand& x) {
          trip_.saved[x.buffer] = made[x.buffer] && !trip_.bulky[x.buffer];
        });
      }
    }
    int64_t bytes = 0;
    for (std::size_t buffer = 0; buffer < trip_.saved.size(); ++buffer) {
      if (trip_.saved[buffer]) bytes += list_.bytes[buffer];
    }
    for (const auto& [old, next] : trip_.states) {
      if (trip_.saved[old.buffer] && trip_.saved[next.buffer]) bytes -= bytes_of(next);
    }
    return bytes;
  }

  const ScanCall* call_;
  TaskList list_;
  Group outputs_;
  Trip trip_;
  Group old_states_;
  Group next_states_;
  Group sequences_;
  Group slices_;
  Group state_seeds_;
  Group slice_seeds_;
  /// Of the states and the sequences.
  Group gradients_;
};

}  // namespace

std::shared_ptr<const Trip> trace_trip(PlanBuilder& outer, const ScanCall& call) {
  std::optional<Trace> trace = trace_body(outer, call, call.body);
  if (!trace || !has_fixed_types(*trace, call.states)) return nullptr;
  if (call.gradient) {
    const std::vector<int> uses = count_uses(*call.gradient);
    std::vector<TensorType> seeds;
    for (const Operand& output : trace->outputs) {
      const ValueId seed = call.gradient->inputs[call.inputs.size() + seeds.size()];
      seeds.push_back(is_float(output.dtype) && uses[seed] > 0
                          ? TensorType{output.dtype, output.shape}
                          : TensorType{});
    }
    trace = trace_body(outer, call, call.gradient, seeds);
    if (!trace) return nullptr;
  }
  return std::make_shared<const Trip>(
      Analysis(*std::move(trace), call).run(call.gradient != nullptr));
}

}  // namespace recurra
