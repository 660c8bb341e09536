#pragma once

#include "kernels/gemm.h"
#include "recurra/options.h"

namespace recurra {

/// Products whose b is packed to fewer bits; a, c and the sums' last stage stay float32. They have
/// only `multiply`, and their panels are opaque but for `group_stride`.
struct NarrowGemmKernels {
  GemmKernels<float> bf16;
  GemmKernels<float> int8;
  /// The same on dot-product instructions, which not every CPU with this instruction set has.
  GemmKernels<float> bf16_dot;
  GemmKernels<float> int8_dot;
};

/// Whether the active instruction set can run the `_dot` kernels of this precision on this CPU.
/// Defined in isa.cpp, the one file that asks the CPU anything.
bool has_dot_product(Precision precision);

/// The kernels for a model's constant weights of this depth. Shallow ones stay float32, as there is
/// too little of them to pay for converting the activations.
template <class T>
const GemmKernels<T>& gemm_for_weights(Precision precision, std::int64_t depth);

}  // namespace recurra
