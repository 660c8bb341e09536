#include "stream/delayed_program.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "plan/prepare.h"

namespace recurra {
namespace {

std::unique_ptr<Program> stage_program(Graph graph, const Stage& stage, const Settings& settings) {
  prepare(graph, settings, {.example = stage.example});
  optimize_for_inference(graph, settings);
  return std::make_unique<Program>(std::move(graph), settings);
}

}  // namespace

DelayedProgram::DelayedProgram(Stages stages, const Graph& whole, GraphOracle oracle,
                               const Settings& settings)
    : stages_(std::move(stages)), whole_(&whole), oracle_(std::move(oracle)) {
  for (Stage& stage : stages_.stages) {
    programs_.push_back(stage_program(std::move(stage.graph), stage, settings));
    unpadded_.push_back(stage.unpadded ? stage_program(*std::move(stage.unpadded), stage, settings)
                                       : nullptr);
  }
}

int64_t DelayedProgram::final_frames(int stage, int64_t given, int64_t own) const {
  const Reach& reach = stages_.stages[stage].reach.value();
  const int64_t count = reach.final_frames(own);
  if (!reach.is_capped || count == 0) return count;
  // No more than there would be if the sequence ended here, or where it last could have.
  for (const int64_t end : {given, given - given % stages_.unit_frames}) {
    const Ending there = ending(end);
    if (!there.frames.empty()) return std::min(count, there.frames[stage]);
  }
  return 0;
}

// Far from the start, over one period of the strides.
int64_t DelayedProgram::delay() const {
  const int64_t unit = stages_.unit_frames;
  constexpr int64_t kPastAnyWindow = int64_t{1} << 32;
  const int64_t units = kPastAnyWindow / unit;
  const bool has_timed_output = std::ranges::any_of(stages_.outputs, &Terminal::is_flow);
  std::vector<int> ends;
  for (const Terminal& output : stages_.outputs) {
    if (output.is_flow) ends.push_back(stages_.flows[output.index].stage);
  }
  for (const int kept : stages_.stages.back().registers_in) {
    if (!has_timed_output) ends.push_back(stages_.registers[kept].stage);
  }
  std::erase(ends, -1);
  int64_t delay = 0;
  std::vector<int64_t> done(stages_.stages.size() - 1);
  for (int64_t given = units * unit; given < (units + 1) * unit; ++given) {
    check_interrupt();
    for (std::size_t index = 0; index < done.size(); ++index) {
      const Stage& stage = stages_.stages[index];
      int64_t& count = done[index] = INT64_MAX;
      for (const int flow : stage.flows_in) {
        const int maker = stages_.flows[flow].stage;
        count = std::min(count, maker < 0 ? given : done[maker]);
      }
      if (stage.reach) count = final_frames(static_cast<int>(index), given, count);
    }
    for (const int end : ends) {
      delay = std::max(delay, given - done[end] * unit / stages_.stages[end].timing.rate);
    }
  }
  return delay;
}

DelayedProgram::Ending DelayedProgram::find_ending(int64_t frames) const {
  std::vector<TensorType> types;
  for (const Terminal& input : stages_.inputs) {
    types.push_back(input.is_flow ? stages_.flows[input.index].with_frames(frames)
                                  : stages_.registers[input.index].type);
  }
  Probe probe;
  try {
    probe = make_probe(*whole_, types, 0, oracle_);
  } catch (const Error& error) {
    return {.failure =
                message("the model does not run on such lengths as ", frames, ". ", error.what())};
  }
  Ending ending;
  for (const Stage& stage : std::span(stages_.stages).first(stages_.stages.size() - 1)) {
    const Shape& shape = probe.types[stage.measure].shape;
    const int axis = stage.timing.at.axis;
    // A Squeeze without axes takes that of a single frame too.
    if (axis >= shape.rank()) return {.failure = "the model gives it another rank."};
    ending.frames.push_back(shape[axis] / stage.measure_per_frame);
    if (stage.reach && stage.reach->holds_for && !stage.reach->holds_for(probe)) {
      ending.failure = message("for that length, ", stage.description,
                               " treats the earlier frames in another way than for a multiple of ",
                               stages_.stride_frames, ".");
    }
  }
  return ending;
}

DelayedProgram::Ending DelayedProgram::ending(int64_t frames) const {
  constexpr std::size_t kMostEndings = 4096;
  const int64_t units = std::max<int64_t>(frames - stages_.steady_frames, 0) / stages_.unit_frames;
  const int64_t like = frames - units * stages_.unit_frames;
  std::unique_lock lock(mutex_);
  auto found = endings_.find(like);
  if (found == endings_.end()) {
    lock.unlock();
    Ending made = find_ending(like);
    lock.lock();
    if (endings_.size() >= kMostEndings) endings_.clear();
    found = endings_.try_emplace(like, std::move(made)).first;
  }
  Ending ending = found->second;
  for (std::size_t index = 0; index < ending.frames.size(); ++index) {
    ending.frames[index] += units * stages_.stages[index].timing.rate;
  }
  return ending;
}

}  // namespace recurra
