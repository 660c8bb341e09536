#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace recurra::python {

/// The layers of a torch.nn.LSTM, GRU or RNN, as TorchCell nodes. Both graphs begin with the same
/// inputs: x, batch_sizes (absent unless x is packed), h_0, c_0 for an LSTM, then the weights in
/// the order of the module's parameters.
struct Stack {
  std::string mode;
  int layers = 1;
  int directions = 1;
  bool bias = true;
  bool projects = false;
  bool batch_first = false;
};

/// Gives y, h_n, and c_n for an LSTM; then, if it `saves`, what the backward graph needs.
Graph forward_graph(const Stack& stack, bool saves);

/// Also takes what was saved, then the gradients of y (absent if zero), h_n and c_n. Gives the
/// gradients of those of the common inputs that are `wanted`.
Graph backward_graph(const Stack& stack, const std::vector<bool>& wanted);

}  // namespace recurra::python
