#include "plan/added_axis.h"

#include <algorithm>
#include <utility>

#include "ops/control/scan_call.h"
#include "ops/product/gemm_plan.h"
#include "ops/shapes.h"
#include "passes/axis_trail.h"
#include "passes/tasks/add_axis.h"
#include "passes/tasks/task_list.h"
#include "plan/loops/plan_scan.h"
#include "plan/node_context.h"

namespace recurra {
namespace {

/// The builder's tasks. It goes on recording.
std::vector<Task> take_recorded(PlanBuilder& builder) {
  std::vector<Task> tasks = builder.take_tasks();
  builder.start_recording();
  return tasks;
}

bool is_opaque(const Task& task) { return task.as<Task::Opaque>() != nullptr; }

/// An axis for each input and each output of a node, or -1, along which positions stay apart.
struct Passage {
  std::vector<int> inputs;
  std::vector<int> outputs;
  int64_t size = 0;
};

/// The passage through this axis of the first input. `differs` marks the inputs that must be on it.
std::optional<Passage> find_passage(const Op& op, const TypedNode& node, int outputs,
                                    int first_axis, const std::vector<bool>& differs) {
  Passage passage{std::vector<int>(node.input_count(), -1), std::vector<int>(outputs, -1),
                  node.input(0).shape[first_axis]};
  int lead = -1;
  for (int output = 0; output < outputs; ++output) {
    if (node.output(output).dtype == DType::kUndefined) continue;
    const int axis = passage.outputs[output] = output_axis(op, {node, 0, first_axis, output});
    if (axis < 0 || node.output(output).shape[axis] != passage.size) return std::nullopt;
    lead = output;
  }
  if (lead < 0) return std::nullopt;
  for (int input = 0; input < node.input_count(); ++input) {
    const Shape& shape = node.input(input).shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == passage.size &&
          output_axis(op, {node, input, axis, lead}) == passage.outputs[lead]) {
        passage.inputs[input] = axis;
      }
    }
    if (differs[input] && passage.inputs[input] < 0) return std::nullopt;
  }
  return passage;
}

}  // namespace

std::optional<int64_t>& AddedAxis::stride_bytes(int32_t buffer) {
  if (buffer >= std::ssize(strides_bytes_)) strides_bytes_.resize(buffer + 1);
  return strides_bytes_[buffer];
}

bool AddedAxis::differs(const Operand& x) const {
  return x && x.buffer < std::ssize(strides_bytes_) && strides_bytes_[x.buffer].has_value();
}

Operand AddedAxis::slice_of(PlanBuilder& builder, Operand all) {
  if (!all) return all;
  const auto stride_of = [](const Operand& x) { return x.strides[0] * size_of(x.dtype); };
  if (stride_bytes(all.buffer).value_or(stride_of(all)) != stride_of(all)) {
    const Operand own = builder.allocate(all.dtype, all.shape);
    builder.copy(all, own);
    all = own;
  }
  stride_bytes(all.buffer) = stride_of(all);
  return all.indexed(0, 0);
}

Operand AddedAxis::all_of(const Operand& slice) const {
  if (!slice) return slice;
  const int64_t bytes = differs(slice) ? strides_bytes_[slice.buffer].value_or(0) : 0;
  return with_leading_axis(slice, count_, bytes / size_of(slice.dtype));
}

void AddedAxis::accept(PlanBuilder& builder) {
  for (Task& task : take_recorded(builder)) tasks_.push_back(std::move(task));
}

void AddedAxis::finish(PlanBuilder& builder) {
  for (Task& task : std::exchange(tasks_, {})) builder.replay(std::move(task));
}

// The tasks of one node may fill a buffer together, so either all gain the axis or none does.
void AddedAxis::lift(PlanBuilder& builder, std::vector<Task> tasks) {
  const bool vary = std::ranges::any_of(tasks, [&](const Task& task) {
    return is_volatile(task) ||
           std::ranges::any_of(task.reads, [&](const Operand& x) { return differs(x); });
  });
  const Origin outer = builder.origin;
  for (Task& task : tasks) {
    builder.origin = task.origin;
    if (!vary) {
      builder.add(std::move(task));
      continue;
    }
    for (Operand& write : task.writes) {
      if (write && !differs(write)) {
        int64_t& bytes = builder.buffer(write.buffer).bytes;
        // A step's scratch memory holds wider types than it says.
        if (is_opaque(task) && write.dtype == DType::kUint8)
          bytes = round_up(bytes, sizeof(double));
        stride_bytes(write.buffer) = bytes;
        cost_.multiply_adds += static_cast<double>(bytes);
        bytes *= count_;
      }
      write = all_of(write);
    }
    for (Operand& read : task.reads) read = all_of(read);
    if (task.as<Task::Product>() != nullptr) merge_product_axes(builder, task);
    plan_with_axis(builder, std::move(task));
  }
  builder.origin = outer;
  accept(builder);
}

TypedNode AddedAxis::typed(const NodeContext& ctx, const Graph& graph, const Node& node) {
  types_.resize(std::max(types_.size(), graph.values.size()));
  const auto note = [&](ValueId value, const Operand& x) {
    if (value != kNoValue) types_[value] = {x.dtype, x.shape};
  };
  for (int index = 0; index < ctx.input_count(); ++index) note(node.inputs[index], ctx.view(index));
  for (int index = 0; index < ctx.output_count(); ++index) {
    note(node.outputs[index], ctx.result(index));
  }
  return {graph, types_, node};
}

void AddedAxis::plan_node(PlanBuilder& builder, NodeContext& ctx, const Program& program,
                          int position) {
  // Those of a node that has inlined this one's graph.
  lift(builder, take_recorded(builder));
  std::vector<Operand> inputs(ctx.input_count());
  for (int index = 0; index < ctx.input_count(); ++index) inputs[index] = ctx.view(index);
  const Program::BoundNode& bound = program.bound(position);
  ctx.plan(*bound.def, *bound.op);
  std::vector<Task> tasks = take_recorded(builder);
  if (tasks.empty()) return;
  const bool multiplies =
      bound.def->kind == OpKind::kProduct || bound.def->kind == OpKind::kRecurrence;
  const bool has_steps = std::ranges::any_of(tasks, is_opaque);
  bool varies = false;
  for (const Operand& input : inputs) {
    if (!differs(input)) continue;
    varies = true;
    cost_.may_fail = cost_.may_fail || is_integer(input.dtype) || (has_steps && !multiplies);
  }
  if (multiplies && varies) {
    const TypedNode node = typed(ctx, program.graph(), program.graph().nodes[position]);
    for (const ProductWork& work : bound.op->products(node).value_or(std::vector<ProductWork>{})) {
      cost_.multiply_adds += work.multiply_adds;
      cost_.weight_bytes += work.weight_bytes;
    }
    if (has_steps && count_ > 1 && plan_joined(builder, ctx, bound, node, std::move(inputs)))
      return;
  }
  lift(builder, std::move(tasks));
}

bool AddedAxis::plan_joined(PlanBuilder& builder, NodeContext& ctx, const Program::BoundNode& bound,
                            const TypedNode& node, std::vector<Operand> inputs) {
  std::vector<bool> varies;
  for (const Operand& input : inputs) varies.push_back(differs(input));
  std::optional<Passage> passage;
  for (int axis = 0; !passage && axis < inputs[0].rank(); ++axis) {
    passage = find_passage(*bound.op, node, ctx.output_count(), axis, varies);
  }
  if (!passage) return false;
  const int64_t rows = count_ * passage->size;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const int axis = passage->inputs[index];
    if (axis < 0) continue;
    Operand& input = inputs[index];
    input = builder.reshape(move_axis(all_of(input), 0, axis), resized(input.shape, axis, rows));
  }
  std::vector<Operand> outputs(ctx.output_count());
  {
    NodeContext joined(ctx, inputs, ctx.output_count());
    joined.plan(*bound.def, *bound.op);
    for (int index = 0; index < ctx.output_count(); ++index) outputs[index] = joined.result(index);
  }
  for (int index = 0; index < ctx.output_count(); ++index) {
    const int axis = passage->outputs[index];
    if (axis < 0) continue;
    Shape split = node.output(index).shape;
    split.insert(axis, count_);
    ctx.set_output(index,
                   slice_of(builder, move_axis(builder.reshape(outputs[index], split), axis, 0)));
  }
  accept(builder);
  return true;
}

std::optional<std::vector<Operand>> AddedAxis::scan(PlanBuilder& builder, ScanCall call) {
  lift(builder, take_recorded(builder));
  double weight_bytes = 0;
  for (const Value& value : call.body->values) {
    if (value.constant.defined()) weight_bytes += static_cast<double>(value.constant.bytes());
  }
  call.slices = count_;
  for (int index = 0; index < std::ssize(call.inputs); ++index) {
    Operand& input = call.inputs[index];
    const bool is_state = index < call.states;
    const bool is_sequence = !is_state && index < call.states + call.sequences;
    call.is_sliced.push_back(is_state || differs(input));
    if (call.is_sliced.back()) {
      input = is_sequence ? all_of(input).swapped(0, 1) : all_of(input);
    } else if (input && !is_sequence) {
      weight_bytes += static_cast<double>(bytes_of(input));
    }
  }
  std::optional<std::vector<Operand>> outputs = plan_scan(builder, call);
  for (int index = 0; outputs && index < std::ssize(*outputs); ++index) {
    Operand& output = (*outputs)[index];
    if (output) output = slice_of(builder, index < call.states ? output : output.swapped(0, 1));
  }
  accept(builder);
  cost_.multiply_adds += weight_bytes / sizeof(float) * static_cast<double>(call.steps());
  cost_.weight_bytes += weight_bytes;
  cost_.may_fail = true;
  return outputs;
}

}  // namespace recurra
