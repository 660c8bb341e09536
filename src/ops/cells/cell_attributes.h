#pragma once

#include "kernels/recurrence/layout.h"
#include "ops/attribute_reader.h"

namespace recurra {

/// The directions and rules that a cell's attributes give, with ONNX's gate order: `direction`,
/// `activations` with their alphas and betas, `clip`, `input_forget` and `linear_before_reset`.
CellLayout read_cell_attributes(AttributeReader& attributes, CellKind kind);

}  // namespace recurra
