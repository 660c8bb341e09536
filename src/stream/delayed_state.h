#pragma once

#include <array>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "plan/executor.h"
#include "recurra/session.h"
#include "stream/block_plans.h"
#include "stream/delayed_program.h"

namespace recurra {

/// A stream with a delay, once its sizes are known: the frames that wait ahead of each stage, the
/// registers, and the executors. A call that throws leaves it as it was.
class DelayedState {
 public:
  /// `program` must outlive it.
  explicit DelayedState(const DelayedProgram& program);

  const Stages& stages() const { return *stages_; }

  /// `feeds` have the stages' types, and `frames` frames.
  void advance(std::span<const Tensor> feeds, int64_t frames, OutputSink sink);
  /// For every block up to this many frames. `expect` is told each output's largest type. Gives
  /// the reasons why a step may allocate, lock or plan all the same.
  std::set<std::string> prepare(int64_t largest, OutputTypes expect);
  /// Ends the sequence, and resets.
  void flush(OutputSink sink);
  void reset() noexcept;

  /// It has each input under its own name, without frames.
  Feeds copy() const;
  /// For one that is reset. Throws, leaving it undefined, unless `state` is what `copy` could give.
  void assign(const Feeds& state);

 private:
  /// Some of the frames in a tensor of a flow's layout.
  struct Frames {
    void* data = nullptr;
    int64_t held = 0;
    int64_t first = 0;
    int64_t count = 0;
  };
  /// The frames that one stage has of one flow. They end with the last that the flow has had.
  struct Queue {
    int stage;
    int flow;
    /// A call fills the side that is not in use.
    std::array<Block, 2> sides = {};
    /// For a part of them, made dense.
    Block window = {};
  };
  /// All that says where the stream stands. A call changes a copy.
  struct Progress {
    int64_t given = 0;
    /// For each stage, the frames that it has given.
    std::vector<int64_t> done;
    /// For each queue.
    std::vector<int64_t> held;
    std::vector<int> queue_sides;
    std::vector<int> register_sides;
  };
  struct Runner {
    std::unique_ptr<Executor> executor;
    std::unique_ptr<Executor> unpadded;
    std::size_t first_queue;
  };

  /// The most frames that each queue holds, and that one step adds to each flow.
  struct Extremes {
    std::vector<int64_t> held;
    std::vector<int64_t> fresh;
  };

  Extremes find_extremes(int64_t largest) const;
  /// Gives the bytes of its plans.
  int64_t prepare_stage(int index, Executor& executor, int64_t frames, std::set<std::string>& gaps);

  static void copy_frames(const Flow& flow, const Frames& from, void* to, int64_t to_held,
                          int64_t to_first);
  int64_t end_of(const Progress& progress, int flow) const;
  /// The first frame that the queue's stage may yet read.
  int64_t first_needed(const Progress& progress, const Queue& queue) const;
  std::string name_of_queue(const Queue& queue) const;

  void begin();
  /// With `totals`, the sequence has ended, and each stage is to give that many frames in all.
  void run(std::span<const int64_t> totals, OutputSink sink);
  void enqueue(std::size_t index);
  /// How many frames the stage can have given once the earlier ones stand as in `progress`.
  int64_t count_final(const Progress& progress, int index) const;
  void run_stage(int index, int64_t count, bool has_ended);
  void give_outputs(OutputSink sink) const;

  const DelayedProgram* program_;
  const Stages* stages_;
  std::vector<Runner> runners_;
  std::vector<Queue> queues_;
  std::vector<std::array<Tensor, 2>> registers_;
  Progress now_;
  Progress next_;
  /// For each flow, what this call has added to it, and memory for that.
  std::vector<Frames> fresh_;
  std::vector<Block> memory_;
  std::vector<Tensor> inputs_;
  std::uint64_t runs_ = 0;
};

}  // namespace recurra
