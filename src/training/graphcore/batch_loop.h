#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "recurra/trainer.h"
#include "training/graphcore/anchor.h"
#include "training/graphcore/loss_scaler.h"
#include "training/graphcore/replica_state.h"
#include "training/graphcore/step_graph.h"
#include "training/training_step.h"

namespace recurra {

/// Runs a graph of fixed shapes a step at a time, as PopART and PopTorch do: many batches go in,
/// anchors come out, and weights are updated in between. For one thread at a time.
class BatchLoop {
 public:
  /// `weights` gives the values of some of the serialized model's inputs. Their memory stays the
  /// caller's: the variables are read and written there on every step, and the others must not
  /// change. Each update sums its gradients over `group`.
  BatchLoop(std::span<const std::byte> model, const Feeds& weights, BatchLoopSpec spec,
            ProcessGroup group);

  /// Its graph has moved into `program`.
  const StepGraph& step() const { return step_; }
  const Program& program() const { return training_.program(); }
  const std::vector<Anchor>& anchors() const { return anchors_; }
  int64_t arena_bytes() const { return training_.arena_bytes(); }
  /// What automatic loss scaling multiplies the optimizer's own scale by.
  double loss_factor() const { return scaler_ ? scaler_->factor() : 1; }

  /// Runs one step. Each feed holds the tensors of all its runs, one after another, in any shape.
  /// `arrays` follow the anchors, and may overlap the feeds. Training needs an `optimizer` of the
  /// weights in `step().trained`. Random ops draw from `random_key`.
  void run(std::span<const Tensor> feeds, std::span<const Tensor> arrays, Optimizer* optimizer,
           std::uint64_t random_key);

 private:
  Tensor checked_feed(std::size_t index, const Tensor& feed, std::span<const Tensor> arrays) const;
  void begin_training(Optimizer* optimizer);
  void run_once(int64_t run, Optimizer* optimizer, CallState call);
  void seed_gradient(const Optimizer& optimizer);
  void finish_run(int64_t run, Optimizer* optimizer);
  void anchor_weights(int64_t last_run, bool updated);

  BatchLoopSpec spec_;
  int64_t runs_;
  Feeds weights_;
  StepGraph step_;
  TrainingStep training_;
  ReplicaState replicas_;
  ProcessGroup group_;
  std::optional<LossScaler> scaler_;
  std::vector<Anchor> anchors_;
  std::vector<Tensor> inputs_;
};

}  // namespace recurra
