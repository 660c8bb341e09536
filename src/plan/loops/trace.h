#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/control/scan_call.h"
#include "passes/tasks/task_list.h"
#include "plan/plan_builder.h"

namespace recurra {

/// A loop's body, planned once for one trip's shapes, as the ops stated it. No buffer is written
/// after another task has read it.
struct Trace {
  TaskList list;
  std::vector<Tensor> constants;
  Marks is_weight;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::shared_ptr<const void> keepsake;
};

/// Traces `graph`, whose inputs are those of the call's body and then `more`. Gives nothing if
/// data decides a shape or a branch, or if planning fails: the interpreter then finds out whether
/// any trip does.
std::optional<Trace> trace_body(PlanBuilder& outer, const ScanCall& call, const Subgraph& graph,
                                std::span<const TensorType> more = {});

}  // namespace recurra
