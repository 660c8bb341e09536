#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/executor.h"
#include "plan/program.h"
#include "training/graphcore/anchor.h"
#include "training/graphcore/step_graph.h"
#include "training/graphcore/weight_updater.h"

namespace recurra {

/// Runs a graph of fixed shapes a step at a time, as PopART and PopTorch do: many batches go in,
/// anchors come out, and weights are updated in between. For one thread at a time.
class BatchLoop {
 public:
  /// `weights` gives the values of some of the graph's inputs. Their memory stays the caller's: the
  /// variables are read and written there on every step, and the others must not change.
  BatchLoop(Graph graph, const Feeds& weights, BatchLoopSpec spec, const Settings& settings);

  /// Its graph has moved into `program`.
  const StepGraph& step() const { return step_; }
  const Program& program() const { return program_; }
  const std::vector<Anchor>& anchors() const { return anchors_; }
  int64_t arena_bytes() const { return executor_.arena_bytes(); }

  /// Runs one step. Each feed holds the tensors of all its runs, one after another, in any shape.
  /// `arrays` follow the anchors, and may overlap the feeds. Training needs an `updater` of the
  /// weights in `step().trained`. Random ops draw from `random_key`.
  void run(std::span<const Tensor> feeds, std::span<const Tensor> arrays, WeightUpdater* updater,
           std::uint64_t random_key);

 private:
  Tensor checked_feed(std::size_t index, const Tensor& feed, std::span<const Tensor> arrays) const;
  void begin_training(const WeightUpdater* updater);
  void run_once(int64_t run, WeightUpdater* updater, CallState call);

  BatchLoopSpec spec_;
  int64_t runs_;
  Feeds weights_;
  StepGraph step_;
  Program program_;
  Executor executor_;
  std::vector<Anchor> anchors_;
  std::vector<Tensor> inputs_;
  /// The new values of the carried weights, until the run ends.
  std::vector<Tensor> carried_;
};

}  // namespace recurra
