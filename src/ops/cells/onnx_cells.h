#pragma once

#include "ops/cells/layer.h"
#include "ops/op.h"

namespace recurra {

/// Whether the node is the forward form of ONNX's LSTM, GRU or RNN.
bool is_cell(const Node& node);
/// The axis of a cell's X along which it recurs. The other of the first two is the batch.
int sequence_axis(const Node& cell);
/// How many states a cell has. Its inputs from kCellInitialH on start them, and its outputs from 1
/// on end them.
std::size_t count_states(const Node& cell);

/// The inputs of LSTM, GRU and RNN.
enum CellInput : std::uint8_t {
  kCellX,
  kCellW,
  kCellR,
  kCellBias,
  kCellLengths,
  kCellInitialH,
  kCellInitialC,
  kCellPeepholes,
  kCellInputs,
};

/// ONNX's LSTM, GRU or RNN.
class OnnxCell : public Op {
 public:
  /// Checks the node's inputs, and gives the layer that they make.
  virtual Layer layer_of(PlanContext& ctx, Operands inputs) const = 0;
  /// Runs that layer into the node's outputs.
  virtual void plan_outputs(PlanContext& ctx, const Layer& layer) const = 0;
};

}  // namespace recurra
