#pragma once

// The gradients of a layer's weights, summed from those of its gates: over the chunks of each part,
// and then over the slices of each direction.

#include "kernels/recurrence/recurrence.h"

namespace recurra {

/// One part's sums.
template <class T>
class WeightGradientSums {
 public:
  /// Each has room for a chunk's tokens, as wide as the input or as a state.
  struct Buffers {
    T* gathered;
    T* packed;
  };

  WeightGradientSums(const CellBackward<T>& call, const CellLayout& layout, const Part& part,
                     const CellWeightGradients<T>& gradients, Buffers buffers);

  /// `d_gates` has a row for each of the chunk's tokens, CellLayout::d_stride apart.
  void add(const Chunk& chunk, const T* d_gates);
  /// Writes what no chunk did. `d_peepholes` is [3][padded].
  void finish(const T* d_peepholes) const;

 private:
  using Rows = Part::Rows<const T>;

  /// One field of what the forward pass saved for a chunk's tokens.
  Rows saved_rows(const Chunk& chunk, int64_t at) const;
  /// Adds d^T * x to the gradient of some gates of `weights`.
  void add_outer(const GateWeights<T>& weights, T* gradient, const T* d, int64_t first_gate,
                 int64_t gates, Rows x, int64_t tokens) const;
  /// Adds the sum of the rows of d to a bias's gradient.
  void add_rows(T* gradient, const T* d, int64_t tokens) const;

  const CellBackward<T>& call_;
  const CellLayout& layout_;
  const Part& part_;
  CellWeightGradients<T> gradients_;
  Buffers buffers_;
  const GemmKernels<T>& gemm_;
  /// Whether the gradients hold an earlier chunk's sums.
  bool started_;
};

/// The gradients of the slices after the first, until they are added to its.
template <class T>
class SliceGradients {
 public:
  SliceGradients(const CellLayout& layout, Workspace& memory);

  /// Where a slice writes. For the first, that is `results`.
  CellWeightGradients<T> of(const CellWeightGradients<T>& results, int direction, int slice) const;
  void add_to(const CellWeightGradients<T>& results, int direction) const;

 private:
  const CellLayout& layout_;
  CellWeightGradients<T> all_;
};

}  // namespace recurra
