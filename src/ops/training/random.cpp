// ONNX's random ops, as functions of Noise. A draw depends on the node's seed and on
// CallState::random_key, and on nothing else.

#include "ops/training/random.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "ops/arguments.h"
#include "ops/table.h"
#include "ops/training/dropout.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

/// What the ops share: the attributes `seed` and `dtype`.
class RandomSource : public Op {
 public:
  explicit RandomSource(AttributeReader& attributes) {
    if (const auto seed = attributes.find<double>("seed")) {
      seed_ = std::bit_cast<std::uint64_t>(*seed);
    } else {
      seed_ = mix_key(0, attributes.node().output(0));
      for (const char c : attributes.node().name) seed_ = mix_key(seed_, std::uint8_t(c));
    }
    if (const auto code = attributes.find<int64_t>("dtype")) dtype_ = dtype_from_onnx(*code);
  }

  int follow_axis(const AxisQuery& query) const override { return query.axis; }

 protected:
  DType dtype_or(DType fallback) const { return dtype_.value_or(fallback); }

  /// float64 for float64, and otherwise float32.
  Operand draw(PlanContext& ctx, DType dtype, const Shape& shape, bool normal) const {
    const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    return ctx.apply("Noise", {ctx.full(0, wide, shape)},
                     {{"normal", int64_t{normal}}, {"seed", static_cast<int64_t>(seed_)}});
  }

 private:
  std::uint64_t seed_;
  std::optional<DType> dtype_;
};

/// RandomNormal and RandomUniform, and their forms that take the shape of an input.
template <bool kNormal>
class RandomFloats final : public RandomSource {
 public:
  explicit RandomFloats(AttributeReader& attributes)
      : RandomSource(attributes),
        offset_(attributes.get(kNormal ? "mean" : "low", 0.0)),
        scale_(kNormal ? attributes.get("scale", 1.0) : attributes.get("high", 1.0) - offset_) {
    if (!attributes.node().inputs.empty()) return;
    for (const int64_t size : attributes.require<std::vector<int64_t>>("shape")) {
      if (size < 0) fail("the shape holds ", size, ". Give sizes of at least 0.");
      shape_.push_back(size);
    }
  }

  void plan(PlanContext& ctx) const override {
    const Operand like = ctx.view(0);
    const DType dtype = dtype_or(like ? like.dtype : DType::kFloat32);
    if (!is_float(dtype)) fail("the result would be ", dtype, ". Make dtype a float type.");
    const Operand noise = draw(ctx, dtype, like ? like.shape : shape_, kNormal);
    const Operand scaled = ctx.apply("Mul", {noise, ctx.scalar(scale_, noise.dtype)});
    ctx.set_output(0,
                   ctx.cast(ctx.apply("Add", {scaled, ctx.scalar(offset_, noise.dtype)}), dtype));
  }

 private:
  double offset_;
  double scale_;
  Shape shape_;
};

struct Bernoulli final : RandomSource {
  using RandomSource::RandomSource;

  void plan(PlanContext& ctx) const override {
    const Operand p = ctx.view(0);
    if (!is_float(p.dtype)) fail(ctx.input_name(0), " is ", p.dtype, ". Cast it to a float.");
    const Operand noise = draw(ctx, p.dtype, p.shape, false);
    const Operand hits = ctx.apply("Less", {noise, ctx.cast(p, noise.dtype)});
    ctx.set_output(0, ctx.cast(hits, dtype_or(p.dtype)));
  }
};

class Multinomial final : public RandomSource {
 public:
  explicit Multinomial(AttributeReader& attributes)
      : RandomSource(attributes), samples_(attributes.get<int64_t>("sample_size", 1)) {
    if (samples_ < 1) fail("sample_size is ", samples_, ". Make it at least 1.");
  }

  // The largest of the logits, each plus a draw from Gumbel's distribution.
  void plan(PlanContext& ctx) const override {
    require_rank(ctx, 0, 2, 2);
    const Operand x = ctx.view(0);
    if (!is_float(x.dtype)) fail(ctx.input_name(0), " is ", x.dtype, ". Cast it to a float.");
    const Operand noise = draw(ctx, DType::kFloat64, {x.shape[0], samples_, x.shape[1]}, false);
    const Operand loss = ctx.apply("Log", {ctx.apply("Neg", {ctx.apply("Log", {noise})})});
    const Operand scores = ctx.apply("Sub", {ctx.cast(x, noise.dtype).unsqueezed(1), loss});
    const Operand best =
        ctx.apply("ArgMax", {scores}, {{"axis", int64_t{2}}, {"keepdims", int64_t{0}}});
    ctx.set_output(0, ctx.cast(best, dtype_or(DType::kInt32)));
  }

  int follow_axis(const AxisQuery& query) const override { return keep_if(query.axis == 0, 0); }

 private:
  int64_t samples_;
};

template <class T>
OpDef random_row(std::string_view type, int inputs, InputRole role = InputRole::kTypeOnly) {
  return {.type = type,
          .make = make<T>,
          .kind = OpKind::kOther,
          .roles = inputs == 0 ? InputRoles{} : InputRoles{role},
          .min_inputs = inputs,
          .max_inputs = inputs,
          .keeps_half = true,
          .random = true};
}

}  // namespace

bool has_random_source(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const OpDef* def = find_op(node);
    if (def != nullptr && def->random && !node.is("Dropout")) return true;
    return std::ranges::any_of(node.attributes, [](const auto& entry) {
      const auto* body = std::get_if<Subgraph>(&entry.second);
      return body != nullptr && has_random_source(**body);
    });
  });
}

void add_random_ops(OpTable& table) {
  table.push_back(random_row<RandomFloats<true>>("RandomNormal", 0));
  table.push_back(random_row<RandomFloats<true>>("RandomNormalLike", 1));
  table.push_back(random_row<RandomFloats<false>>("RandomUniform", 0));
  table.push_back(random_row<RandomFloats<false>>("RandomUniformLike", 1));
  table.push_back(random_row<Bernoulli>("Bernoulli", 1, InputRole::kData));
  table.push_back(random_row<Multinomial>("Multinomial", 1, InputRole::kData));
}

}  // namespace recurra
