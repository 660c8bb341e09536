// Scaled dot-product attention, as two products around a softmax.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/arguments.h"
#include "ops/attention/heads.h"
#include "ops/attention/registry.h"
#include "ops/product/product.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

constexpr double kMaskedScore = -std::numeric_limits<double>::infinity();

/// Either may be absent.
Operand sum_of(PlanContext& ctx, const Operand& a, const Operand& b) {
  return a && b ? ctx.apply("Add", {a, b}) : a ? a : b;
}

Operand multiplied(PlanContext& ctx, const Operand& x, double factor) {
  return ctx.apply("Mul", {x, ctx.scalar(factor, x.dtype)});
}

Operand bias_allowing(PlanContext& ctx, const Operand& allowed, DType dtype) {
  return ctx.apply("Where", {allowed, ctx.scalar(0, dtype), ctx.scalar(kMaskedScore, dtype)});
}

Operand reduce_keys(PlanContext& ctx, std::string_view op, const Operand& x) {
  return ctx.apply(op, {x, ctx.constant(ints_tensor({-1}))});
}

class Attention final : public Op {
  enum Input : std::uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };
  enum Output : std::uint8_t { kResult, kPresentKey, kPresentValue, kScores };
  /// The scores on their way, as qk_matmul_output_mode counts them.
  enum Stage : std::uint8_t { kProduct, kCapped, kBiased, kWeights };
  using Inputs = std::array<Operand, kKeyCounts + 1>;

 public:
  explicit Attention(AttributeReader& attributes)
      : query_heads_(attributes.get<int64_t>("q_num_heads", 0)),
        key_heads_(attributes.get<int64_t>("kv_num_heads", 0)),
        scale_(attributes.find<double>("scale")),
        cap_(attributes.get<double>("softcap", 0)),
        shown_(attributes.get<int64_t>("qk_matmul_output_mode", kProduct)) {
    if (shown_ < kProduct || shown_ > kWeights)
      fail("qk_matmul_output_mode is ", shown_, ". Make it 0, 1, 2 or 3.");
    if (const auto code = attributes.find<int64_t>("softmax_precision"))
      precision_ = dtype_from_onnx(*code);
    if (attributes.opset() >= 25) {
      behind_ = attributes.get("left_window_size", behind_);
      ahead_ = attributes.get("right_window_size", ahead_);
      if (std::min(behind_, ahead_) < -1)
        fail("a window's size is ", std::min(behind_, ahead_), ". Give -1 for none, or 0 or more.");
    }
    if (attributes.flag("is_causal")) ahead_ = 0;
  }

  void plan(PlanContext& ctx) const override {
    Inputs inputs;
    for (int index = 0; index < std::ssize(inputs); ++index) inputs[index] = ctx.view(index);
    const Pass pass = forward(ctx, inputs);
    const Operand mixed = plan_product(ctx, pass.by_group(ctx, pass.scores[kWeights]), pass.values);
    ctx.set_output(kResult, join_heads(ctx, pass.by_head(ctx, mixed), inputs[kQuery].rank()));
    ctx.set_output(kPresentKey, pass.keys);
    ctx.set_output(kPresentValue, pass.values);
    ctx.set_output(kScores, pass.scores[shown_]);
  }

  // The weights are worked out again, since they would take more memory than all else.
  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Inputs inputs;
    for (int index = 0; index < std::ssize(inputs); ++index) inputs[index] = gradients.input(index);
    const Pass pass = forward(ctx, inputs);
    const Operand& weights = pass.scores[kWeights];
    const auto with_shown = [&](const Operand& gradient, Stage stage) {
      return stage == shown_ ? sum_of(ctx, gradient, gradients.of_output(kScores)) : gradient;
    };

    Operand d_scores = ctx.full(0, weights.dtype, weights.shape);
    Operand d_values = gradients.of_output(kPresentValue);
    if (const Operand given = gradients.of_output(kResult)) {
      const Operand dy = pass.by_group(ctx, split_heads(ctx, given, query_heads_));
      d_scores = pass.by_head(ctx, plan_product(ctx, dy, pass.values.swapped(2, 3)));
      d_values = plan_product(ctx, pass.by_group(ctx, weights).swapped(2, 3), dy, d_values);
    }
    d_scores = with_shown(d_scores, kWeights);
    const Operand mean = reduce_keys(ctx, "ReduceSum", ctx.apply("Mul", {d_scores, weights}));
    d_scores = with_shown(ctx.apply("Mul", {weights, ctx.apply("Sub", {d_scores, mean})}), kBiased);
    if (gradients.wants(kMask) && weights.elements() != 0)
      gradients.set(kMask, d_scores.sliced(3, 0, inputs[kMask].shape.back()));
    d_scores = with_shown(d_scores, kCapped);
    if (cap_ > 0) {
      const Operand tanh = multiplied(ctx, pass.scores[kCapped], 1 / cap_);
      const Operand slope =
          ctx.apply("Sub", {ctx.scalar(1, tanh.dtype), ctx.apply("Mul", {tanh, tanh})});
      d_scores = ctx.apply("Mul", {d_scores, slope});
    }
    d_scores = pass.by_group(ctx, with_shown(d_scores, kProduct));

    const Operand d_queries = pass.by_head(ctx, plan_product(ctx, d_scores, pass.keys));
    gradients.set(kQuery,
                  join_heads(ctx, multiplied(ctx, d_queries, pass.scale), inputs[kQuery].rank()));
    const auto share = [&](const Operand& present, Input past, Input fresh) {
      if (!present) return;
      const int64_t old = inputs[past] ? inputs[past].shape[2] : 0;
      if (inputs[past]) gradients.set(past, present.sliced(2, 0, old));
      gradients.set(fresh, join_heads(ctx, present.sliced(2, old, present.shape[2] - old),
                                      inputs[fresh].rank()));
    };
    share(plan_product(ctx, d_scores.swapped(2, 3), pass.by_group(ctx, pass.queries),
                       gradients.of_output(kPresentKey)),
          kPastKey, kKey);
    share(d_values, kPastValue, kValue);
  }

  int follow_axis(const AxisQuery& query) const override {
    const int rank = query.from().rank();
    if (query.axis == 0 && (query.input != kMask || rank == 4)) return 0;
    // Each query stands alone, unless its position counts.
    const bool is_query = (query.input == kQuery || query.input == kMask) && query.axis == rank - 2;
    return keep_if(
        is_query && !has_window() && (query.output == kResult || query.output == kScores),
        query.to().rank() - 2);
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    const Shape& fresh = node.input(kKey).shape;
    const int64_t keys =
        fresh[fresh.rank() - 2] + (node.has_input(kPastKey) ? node.input(kPastKey).shape[2] : 0);
    const int64_t each =
        node.input(kQuery).shape.elements() + node.output(kResult).shape.elements();
    return std::vector<ProductWork>{{static_cast<double>(each) * static_cast<double>(keys)}};
  }

 private:
  /// All are [batch, heads, steps, any]. Keys and values have their past, and queries the scale.
  struct Pass {
    Operand queries;
    Operand keys;
    Operand values;
    double scale = 1;
    std::array<Operand, kWeights + 1> scores;

    /// The queries of all the heads that share keys, as one matrix.
    Operand by_group(PlanContext& ctx, const Operand& x) const {
      const int64_t groups = keys.shape[1];
      return ctx.reshape(x, {x.shape[0], groups, x.shape[1] / groups * x.shape[2], x.shape[3]});
    }
    Operand by_head(PlanContext& ctx, const Operand& x) const {
      return ctx.reshape(x, resized(queries.shape, 3, x.shape[3]));
    }
  };

  bool has_window() const { return behind_ >= 0 || ahead_ >= 0; }

  Pass gather_heads(PlanContext& ctx, const Inputs& inputs) const {
    if (static_cast<bool>(inputs[kPastKey]) != static_cast<bool>(inputs[kPastValue]) ||
        (inputs[kPastKey] && inputs[kKeyCounts])) {
      fail(
          "its cache is given in part, or in two ways. Give past_key with past_value, or else "
          "nonpad_kv_seqlen.");
    }
    const auto present = [&](Input past, Input fresh) {
      require_same_dtype(inputs[kQuery].dtype, inputs[fresh].dtype);
      const Operand x = split_heads(ctx, inputs[fresh], key_heads_);
      return inputs[past] ? ctx.apply("Concat", {inputs[past], x}, {{"axis", int64_t{2}}}) : x;
    };
    require_wide_float(inputs[kQuery].dtype);
    Pass pass{.queries = split_heads(ctx, inputs[kQuery], query_heads_),
              .keys = present(kPastKey, kKey),
              .values = present(kPastValue, kValue)};
    const Shape& q = pass.queries.shape;
    const Shape& k = pass.keys.shape;
    if (k[0] != q[0] || k[3] != q[3] || k[1] == 0 || q[1] % k[1] != 0 ||
        without_last(k, 1) != without_last(pass.values.shape, 1)) {
      fail("as [batch, heads, steps, size], the queries are ", q, ", the keys ", k,
           " and the values ", pass.values.shape,
           ". Give keys of the queries' batch and size, whose heads divide theirs, each with a "
           "value.");
    }
    pass.scale = scale_.value_or(1 / std::sqrt(static_cast<double>(std::max<int64_t>(q[3], 1))));
    pass.queries = multiplied(ctx, pass.queries, pass.scale);
    return pass;
  }

  Pass forward(PlanContext& ctx, const Inputs& inputs) const {
    Pass pass = gather_heads(ctx, inputs);
    Operand x = pass.by_head(
        ctx, plan_product(ctx, pass.by_group(ctx, pass.queries), pass.keys.swapped(2, 3)));
    pass.scores.fill(x);
    if (x.elements() == 0) return pass;
    if (cap_ > 0) x = multiplied(ctx, ctx.apply("Tanh", {multiplied(ctx, x, 1 / cap_)}), cap_);
    pass.scores[kCapped] = x;
    const Operand bias = plan_bias(ctx, inputs, x);
    pass.scores[kBiased] = x = sum_of(ctx, x, bias);
    x = ctx.cast(ctx.apply("Softmax", {ctx.cast(x, precision_.value_or(x.dtype))}), x.dtype);
    if (inputs[kMask] || inputs[kKeyCounts] || behind_ >= 0) {
      // A query that may see no key gives zeros.
      const Operand is_blind = ctx.apply(
          "Equal", {reduce_keys(ctx, "ReduceMax", bias), ctx.scalar(kMaskedScore, x.dtype)});
      x = ctx.apply("Where", {is_blind, ctx.scalar(0, x.dtype), x});
    }
    pass.scores[kWeights] = x;
    return pass;
  }

  /// What all the masks add to the scores, or absent.
  Operand plan_bias(PlanContext& ctx, const Inputs& inputs, const Operand& scores) const {
    const DType dtype = scores.dtype;
    const int64_t queries = scores.shape[2];
    const int64_t keys = scores.shape[3];
    Operand bias = inputs[kMask];
    if (bias) {
      if (bias.rank() == 0) fail("attn_mask is a scalar. Give it an axis for the keys.");
      bias = bias.dtype == DType::kBool ? bias_allowing(ctx, bias, dtype) : ctx.cast(bias, dtype);
      if (const int64_t unseen = keys - bias.shape.back(); unseen > 0) {
        const Operand rest =
            ctx.full(kMaskedScore, dtype, resized(bias.shape, bias.rank() - 1, unseen));
        bias = ctx.apply("Concat", {bias, rest}, {{"axis", int64_t{-1}}});
      }
      bias.broadcast_to(scores.shape);
    }
    // The position of the first query among the keys.
    Operand first = ctx.full(inputs[kPastKey] ? static_cast<double>(inputs[kPastKey].shape[2]) : 0,
                             DType::kInt64, {1, 1, 1, 1});
    if (inputs[kKeyCounts]) {
      const Operand counts = ctx.reshape(index_input(ctx, kKeyCounts), {scores.shape[0], 1, 1, 1});
      const Operand is_real = ctx.apply("Less", {count_from(ctx, 0, keys), counts});
      bias = sum_of(ctx, bias, bias_allowing(ctx, is_real, dtype));
      first = ctx.apply("Sub", {counts, ctx.constant(ints_tensor({queries}))});
    }
    if (!has_window()) return bias;
    // A window depends on the distance from query to key alone, so one row holds all its diagonals.
    const Operand distance =
        ctx.apply("Sub", {count_from(ctx, 1 - queries, queries + keys - 1), first});
    const auto bound = [&](int64_t size) { return size >= 0 ? size : INT64_MAX; };
    const Operand is_near = ctx.apply(
        "And",
        {ctx.apply("GreaterOrEqual", {distance, ctx.constant(ints_tensor({-bound(behind_)}))}),
         ctx.apply("LessOrEqual", {distance, ctx.constant(ints_tensor({bound(ahead_)}))})});
    Operand window = ctx.dense(bias_allowing(ctx, is_near, dtype)).sliced(3, queries - 1, keys);
    window.shape[2] = queries;
    window.strides[2] = -1;
    return sum_of(ctx, bias, window);
  }

  int64_t query_heads_;
  int64_t key_heads_;
  std::optional<double> scale_;
  double cap_;
  int64_t shown_;
  std::optional<DType> precision_;
  /// How far a query sees on either side of its own position, or -1 for any distance.
  int64_t behind_ = -1;
  int64_t ahead_ = -1;
};

}  // namespace

void add_attention_op(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "Attention",
                   .make = make<Attention>,
                   .kind = OpKind::kProduct,
                   .roles = {kFactor, kFactor, kFactor, kData, kData, kData, kIndices},
                   .min_inputs = 3,
                   .max_inputs = 7,
                   .max_outputs = 4,
                   .gradients = 0b111111});
}

}  // namespace recurra
