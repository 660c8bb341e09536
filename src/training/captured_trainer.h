#pragma once

// A Trainer for a PyTorch module. Its own model only holds the weights, which lie in the module's
// memory. The graphs come from outside, as many as the module's calls need, and share its
// optimizer, its counts and its checkpoints.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "recurra/trainer.h"

namespace recurra {

/// What the first outputs of a captured graph are. The others are its results.
enum class CapturedLoss : std::uint8_t {
  kNone,
  /// The tensors that the trainer's own losses judge, as `judged_names` lists them.
  kNamed,
  /// The loss, and the terms that it is the mean of.
  kMean,
  /// The loss, and the terms that it is the sum of.
  kSum,
};

/// One graph, ready to run.
class CapturedPass {
 public:
  /// `model` is a serialized ModelProto. `wanted` names the inputs whose gradients it is to find:
  /// weights of the trainer, or others. The names of a call's own arrays begin with "argument:".
  CapturedPass(const Trainer& trainer, std::span<const std::byte> model, CapturedLoss loss,
               const std::vector<std::string>& wanted);
  ~CapturedPass();

  std::int64_t arena_bytes() const;

 private:
  friend class CapturedTrainer;
  struct State;
  std::unique_ptr<State> state_;
};

/// A run changes nothing, so it can be dropped for that of another graph. One of `step`, `evaluate`
/// and `gradients` then makes it count. The caller lets one thread at a time go through both.
class CapturedTrainer {
 public:
  /// The trainer must outlive this.
  explicit CapturedTrainer(Trainer& trainer);
  ~CapturedTrainer();

  /// From now on the weights are these, in the order of `trainable`. The caller keeps them alive.
  void lend(std::span<const Tensor> weights);

  /// Gives the graph's results. `piece` counts the runs of one batch from 0.
  std::vector<Tensor> run(CapturedPass& pass, std::span<const Tensor> inputs, const Target& target,
                          int piece);
  /// Makes the last run one of several pieces. After the last of them, they stand for one run.
  /// Gives whether this one's loss is finite.
  bool add_piece(bool has_gradients, bool is_last);
  /// Stands for a run in a process whose shard is empty.
  void run_nothing();

  /// In a group, the float `statistics` become their mean over the processes.
  StepResult step(std::span<const Tensor> statistics);
  LossValue evaluate();
  /// Of the wanted inputs, by name. A weight that the loss does not reach has zeros.
  Feeds gradients();

 private:
  void join(bool has_gradients, std::span<const Tensor> statistics);

  Trainer::Impl* trainer_;
  struct Run;
  std::unique_ptr<Run> last_;
};

}  // namespace recurra
