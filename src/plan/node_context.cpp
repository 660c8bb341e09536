#include "plan/node_context.h"

#include <algorithm>

#include "ops/table.h"
#include "passes/tasks/task_list.h"
#include "plan/added_axis.h"
#include "plan/loops/plan_scan.h"
#include "plan/node_error.h"

namespace recurra {

NodeContext::NodeContext(Planner& planner, Planner::Frame& frame, const Node& node)
    : planner_(&planner),
      frame_(&frame),
      node_(&node),
      first_slot_(planner.slots_.size()),
      input_count_(static_cast<int>(node.inputs.size())),
      output_count_(static_cast<int>(node.outputs.size())) {
  for (const ValueId value : node.inputs) planner.slots_.push_back(planner.lookup(frame, value));
  planner.slots_.resize(planner.slots_.size() + output_count_);
}

NodeContext::NodeContext(NodeContext& parent, Operands inputs, int outputs)
    : planner_(parent.planner_),
      frame_(parent.frame_),
      parent_(&parent),
      first_slot_(planner_->slots_.size()),
      input_count_(static_cast<int>(inputs.size())),
      output_count_(outputs) {
  planner_->slots_.insert(planner_->slots_.end(), inputs.begin(), inputs.end());
  planner_->slots_.resize(planner_->slots_.size() + output_count_);
}

NodeContext::~NodeContext() { planner_->slots_.resize(first_slot_); }

void NodeContext::plan(const OpDef& def, const Op& op) {
  if (node_ != nullptr && node_->gradient_of) {
    bool any = false;
    for (int index = input_count_ - node_->gradient_of->outputs; index < input_count_; ++index)
      any = any || slot(index);
    if (!any) return;  // zero in, zero out
  } else {
    for (int index = 0; index < def.min_inputs; ++index) {
      if (!has_input(index)) fail_omitted_input(index);
    }
  }
  bool all_known = !def.random;
  bool any_half = false;
  for (int index = 0; index < input_count_; ++index) {
    all_known = all_known && builder().is_known(slot(index));
    any_half = any_half || slot(index).dtype == DType::kFloat16;
  }
  const PlanBuilder::Folding folding(builder(), all_known);
  if (any_half && !def.keeps_half) {
    run_op_widened(op);
  } else {
    run_op(op);
  }
}

void NodeContext::run_op(const Op& op) {
  if (node_ != nullptr && node_->gradient_of) {
    require_training_build();
    op.plan_gradient(*this, Gradients(*this, *node_->gradient_of));
  } else {
    op.plan(*this);
  }
}

void NodeContext::run_op_widened(const Op& op) {
  widened_ = true;
  std::vector<DType> types(input_count_);
  for (int index = 0; index < input_count_; ++index) {
    types[index] = slot(index).dtype;
    if (types[index] == DType::kFloat16) slot(index) = cast(view(index), DType::kFloat32);
  }
  run_op(op);
  const bool is_gradient = node_ != nullptr && node_->gradient_of;
  const DType first_float = *std::ranges::find_if(types, is_float);
  for (int index = 0; index < output_count_; ++index) {
    if (result(index).dtype == DType::kFloat32 &&
        (is_gradient ? types[index] : first_float) == DType::kFloat16) {
      set_output(index, cast(Operand(result(index)), DType::kFloat16));
    }
  }
}

Operand NodeContext::input(int index) {
  const Operand strided = view(index);
  const Operand result = dense(strided);
  if (result.buffer != strided.buffer &&
      builder().is_known(result) == builder().is_known(strided)) {
    // Later readers of the value share the copy.
    slot(index) = result;
    // But an added axis may drop a node's tasks, to plan it again.
    if (node_ != nullptr && !widened_ && planner_->axis_ == nullptr)
      planner_->bind(*frame_, node_->inputs[index], result);
  }
  return result;
}

std::string NodeContext::input_name(int index) const {
  if (node_ == nullptr || node_->input(index) == kNoValue) return message("input ", index);
  return quote(frame_->program->graph().values[node_->inputs[index]].name);
}

bool NodeContext::wants_output(int index) const {
  if (index >= output_count_) return false;
  if (node_ == nullptr) return true;
  const ValueId value = node_->outputs[index];
  return value != kNoValue && (planner_->inspecting_ || frame_->program->last_reader(value) >= 0);
}

void NodeContext::set_output(int index, const Operand& value) {
  builder().checked_bytes(value.dtype, value.shape);
  if (index < output_count_) slot(input_count_ + index) = value;
}

Tensor NodeContext::value(int index) {
  const Operand operand = view(index);
  if (!operand) fail_omitted_input(index);
  if (Tensor tensor = known(operand); tensor.defined()) return tensor;
  if (node_ != nullptr) {
    const ValueId value = node_->inputs[index];
    planner_->suspend_for_value(value, planner_->lookup(*frame_, value));
  }
  for (int outer = 0; outer < parent_->input_count_; ++outer) {
    if (same_view(parent_->slot(outer), operand)) return parent_->value(outer);
  }
  fail("a shape depends on a value that is computed inside the op. Report this fault.");
}

std::vector<Operand> NodeContext::apply_all(std::string_view type, Operands inputs,
                                            const Attributes& attributes, int outputs) {
  const OpDef* def = find_op(type);
  const Node node{.type = std::string(type),
                  .inputs = std::vector<ValueId>(inputs.size()),
                  .outputs = std::vector<ValueId>(outputs),
                  .attributes = attributes,
                  .domain = def != nullptr && def->internal ? kEngineDomain : ""};
  const std::shared_ptr<const Op> op = make_op(node);
  builder().keep(op);
  NodeContext inner(*this, inputs, outputs);
  inner.plan(*def, *op);
  std::vector<Operand> results(outputs);
  for (int index = 0; index < outputs; ++index) results[index] = inner.result(index);
  return results;
}

std::vector<Operand> NodeContext::inline_graph(const Subgraph& graph, Operands inputs) {
  return planner_->plan_graph(frame_->program->nested(graph), inputs);
}

std::vector<Operand> NodeContext::call_graph(const Subgraph& graph, Operands inputs) {
  const PlanBuilder::Folding never(builder(), false);  // the body may hold a random op
  return planner_->call_graph(frame_->program->nested(graph), inputs);
}

std::optional<std::vector<Operand>> NodeContext::scan(const ScanCall& call) {
  AddedAxis* const axis = planner_->axis_;
  return axis != nullptr ? axis->scan(builder(), call) : plan_scan(builder(), call);
}

std::optional<std::vector<Operand>> NodeContext::scan_gradient(const ScanCall& call,
                                                               const Operand& tape,
                                                               Operands gradients) {
  return plan_scan_gradient(builder(), call, tape, gradients);
}

std::shared_ptr<Runnable> NodeContext::runnable(const Subgraph& graph) {
  return std::make_shared<Executor>(frame_->program->nested(graph));
}

void NodeContext::dynamic_step(Operands reads, DynamicStepFunction function) {
  if (node_ == nullptr)
    fail("an op with data-dependent shapes is applied inside another. Report this fault.");
  planner_->suspend_for_step(reads, std::move(function), output_count_);
}

}  // namespace recurra
