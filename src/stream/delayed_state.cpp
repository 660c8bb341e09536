#include "stream/delayed_state.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/copy.h"
#include "plan/prepare.h"

namespace recurra {
namespace {

/// In saved state: the frames that were given, then those that each stage has given.
constexpr const char* kProgressName = "delay:frames";
/// More than any stream has had, and few enough that no product with a stride overflows.
constexpr int64_t kMostFrames = int64_t{1} << 42;

int64_t bytes_of_frames(const Flow& flow, int64_t frames) {
  return flow.outer * frames * flow.inner * size_of(flow.type.dtype);
}

Tensor borrow_frames(const Flow& flow, int64_t frames, const void* data) {
  return Tensor::borrow(flow.type.dtype, flow.with_frames(frames).shape, data);
}

}  // namespace

DelayedState::DelayedState(const DelayedProgram& program)
    : program_(&program),
      stages_(&program.stages()),
      fresh_(stages_->flows.size()),
      memory_(stages_->flows.size()) {
  for (int index = 0; index < std::ssize(stages_->stages); ++index) {
    const Program* unpadded = program.unpadded(index);
    runners_.push_back({std::make_unique<Executor>(program.program(index)),
                        unpadded != nullptr ? std::make_unique<Executor>(*unpadded) : nullptr,
                        queues_.size()});
    for (const int flow : stages_->stages[index].flows_in) queues_.push_back({index, flow});
  }
  const Limits& limits = program.program(0).settings().limits;
  for (const Register& kept : stages_->registers) {
    registers_.push_back({zeros_within(kept.type, limits), zeros_within(kept.type, limits)});
  }
  now_ = {.done = std::vector<int64_t>(runners_.size() - 1),
          .held = std::vector<int64_t>(queues_.size()),
          .queue_sides = std::vector<int>(queues_.size()),
          .register_sides = std::vector<int>(registers_.size())};
}

void DelayedState::copy_frames(const Flow& flow, const Frames& from, void* to, int64_t to_held,
                               int64_t to_first) {
  if (from.count == 0) return;
  const int64_t element_bytes = size_of(flow.type.dtype);
  const StridedCopy copy({flow.outer, from.count * flow.inner}, {from.held * flow.inner, 1},
                         {to_held * flow.inner, 1}, element_bytes);
  copy(static_cast<const char*>(from.data) + from.first * flow.inner * element_bytes,
       static_cast<char*>(to) + to_first * flow.inner * element_bytes);
}

int64_t DelayedState::end_of(const Progress& progress, int flow) const {
  const int maker = stages_->flows[flow].stage;
  return maker < 0 ? progress.given : progress.done[maker];
}

int64_t DelayedState::first_needed(const Progress& progress, const Queue& queue) const {
  const std::optional<Reach>& reach = stages_->stages[queue.stage].reach;
  const int64_t done = progress.done[queue.stage];
  return reach ? reach->window_start(done, end_of(progress, queue.flow)) : done;
}

void DelayedState::begin() {
  next_ = now_;
  std::ranges::fill(fresh_, Frames{});
}

void DelayedState::enqueue(std::size_t index) {
  Queue& queue = queues_[index];
  const Flow& flow = stages_->flows[queue.flow];
  const Frames& fresh = fresh_[queue.flow];
  if (fresh.count == 0) return;
  const int64_t held = now_.held[index];
  const int64_t kept = end_of(now_, queue.flow) - first_needed(now_, queue);
  const int64_t total = next_.held[index] = kept + fresh.count;
  const int side = now_.queue_sides[index];
  void* const joined = queue.sides[1 - side].reserve(bytes_of_frames(flow, total));
  copy_frames(flow, {queue.sides[side].data(), held, held - kept, kept}, joined, total, 0);
  copy_frames(flow, fresh, joined, total, kept);
  next_.queue_sides[index] = 1 - side;
}

int64_t DelayedState::count_final(const Progress& progress, int index) const {
  const Stage& stage = stages_->stages[index];
  for (const int kept : stage.registers_in) {
    const int writer = stages_->registers[kept].stage;
    if (writer >= 0 && writer != index && progress.done[writer] == 0) return 0;
  }
  int64_t count = INT64_MAX;
  for (const int flow : stage.flows_in) count = std::min(count, end_of(progress, flow));
  return stage.reach ? program_->final_frames(index, progress.given, count) : count;
}

void DelayedState::run_stage(int index, int64_t count, bool has_ended) {
  const Stage& stage = stages_->stages[index];
  const Runner& runner = runners_[index];
  Executor* executor = runner.executor.get();
  const int64_t done = stage.flows_in.empty() ? 0 : next_.done[index];
  // The window of the input, and the number of the first frame that it gives.
  int64_t start = done;
  int64_t end = count;
  int64_t first = done;
  if (const std::optional<Reach>& reach = stage.reach) {
    const int64_t given = end_of(next_, stage.flows_in[0]);
    if (runner.unpadded && !has_ended && reach->first_read(done) >= 0) {
      executor = runner.unpadded.get();
      start = reach->first_read(done);
      end = (count - 1) * reach->down + reach->ahead + 1;
    } else {
      start = reach->window_start(done, given);
      end = has_ended ? given : std::min(given, reach->window_end(start, count));
      first = start / reach->down * reach->up;
    }
  }
  inputs_.clear();
  for (std::size_t at = runner.first_queue; inputs_.size() < stage.flows_in.size(); ++at) {
    Queue& queue = queues_[at];
    const Flow& flow = stages_->flows[queue.flow];
    const int64_t held = next_.held[at];
    void* const all = queue.sides[next_.queue_sides[at]].reserve(0);
    const Frames part{all, held, start - (end_of(next_, queue.flow) - held), end - start};
    void* data = all;
    if (part.count != held) {
      data = queue.window.reserve(bytes_of_frames(flow, part.count));
      copy_frames(flow, part, data, part.count, 0);
    }
    inputs_.push_back(borrow_frames(flow, part.count, data));
  }
  for (const int kept : stage.registers_in) {
    inputs_.push_back(registers_[kept][next_.register_sides[kept]]);
  }
  const auto fail_misfit = [&](const TensorType& type) {
    fail("The stream cannot go on: the part of the model from ", stage.description, " gives shape ",
         type.shape, " for frames ", done, " to ", count,
         ". Run whole sequences with Session.run.");
  };
  CallState call{.random_key = runs_++};
  executor->run(
      inputs_,
      [&](int output, const TensorType& type) {
        if (output >= std::ssize(stage.flows_out)) {
          const int kept = stage.registers_out[output - stage.flows_out.size()];
          if (type != stages_->registers[kept].type) fail_misfit(type);
          return registers_[kept][1 - now_.register_sides[kept]].raw();
        }
        const int made = stage.flows_out[output];
        const Flow& flow = stages_->flows[made];
        const int64_t held =
            flow.axis < type.shape.rank() ? type.shape[flow.axis] / flow.axis_per_frame : 0;
        if (type != flow.with_frames(held) || held < count - first) fail_misfit(type);
        fresh_[made] = {memory_[made].reserve(bytes_of_frames(flow, held)), held, done - first,
                        count - done};
        return fresh_[made].data;
      },
      call);
  for (const int kept : stage.registers_out) next_.register_sides[kept] ^= 1;
}

void DelayedState::give_outputs(OutputSink sink) const {
  for (int index = 0; index < std::ssize(stages_->outputs); ++index) {
    const auto [is_flow, place] = stages_->outputs[index];
    if (is_flow) {
      const Flow& flow = stages_->flows[place];
      const Frames& fresh = fresh_[place];
      copy_frames(flow, fresh, sink(index, flow.with_frames(fresh.count)), fresh.count, 0);
    } else {
      const Tensor& latest = registers_[place][next_.register_sides[place]];
      std::memcpy(sink(index, stages_->registers[place].type), latest.raw(), latest.bytes());
    }
  }
}

void DelayedState::run(std::span<const int64_t> totals, OutputSink sink) {
  const auto last = static_cast<int>(next_.done.size());
  for (int index = 0; index < last; ++index) {
    const Stage& stage = stages_->stages[index];
    for (std::size_t at = runners_[index].first_queue; at < runners_[index + 1].first_queue; ++at) {
      enqueue(at);
    }
    const int64_t count = totals.empty() ? count_final(next_, index) : totals[index];
    const auto falls_short = [&](int flow) { return end_of(next_, flow) < count; };
    if (!totals.empty() && (count < next_.done[index] ||
                            (!stage.reach && std::ranges::any_of(stage.flows_in, falls_short)))) {
      fail("The stream cannot end after ", next_.given, " frames: ", stage.description,
           " then has ", count, " frames, which does not fit those that the stream has made. Feed ",
           "a multiple of ", stages_->stride_frames, " frames in all.");
    }
    if (count <= next_.done[index]) continue;
    run_stage(index, count, !totals.empty());
    next_.done[index] = count;
  }
  if (!stages_->stages[last].registers_out.empty()) run_stage(last, 0, false);
  give_outputs(sink);
  std::swap(now_, next_);
}

void DelayedState::advance(std::span<const Tensor> feeds, int64_t frames, OutputSink sink) {
  begin();
  next_.given += frames;
  for (std::size_t index = 0; index < feeds.size(); ++index) {
    const auto [is_flow, place] = stages_->inputs[index];
    if (is_flow) {
      fresh_[place] = {feeds[index].raw(), frames, 0, frames};
    } else if (const Tensor& side = registers_[place][next_.register_sides[place] ^= 1];
               side.bytes() > 0) {
      std::memcpy(side.raw(), feeds[index].raw(), side.bytes());
    }
  }
  run({}, sink);
}

void DelayedState::flush(OutputSink sink) {
  DelayedProgram::Ending ending;
  if (now_.given > 0) ending = program_->ending(now_.given);
  // A sequence that is too short for one of the model's windows has no more frames.
  const int64_t whole = now_.given - now_.given % stages_->stride_frames;
  const auto is_short = [&] {
    return ending.frames.empty() && std::ranges::count(now_.done, 0) != 0 &&
           (whole == 0 || program_->ending(whole).frames.empty());
  };
  if (!ending.failure.empty() && !is_short()) {
    fail("The stream cannot end after ", now_.given, " frames: ", ending.failure,
         " Feed a multiple of ", stages_->stride_frames, " frames in all, or call reset().");
  }
  begin();
  run(ending.frames, sink);
  reset();
}

void DelayedState::reset() noexcept {
  now_.given = 0;
  std::ranges::fill(now_.done, 0);
  std::ranges::fill(now_.held, 0);
  for (std::size_t kept = 0; kept < registers_.size(); ++kept) {
    const Tensor& side = registers_[kept][now_.register_sides[kept]];
    std::memset(side.raw(), 0, side.bytes());
  }
}

std::string DelayedState::name_of_queue(const Queue& queue) const {
  return message(stages_->flows[queue.flow].name, ":waiting", &queue - queues_.data());
}

Feeds DelayedState::copy() const {
  Feeds state;
  std::vector<int64_t> progress{now_.given};
  progress.insert(progress.end(), now_.done.begin(), now_.done.end());
  state[kProgressName] = ints_tensor(progress);
  for (const auto [is_flow, place] : stages_->inputs) {
    if (!is_flow) continue;
    const Flow& flow = stages_->flows[place];
    state[flow.name] = Tensor(flow.type.dtype, flow.type.shape);
  }
  for (std::size_t kept = 0; kept < registers_.size(); ++kept) {
    state[stages_->registers[kept].name] = registers_[kept][now_.register_sides[kept]].clone();
  }
  for (std::size_t at = 0; at < queues_.size(); ++at) {
    const Queue& queue = queues_[at];
    const Flow& flow = stages_->flows[queue.flow];
    const int64_t count = end_of(now_, queue.flow) - first_needed(now_, queue);
    const Tensor& waiting = state[name_of_queue(queue)] =
        Tensor(flow.type.dtype, flow.with_frames(count).shape);
    const int64_t held = now_.held[at];
    copy_frames(flow, {queue.sides[now_.queue_sides[at]].data(), held, held - count, count},
                waiting.raw(), count, 0);
  }
  return state;
}

void DelayedState::assign(const Feeds& state) {
  const auto fail_foreign = [](std::string_view name) {
    fail("The state's ", quote(name),
         " does not fit the stream. Give all that get_state gave, for the same model and options.");
  };
  const Feeds names = copy();
  for (const auto& [name, tensor] : state) {
    if (!names.contains(name)) fail_foreign(name);
  }
  const auto part = [&](const std::string& name, const TensorType& type) -> const Tensor& {
    const auto found = state.find(name);
    if (found == state.end() || TensorType{found->second.dtype(), found->second.shape()} != type ||
        (found->second.raw() == nullptr && found->second.elements() > 0)) {
      fail_foreign(name);
    }
    return found->second;
  };
  const std::vector<int64_t> progress =
      to_ints(part(kProgressName, {DType::kInt64, names.at(kProgressName).shape()}));
  if (std::ranges::any_of(progress, [](int64_t count) { return count < 0 || count > kMostFrames; }))
    fail_foreign(kProgressName);
  now_.given = progress[0];
  now_.done.assign(progress.begin() + 1, progress.end());
  for (std::size_t kept = 0; kept < registers_.size(); ++kept) {
    const Register& own = stages_->registers[kept];
    registers_[kept][now_.register_sides[kept]] = part(own.name, own.type).clone();
  }
  for (std::size_t at = 0; at < queues_.size(); ++at) {
    Queue& queue = queues_[at];
    const Flow& flow = stages_->flows[queue.flow];
    const std::optional<Reach>& reach = stages_->stages[queue.stage].reach;
    const int64_t given = end_of(now_, queue.flow);
    if (now_.done[queue.stage] > (reach ? reach->final_frames(given) : given))
      fail_foreign(kProgressName);
    const int64_t count = now_.held[at] = given - first_needed(now_, queue);
    const Tensor& waiting = part(name_of_queue(queue), flow.with_frames(count));
    copy_frames(flow, {waiting.raw(), count, 0, count},
                queue.sides[now_.queue_sides[at]].reserve(waiting.bytes()), count, 0);
  }
}

}  // namespace recurra
