#pragma once

#include "ops/cells/layer.h"
#include "ops/op.h"

namespace recurra {

/// ONNX's LSTM, GRU or RNN.
class OnnxCell : public Op {
 public:
  /// Checks the node's inputs, and gives the layer that they make.
  virtual Layer layer_of(PlanContext& ctx, Operands inputs) const = 0;
};

}  // namespace recurra
