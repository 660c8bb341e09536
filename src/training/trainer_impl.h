#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/locks.h"
#include "recurra/trainer.h"
#include "training/carried_state.h"
#include "training/optimizer.h"
#include "training/pieces.h"
#include "training/training_step.h"
#include "training/weights/trainable_model.h"

namespace recurra {

/// Trainer's methods, unlocked: callers hold `mutex`.
class Trainer::Impl {
 public:
  /// What a run found.
  struct Outcome : LossValue {
    /// What the gradients in the optimizer's buffers, and the inputs', must be multiplied by.
    double gradient_scale = 1;
    double input_gradient_scale = 1;
    /// The loss is the sum of its terms, not their mean.
    bool sums = false;
    /// False for an empty shard.
    bool ran = true;
  };

  /// `model` was read for saving. Call `share_weights` before training.
  Impl(Model model, const TrainerOptions& options, const StoredWeights* stored);

  /// Gives every process of a group the buffers of the first.
  void share_weights();
  /// As for `run_pieces`.
  StepResult step(std::span<const Piece> pieces, std::vector<Tensor>* outputs);
  bool flush();
  void set_optimizer(const OptimizerOptions& settings);
  Feeds gradients(const Feeds& feeds, const Target& target, const std::vector<std::string>& inputs);
  LossValue evaluate(std::span<const Piece> pieces, bool advance_state,
                     std::vector<Tensor>* outputs);
  int64_t arena_bytes() const { return training_->step.arena_bytes(); }
  /// Whether the graph is running. An interrupt's handler may then look, but must change nothing.
  bool is_running() const { return running_; }
  void require_idle() const;

  /// The parts of a step, which graphs from outside go through as well. `salt` tells apart the
  /// random numbers of runs between the same two steps.
  void execute(TrainingStep& graph_step, std::span<const Tensor> inputs, OutputSink results,
               Optimizer* receiver, std::uint64_t salt = 0);
  /// Makes the outcome, the gradients and the statistics those of all shards. Where none of them
  /// has a term, the statistics are unspecified.
  void join_shards(bool has_gradients, std::span<const Tensor> statistics, Outcome& outcome);
  StepResult take(const Outcome& outcome);
  Feeds weight_gradients(const Outcome& outcome) const;

  /// The types of `graph`'s values for such feeds, by planning alone. Throws what a step would.
  std::vector<TensorType> planned_types(const std::map<std::string, Shape>& shapes) const;

  /// Recursive, so that a signal's handler can write a checkpoint in the middle of a step.
  TurnLock mutex;
  TrainerOptions options;
  TrainableModel model;
  /// The model's graph, with the inputs that carried state adds.
  Graph graph;
  CarriedState state;
  Optimizer optimizer;
  PieceSum piece_sum;
  int64_t steps = 0;
  int64_t skipped_steps = 0;

 private:
  /// Its results are the loss, its terms, the next state, then the gradients of `inputs` or else,
  /// once it is shown, the judged tensor. With a backward pass it also carries the running
  /// statistics, and gives the weights' gradients.
  struct Pass {
    Pass(Graph graph, std::vector<Tensor> statistics, std::span<const Tensor> weights,
         const Settings& settings)
        : step(std::move(graph), std::move(statistics), weights, settings) {}

    TrainingStep step;
    bool has_gradients = false;
    std::vector<std::string> inputs;
    std::vector<ReusedTensor> scratch;
  };

  std::unique_ptr<Pass> make_pass(bool has_gradients, const std::vector<std::string>& inputs) const;
  void gather_inputs(const Feeds& feeds, const Target& target, bool fresh_state,
                     std::vector<Tensor>& inputs) const;
  /// From now on the passes give the judged tensor too.
  void show_output();
  Outcome run(Pass& pass, std::span<const Piece> pieces, std::vector<Tensor>* outputs);
  void execute(Pass& pass, std::uint64_t salt);

  Settings settings_;
  std::unique_ptr<Pass> training_, evaluation_, with_input_gradients_;
  std::vector<Tensor> inputs_;
  bool shows_output_ = false;
  std::atomic<bool> running_ = false;
};

/// Restores a trainer, and gives the attachments. `model` was read for saving.
std::unique_ptr<Trainer::Impl> read_checkpoint(Model model, const Options& options,
                                               const ProcessGroup& group, Feeds& attachments);
void write_checkpoint(const Trainer::Impl& trainer, const std::filesystem::path& path,
                      const Feeds& attachments);

}  // namespace recurra
