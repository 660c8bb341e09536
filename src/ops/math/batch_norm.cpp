#include "ops/math/batch_norm.h"

#include <algorithm>

#include "ops/arguments.h"
#include "ops/math/registry.h"
#include "ops/math/terms.h"

namespace recurra {

bool gathers_statistics(const Node& node) {
  if (node.type != "BatchNormalization" || !node.domain.empty()) return false;
  // Before opset 14, asking for statistics is what selects training.
  if (node.opset < 14) return forward_arity(node).outputs > 1;
  const auto mode = node.attributes.find("training_mode");
  const auto* flag = mode == node.attributes.end() ? nullptr : std::get_if<int64_t>(&mode->second);
  return flag != nullptr && *flag != 0;
}

}  // namespace recurra

namespace recurra::math {
namespace {

enum Input : std::uint8_t { kX, kScale, kBias, kMean, kVariance };

// The inputs, with the parameters shaped to broadcast against x.
class Inputs {
 public:
  Inputs(Formula& formula, bool spatial) : formula_(&formula) {
    const PlanContext& ctx = formula.context();
    const Operand x = ctx.view(kX);
    require_wide_float(x.dtype);
    if (x.rank() == 0) fail("X is a scalar. Give it a batch axis.");
    axes_ = 1U | (spatial ? axes_from(std::min(x.rank(), 2), x.rank()) : 0);
    shape_ = reduced_shape(x.shape, axes_);
    for (const Input index : {kScale, kBias, kMean, kVariance}) {
      const Operand values = ctx.view(index);
      if (values.elements() != shape_.elements() || !is_float(values.dtype)) {
        fail("X has ", shape_.elements(), " channels (shape ", x.shape, ") but ",
             ctx.input_name(index), " is ", values.dtype, " of shape ", values.shape,
             ". Give it one float per channel.");
      }
    }
  }

  /// The axes that statistics are taken over.
  AxisSet axes() const { return axes_; }
  Term parameter(Input index) const {
    return reshape(cast(formula_->input(index), formula_->context().view(kX).dtype), shape_);
  }
  /// Back in the type and shape of a parameter.
  Operand like(Input index, Term values) const {
    const Operand model = formula_->context().view(index);
    return formula_->result(reshape(cast(values, model.dtype), model.shape));
  }

 private:
  Formula* formula_;
  AxisSet axes_;
  Shape shape_;
};

class BatchNormalization final : public Op {
 public:
  explicit BatchNormalization(AttributeReader& attributes)
      : epsilon_(attributes.get<double>("epsilon", 1e-5F)),
        momentum_(attributes.get<double>("momentum", 0.9F)),
        spatial_(attributes.opset() >= 9 || attributes.flag("spatial", true)),
        training_(gathers_statistics(attributes.node())) {
    const int outputs = forward_arity(attributes.node()).outputs;
    if (attributes.opset() >= 14) attributes.flag("training_mode");
    if (attributes.opset() >= 14 && outputs > (training_ ? 3 : 1)) {
      fail("the node has ", outputs, " outputs. Give it one, or up to three with training_mode.");
    }
  }

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Inputs in(formula, spatial_);
    const Term x = formula.input(kX);
    const Statistics used = statistics(in, x);
    const Term factor = in.parameter(kScale) / sqrt(used.variance + epsilon_);
    ctx.set_output(0, formula.result((x - used.mean) * factor + in.parameter(kBias)));
    for (int index = 1; index < ctx.output_count(); ++index) {
      if (!ctx.wants_output(index)) continue;
      // The running mean and variance, then the batch's own.
      const Input input = index % 2 == 1 ? kMean : kVariance;
      const Term own = input == kMean ? used.mean : used.variance;
      ctx.set_output(index, in.like(input, index > 2 ? own
                                                     : in.parameter(input) * momentum_ +
                                                           own * (1 - momentum_)));
    }
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    for (int index = 1; index < gradients.output_count(); ++index) {
      if (gradients.of_output(index)) {
        fail("the statistics have no gradient. Keep them out of the loss.");
      }
    }
    Formula formula(ctx);
    const Inputs in(formula, spatial_);
    const Term x = formula.input(kX);
    const Term dy = formula.load(gradients.of_output(0));
    const Statistics used = statistics(in, x);
    const Term inverse = 1 / sqrt(used.variance + epsilon_);
    const Term dbias = sum(dy, in.axes());
    const Term dscale = sum(dy * (x - used.mean), in.axes()) * inverse;
    if (gradients.wants(kScale)) gradients.set(kScale, in.like(kScale, dscale));
    if (gradients.wants(kBias)) gradients.set(kBias, in.like(kBias, dbias));
    Term dx = dy;
    if (training_) {
      // The batch's mean and variance move with x.
      const auto count = static_cast<double>(reduced_count(x.shape(), in.axes()));
      dx = dy - dbias / count - (x - used.mean) * (dscale * inverse / count);
    }
    set_gradient(gradients, kX, dx * (in.parameter(kScale) * inverse));
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.output != 0) return kMixedAxis;
    if (query.input != kX) return query.axis + 1;
    return keep_if(!training_, query.axis);
  }

 private:
  struct Statistics {
    Term mean;
    Term variance;
  };

  Statistics statistics(const Inputs& in, Term x) const {
    if (!training_) return {in.parameter(kMean), in.parameter(kVariance)};
    const Term centre = mean(x, in.axes());
    return {centre, mean(square(x - centre), in.axes())};
  }

  double epsilon_;
  double momentum_;
  bool spatial_;
  bool training_;
};

}  // namespace

void add_batch_norm_ops(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "BatchNormalization",
                   .make = make<BatchNormalization>,
                   .kind = OpKind::kNormalization,
                   .roles = {kData, kParameter, kParameter, kStatistic},
                   .min_inputs = 5,
                   .max_inputs = 5,
                   .max_outputs = 5,
                   .gradients = 1U << kX | 1U << kScale | 1U << kBias});
}

}  // namespace recurra::math
