#include "ops/arguments.h"
#include "ops/conv/convolution.h"
#include "ops/conv/fused_conv.h"
#include "ops/conv/registry.h"
#include "ops/shapes.h"
#include "ops/window/window_stream.h"

namespace recurra {
namespace {

// Conv, or ConvTranspose.
template <bool kTransposed>
class Conv : public Op {
 public:
  explicit Conv(AttributeReader& attributes)
      : window_(attributes), groups_(attributes.get<int64_t>("group", 1)) {
    if (groups_ < 1) fail("the attribute group is ", groups_, ". Make it at least 1.");
    if (kTransposed) {
      output_padding_ = read_sizes(attributes, "output_padding", 0);
      output_sizes_ = read_sizes(attributes, "output_shape", 0);
    }
  }

  void plan(PlanContext& ctx) const override {
    Convolution conv = describe(ctx.view(0), ctx.view(1), ctx.view(2));
    ctx.set_output(0, run(ctx, conv));
  }

  // Each of the two ops is the other's gradient with respect to x.
  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Operand dy = gradients.of_output(0);
    const Convolution forward = describe(gradients.input(0), gradients.input(1), {});
    Convolution backward = forward;
    backward.x = dy;
    if (gradients.wants(1)) {
      gradients.set(1, kTransposed ? plan_weight_gradient(ctx, backward, forward.x)
                                   : plan_weight_gradient(ctx, forward, dy));
    }
    if (gradients.wants(0)) {
      gradients.set(0, kTransposed ? plan_convolution(ctx, backward)
                                   : plan_transposed_convolution(ctx, backward));
    }
    if (gradients.wants(2)) {
      std::vector<int64_t> axes{0};
      for (int axis = 2; axis < dy.rank(); ++axis) axes.push_back(axis);
      gradients.set(2, ctx.apply("ReduceSum", {dy, ctx.constant(ints_tensor(axes))}));
    }
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0 && query.axis == 0, 0);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, 0) < 2) return false;
    const Window window = slide(ctx.type(node.inputs[0]).shape, ctx.type(node.inputs[1]).shape);
    if (!kTransposed) {
      stream_window(ctx, node, window_, window, Padding::kZeros);
    } else if ((window_.keeps_size() && !ctx.delays()) || !output_sizes_.empty()) {
      ctx.refuse(node, "its pads in time are not explicit");
    } else {
      stream_transposed_window(ctx, node, window);
    }
    return true;
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const final {
    const Shape& w = node.input(1).shape;
    return one_product(node, (kTransposed ? node.input(0) : node.output(0)).shape,
                       static_cast<double>(sub_shape(w, 1, w.rank()).elements()));
  }

 protected:
  static Operand run(PlanContext& ctx, Convolution& conv) {
    return kTransposed ? plan_transposed_convolution(ctx, conv) : plan_convolution(ctx, conv);
  }

  Convolution describe(const Operand& x, const Operand& w, const Operand& bias) const {
    require_spatial(x.shape);
    require_same_dtype(x.dtype, w.dtype);
    require_same_dtype(x.dtype, bias.dtype);
    require_wide_float(x.dtype);
    if (w.rank() != x.rank() || w.shape[0] % groups_ != 0) {
      fail("W has shape ", w.shape, ", X ", x.shape, " and group is ", groups_,
           ". Give W and X one rank, and W a first axis that group divides.");
    }
    const int64_t all_groups = Shape{w.shape[1], groups_}.elements();
    const int64_t inputs = kTransposed ? w.shape[0] : all_groups;
    const int64_t outputs = kTransposed ? all_groups : w.shape[0];
    if (x.shape[1] != inputs) {
      fail("X has ", x.shape[1], " channels (shape ", x.shape, ") but W expects ", inputs,
           " (shape ", w.shape, ", group ", groups_, "). Feed ", inputs, " channels, on axis 1.");
    }
    if (bias && bias.shape != Shape{outputs}) {
      fail("B has shape ", bias.shape, ". Give it one value for each of the ", outputs,
           " output channels.");
    }
    return {.x = x, .w = w, .groups = groups_, .window = slide(x.shape, w.shape), .bias = bias};
  }

 private:
  Window slide(const Shape& x, const Shape& w) const {
    const std::span<const int64_t> kernel(w.begin() + 2, w.end());
    return kTransposed ? window_.slide_back(x, kernel, output_padding_, output_sizes_)
                       : window_.slide(x, kernel);
  }

  WindowAttributes window_;
  int64_t groups_;
  std::vector<int64_t> output_padding_;
  std::vector<int64_t> output_sizes_;
};

// Whether the gate has one value for each batch item and channel of x.
bool scales_channels(const Operand& gate, const Operand& x) {
  return gate.rank() == x.rank() && x.rank() > 2 && gate.dtype == x.dtype &&
         gate.shape[0] == x.shape[0] && gate.shape[1] == x.shape[1] &&
         gate.elements() == Shape{x.shape[0], x.shape[1]}.elements();
}

// See ops/conv/fused_conv.h.
template <bool kTransposed>
class FusedConv final : public Conv<kTransposed> {
 public:
  explicit FusedConv(AttributeReader& attributes) : Conv<kTransposed>(attributes) {
    const auto kind = attributes.get<int64_t>("activation", ConvActivation::kNone);
    if (kind < 0 || kind > ConvActivation::kHardSwish) {
      fail("the attribute activation is ", kind, ". Give a kind from 0 to ",
           int{ConvActivation::kHardSwish}, ".");
    }
    activation_ = {static_cast<ConvActivation::Kind>(kind),
                   static_cast<float>(attributes.get<double>("a", 0)),
                   static_cast<float>(attributes.get<double>("b", 0))};
  }

  void plan(PlanContext& ctx) const override {
    Operand x = ctx.view(kConvInput);
    const Operand w = ctx.view(kConvWeights);
    Operand gate = ctx.view(kConvGate);
    if (gate && (kTransposed || !scales_channels(gate, x))) {
      x = ctx.apply("Mul", {x, gate});
      gate = {};
    }
    Convolution conv = this->describe(x, w, ctx.view(kConvBias));
    conv.gate = gate;
    const Operand residual = ctx.view(kConvResidual);
    const Operand slopes = ctx.view(kConvSlopes);
    require_same_dtype(x.dtype, slopes.dtype);
    require_same_dtype(x.dtype, residual.dtype);
    const int64_t outputs = kTransposed ? w.shape[1] * conv.groups : w.shape[0];
    if (activation_.kind == ConvActivation::kLeaky ? !slopes || slopes.shape != Shape{outputs}
                                                   : static_cast<bool>(slopes)) {
      fail("the slopes do not fit the activation. Give a leaky one a slope for each of the ",
           outputs, " output channels, and any other none.");
    }
    if (!residual || (!kTransposed && residual.shape == conv.result_shape())) {
      conv.residual = residual;
      conv.slopes = slopes;
      conv.activation = activation_;
      ctx.set_output(0, this->run(ctx, conv));
      return;
    }
    const Operand sum = ctx.apply("Add", {this->run(ctx, conv), residual});
    ctx.set_output(0, plan_activation(ctx, sum, activation_, slopes, x.rank() - 2));
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.input == kConvResidual || query.input == kConvGate) {
      return keep_if(query.broadcast() == 0, 0);
    }
    return Conv<kTransposed>::follow_axis(query);
  }
  // Streams are made before the fusions.
  bool stream(StreamContext& /*ctx*/, const Node& /*node*/) const override { return false; }

 private:
  ConvActivation activation_;
};

}  // namespace

void add_conv_ops(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "Conv",
                   .make = make<Conv<false>>,
                   .kind = OpKind::kProduct,
                   .roles = {kFactor, kFactor, kParameter},
                   .min_inputs = 2,
                   .max_inputs = 3,
                   .gradients = kAllInputs});
  table.push_back({.type = "ConvTranspose",
                   .make = make<Conv<true>>,
                   .kind = OpKind::kProduct,
                   .roles = {kFactor, kFactor, kParameter},
                   .min_inputs = 2,
                   .max_inputs = 3,
                   .gradients = kAllInputs});
  OpDef fused{.type = "FusedConv",
              .make = make<FusedConv<false>>,
              .kind = OpKind::kProduct,
              .roles = {kFactor, kFactor, kParameter, kParameter, kShift, kGain},
              .min_inputs = 2,
              .max_inputs = kConvInputCount,
              .internal = true};
  table.push_back(fused);
  fused.type = "FusedConvTranspose";
  fused.make = make<FusedConv<true>>;
  table.push_back(fused);
}

}  // namespace recurra
