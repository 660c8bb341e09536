#include "plan/loops/plan_scan.h"

#include <algorithm>
#include <utility>

#include "ops/shapes.h"
#include "plan/loops/loop_planner.h"

namespace recurra {
namespace {

/// Where the values that the gradient needs lie in the tape, which is one buffer.
class TapeLayout {
 public:
  TapeLayout(const Trip& trip, int64_t steps) : steps_(steps) {
    Marks loose = trip.saved;
    for (const auto& [old, next] : trip.states) {
      const bool is_saved = trip.saved[old.buffer] || trip.saved[next.buffer];
      const bool is_replayed = trip.bulky[old.buffer] && !trip.replay.empty();
      histories_.push_back(is_saved ? reserve(old, steps + 1) : Operand{});
      checkpoints_.push_back(is_replayed ? reserve(old, ceil_div(steps, kTripsPerCheckpoint))
                                         : Operand{});
      loose[old.buffer] = loose[next.buffer] = false;
    }
    for (int32_t buffer = 0; buffer < std::ssize(loose); ++buffer) {
      if (!loose[buffer]) continue;
      const Operand all{DType::kUint8, buffer, 0, {trip.bytes[buffer]}, {1}};
      others_.emplace_back(all, reserve(all, steps));
    }
    bytes_ += signature(trip);
  }

  int64_t bytes() const { return bytes_; }
  /// For each state; absent where the tape holds none.
  Operand history(int state, const Operand& tape) const { return in(histories_[state], tape); }
  Operand checkpoints(int state, const Operand& tape) const {
    return in(checkpoints_[state], tape);
  }

  /// Gives the loop the homes of all the rest.
  void stream_others(LoopPlanner& loop, const Operand& tape) const {
    for (const auto& [buffer, place] : others_) {
      if (steps_ > 0) loop.stream(buffer, in(place, tape));
    }
  }

 private:
  /// More than any memory holds, and few enough that the sizes add up without overflow.
  static constexpr int64_t kMostElements = int64_t{1} << 44;

  /// A few bytes of padding that depend on what is saved, so that a tape's size tells whether it
  /// was made for this trip.
  static int64_t signature(const Trip& trip) {
    constexpr int64_t kModulus = 509;
    int64_t hash = 0;
    for (const Task& task : trip.forward) {
      for (const Operand& write : task.writes) {
        if (write && trip.saved[write.buffer]) hash = (hash * 131 + write.buffer + 1) % kModulus;
      }
    }
    return hash * int64_t{sizeof(double)};
  }

  static Operand in(const Operand& place, const Operand& tape) {
    return place ? moved_to(place, tape.buffer) : place;
  }

  Operand reserve(const Operand& like, int64_t count) {
    const Shape shape = join_shapes({count}, like.shape);
    const Operand place{like.dtype, 0, bytes_ / size_of(like.dtype), shape, dense_strides(shape)};
    bytes_ +=
        round_up(std::min(shape.elements(), kMostElements) * size_of(like.dtype), kCacheLineBytes);
    return place;
  }

  int64_t steps_;
  int64_t bytes_ = 0;
  std::vector<Operand> histories_;
  std::vector<Operand> checkpoints_;
  std::vector<std::pair<Operand, Operand>> others_;
};

Operand broadcast_zero(PlanBuilder& builder, DType dtype, const Shape& shape) {
  return builder.constant(scalar_tensor(0, dtype)).broadcast_to(shape);
}

/// A new sequence that the loop fills with a buffer's value on each trip.
Operand stack(PlanBuilder& builder, LoopPlanner& loop, const Operand& slice, int64_t steps) {
  if (!slice) return {};
  const Operand sequence = builder.allocate(slice.dtype, join_shapes({steps}, slice.shape));
  loop.stream(slice, sequence);
  return sequence;
}

std::vector<Operand> plan_forward(PlanBuilder& builder, const ScanCall& call,
                                  const std::shared_ptr<const Trip>& trip) {
  LoopPlanner loop(builder, trip, call, false);
  const TapeLayout layout(*trip, call.steps());
  Operand tape;
  if (call.gradient) {
    tape = builder.allocate(DType::kUint8, {layout.bytes()});
    builder.buffer(tape.buffer).trip = trip;
    layout.stream_others(loop, tape);
  }
  std::vector<LoopPlanner::Carried> carried;
  carried.reserve(call.states);
  for (int state = 0; state < call.states; ++state) {
    carried.push_back({trip->states[state], call.inputs[state], layout.history(state, tape),
                       layout.checkpoints(state, tape)});
  }
  std::vector<Operand> stacked;
  for (const Operand& slice : trip->slices) {
    stacked.push_back(stack(builder, loop, slice, call.steps()));
  }
  std::vector<Operand> outputs = loop.run(trip->forward, carried);
  outputs.insert(outputs.end(), stacked.begin(), stacked.end());
  outputs.push_back(tape);
  return outputs;
}

}  // namespace

std::optional<std::vector<Operand>> plan_scan(PlanBuilder& builder, const ScanCall& call) {
  const PlanBuilder::Folding never(builder, false);  // the body may hold a random op
  const std::shared_ptr<const Trip> trip = trace_trip(builder, call);
  if (!trip) return std::nullopt;
  return plan_forward(builder, call, trip);
}

std::optional<std::vector<Operand>> plan_scan_gradient(PlanBuilder& builder, const ScanCall& call,
                                                       Operand tape, Operands gradients) {
  require_training_build();
  const PlanBuilder::Folding never(builder, false);
  std::shared_ptr<const Trip> trip = tape ? builder.buffer(tape.buffer).trip : nullptr;
  if (!trip) {
    // The forward node lies in a graph with a plan of its own, which may have known other things.
    trip = trace_trip(builder, call);
    if (!trip) return std::nullopt;
    const bool fits = tape && tape.dtype == DType::kUint8 && tape.is_dense() && tape.offset == 0 &&
                      tape.elements() == TapeLayout(*trip, call.steps()).bytes();
    if (!fits) tape = plan_forward(builder, call, trip).back();
  }
  const int64_t steps = call.steps();
  LoopPlanner loop(builder, trip, call, true);
  const TapeLayout layout(*trip, steps);
  layout.stream_others(loop, tape);
  std::vector<LoopPlanner::Carried> carried;
  for (int state = 0; state < call.states; ++state) {
    const Carry& buffers = trip->states[state];
    if (const Operand history = layout.history(state, tape)) {
      loop.stream(buffers.old, history);
      loop.stream(buffers.next, history.sliced(0, 1, steps));
    }
    if (const Operand checkpoints = layout.checkpoints(state, tape)) {
      loop.replay(buffers, checkpoints);
    }
    if (const Carry& seed = trip->state_gradients[state]; seed.old) {
      carried.push_back({seed, gradients[state]
                                   ? gradients[state]
                                   : broadcast_zero(builder, seed.old.dtype, seed.old.shape)});
    }
  }
  for (std::size_t index = 0; index < trip->slice_gradients.size(); ++index) {
    const Operand& seed = trip->slice_gradients[index];
    const Operand& given = gradients[call.states + index];
    if (!seed) continue;
    loop.stream(seed, given
                          ? given
                          : broadcast_zero(builder, seed.dtype, join_shapes({steps}, seed.shape)));
  }
  std::vector<Operand> results(call.inputs.size());
  for (int index = 0; index < call.sequences; ++index) {
    results[call.states + index] = stack(builder, loop, trip->input_gradients[index], steps);
  }
  for (const Operand& sum : trip->totals.sums) {
    const Operand place = builder.allocate(sum.dtype, sum.shape);
    builder.copy(broadcast_zero(builder, sum.dtype, sum.shape), place);
    loop.fix(sum, place);
  }

  const std::vector<Operand> firsts = loop.run(trip->backward, carried);
  auto first = firsts.begin();
  for (int state = 0; state < call.states; ++state) {
    if (trip->state_gradients[state].old) results[state] = *first++;
  }
  loop.run_once(trip->totals.finish);
  for (std::size_t index = call.sequences; index < trip->input_gradients.size(); ++index) {
    const Operand& gradient = trip->input_gradients[index];
    if (gradient && gradient.elements() > 0) results[call.states + index] = loop.outside(gradient);
  }
  return results;
}

}  // namespace recurra
