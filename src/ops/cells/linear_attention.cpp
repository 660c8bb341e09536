// ONNX's LinearAttention: a matrix of state for each head, with a decay and the delta rule.

#include <cmath>

#include "ops/arguments.h"
#include "ops/cells/attention_pass.h"
#include "ops/cells/registry.h"
#include "ops/stream_context.h"

namespace recurra {
namespace {

class LinearAttention final : public Op {
 public:
  explicit LinearAttention(AttributeReader& attributes)
      : query_heads_(attributes.require<int64_t>("q_num_heads")),
        key_heads_(attributes.require<int64_t>("kv_num_heads")),
        state_heads_(attributes.opset() >= 29 ? attributes.get<int64_t>("v_num_heads", 0) : 0),
        rule_(read_choice<Rule>(attributes, "update_rule",
                                {{"gated_delta", {true, true}},
                                 {"linear", {false, false}},
                                 {"gated", {true, false}},
                                 {"delta", {false, true}}})),
        scale_(attributes.get<double>("scale", 0)) {
    attributes.ignore("chunk_size");
    if (key_heads_ < 1 || query_heads_ < 1 || query_heads_ % key_heads_ != 0) {
      fail("q_num_heads is ", query_heads_, " and kv_num_heads is ", key_heads_,
           ". Make the first a positive multiple of the second.");
    }
    if (state_heads_ == 0) {
      state_heads_ = key_heads_;
    } else if (state_heads_ < 0 || query_heads_ != key_heads_ || state_heads_ % key_heads_ != 0) {
      fail("v_num_heads is ", state_heads_, ", q_num_heads ", query_heads_, " and kv_num_heads ",
           key_heads_, ". Make the last two equal, and the first a multiple of them.");
    }
  }

  void plan(PlanContext& ctx) const override {
    const AttentionOperands in = operands(ctx, ctx.input_count());
    const AttentionResults out = plan_attention(ctx, in, scale(in), ctx.wants_output(kAllStates));
    const Shape& y = out.output.shape;
    const DType dtype = ctx.view(kQueries).dtype;
    const DType state_dtype = ctx.has_input(kPast) ? ctx.view(kPast).dtype : dtype;
    ctx.set_output(kOutput,
                   ctx.cast(ctx.reshape(out.output, {y[0], y[1], y[2] * y[3] * y[4]}), dtype));
    if (ctx.wants_output(kPresent)) ctx.set_output(kPresent, ctx.cast(out.state, state_dtype));
    if (out.all_states) ctx.set_output(kAllStates, ctx.cast(out.all_states, state_dtype));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const AttentionOperands in = operands(ctx, gradients.input_count());
    const auto given = [&](int output) {
      return ctx.cast(gradients.of_output(output), in.query.dtype);
    };
    const AttentionOperands d = plan_attention_gradient(
        ctx, in, scale(in), {given(kOutput), given(kPresent), given(kAllStates)});
    const int64_t repeats = state_heads_ / key_heads_;
    const Operand all[] = {d.query, d.key, d.value, d.state, d.decay, d.beta};
    for (int input = 0; input < gradients.input_count(); ++input) {
      if (!gradients.wants(input)) continue;
      Operand gradient = all[input];
      const Operand own = gradients.input(input);
      if (input <= kKeys && repeats > 1) {
        const Shape split{own.shape[0], own.shape[1], key_heads_, repeats, in.key.shape[3]};
        gradient =
            ctx.apply("ReduceSum", {ctx.reshape(gradient, split), ctx.constant(ints_tensor({3}))});
      }
      gradients.set(input, ctx.cast(gradient, own.dtype));
    }
  }

  int follow_axis(const AxisQuery& query) const override { return keep_if(query.axis == 0, 0); }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, kQueries) != 1) return false;
    const Timing time = ctx.exact_frames(node, kQueries);
    Node others = node;
    for (const int input : {kQueries, kKeys, kValues, kLogDecay, kRates}) {
      if (ctx.time_axis(node, input) != 1) continue;
      ctx.exact_frames(node, input);
      others.inputs[input] = kNoValue;
    }
    ctx.require_fixed(others, 0);
    ctx.set_timing(node.output(kOutput), time);
    ctx.set_timing(node.output(kAllStates), time);
    Node streamed = node;
    ctx.carry_output(streamed, kPast, kPresent, "state");
    ctx.emit(std::move(streamed));
    return true;
  }

  void expose_state(Graph& graph, Node& node) const override {
    expose_outputs(graph, node, kPresent, std::max<std::size_t>(node.outputs.size(), kAllStates));
  }

  // For each element of a state: its update, its recall under the delta rule, and each query.
  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    const int64_t keys = node.input(kKeys).shape[2] / key_heads_;
    const int64_t passes = (rule_.delta ? 2 : 1) + query_heads_ / key_heads_;
    return std::vector<ProductWork>{
        {.multiply_adds = static_cast<double>(node.input(kValues).shape.elements()) *
                          static_cast<double>(keys * passes)}};
  }

 private:
  enum Input : std::uint8_t { kQueries, kKeys, kValues, kPast, kLogDecay, kRates };
  enum Output : std::uint8_t { kOutput, kPresent, kAllStates };
  struct Rule {
    bool gated;
    bool delta;
  };

  double scale(const AttentionOperands& in) const {
    return scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<double>(in.key.shape[3]));
  }

  static std::string name(const PlanContext& ctx, int input) {
    constexpr const char* kNames[] = {"query", "key", "value", "past_state", "decay", "beta"};
    return message(kNames[input], " (", ctx.input_name(input), ")");
  }

  void check_presence(int input, bool is_given) const {
    const bool is_decay = input == kLogDecay;
    if (is_given == (is_decay ? rule_.gated : rule_.delta)) return;
    fail("the input ", is_decay ? "decay" : "beta",
         is_given ? " is given, but" : " is missing, and", " this update_rule ",
         is_given ? "has no use for it" : "needs it",
         ". Give it exactly if the rule is gated_delta or ", is_decay ? "gated." : "delta.");
  }

  static int64_t head_size(const PlanContext& ctx, int input, int64_t heads) {
    const Shape shape = ctx.view(input).shape;
    if (shape[2] == 0 || shape[2] % heads != 0) {
      fail(name(ctx, input), " has shape ", shape,
           ". Make its last axis a positive multiple of its ", heads, " heads.");
    }
    return shape[2] / heads;
  }

  void check_inputs(const PlanContext& ctx, std::span<const Operand> in) const {
    check_presence(kLogDecay, static_cast<bool>(in[kLogDecay]));
    check_presence(kRates, static_cast<bool>(in[kRates]));
    for (int input = 0; input <= kRates; ++input) {
      if (!in[input]) continue;
      if (!is_float(in[input].dtype)) {
        fail(name(ctx, input), " is ", in[input].dtype, ". Cast it to float32.");
      }
      if (input == kPast) continue;
      require_same_dtype(ctx, kQueries, input);
      require_rank(ctx, input, 3, 3);
    }
    const int64_t batch = in[kQueries].shape[0];
    const int64_t steps = in[kQueries].shape[1];
    const int64_t keys = head_size(ctx, kQueries, query_heads_);
    const int64_t values = head_size(ctx, kValues, state_heads_);
    const auto expect = [&](int input, const Shape& shape, const Shape& other) {
      if (!in[input] || in[input].shape == shape || in[input].shape == other) return;
      fail(name(ctx, input), " has shape ", in[input].shape, ", but query has ", in[kQueries].shape,
           " and the state ", state_heads_, " heads of ", keys, " by ", values, ". Give it shape ",
           shape, shape == other ? "" : message(" or ", other), ".");
    };
    const auto expect_width = [&](int input, int64_t width, int64_t other) {
      expect(input, {batch, steps, width}, {batch, steps, other});
    };
    const Shape state{batch, state_heads_, keys, values};
    expect_width(kKeys, key_heads_ * keys, key_heads_ * keys);
    expect_width(kValues, state_heads_ * values, state_heads_ * values);
    expect(kPast, state, state);
    expect_width(kLogDecay, state_heads_, Shape{state_heads_, keys}.elements());
    expect_width(kRates, state_heads_, 1);
  }

  // Gives each head of state its own queries, key and beta, in the type that is computed in.
  AttentionOperands operands(PlanContext& ctx, int input_count) const {
    Operand in[kRates + 1];
    for (int input = 0; input < input_count; ++input) in[input] = ctx.view(input);
    check_inputs(ctx, in);
    const DType dtype = in[kQueries].dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
    const int64_t batch = in[kQueries].shape[0];
    const int64_t steps = in[kQueries].shape[1];
    const int64_t keys = in[kKeys].shape[2] / key_heads_;
    const int64_t values = in[kValues].shape[2] / state_heads_;
    // The input has `heads`, each of which stands for as many neighbours among the states.
    const auto per_state = [&](int input, int64_t heads) {
      if (!in[input]) return Operand{};
      const int64_t width = in[input].shape[2] / heads;
      const Operand split =
          ctx.reshape(ctx.cast(in[input], dtype), {batch, steps, heads, 1, width});
      const Operand all = split.broadcast_to({batch, steps, heads, state_heads_ / heads, width});
      return ctx.reshape(ctx.dense(all), {batch, steps, state_heads_, width});
    };
    return {.query = ctx.reshape(per_state(kQueries, key_heads_),
                                 {batch, steps, state_heads_, query_heads_ / key_heads_, keys}),
            .key = per_state(kKeys, key_heads_),
            .value = per_state(kValues, state_heads_),
            .state = in[kPast] ? ctx.dense(ctx.cast(in[kPast], dtype))
                               : ctx.zeros(dtype, {batch, state_heads_, keys, values}),
            .decay = per_state(kLogDecay, state_heads_),
            .beta = in[kRates] ? per_state(kRates, in[kRates].shape[2]) : Operand{}};
  }

  int64_t query_heads_;
  int64_t key_heads_;
  int64_t state_heads_;
  Rule rule_;
  double scale_;
};

}  // namespace

void add_linear_attention(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "LinearAttention",
                   .make = make<LinearAttention>,
                   .kind = OpKind::kRecurrence,
                   .roles = {kData, kData, kData, kFirstState, kData, kData},
                   .min_inputs = 3,
                   .max_inputs = 6,
                   .max_outputs = 3,
                   .gradients = kAllInputs,
                   // A float32 state stays so beside float16 tokens.
                   .keeps_half = true});
}

}  // namespace recurra
