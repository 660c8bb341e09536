// ONNX's CausalConvWithState: a depthwise convolution whose padding is the frames that went before.

#include "ops/arguments.h"
#include "ops/conv/convolution.h"
#include "ops/conv/registry.h"
#include "ops/math/terms.h"
#include "ops/stream_context.h"

namespace recurra {
namespace {

class CausalConvWithState final : public Op {
 public:
  explicit CausalConvWithState(AttributeReader& attributes)
      : has_silu_(read_choice<bool>(attributes, "activation",
                                    {{"none", false}, {"silu", true}, {"swish", true}})),
        dilation_(attributes.opset() >= 29 ? attributes.get<int64_t>("dilation", 1) : 1) {
    if (dilation_ < 1) fail("the attribute dilation is ", dilation_, ". Make it at least 1.");
  }

  void plan(PlanContext& ctx) const override {
    Convolution conv = describe(ctx, ctx.input_count());
    const WindowAxis along = conv.window[0];
    if (ctx.wants_output(kPresent)) {
      ctx.set_output(kPresent, conv.x.sliced(2, along.output, along.input - along.output));
    }
    math::Formula formula(ctx);
    const math::Term sum = formula.load(plan_convolution(ctx, conv));
    ctx.set_output(kOutput, formula.result(has_silu_ ? sum * sigmoid(sum) : sum));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Convolution forward = describe(ctx, gradients.input_count());
    const WindowAxis along = forward.window[0];
    const int64_t history = along.input - along.output;
    const DType dtype = forward.x.dtype;
    Operand d_sum = gradients.of_output(kOutput);
    if (!d_sum) {
      d_sum = ctx.full(0, dtype, forward.result_shape());
    } else if (has_silu_) {
      Convolution again = forward;
      math::Formula formula(ctx);
      const math::Term sum = formula.load(plan_convolution(ctx, again));
      const math::Term gate = sigmoid(sum);
      d_sum = formula.result(formula.load(d_sum) * gate * (1 + sum * (1 - gate)));
    }
    Convolution backward = forward;
    backward.bias = {};
    if (gradients.wants(kWeights)) {
      gradients.set(kWeights, plan_weight_gradient(ctx, backward, d_sum));
    }
    if (gradients.wants(kBias)) {
      gradients.set(kBias, ctx.apply("ReduceSum", {d_sum, ctx.constant(ints_tensor({0, 2}))}));
    }
    if (!gradients.wants(kInput) && !gradients.wants(kPast)) return;
    backward.x = d_sum;
    Operand d_frames = plan_transposed_convolution(ctx, backward);
    if (const Operand d_present = gradients.of_output(kPresent)) {
      const Operand zeros = ctx.full(0, dtype, forward.result_shape());
      d_frames = ctx.apply("Add", {d_frames, join(ctx, zeros, d_present)});
    }
    gradients.set(kInput, d_frames.sliced(2, history, along.output));
    gradients.set(kPast, d_frames.sliced(2, 0, history));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if((query.input == kInput || query.input == kPast) && query.axis == 0, 0);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, kInput) != 2) return false;
    ctx.require_fixed(node, kWeights);
    ctx.set_timing(node.outputs[kOutput], ctx.exact_frames(node, kInput));
    const ValueId present = node.outputs[kPresent];
    ctx.set_timing(present, {.kind = Timing::Kind::kLatest});
    const int64_t frames = ctx.type(present).shape[2];
    Node streamed = node;
    if (frames > 0 && !ctx.timing(node.input(kPast)).from_state) {
      const Carried history = ctx.carry({.name = ctx.state_name(node, "history"),
                                         .like = node.inputs[kInput],
                                         .axis = 2,
                                         .frames = frames},
                                        node.input(kPast));
      ctx.set_next(history, present);
      streamed.inputs.resize(kPast + 1, kNoValue);
      streamed.inputs[kPast] = history.value;
    }
    ctx.emit(std::move(streamed));
    return true;
  }

  void expose_state(Graph& graph, Node& node) const override {
    expose_outputs(graph, node, kPresent, kPresent + 1);
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    return one_product(node, node.input(kInput).shape,
                       static_cast<double>(node.input(kWeights).shape[2]));
  }

 private:
  enum Input : std::uint8_t { kInput, kWeights, kBias, kPast };
  enum Output : std::uint8_t { kOutput, kPresent };

  // Along time, and with the channels last in memory, as the layers around this op have them.
  static Operand join(PlanContext& ctx, const Operand& first, const Operand& second) {
    return ctx.apply("Concat", {first.swapped(1, 2), second.swapped(1, 2)}, {{"axis", int64_t{1}}})
        .swapped(1, 2);
  }

  // A convolution without padding, over the past frames and the new ones.
  Convolution describe(PlanContext& ctx, int input_count) const {
    const auto optional = [&](int input) {
      return input < input_count ? ctx.view(input) : Operand{};
    };
    const Operand x = ctx.view(kInput);
    const Operand w = ctx.view(kWeights);
    require_wide_float(x.dtype);
    require_rank(ctx, kInput, 3, 3);
    if (w.rank() != 3 || w.shape[0] != x.shape[1] || w.shape[1] != 1 || w.elements() == 0) {
      fail("weight has shape ", w.shape, " and input ", x.shape,
           ". Give weight the shape [channels, 1, taps], and input its channels on axis 1.");
    }
    const int64_t history = Shape{w.shape[2] - 1, dilation_}.elements();
    const Shape past_shape{x.shape[0], x.shape[1], history};
    const auto expect = [&](int input, std::string_view name, const Shape& shape) {
      const Operand given = optional(input);
      require_same_dtype(x.dtype, given.dtype);
      if (!given || given.shape == shape) return;
      fail(name, " has shape ", given.shape, ", input ", x.shape, " and weight ", w.shape,
           ". Give it shape ", shape, ".");
    };
    require_same_dtype(ctx, kInput, kWeights);
    expect(kBias, "bias", {x.shape[1]});
    expect(kPast, "past_state", past_shape);
    const Operand past = optional(kPast) ? optional(kPast) : ctx.full(0, x.dtype, past_shape);
    const Operand frames = join(ctx, past, x);
    const WindowAxis along{.input = frames.shape[2],
                           .output = x.shape[2],
                           .kernel = w.shape[2],
                           .dilation = history > 0 ? dilation_ : 1};
    return {.x = frames, .w = w, .groups = x.shape[1], .window = {along}, .bias = optional(kBias)};
  }

  bool has_silu_;
  int64_t dilation_;
};

}  // namespace

void add_causal_conv(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "CausalConvWithState",
                   .make = make<CausalConvWithState>,
                   .kind = OpKind::kProduct,
                   .roles = {kFactor, kFactor, kParameter, kFirstState},
                   .min_inputs = 2,
                   .max_inputs = 4,
                   .max_outputs = 2,
                   .gradients = kAllInputs});
}

}  // namespace recurra
