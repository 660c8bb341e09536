#pragma once

// What recurra.nn runs. PyTorch holds the weights and steps the optimizer, so the forward and the
// backward pass are calls of their own.

#include <span>
#include <string>
#include <vector>

#include "recurra/session.h"

namespace recurra {

/// The layers of a torch.nn.LSTM, GRU or RNN.
struct TorchStack {
  std::string mode;
  int layers = 1;
  int directions = 1;
  bool bias = true;
  bool projects = false;
  bool batch_first = false;
};

/// One pass over a stack, for any number of threads at once. Both passes begin with the same
/// inputs: x, batch_sizes (absent unless x is packed), h_0, c_0 for an LSTM, then the weights in
/// the order of the module's parameters.
class StackPass {
 public:
  /// Gives y, h_n, and c_n for an LSTM; then, if it `saves`, what the backward pass needs.
  static StackPass forward(const TorchStack& stack, bool saves, const Options& options);
  /// Also takes what was saved, then the gradients of y (absent if zero), h_n and c_n. Gives the
  /// gradients of those of the common inputs that are `wanted`.
  static StackPass backward(const TorchStack& stack, const std::vector<bool>& wanted,
                            const Options& options);

  /// An undefined input is absent. Writes the first outputs to `outputs`, and gives the others.
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

 private:
  explicit StackPass(Session session) : session_(std::move(session)) {}

  Session session_;
};

}  // namespace recurra
