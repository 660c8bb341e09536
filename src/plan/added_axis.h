#pragma once

#include <optional>
#include <vector>

#include "plan/plan_builder.h"

namespace recurra {

class NodeContext;

/// Makes the trace of a graph that of many independent slices at once, as vmap does. Ops plan one
/// slice, and never see the others: each buffer that differs between slices is laid out for all,
/// and each task on it gains a leading axis, by passes/tasks/add_axis.h.
///
/// A cell or a convolution has steps that could only run slice by slice. Where the op says that an
/// axis passes through it, as its batch does, the slices join that axis instead.
class AddedAxis {
 public:
  /// What one slice takes.
  struct Cost {
    double multiply_adds = 0;
    double weight_bytes = 0;
    /// Some step could throw on one slice's elements, and not on another's.
    bool may_fail = false;
  };

  explicit AddedAxis(int64_t count) : count_(count) {}

  const Cost& cost() const { return cost_; }
  /// The first slice of an operand that has the axis in front. It stands for all from here on.
  Operand slice_of(PlanBuilder& builder, Operand all);
  /// The reverse. What all slices share repeats along the axis.
  Operand all_of(const Operand& slice) const;

  // For the planner, whose builder must be recording.

  /// Takes the recorded tasks, which work on all slices already.
  void accept(PlanBuilder& builder);
  /// Plans the node of `ctx`, and takes its tasks.
  void plan_node(PlanBuilder& builder, NodeContext& ctx, const Program& program, int position);
  /// As `plan_scan`, with each trip working on all slices.
  std::optional<std::vector<Operand>> scan(PlanBuilder& builder, ScanCall call);
  /// Records again all that was taken.
  void finish(PlanBuilder& builder);

 private:
  bool differs(const Operand& x) const;
  std::optional<int64_t>& stride_bytes(int32_t buffer);
  /// Takes tasks that work on one slice.
  void lift(PlanBuilder& builder, std::vector<Task> tasks);
  TypedNode typed(const NodeContext& ctx, const Graph& graph, const Node& node);
  /// False if the node has no axis that the slices can join.
  bool plan_joined(PlanBuilder& builder, NodeContext& ctx, const Program::BoundNode& bound,
                   const TypedNode& node, std::vector<Operand> inputs);

  int64_t count_;
  Cost cost_;
  /// For each buffer that differs between slices, how far apart they lie.
  std::vector<std::optional<int64_t>> strides_bytes_;
  std::vector<Task> tasks_;
  /// Of the values of the last node that was typed.
  std::vector<TensorType> types_;
};

}  // namespace recurra
