#pragma once

#include "ops/cells/pass_planner.h"

namespace recurra {

/// A layer's forward pass, for a step to run: whole, or in pieces of time beside other layers.
template <class T>
class ForwardPass {
 public:
  /// Appends the pass's operands to those of the step, and allocates `outputs`.
  ForwardPass(PlanContext& ctx, const Layer& layer, WantedOutputs wanted, LayerOutputs& outputs,
              std::vector<Operand>& reads, std::vector<Operand>& writes);

  const CellLayout& layout() const { return layout_; }

  void run(const StepArgs& args);
  /// Steps [begin, end), going on from the final states of the piece before. The layer must run
  /// forwards, have no lengths, and keep its final states.
  void run_piece(const StepArgs& args, int64_t begin, int64_t end);

 private:
  /// Points `call_` at the step's operands, and gives the workspace.
  void* bind(const StepArgs& args);

  CellLayout layout_;
  CellForward<T> call_;
  int first_read_;
  int first_write_;
};

/// Whether `plan_small_cell` suits the layer better than a ForwardPass.
bool is_small_cell(const PlanContext& ctx, const Layer& layer, const CellLayout& layout);
/// For few rows and few weights, where a step's time is its latency.
LayerOutputs plan_small_cell(PlanContext& ctx, const Layer& layer, const CellLayout& layout,
                             WantedOutputs wanted);

/// Whether `plan_across_batch` suits the layer better than a ForwardPass.
bool runs_across_batch(const Layer& layer, const CellLayout& layout);
/// For a hidden size that leaves much of a vector empty: each lane is a batch row instead.
LayerOutputs plan_across_batch(PlanContext& ctx, const Layer& layer, CellLayout layout);

}  // namespace recurra
