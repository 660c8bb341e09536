#pragma once

#include "kernels/gemm.h"
#include "kernels/recurrence/layout.h"
#include "ops/plan_context.h"

namespace recurra {

/// One direction's weights, or their gradients, as dense views. All but `w` and `r` are optional.
struct LayerWeights {
  Operand w;           ///< [gates * hidden, inputs]
  Operand r;           ///< [gates * hidden, state]
  Operand w_bias;      ///< [gates * hidden]
  Operand r_bias;      ///< [gates * hidden]
  Operand peepholes;   ///< [3 * hidden]
  Operand projection;  ///< [state, hidden]
};

/// The weights of a quantised model, each direction's packed as GateWeights has them.
struct PackedIntegers {
  /// Null unless the layer is quantised.
  const GemmKernels<float>* gemm = nullptr;
  Operand w[2];
  Operand r[2];
  /// The ByteGrid that x is rounded to, or absent for one for each row.
  Operand x_grid;
};

/// A recurrent layer in the one form that all the cell ops reduce to. The op has checked the
/// shapes. Sequences and states may be strided.
struct Layer {
  /// With the rules, `directions` and `reverse` set.
  CellLayout layout;
  /// [steps, batch, inputs], or with `batch_sizes`, [tokens, inputs].
  Operand x;
  /// At most one of these: integers, [batch] or [steps].
  Operand lengths;
  Operand batch_sizes;
  /// [directions, batch, state] and [directions, batch, hidden]. A packed layer needs `h`.
  Operand h;
  Operand c;
  LayerWeights weights[2];
  /// With these, `w` and `r` only give their shapes, and the layer has no gradient.
  PackedIntegers integers = {};
};

/// A layer's outputs, or their gradients.
struct LayerOutputs {
  /// Like x, but with the last axis replaced by [directions, state].
  Operand y;
  Operand h;
  Operand c;
  /// What the backward pass needs. Opaque.
  Operand saved;
};

/// Which outputs to make.
struct WantedOutputs {
  bool y;
  bool h;
  bool c;
  bool saved;
};

LayerOutputs plan_layer(PlanContext& ctx, const Layer& layer, WantedOutputs wanted);

/// The gradients of a layer's inputs.
struct LayerGradients {
  Operand x;
  Operand h;
  Operand c;
};

struct WantedGradients {
  bool x;
  bool h;
  bool c;
};

/// `outputs` holds the outputs' gradients, and `saved` as `plan_layer` gave it. The weights'
/// gradients go to those views of `weights` that are present; `wanted` says which others to make.
LayerGradients plan_layer_gradient(PlanContext& ctx, const Layer& layer,
                                   const LayerOutputs& outputs, const LayerWeights (&weights)[2],
                                   WantedGradients wanted);

}  // namespace recurra
