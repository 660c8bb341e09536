#pragma once

#include "ops/op.h"

namespace recurra {

/// The output whose gradient, on a chained gradient node, is the sum to add onto.
inline constexpr int kEarlierGradients = 1;

/// The row of an op that only moves elements, and so takes every element type as it is.
template <class T>
OpDef moving_op(std::string_view type, OpKind kind, InputRoles roles, int min_inputs,
                int max_inputs, InputMask gradients = kFirstInput, int max_outputs = 1) {
  return {.type = type,
          .make = make<T>,
          .kind = kind,
          .roles = roles,
          .min_inputs = min_inputs,
          .max_inputs = max_inputs,
          .max_outputs = max_outputs,
          .gradients = gradients,
          .keeps_half = true};
}

void add_concat_ops(OpTable& table);
void add_frame_ops(OpTable& table);
void add_gather_ops(OpTable& table);
void add_generator_ops(OpTable& table);
void add_list_ops(OpTable& table);
void add_mask_ops(OpTable& table);
void add_optional_ops(OpTable& table);
void add_pad_ops(OpTable& table);
void add_reshape_ops(OpTable& table);
void add_scatter_ops(OpTable& table);
void add_slice_ops(OpTable& table);
void add_transpose_ops(OpTable& table);

}  // namespace recurra
