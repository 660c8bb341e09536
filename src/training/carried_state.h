#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/step.h"
#include "recurra/trainer.h"

namespace recurra {

/// The state that truncated backpropagation hands from each step to the next.
class CarriedState {
 public:
  struct Link {
    /// A position among the graph's inputs.
    int input;
    ValueId output;
    /// Undefined at the start of a sequence.
    Tensor value;
    ReusedTensor next, spare;
  };

  /// `inputs` are the model's own. With `options.carry_cell_state`, the graph gains an input for
  /// each state of each cell, which is absent at the start of a sequence.
  CarriedState(Graph& graph, const std::vector<TensorInfo>& inputs, const TrainerOptions& options);

  std::span<Link> links() { return links_; }
  std::span<const Link> links() const { return links_; }
  /// Fills in the state among `inputs`, unless it was fed. `fresh` gives that of a start.
  void supply(std::span<const TensorInfo> declared, std::span<Tensor> inputs, bool fresh) const;
  /// Makes what each link's `next` holds the state.
  void advance();
  void reset();

 private:
  void link_cells(Graph& graph);

  Limits limits_;
  std::vector<Link> links_;
};

}  // namespace recurra
