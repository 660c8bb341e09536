#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "plan/plan_builder.h"

namespace recurra {

class AddedAxis;

/// Walks a program's nodes with concrete shapes, and has each op plan itself. One planner makes
/// one plan.
class Planner {
 public:
  /// The first plan for inputs of these types.
  static std::unique_ptr<Plan> start(const Program& program, std::span<const TensorType> inputs);
  /// The plan that follows `suspended`. `found` is the value that it needed, or the outputs of its
  /// dynamic step, of which only the types matter.
  static std::unique_ptr<Plan> resume(const Plan& suspended, std::span<const Tensor> found);
  /// See `infer_types` in prepare.h.
  static std::vector<TensorType> infer_types(const Program& program,
                                             std::span<const TensorType> inputs);
  /// Plans a graph as tasks, on the inputs that `make_inputs` adds to a new builder, and hands
  /// `take` that builder and the outputs. False if data decides a shape or a branch. With an
  /// `axis`, the inputs and the outputs are one slice's, and the tasks work on all.
  static bool trace(const Program& program,
                    FunctionRef<std::vector<Operand>(PlanBuilder&)> make_inputs,
                    FunctionRef<void(PlanBuilder&, Operands)> take, AddedAxis* axis = nullptr);

 private:
  friend class BandPlanner;
  friend class NodeContext;

  /// A graph that is being planned.
  struct Frame {
    const Program* program;
    int position = 0;
    /// For each value, its index in `operands_`, or -1.
    std::vector<int32_t> bindings;
  };
  /// Thrown to end a plan early, once `suspension_` says why.
  struct Suspend {};
  /// A subgraph as `call_graph` planned it.
  struct Function {
    const Program* program;
    std::vector<TensorType> inputs;
    std::shared_ptr<const Plan> plan;
  };

  Planner(const Program& program, int32_t arena_region);

  std::vector<Operand> bind_inputs(std::span<const TensorType> types);
  std::unique_ptr<Plan> complete(Operands inputs);
  std::unique_ptr<Plan> finish(Operands results);
  std::vector<Operand> plan_graph(const Program& program, Operands inputs);
  void plan_node(Frame& frame);
  Operand lookup(Frame& frame, ValueId value);
  void bind(Frame& frame, ValueId value, const Operand& operand);
  std::vector<Operand> call_graph(const Program& program, Operands inputs);

  [[noreturn]] void suspend_for_value(ValueId value, const Operand& operand);
  [[noreturn]] void suspend_for_step(Operands reads, DynamicStepFunction function, int outputs);
  std::unique_ptr<Plan> finish_suspended();

  const Program* program_;
  PlanBuilder builder_;
  AddedAxis* axis_ = nullptr;
  /// The first `depth_` are in progress; any others wait to be resumed.
  std::deque<Frame> frames_;
  std::size_t depth_ = 0;
  std::vector<Operand> operands_;
  /// The inputs and outputs of the ops in progress, as a stack.
  std::vector<Operand> slots_;
  std::vector<Function> functions_;
  std::unique_ptr<Suspension> suspension_;
  std::vector<Operand> suspension_reads_;
  /// Plan even the outputs that nothing reads, and keep the main graph's frame.
  bool inspecting_ = false;
};

}  // namespace recurra
