#pragma once

#include "ops/plan_context.h"

namespace recurra {

/// As `plan_gemm`, and for integers too, which wrap around.
void plan_product_into(PlanContext& ctx, const Operand& a, const Operand& b, const Operand& start,
                       const Operand& c);

/// The shape of NumPy's matmul. Throws if the operands do not fit.
Shape product_shape(const Operand& a, const Operand& b);

/// start + a * b, as NumPy's matmul. `start` is absent, or broadcasts to the result.
Operand plan_product(PlanContext& ctx, const Operand& a, const Operand& b,
                     const Operand& start = {});

/// Every axis but the last as one: [rows, last].
Operand as_rows(PlanContext& ctx, const Operand& operand);

}  // namespace recurra
