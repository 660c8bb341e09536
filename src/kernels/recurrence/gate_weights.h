#pragma once

#include "kernels/gemm.h"
#include "kernels/isa.h"
#include "kernels/recurrence/layout.h"

namespace recurra {

/// Some gates, and some units of each.
struct GateBlock {
  int64_t first_gate;
  int64_t gates;
  /// `begin` is a multiple of the lanes.
  int64_t begin;
  int64_t end;
};

/// A cell's weights, [gates * units, features] by rows, against activations whose gates lie
/// `padded` apart.
template <class T>
struct GateWeights {
  enum class Form : std::uint8_t {
    kPlain,        ///< as the model has them, for so few tokens that packing would not pay
    kForForward,   ///< packed for `apply`
    kForBackward,  ///< packed for `apply_transposed`
  };

  const GemmKernels<T>* gemm = nullptr;
  const T* data = nullptr;
  Form form = Form::kPlain;
  int64_t gates = 0;
  int64_t units = 0;
  int64_t features = 0;
  int64_t padded = 0;
  /// As in Product, for `apply`.
  const ByteGrid* grid = nullptr;
  int64_t chain = 0;

  /// Whether they are packed, and not narrowed.
  bool is_packed_whole() const {
    return form != Form::kPlain && gemm == &kernels<GemmKernels<T>>();
  }
  int64_t packed_elements() const;
  /// Lays out plain weights in `form`. `threads` is as for `pack_on_threads`.
  void pack(const T* plain, T* packed, int threads = 1) const;

  /// out = x * W^T + bias, for one block of it. x is [rows, features]; out and the optional bias
  /// hold all the gates.
  void apply(Matrix<T> x, int64_t rows, GateBlock block, const T* bias, T* out, int64_t out_stride,
             bool backwards = false) const;
  /// dx = d * W, or dx += that, over the block's gates, for the features [block.begin, block.end).
  void apply_transposed(Matrix<T> d, int64_t rows, GateBlock block, T* dx, int64_t dx_stride,
                        bool accumulate, bool backwards = false) const;
};

}  // namespace recurra
