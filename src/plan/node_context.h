#pragma once

#include "plan/planner.h"

namespace recurra {

/// The PlanContext that an op gets: for a node of a graph, or for an op that another applies.
class NodeContext final : public PlanContext {
 public:
  NodeContext(Planner& planner, Planner::Frame& frame, const Node& node);
  NodeContext(NodeContext& parent, Operands inputs, int outputs);
  ~NodeContext() override;
  NodeContext(const NodeContext&) = delete;
  NodeContext& operator=(const NodeContext&) = delete;

  /// Plans the op, or its gradient, folding it if it can and widening float16 if it must.
  void plan(const OpDef& def, const Op& op);
  const Operand& result(int index) const { return slot(input_count_ + index); }

  const Settings& settings() const override { return builder().settings(); }
  int input_count() const override { return input_count_; }
  int output_count() const override { return output_count_; }
  Operand view(int index) const override { return index < input_count_ ? slot(index) : Operand{}; }
  Operand input(int index) override;
  std::string input_name(int index) const override;
  bool wants_output(int index) const override;
  void set_output(int index, const Operand& value) override;

  Tensor value(int index) override;
  Tensor known(const Operand& operand) override { return builder().known(operand); }
  bool is_known(const Operand& operand) const override { return builder().is_known(operand); }
  Operand constant(const Tensor& tensor) override { return builder().constant(tensor); }

  Operand allocate(DType dtype, const Shape& shape) override {
    return builder().allocate(dtype, shape);
  }
  void step(Operands reads, Operands writes, StepFunction function) override {
    builder().step(reads, writes, std::move(function));
  }
  void add(Task task) override { builder().add(std::move(task)); }
  void copy(const Operand& from, const Operand& to) override { builder().copy(from, to); }
  void place(const Operand& from, const Operand& to) override { builder().place(from, to); }
  Operand mutable_copy(const Operand& from) override { return builder().mutable_copy(from); }
  Operand dense(const Operand& operand) override { return builder().dense(operand); }
  Operand cast(const Operand& operand, DType dtype) override {
    return builder().cast(operand, dtype);
  }
  Operand derive(std::string_view key, Operands sources, FunctionRef<Operand()> build) override {
    return builder().derive(key, sources, build);
  }

  std::vector<Operand> apply_all(std::string_view type, Operands inputs,
                                 const Attributes& attributes, int outputs) override;
  std::vector<Operand> inline_graph(const Subgraph& graph, Operands inputs) override;
  std::vector<Operand> call_graph(const Subgraph& graph, Operands inputs) override;
  std::optional<std::vector<Operand>> scan(const ScanCall& call) override;
  std::optional<std::vector<Operand>> scan_gradient(const ScanCall& call, const Operand& tape,
                                                    Operands gradients) override;
  std::shared_ptr<Runnable> runnable(const Subgraph& graph) override;
  void dynamic_step(Operands reads, DynamicStepFunction function) override;

 private:
  PlanBuilder& builder() const { return planner_->builder_; }
  Operand& slot(int index) const { return planner_->slots_[first_slot_ + index]; }
  void run_op(const Op& op);
  void run_op_widened(const Op& op);

  Planner* planner_;
  Planner::Frame* frame_;
  /// Null for an applied op, which has a parent instead.
  const Node* node_ = nullptr;
  NodeContext* parent_ = nullptr;
  std::size_t first_slot_;
  int input_count_;
  int output_count_;
  /// The inputs are float32 copies of the node's float16 values.
  bool widened_ = false;
};

}  // namespace recurra
