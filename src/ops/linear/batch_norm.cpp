#include <algorithm>
#include <bit>

#include "ops/linear/rows.h"

namespace recurra {
namespace {

enum Input : std::uint8_t { kX, kScale, kBias, kMean, kVariance };

// x as [batch, channels, positions], and the parameters as [channels, 1].
class Channels {
 public:
  Channels(PlanContext& ctx, const Operand& x, bool spatial) : ctx_(&ctx) {
    dispatch_float(x.dtype, []<class T>() {});
    if (x.rank() == 0) fail("X is a scalar. Give it a batch axis.");
    const int64_t* rest = spatial ? x.shape.begin() + std::min(x.rank(), 2) : x.shape.end();
    shape_ = {x.shape[0], Shape(std::span(x.shape.begin() + 1, rest)).elements(),
              Shape(std::span(rest, x.shape.end())).elements()};
    dtype_ = x.dtype;
    for (const Input index : {kScale, kBias, kMean, kVariance}) {
      const Operand values = ctx.view(index);
      if (values.elements() != shape_[1] || !is_float(values.dtype)) {
        fail("X has ", shape_[1], " channels (shape ", x.shape, ") but ", ctx.input_name(index),
             " is ", values.dtype, " of shape ", values.shape, ". Give it one float per channel.");
      }
    }
  }

  Operand of(const Operand& tensor) const { return ctx_->reshape(tensor, shape_); }
  Operand parameter(Input index) const {
    return ctx_->reshape(ctx_->cast(ctx_->view(index), dtype_), {shape_[1], 1});
  }
  // Back in the type and shape of a parameter.
  Operand like(Input index, const Operand& values) const {
    const Operand model = ctx_->view(index);
    return ctx_->reshape(ctx_->cast(values, model.dtype), model.shape);
  }

  Operand add(const Operand& a, const Operand& b) const { return ctx_->apply("Add", {a, b}); }
  Operand sub(const Operand& a, const Operand& b) const { return ctx_->apply("Sub", {a, b}); }
  Operand mul(const Operand& a, const Operand& b) const { return ctx_->apply("Mul", {a, b}); }
  Operand mul(const Operand& a, double b) const { return mul(a, ctx_->scalar(b, dtype_)); }
  Operand sum(const Operand& x) const {
    return ctx_->apply("ReduceSum", {x, ctx_->constant(ints_tensor({0, 2}))}).indexed(0, 0);
  }
  Operand averaged(const Operand& sums) const {
    return mul(sums, 1 / (static_cast<double>(shape_[0]) * static_cast<double>(shape_[2])));
  }
  Operand inverse_deviation(const Operand& variance, double epsilon) const {
    return ctx_->apply("Reciprocal",
                       {ctx_->apply("Sqrt", {add(variance, ctx_->scalar(epsilon, dtype_))})});
  }

 private:
  PlanContext* ctx_;
  Shape shape_;
  DType dtype_;
};

class BatchNormalization final : public Op {
 public:
  explicit BatchNormalization(AttributeReader& attributes)
      : epsilon_(attributes.get<double>("epsilon", 1e-5F)),
        momentum_(attributes.get<double>("momentum", 0.9F)),
        spatial_(attributes.opset() >= 9 || attributes.flag("spatial", true)) {
    const Node& node = attributes.node();
    const auto outputs = node.gradient_of ? node.gradient_of->outputs : std::ssize(node.outputs);
    // Before opset 14, asking for statistics is what selects training.
    training_ = attributes.opset() < 14 ? outputs > 1 : attributes.flag("training_mode");
    if (attributes.opset() >= 14 && outputs > (training_ ? 3 : 1)) {
      fail("the node has ", outputs, " outputs. Give it one, or up to three with training_mode.");
    }
  }

  void plan(PlanContext& ctx) const override {
    const Channels c(ctx, ctx.view(kX), spatial_);
    const Operand x = c.of(ctx.view(kX));
    ctx.set_output(
        0, ctx.reshape(training_ ? train(ctx, c, x) : infer(ctx, c, x), ctx.view(kX).shape));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    for (int index = 1; index < gradients.output_count(); ++index) {
      if (gradients.of_output(index)) {
        fail("the statistics have no gradient. Keep them out of the loss.");
      }
    }
    const Channels c(ctx, gradients.input(kX), spatial_);
    const Operand dy = c.of(gradients.of_output(0));
    const Statistics statistics = statistics_of(c, c.of(gradients.input(kX)));
    const Operand inverse = c.inverse_deviation(statistics.variance, epsilon_);
    const Operand dbias = c.sum(dy);
    const Operand dscale = c.mul(c.sum(c.mul(dy, statistics.centred)), inverse);
    gradients.set(kScale, c.like(kScale, dscale));
    gradients.set(kBias, c.like(kBias, dbias));
    Operand dx = dy;
    if (training_) {
      // The batch's mean and variance move with x.
      const Operand along = c.mul(statistics.centred, c.mul(c.averaged(dscale), inverse));
      dx = c.sub(c.sub(dy, c.averaged(dbias)), along);
    }
    dx = c.mul(dx, c.mul(c.parameter(kScale), inverse));
    gradients.set(kX, ctx.reshape(dx, gradients.input(kX).shape));
  }

 private:
  struct Statistics {
    Operand mean;
    Operand centred;
    Operand variance;
  };

  Statistics statistics_of(const Channels& c, const Operand& x) const {
    const Operand mean = training_ ? c.averaged(c.sum(x)) : c.parameter(kMean);
    const Operand centred = c.sub(x, mean);
    return {mean, centred,
            training_ ? c.averaged(c.sum(c.mul(centred, centred))) : c.parameter(kVariance)};
  }

  Operand infer(PlanContext& ctx, const Channels& c, const Operand& x) const {
    const std::string key = message("batch norm ", x.dtype, " ", std::bit_cast<int64_t>(epsilon_));
    const Operand factor = ctx.derive(key, {ctx.view(kScale), ctx.view(kVariance)}, [&] {
      return c.mul(c.parameter(kScale), c.inverse_deviation(c.parameter(kVariance), epsilon_));
    });
    const Operand shift = ctx.derive(key, {factor, ctx.view(kBias), ctx.view(kMean)}, [&] {
      return c.sub(c.parameter(kBias), c.mul(c.parameter(kMean), factor));
    });
    return c.add(c.mul(x, factor), shift);
  }

  Operand train(PlanContext& ctx, const Channels& c, const Operand& x) const {
    const Statistics batch = statistics_of(c, x);
    for (int index = 1; index < ctx.output_count(); ++index) {
      if (!ctx.wants_output(index)) continue;
      // The running mean and variance, then the batch's own.
      const Input input = index % 2 == 1 ? kMean : kVariance;
      Operand value = input == kMean ? batch.mean : batch.variance;
      if (index < 3)
        value = c.add(c.mul(c.parameter(input), momentum_), c.mul(value, 1 - momentum_));
      ctx.set_output(index, c.like(input, value));
    }
    const Operand factor =
        c.mul(c.parameter(kScale), c.inverse_deviation(batch.variance, epsilon_));
    return c.add(c.mul(batch.centred, factor), c.parameter(kBias));
  }

  double epsilon_;
  double momentum_;
  bool spatial_;
  bool training_;
};

}  // namespace

void add_batch_norm_ops(OpRows& rows) {
  rows.push_back({"BatchNormalization", make<BatchNormalization>, 5, 5, 5,
                  1U << kX | 1U << kScale | 1U << kBias});
}

}  // namespace recurra
