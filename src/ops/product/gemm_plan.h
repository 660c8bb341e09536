#pragma once

#include "kernels/gemm.h"
#include "ops/plan_context.h"

namespace recurra {

/// Plans c = start + a * b on the thread pool, for float32 or float64.
///   a      [batch..., rows, depth]     any strides
///   b      [batch..., depth, columns]  any strides; packed once if the model holds it, and then in
///                                      the session's precision
///   start  absent, or [batch..., rows, columns] with a last stride of 0 or 1; may be c itself
///   c      [batch..., rows, columns]   allocated by the caller; last stride 1
/// The batch axes are equal in all: broadcast them first.
void plan_gemm(StepContext& ctx, const Operand& a, const Operand& b, const Operand& start,
               const Operand& c);

/// About how many int8 multiply-adds take the time of one in float32.
inline constexpr double kInt8SpeedUp = 3;

/// c = bias + a * b, for matrices, where the int8 kernels `gemm` have packed b. The bias, one for
/// each column, and the ByteGrid may be absent.
void plan_int8_gemm(StepContext& ctx, const GemmKernels<float>& gemm, const Operand& a,
                    const Operand& packed, const Operand& bias, const Operand& grid,
                    const Operand& c);

/// Batch axes of a Task::Product along which b repeats join the rows of a, and others each other.
void merge_product_axes(StepContext& ctx, Task& task);

/// Does that, and adds the task's steps.
void plan_product_task(StepContext& ctx, Task& task);

/// Packs the b of a Task::Product that is to run many times, unless it is too narrow to gain.
void pack_ahead(StepContext& ctx, Task& task);

}  // namespace recurra
