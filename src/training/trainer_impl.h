#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "plan/executor.h"
#include "plan/program.h"
#include "recurra/trainer.h"
#include "training/carried_state.h"
#include "training/optimizer.h"
#include "training/weights/trainable_model.h"

namespace recurra {

/// Trainer's methods, unlocked: callers hold `mutex`.
class Trainer::Impl {
 public:
  /// `model` was read for saving. Call `share_weights` before training.
  Impl(Model model, const TrainerOptions& options, bool is_checkpoint);

  /// Gives every process of a group the buffers of the first.
  void share_weights();
  StepResult step(const Feeds& feeds, const Target& target);
  Feeds gradients(const Feeds& feeds, const Target& target, const std::vector<std::string>& inputs);
  LossValue evaluate(const Feeds& feeds, const Target& target, bool advance_state);
  int64_t arena_bytes() const { return training_->executor.arena_bytes(); }
  /// Whether the graph is running. An interrupt's handler may then look, but must change nothing.
  bool is_running() const { return running_; }
  void require_idle() const;

  struct Probe {
    TensorType judged;
    /// The batch size of the first cell, or -1.
    int64_t cell_batch = -1;
  };
  /// What feeds of these shapes would make, found by planning alone. Throws what a step would.
  Probe probe(const std::map<std::string, Shape>& shapes) const;

  /// Recursive, so that a signal's handler can write a checkpoint in the middle of a step.
  std::recursive_mutex mutex;
  TrainerOptions options;
  TrainableModel model;
  /// The model's graph, with the inputs that carried state adds.
  Graph graph;
  CarriedState state;
  Optimizer optimizer;
  int64_t steps = 0;
  int64_t skipped_steps = 0;

 private:
  /// Its outputs are the loss, its terms and the next state; with a backward pass also the next
  /// statistics, the weights' gradients and those of `inputs`.
  struct Pass {
    Pass(Graph graph, const Settings& settings) : program(std::move(graph), settings) {}

    Program program;
    Executor executor{program};
    bool has_gradients = false;
    std::vector<std::string> inputs;
    std::vector<ReusedTensor> scratch;
  };
  /// A loss, and what the gradients in the optimizer's buffers must be multiplied by.
  struct Outcome : LossValue {
    double gradient_scale = 1;
    /// False for an empty shard.
    bool ran = true;
  };

  std::unique_ptr<Pass> make_pass(bool has_gradients, const std::vector<std::string>& inputs) const;
  void gather_inputs(const Feeds& feeds, const Target& target, bool fresh_state,
                     std::vector<Tensor>& inputs) const;
  Outcome run(Pass& pass, const Feeds& feeds, const Target& target);
  void execute(Pass& pass);
  void join_shards(const Pass& pass, Outcome& outcome);

  Settings settings_;
  std::unique_ptr<Pass> training_, evaluation_, with_input_gradients_;
  std::vector<Tensor> inputs_;
  /// The next running statistics.
  std::vector<Tensor> statistics_;
  std::atomic<bool> running_ = false;
};

/// Restores a trainer, and gives the attachments. `model` was read for saving.
std::unique_ptr<Trainer::Impl> read_checkpoint(Model model, const Options& options,
                                               const ProcessGroup& group, Feeds& attachments);
void write_checkpoint(const Trainer::Impl& trainer, const std::filesystem::path& path,
                      const Feeds& attachments);

}  // namespace recurra
