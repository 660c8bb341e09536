#include "plan/loops/trace.h"

#include <algorithm>

#include "ops/shapes.h"
#include "plan/added_axis.h"
#include "plan/planner.h"

namespace recurra {
namespace {

/// Loops are planned for their gradients too, so each level of nesting multiplies the work.
constexpr int kDeepestNesting = 3;

class Nesting {
 public:
  Nesting() { ++depth; }
  ~Nesting() { --depth; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

  static inline thread_local int depth = 0;
};

Operand make_input(PlanBuilder& outer, PlanBuilder& inner, const ScanCall& call, int index) {
  const Operand& given = call.inputs[index];
  if (!given) return {};
  if (index >= call.states + call.sequences && outer.is_known(given)) {
    const Buffer::Kind kind = outer.buffer(given.buffer).kind;
    return moved_to(given, inner.constant(outer.storage_of(given.buffer), kind).buffer);
  }
  const bool is_sequence = index >= call.states && index < call.states + call.sequences;
  return inner.allocate(given.dtype, sub_shape(given.shape, is_sequence ? 1 : 0, given.rank()));
}

bool writes_after_reading(const TaskList& list) {
  const Uses uses(list.tasks, list.bytes.size());
  for (std::size_t buffer = 0; buffer < list.bytes.size(); ++buffer) {
    const std::vector<int>& writers = uses.writers[buffer];
    for (const int reader : uses.readers[buffer]) {
      if (!writers.empty() && reader < writers.back() &&
          !std::ranges::binary_search(writers, reader)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

std::optional<Trace> trace_body(PlanBuilder& outer, const ScanCall& call, const Subgraph& graph,
                                std::span<const TensorType> more) {
  const Nesting nesting;
  if (Nesting::depth > kDeepestNesting) return std::nullopt;
  Trace trace;
  AddedAxis axis(call.slices);
  const auto make_inputs = [&](PlanBuilder& inner) {
    inner.use_threads(outer.settings().threads);
    for (int index = 0; index < std::ssize(call.inputs); ++index) {
      trace.inputs.push_back(make_input(outer, inner, call, index));
    }
    for (const auto& [dtype, shape] : more) {
      trace.inputs.push_back(dtype == DType::kUndefined ? Operand{} : inner.allocate(dtype, shape));
    }
    std::vector<Operand> seen = trace.inputs;
    for (std::size_t index = 0; index < call.is_sliced.size(); ++index) {
      if (call.is_sliced[index]) seen[index] = axis.slice_of(inner, seen[index]);
    }
    return seen;
  };
  const auto take = [&](PlanBuilder& inner, Operands outputs) {
    for (const Operand& output : outputs) {
      trace.outputs.push_back(call.slices > 0 ? axis.all_of(output) : output);
    }
    trace.list.tasks = inner.take_tasks();
    for (int32_t buffer = 0; buffer < inner.buffer_count(); ++buffer) {
      trace.list.bytes.push_back(inner.buffer(buffer).bytes);
      trace.constants.push_back(inner.storage_of(buffer));
      trace.is_weight.push_back(inner.buffer(buffer).kind == Buffer::Kind::kWeight);
    }
    trace.keepsake = inner.finish({});
  };
  try {
    if (!Planner::trace(outer.program().nested(graph), make_inputs, take,
                        call.slices > 0 ? &axis : nullptr))
      return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
  if (writes_after_reading(trace.list)) return std::nullopt;
  return trace;
}

}  // namespace recurra
