#include "ops/control/loop.h"

#include <algorithm>
#include <cstring>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/control/loop_gradient.h"
#include "ops/control/registry.h"
#include "ops/stream_context.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

/// The step: runs each row's loop, and gathers the results in the node's outputs.
class LoopStep {
 public:
  LoopStep(PlanContext& ctx, const LoopForm& form)
      : loop_(ctx, form, false),
        max_tensor_bytes_(ctx.settings().limits.max_tensor_bytes),
        started_(ctx.output_count()) {}

  const std::vector<Operand>& reads() const { return loop_.reads(); }

  void run(const StepArgs& args, std::span<ReusedTensor> outputs) {
    const LoopForm& form = loop_.form();
    const int count = std::min<int>(outputs.size(), form.carried + form.stacked.size());
    std::fill(started_.begin(), started_.end(), false);
    for (int64_t row = 0; row < loop_.rows(); ++row) {
      const int64_t trips = loop_.run(args, row);
      for (int output = 0; output < count; ++output) {
        if (output < form.carried) {
          store(outputs, output, row, loop_.carried(output), 1);
        } else if (trips > 0) {
          store(outputs, output, row, loop_.stacked(output - form.carried).at(0), trips);
        }
      }
    }
    for (int output = 0; output < count; ++output) {
      if (started_[output]) continue;
      start(outputs, output,
            output < form.carried ? loop_.value_type(output)
                                  : loop_.unseen_type(args, output - form.carried),
            0);
    }
  }

 private:
  /// Sizes an output, unless an earlier row has. Gives a view of it as [rows, trips, slice...].
  Operand start(std::span<ReusedTensor> outputs, int output, const TensorType& slice,
                int64_t trips) {
    const LoopForm& form = loop_.form();
    const bool stacked = output >= form.carried;
    const LoopForm::TimeAxis time =
        stacked ? form.stacked[output - form.carried] : LoopForm::TimeAxis{};
    const int axis = normalize_axis(time.axis, slice.shape.rank() + 1);
    TensorType type = slice;
    if (stacked) type.shape.insert(axis, form.batched ? loop_.steps() : trips);
    if (form.batched) type.shape.insert(0, loop_.rows());
    const Tensor& tensor = outputs[output].view();
    if (!started_[output]) {
      require_within_limit(type, max_tensor_bytes_);
      void* data = outputs[output].reset(type);
      if (form.batched && stacked) std::memset(data, 0, tensor.bytes());
      started_[output] = true;
    } else if (type != TensorType{tensor.dtype(), tensor.shape()}) {
      fail("output ", output,
           " differs in shape or element type from row to row. Make them equal.");
    }
    Operand view{.dtype = type.dtype, .shape = type.shape, .strides = dense_strides(type.shape)};
    if (!form.batched) view = view.unsqueezed(0);
    view = stacked ? move_axis(view, 1 + axis, 1) : view.unsqueezed(1);
    return time.reversed ? view.sliced(1, trips - 1, trips, -1) : view.sliced(1, 0, trips);
  }

  /// `first` is the first of `trips` slices that lie end to end.
  void store(std::span<ReusedTensor> outputs, int output, int64_t row, const Tensor& first,
             int64_t trips) {
    const Operand to =
        start(outputs, output, {first.dtype(), first.shape()}, trips).indexed(0, row);
    if (to.elements() == 0) return;
    const int64_t bytes = size_of(to.dtype);
    const StridedCopy copy(to.shape, dense_strides(to.shape), to.strides, bytes);
    copy(first.raw(), static_cast<std::byte*>(outputs[output].view().raw()) + to.offset * bytes);
  }

  Iteration loop_;
  int64_t max_tensor_bytes_;
  std::vector<bool> started_;
};

LoopForm read_loop(AttributeReader& attributes) {
  LoopForm form{.body = Body(attributes, "body"), .counted = true};
  fit_body(form, attributes.node(), 0);
  return form;
}

class Loop final : public Op {
 public:
  explicit Loop(AttributeReader& attributes) : form_(read_loop(attributes)) {
    if (form_.body.gradient) separate_lookups(form_);
  }

  void plan(PlanContext& ctx) const override { plan_interpreted_loop(ctx, form_); }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    plan_loop_gradient(ctx, gradients, form_);
  }

  int follow_axis(const AxisQuery& /*query*/) const override { return kUntracedAxis; }

  // Any other Loop has become a Scan.
  bool stream(StreamContext& ctx, const Node& node) const override {
    ctx.refuse(node,
               "the number of its trips is not known before it starts, or a value that it reads "
               "grows with each of them");
  }

 private:
  LoopForm form_;
};

}  // namespace

void fit_body(LoopForm& form, const Node& node, int64_t scanned) {
  const GradientOf arity = forward_arity(node);
  const int own = arity.inputs - form.first_node_value() - form.body.captures;
  const int results = form.body.outputs() - form.first_result();
  if (scanned > own || form.values() != own + form.body.captures || results < own - scanned ||
      results < arity.outputs) {
    fail("a body with ", form.body.inputs() - form.body.captures, " inputs and ",
         form.body.outputs(), " outputs does not fit a node with ",
         arity.inputs - form.body.captures, " inputs (", scanned, " of them scanned) and ",
         arity.outputs, " outputs. Export the model again.");
  }
  form.carried = own - static_cast<int>(scanned);
  form.scanned.resize(scanned);
  form.stacked.resize(results - form.carried);
}

void plan_interpreted_loop(PlanContext& ctx, const LoopForm& form) {
  const auto step = std::make_shared<LoopStep>(ctx, form);
  ctx.dynamic_step(step->reads(), [step](const StepArgs& args, std::span<ReusedTensor> outputs) {
    step->run(args, outputs);
  });
}

void add_loop_ops(OpTable& table) {
  table.push_back(moving_op<Loop>("Loop", OpKind::kControl, {InputRole::kData}, 0, kAnyCount,
                                  kAllInputs, kAnyCount));
}

}  // namespace recurra
