// DelayedState::prepare: plans and memory for as many frames as can ever wait ahead of each stage.

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "stream/delayed_state.h"

namespace recurra {
namespace {

int64_t bytes_of(const TensorType& type) { return type.shape.elements() * size_of(type.dtype); }

}  // namespace

// Where each stage stands follows from the frames given, however they came. So two streams that
// are a largest block apart, taken through the start and one period, meet every extreme.
DelayedState::Extremes DelayedState::find_extremes(int64_t largest) const {
  Extremes most{std::vector<int64_t>(queues_.size()), std::vector<int64_t>(stages_->flows.size())};
  Progress before{.done = std::vector<int64_t>(now_.done.size())};
  Progress after = before;
  const auto move = [&](Progress& progress, int64_t given) {
    progress.given = given;
    for (int index = 0; index < std::ssize(progress.done); ++index)
      progress.done[index] = std::max(progress.done[index], count_final(progress, index));
  };
  InterruptMeter meter;
  const auto is_past_start = [&](const Queue& queue) {
    return before.done[queue.stage] > 0 && first_needed(before, queue) > 0;
  };
  for (int64_t given = 0, left = stages_->unit_frames; left >= 0; ++given) {
    meter.count(std::ssize(queues_) * int64_t{16});
    if (given > 0) move(before, given);
    move(after, given + largest);
    if (std::ranges::all_of(queues_, is_past_start)) --left;
    for (std::size_t at = 0; at < queues_.size(); ++at) {
      most.held[at] = std::max(most.held[at],
                               end_of(after, queues_[at].flow) - first_needed(before, queues_[at]));
    }
    for (int flow = 0; flow < std::ssize(most.fresh); ++flow)
      most.fresh[flow] = std::max(most.fresh[flow], end_of(after, flow) - end_of(before, flow));
  }
  return most;
}

int64_t DelayedState::prepare_stage(int index, Executor& executor, int64_t frames,
                                    std::set<std::string>& gaps) {
  check_interrupt();
  const Stage& stage = stages_->stages[index];
  inputs_.clear();
  for (const int flow : stage.flows_in) {
    const TensorType type = stages_->flows[flow].with_frames(frames);
    inputs_.push_back(Tensor::borrow(type.dtype, type.shape, nullptr));
  }
  for (const int kept : stage.registers_in) inputs_.push_back(registers_[kept][0]);
  Executor::Prepared prepared;
  try {
    prepared = executor.prepare(inputs_);
  } catch (const Error&) {
    if (!stage.reach) throw;
    return 0;  // the node's window does not fit these frames, so it is never given them
  }
  gaps.merge(prepared.gaps);
  for (const std::vector<TensorType>& types : prepared.output_types) {
    for (std::size_t output = 0; output < stage.flows_out.size(); ++output) {
      memory_[stage.flows_out[output]].reserve(bytes_of(types[output]));
    }
  }
  return prepared.plan_bytes;
}

std::set<std::string> DelayedState::prepare(int64_t largest, OutputTypes expect) {
  for (const Stage& stage : stages_->stages) {
    if (!stage.reach || !stage.reach->is_capped) continue;
    return {message(stage.description,
                    " follows the sequence's length, which each step works out anew, with locks "
                    "and allocations. Export the model with fixed pads and bounds.")};
  }
  const Extremes most = find_extremes(largest);
  std::set<std::string> gaps;
  int64_t bytes = 0;
  for (int index = 0; index < std::ssize(runners_) && bytes <= kMostPlanBytes; ++index) {
    const Stage& stage = stages_->stages[index];
    const Runner& runner = runners_[index];
    const std::optional<Reach>& reach = stage.reach;
    if (stage.flows_in.empty()) {
      if (!stage.registers_out.empty()) prepare_stage(index, *runner.executor, 0, gaps);
      continue;
    }
    const auto held = std::span(most.held).subspan(runner.first_queue, stage.flows_in.size());
    const auto prepare_each = [&](Executor& executor, int64_t first, int64_t step) {
      for (int64_t frames = first; frames <= std::ranges::min(held) && bytes <= kMostPlanBytes;
           frames += step) {
        bytes += prepare_stage(index, executor, frames, gaps);
      }
    };
    const bool has_unpadded = reach && runner.unpadded;
    if (has_unpadded) prepare_each(*runner.unpadded, reach->back + reach->ahead + 1, reach->down);
    // Padding alone may give frames.
    if (!has_unpadded || reach->first_read(0) < 0) prepare_each(*runner.executor, reach ? 0 : 1, 1);
  }
  if (bytes > kMostPlanBytes) {
    gaps.insert(message("Not every block is prepared, as the plans would pass ",
                        kMostPlanBytes >> 20,
                        " MiB. Prepare for shorter ones, and step in those."));
  }
  for (int index = 0; index < std::ssize(stages_->outputs); ++index) {
    const auto [is_flow, place] = stages_->outputs[index];
    expect(index, is_flow ? stages_->flows[place].with_frames(most.fresh[place])
                          : stages_->registers[place].type);
  }
  for (std::size_t at = 0; at < queues_.size(); ++at) {
    Queue& queue = queues_[at];
    const Flow& flow = stages_->flows[queue.flow];
    const int64_t held = now_.held[at];
    const int64_t room = bytes_of(flow.with_frames(std::max(most.held[at], held)));
    // A block that grows would lose the frames that wait in it.
    Block& in_use = queue.sides[now_.queue_sides[at]];
    Block grown;
    copy_frames(flow, {in_use.data(), held, 0, held}, grown.reserve(room), held, 0);
    in_use = std::move(grown);
    queue.sides[1 - now_.queue_sides[at]].reserve(room);
    queue.window.reserve(room);
  }
  begin();  // sizes `next_`
  return gaps;
}

}  // namespace recurra
