#pragma once

// One recurrent layer over a whole batch of sequences, forward and backward.

#include "kernels/recurrence/gate_weights.h"
#include "kernels/recurrence/schedule.h"

namespace recurra {

/// One direction's weights.
template <class T>
struct CellWeights {
  GateWeights<T> w;
  GateWeights<T> r;
  /// An LSTM's projection of h, as one gate.
  GateWeights<T> projection;
  /// From `join_biases`.
  const T* biases = nullptr;
};

/// The elements that `join_biases` writes.
int64_t joined_bias_elements(const CellLayout& layout);
/// Pads and adds up the biases that go with x * W^T; CellStep::extra follows them. Any of the
/// sources may be null.
template <class T>
void join_biases(const CellLayout& layout, const T* w_bias, const T* r_bias, const T* peepholes,
                 T* joined);

template <class T>
struct CellForward {
  CellWeights<T> weights[2];
  Sequence<const T> x;
  Lengths lengths;
  States<const T> initial_h;
  States<const T> initial_c;

  /// The outputs, each of which may be null. `y` is each direction's.
  Sequence<T> y[2];
  States<T> final_h;
  States<T> final_c;
  /// [directions][tokens][saved_stride], for the backward pass.
  T* saved = nullptr;
  /// Whether the first step sweeps the weights from their end. It changes no result.
  bool starts_at_end = false;

  static int64_t workspace_bytes(const CellLayout& layout);
  void run(const CellLayout& layout, void* workspace) const;
};

/// Where the gradients of one direction's weights go, in the weights' own shapes; null if unwanted.
template <class T>
struct CellWeightGradients {
  enum Index : std::uint8_t { kW, kR, kWBias, kRBias, kPeepholes, kProjection, kCount };
  T* of[kCount] = {};
};

template <class T>
struct CellBackward {
  CellWeights<T> weights[2];
  Sequence<const T> x;
  Lengths lengths;
  const T* saved = nullptr;
  /// The outputs' gradients; null for zero.
  Sequence<const T> dy[2];
  States<const T> d_final_h;
  States<const T> d_final_c;

  /// The results, each of which may be null. Each direction has a `dx` of its own.
  Sequence<T> dx[2];
  States<T> d_initial_h;
  States<T> d_initial_c;
  CellWeightGradients<T> gradients[2];

  static int64_t workspace_bytes(const CellLayout& layout);
  void run(const CellLayout& layout, void* workspace) const;
};

}  // namespace recurra
