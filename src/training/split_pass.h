#pragma once

// What recurra.nn.scan runs. PyTorch's autograd stands between the forward and the backward pass of
// a captured graph, so they are calls of their own.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "recurra/session.h"

namespace recurra {

/// For any number of threads at once. An undefined tensor is absent.
class SplitPass {
 public:
  /// `model` is a serialized ModelProto. `wanted` are the positions of the inputs that have
  /// gradients, and `seeded` those of the outputs.
  SplitPass(std::span<const std::byte> model, const std::vector<int>& wanted,
            const std::vector<int>& seeded, const Options& options);

  /// Gives the graph's outputs, then what else the backward pass needs.
  std::vector<Tensor> forward(std::span<const Tensor> inputs, std::uint64_t random_key) const;
  /// Takes the inputs and all the results of `forward`, then the gradients of the seeded outputs.
  /// Gives those of the wanted inputs.
  std::vector<Tensor> backward(std::span<const Tensor> inputs, std::uint64_t random_key) const;

 private:
  std::shared_ptr<Session::Impl> forward_, backward_;
};

}  // namespace recurra
