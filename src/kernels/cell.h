#pragma once

// The elementwise half of a recurrent step, forward and backward. Every row holds its gates one
// after another, each padded to whole vectors; the padding holds garbage that nothing reads.

#include <cstdint>

#include "kernels/gemm.h"

namespace recurra {

enum class CellKind : std::uint8_t { kRnn, kGru, kLstm };

struct CellActivation {
  enum class Kind : std::uint8_t {
    kSigmoid,
    kTanh,
    kRelu,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kElu,
    kSoftsign,
    kSoftplus,
  };
  Kind kind = Kind::kTanh;
  double alpha = 0;
  double beta = 0;
};

/// The equations of one direction of a cell.
struct CellRule {
  CellKind kind = CellKind::kRnn;
  /// ONNX's f, g and h.
  CellActivation activations[3];
  /// Where the gates lie in the weights: i, o, f, c for an LSTM, and z, r, h for a GRU, whose h
  /// comes last.
  int gate_at[4] = {0, 1, 2, 3};
  /// Bounds the gates' inputs, unless it is 0.
  double clip = 0;
  bool input_forget = false;
  bool peepholes = false;
  bool linear_before_reset = false;
  /// Round exp and tanh as libm does.
  bool accurate = false;
  /// Sigmoid and tanh in their usual places, in float32, with none of clip, input_forget and
  /// peepholes: the kernels then inline them, and save gates after rather than before them.
  bool plain = false;
};

/// One time step of some rows, for the hidden units [begin, end).
template <class T>
struct CellStep {
  const CellRule* rule;
  std::int64_t rows;
  std::int64_t begin;
  std::int64_t end;
  /// The hidden size in whole vectors, and the row stride of `h`, `h_next` and `c`.
  std::int64_t padded;
  /// [rows][gates][padded]: x * W^T plus the biases, and h * R^T, which serves as scratch after.
  const T* projected;
  T* recurrent;
  /// [3][padded] peepholes (i, o, f), or the bias that a linear_before_reset GRU adds to h * Rh^T.
  const T* extra;
  const T* h;
  /// Must not alias `h`.
  T* h_next;
  /// An LSTM's cell state, updated in place. For a GRU, r * h from `reset`.
  T* c;
  /// Null, or for backward, per row: the gates, then the previous c (LSTM), h * Rh^T plus its bias
  /// (linear_before_reset GRU) or r * h (other GRU).
  T* saved;
  std::int64_t saved_stride;
  /// Null, or where row i's output goes too: y + order[i] * y_stride. It has no padding.
  T* y;
  std::int64_t y_stride;
  const std::int32_t* order;
};

template <class T>
struct CellKernels {
  /// The first half of a GRU without linear_before_reset: from the r gate, writes r * h to `c`.
  void (*reset)(const CellStep<T>& step);
  void (*advance)(const CellStep<T>& step);
};

/// The products of a step, with weights that the float32 GemmKernels have packed.
struct CellProducts {
  /// The rows' inputs, at least one each.
  Matrix<float> x;
  std::int64_t inputs;
  Panels<float> w;
  const float* biases;
  std::int64_t state;
  Panels<float> r;
  /// As in Product; the chain is r's.
  std::int64_t chain;
  bool backwards;
};

struct CellTileKernels {
  /// The products and `advance` in one, to the same sums: a tile holds all the gates of some units,
  /// and finishes them in its registers. For a plain LSTM, or GRU with linear_before_reset, that is
  /// not `accurate` and saves nothing. Null in a build for inference alone.
  void (*advance)(const CellStep<float>& step, const CellProducts& products);
};

/// One time step of the backward pass.
template <class T>
struct CellBackStep {
  const CellRule* rule;
  std::int64_t rows;
  std::int64_t hidden;
  /// The row stride of `dh` and `dc`.
  std::int64_t padded;
  /// As CellStep saved it, with the previous h after it.
  const T* saved;
  std::int64_t saved_stride;
  /// [3][padded] each; the gradient is added to.
  const T* peepholes;
  T* d_peepholes;
  /// Null, or the output's gradient, at dy + order[i] * dy_stride.
  const T* dy;
  std::int64_t dy_stride;
  const std::int32_t* order;
  /// The new h's gradient. A GRU leaves here the part of the old h's that does not pass through R.
  T* dh;
  /// An LSTM's cell gradient, updated in place. For `reset`, the gradient of r * h.
  T* dc;
  /// Per row, the gradient of `projected`; for a linear_before_reset GRU, then that of `recurrent`.
  T* d_gates;
  std::int64_t d_stride;
};

template <class T>
struct CellBackKernels {
  void (*advance)(const CellBackStep<T>& step);
  /// The second half of a GRU without linear_before_reset: the r gate.
  void (*reset)(const CellBackStep<T>& step);
};

}  // namespace recurra
