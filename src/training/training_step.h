#pragma once

#include <span>
#include <vector>

#include "plan/executor.h"
#include "plan/program.h"
#include "training/optimizer.h"

namespace recurra {

/// One run of a graph on one batch, and what follows from it. Trainer and BatchLoop are policies
/// over this: they choose the inputs, say where the results go, and decide which runs count.
///
/// The graph's outputs are the next contents of the carried tensors, the policy's own results, then
/// the gradients of the optimizer's weights.
class TrainingStep {
 public:
  /// `carried` are inputs that each step replaces, such as running means. Their memory is shared.
  /// The gradients are those of `weights`: the optimizer's at `slots`, or else all that it has.
  TrainingStep(Graph graph, std::vector<Tensor> carried, std::span<const Tensor> weights,
               const Settings& settings, std::vector<int> slots = {});

  const Program& program() const { return program_; }
  int64_t arena_bytes() const { return executor_.arena_bytes(); }

  /// Another thread may write to the caller's arrays, after an op has checked an index or counted
  /// what it will find. So a run reads copies: of this input, and of all that are not floats.
  /// These inputs are also where the rows of the batch are looked for, which threads share.
  void mark_as_fed(int input) { is_fed_.at(input) = true; }

  /// Changes no weight, carried tensor or sum of gradients, so it may be given up at any point.
  /// `results` counts from the first of the policy's own. `optimizer` is null if the graph gives no
  /// weight's gradient.
  void run(std::span<const Tensor> inputs, OutputSink results, Optimizer* optimizer,
           CallState call);
  /// What the last run found for the carried tensors. A policy may change it.
  std::span<const Tensor> next_carried() const { return next_; }
  /// Makes the last run count: the optimizer takes its gradients, and unless it skips them, the
  /// carried tensors move on.
  Optimizer::Outcome finish(Optimizer* optimizer, const Optimizer::Share& share);

 private:
  /// Where one of the last outputs goes: to an inbox, or to `part` for a lookup's indices or rows.
  struct Destination {
    int slot = 0;
    bool is_of_lookup = false;
    ReusedTensor part = {};
  };

  /// For each weight, as `split_table_gradients` gives them.
  std::vector<int> lookups_;
  Program program_;
  Executor executor_;
  std::vector<Tensor> carried_;
  std::vector<Tensor> next_;
  std::vector<bool> is_fed_;
  std::vector<ReusedTensor> copies_;
  std::vector<Tensor> inputs_;
  std::vector<Destination> destinations_;
};

}  // namespace recurra
