#pragma once

// What a stream and a pool have in common.

#include <atomic>
#include <span>
#include <vector>

#include "c_api/boundary.h"
#include "c_api/tensors.h"
#include "recurra/stream.h"

namespace recurra::c {

StreamOptions stream_options_argument(const recurra_stream_options* options);

/// Holds a Stream or a StreamPool, and room for a step's tensors, so that a step allocates nothing.
template <class Engine, Handle::Kind kOwnKind>
struct Stepper : Handle {
  static constexpr Kind kKind = kOwnKind;

  explicit Stepper(Engine made) : Handle(kKind), engine(std::move(made)) {}

  std::span<Tensor> borrow_inputs(const recurra_tensor* tensors, std::size_t count) {
    return ports.inputs.borrow_in_order(tensors, count, feeds);
  }
  std::span<Tensor> borrow_outputs(const recurra_tensor* tensors, std::size_t count) {
    return ports.outputs.borrow_in_order(tensors, count, places);
  }

  Engine engine;
  Ports ports{engine.inputs(), engine.outputs()};
  std::vector<Tensor> feeds = std::vector<Tensor>(engine.inputs().size());
  std::vector<Tensor> places = std::vector<Tensor>(engine.outputs().size());
  mutable std::atomic<bool> in_use = false;
};

}  // namespace recurra::c
