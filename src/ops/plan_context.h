#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/training_build.h"
#include "ir/graph.h"
#include "ops/step_context.h"

namespace recurra {

struct ScanCall;

/// What an op plans with. Shapes are concrete; the op checks them, states its outputs as views or
/// new buffers, and adds the steps that fill those. A plan is made for every new input shape, so
/// planning must be cheap: no work in proportion to the size of a tensor.
///
/// When every input is known while planning, steps run at once and the outputs are known too.
/// Steps whose results nothing reads are dropped.
class PlanContext : public StepContext {
 public:
  // The node.

  virtual int input_count() const = 0;
  virtual int output_count() const = 0;
  /// Input `index` as it is, perhaps strided; absent if omitted. Never write to an input.
  virtual Operand view(int index) const = 0;
  /// The same, made dense.
  virtual Operand input(int index) = 0;
  /// The input's name in the model, quoted, for messages.
  virtual std::string input_name(int index) const = 0;
  bool has_input(int index) const { return static_cast<bool>(view(index)); }
  /// Whether anything reads this output. One that is not wanted need not be set.
  virtual bool wants_output(int index) const = 0;
  virtual void set_output(int index, const Operand& value) = 0;
  /// Allocates an output and sets it.
  Operand output(int index, DType dtype, const Shape& shape);

  // Values.

  /// The elements of input `index`, for those that decide a shape or a branch. If they depend on
  /// data, the plan ends before this node, and goes on at run time with one plan per value seen:
  /// so ask before adding any step, and only where the shapes need it.
  virtual Tensor value(int index) = 0;
  std::vector<int64_t> ints(int index) { return to_ints(value(index)); }
  /// The elements if they are known already, otherwise an undefined tensor.
  virtual Tensor known(const Operand& operand) = 0;
  virtual Operand constant(const Tensor& tensor) = 0;
  Operand scalar(double number, DType dtype) { return constant(scalar_tensor(number, dtype)); }
  /// A broadcast view of one number.
  Operand full(double number, DType dtype, const Shape& shape);
  /// A new buffer of zeros.
  Operand zeros(DType dtype, const Shape& shape);

  // Other ops and graphs.

  /// Plans another op of the table (ONNX's newest form, or the engine's own) as a part of this one.
  virtual std::vector<Operand> apply_all(std::string_view type, Operands inputs,
                                         const Attributes& attributes, int outputs) = 0;
  Operand apply(std::string_view type, Operands inputs, const Attributes& attributes = {});

  /// Plans a subgraph in place, and gives its outputs. An op may do this once, before its steps.
  virtual std::vector<Operand> inline_graph(const Subgraph& graph, Operands inputs) = 0;
  /// As `inline_graph`, but the body is planned once per input types, and run by one step.
  virtual std::vector<Operand> call_graph(const Subgraph& graph, Operands inputs) = 0;
  /// Plans a counted loop, and gives its last states, its stacked outputs and, for its gradient, a
  /// tape. Gives nothing if data decides a shape or a branch in the body, or a state changes type.
  virtual std::optional<std::vector<Operand>> scan(const ScanCall& call) = 0;
  /// The gradients of that loop's inputs, from its tape and the gradients of its outputs.
  virtual std::optional<std::vector<Operand>> scan_gradient(const ScanCall& call,
                                                            const Operand& tape,
                                                            Operands gradients) = 0;
  /// For a step to keep, and run as often as it likes.
  virtual std::shared_ptr<Runnable> runnable(const Subgraph& graph) = 0;
  /// Adds a step that makes all the node's outputs, with shapes that depend on data. It must be
  /// the last thing that the op does; planning goes on at run time, per output types seen.
  virtual void dynamic_step(Operands reads, DynamicStepFunction function) = 0;
};

/// What an op plans its gradient with. The inputs of `ctx` are the forward node's.
class Gradients {
 public:
  Gradients(PlanContext& ctx, GradientOf forward) : ctx_(&ctx), forward_(forward) {}

  int input_count() const { return forward_.inputs; }
  int output_count() const { return forward_.outputs; }
  /// Forward input `index`, perhaps strided; absent if omitted. Only what a step reads is kept
  /// alive, so looking at a shape costs nothing.
  Operand input(int index) const { return view(0, forward_.inputs, index); }
  /// Forward output `index`, perhaps strided; absent if the node has none.
  Operand output(int index) const { return view(forward_.inputs, forward_.outputs, index); }
  /// The gradient of output `index`, perhaps strided; absent if zero. At least one is present.
  Operand of_output(int index) const {
    return view(forward_.inputs + forward_.outputs, forward_.outputs, index);
  }
  /// Whether the gradient of input `index` is needed. Never true of an integer input.
  bool wants(int index) const {
    require_training_build();
    return ctx_->wants_output(index) && is_float(input(index).dtype);
  }
  /// Sets the gradient of input `index`, summing over the axes that were broadcast. One that is
  /// left unset is zero.
  void set(int index, const Operand& gradient) const;

 private:
  Operand view(int first, int count, int index) const {
    require_training_build();
    return index < count ? ctx_->view(first + index) : Operand{};
  }

  PlanContext* ctx_;
  GradientOf forward_;
};

}  // namespace recurra
