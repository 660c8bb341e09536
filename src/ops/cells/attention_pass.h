#pragma once

// Takes the heads of linear attention through a sequence, and back.

#include <cstdint>

#include "ops/plan_context.h"

namespace recurra {

/// Dense operands of one type, float32 or float64, already checked. `heads` counts states.
struct AttentionOperands {
  /// [batch, steps, heads, queries, keys]
  Operand query;
  /// [batch, steps, heads, keys]
  Operand key;
  /// [batch, steps, heads, values]
  Operand value;
  /// [batch, heads, keys, values]
  Operand state;
  /// Absent, or logarithms as [batch, steps, heads, 1 or keys].
  Operand decay;
  /// Absent, or [batch, steps, heads].
  Operand beta;
};

struct AttentionResults {
  /// [batch, steps, heads, queries, values]
  Operand output;
  Operand state;
  /// Absent, or [batch, steps, heads, keys, values].
  Operand all_states;
};

AttentionResults plan_attention(PlanContext& ctx, const AttentionOperands& in, double scale,
                                bool with_all_states);

/// Any of `gradients` may be absent. The states are recomputed, from about sqrt(steps) that are
/// kept for one head at a time.
AttentionOperands plan_attention_gradient(PlanContext& ctx, const AttentionOperands& in,
                                          double scale, const AttentionResults& gradients);

}  // namespace recurra
