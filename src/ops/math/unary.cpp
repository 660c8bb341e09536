// Functions and activations of one tensor. At a kink, a gradient is the one that PyTorch gives.

#include <numbers>

#include "ops/arguments.h"
#include "ops/math/elementwise.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

using enum Primitive;
using enum Types;

/// What a rule is written in: the input, the attributes, and for a gradient the output and its
/// gradient. A gradient that reads y rather than x lets x be freed after the forward pass.
struct UnaryValues {
  Term x;
  double a = 0;
  double b = 0;
  Term y = {};
  Term g = {};
};
using V = const UnaryValues&;

struct FloatAttribute {
  std::string_view name;
  double fallback = 0;
};

struct UnaryRule {
  std::string_view type;
  Types types;
  Term (*output)(V);
  Term (*gradient)(V) = nullptr;
  FloatAttribute a = {};
  FloatAttribute b = {};
};

template <Primitive kPrimitive>
Term plain(V v) {
  return apply(kPrimitive, v.x);
}

Term zero(V /*v*/) { return {}; }

Term relu(Term x) { return clip(x, 0, kInfinity); }
Term softplus(Term x) { return apply(kSoftplus, x); }
Term elu(Term x, double alpha) { return select(x > 0, x, apply(kExpm1, x) * alpha); }
Term elu_gradient(Term x, double alpha, Term g) { return select(x > 0, g, exp(x) * alpha * g); }
Term sign(Term x) {
  return select(equal(x, x), cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()), x);
}

Term shrink(V v) {
  const Term x = as_real(v.x);
  return cast(select(x < -v.a, x + v.b, select(x > v.a, x - v.b, 0)), v.x.dtype());
}

Term mish_gradient(V v) {
  const Term gate = tanh(softplus(v.x));
  return v.g * (gate + v.x * sigmoid(v.x) * (1 - square(gate)));
}

Term swish(Term x, double alpha) { return x * sigmoid(alpha == 1 ? x : x * alpha); }
Term swish_slope(Term x, double alpha) {
  const Term gate = sigmoid(x * alpha);
  return gate * (x * alpha * (1 - gate) + 1);
}

constexpr UnaryRule kUnaryRules[] = {
    {"Neg", kNumbers, plain<kNeg>, [](V v) { return -v.g; }},
    {"Abs", kNumbers, plain<kAbs>, [](V v) { return times_sign(v.g, v.x); }},
    {"Sign", kNumbers, [](V v) { return sign(v.x); }, zero},
    {"Floor", kFloats, plain<kFloor>, zero},
    {"Ceil", kFloats, plain<kCeil>, zero},
    {"Round", kFloats, plain<kRound>, zero},
    {"Reciprocal", kFloats, [](V v) { return 1 / v.x; }, [](V v) { return -v.g * square(v.y); }},
    {"Sqrt", kFloats, plain<kSqrt>, [](V v) { return v.g / (v.y * 2); }},
    {"Exp", kFloats, plain<kExp>, [](V v) { return v.g * v.y; }},
    {"Expm1", kFloats, plain<kExpm1>, [](V v) { return v.g * exp(v.x); }},
    {"Log", kFloats, plain<kLog>, [](V v) { return v.g / v.x; }},
    {"Log1p", kFloats, plain<kLog1p>, [](V v) { return v.g / (v.x + 1); }},
    {"Erf", kNumbers, [](V v) { return cast(apply(kErf, as_real(v.x)), v.x.dtype()); },
     [](V v) { return v.g * (exp(-square(v.x)) * (2 * std::numbers::inv_sqrtpi)); }},
    {"Sin", kFloats, plain<kSin>, [](V v) { return v.g * apply(kCos, v.x); }},
    {"Cos", kFloats, plain<kCos>, [](V v) { return -v.g * apply(kSin, v.x); }},
    {"Tan", kFloats, plain<kTan>, [](V v) { return v.g * (square(v.y) + 1); }},
    {"Asin", kFloats, plain<kAsin>, [](V v) { return v.g / sqrt((1 - v.x) * (1 + v.x)); }},
    {"Acos", kFloats, plain<kAcos>, [](V v) { return -v.g / sqrt((1 - v.x) * (1 + v.x)); }},
    {"Atan", kFloats, plain<kAtan>, [](V v) { return v.g / (square(v.x) + 1); }},
    {"Sinh", kFloats, plain<kSinh>, [](V v) { return v.g * apply(kCosh, v.x); }},
    {"Cosh", kFloats, plain<kCosh>, [](V v) { return v.g * apply(kSinh, v.x); }},
    {"Asinh", kFloats, plain<kAsinh>, [](V v) { return v.g / sqrt(square(v.x) + 1); }},
    {"Acosh", kFloats, plain<kAcosh>, [](V v) { return v.g / sqrt((v.x - 1) * (v.x + 1)); }},
    {"Atanh", kFloats, plain<kAtanh>, [](V v) { return v.g / ((1 - v.x) * (1 + v.x)); }},

    {"Not", kBool, [](V v) { return negation(v.x); }},
    {"BitwiseNot", kIntegers, [](V v) { return -v.x - 1; }},
    {"IsNaN", kFloats, [](V v) { return negation(equal(v.x, v.x)); }},

    {"Sigmoid", kFloats, plain<kSigmoid>, [](V v) { return v.g * (1 - v.y) * v.y; }},
    {"Tanh", kFloats, plain<kTanh>, [](V v) { return v.g * (1 - square(v.y)); }},
    {"Relu", kNumbers, [](V v) { return relu(v.x); }, [](V v) { return select(v.y <= 0, 0, v.g); }},
    {"Softplus", kFloats, [](V v) { return softplus(v.x); },
     [](V v) { return v.g * sigmoid(v.x); }},
    {"Softsign", kFloats, [](V v) { return v.x / (abs(v.x) + 1); },
     [](V v) { return v.g / square(abs(v.x) + 1); }},
    {"Mish", kFloats, [](V v) { return v.x * tanh(softplus(v.x)); }, mish_gradient},
    {"HardSwish", kFloats, [](V v) { return v.x * clip(v.x * (1.0 / 6) + 0.5, 0, 1); },
     [](V v) { return select(v.x <= -3, 0, select(v.x >= 3, v.g, v.g * (v.x / 3 + 0.5))); }},
    // clang-format off
    {"LeakyRelu", kFloats, [](V v) { return apply(kLeakyRelu, v.x, v.a); },
     [](V v) { return select(v.x > 0, v.g, v.g * v.a); }, {"alpha", 0.01F}},
    {"ThresholdedRelu", kFloats, [](V v) { return select(v.x <= v.a, 0, v.x); },
     [](V v) { return select(v.x <= v.a, 0, v.g); }, {"alpha", 1}},
    {"Elu", kFloats, [](V v) { return elu(v.x, v.a); },
     [](V v) { return elu_gradient(v.x, v.a, v.g); }, {"alpha", 1}},
    {"Selu", kFloats, [](V v) { return elu(v.x, v.a) * v.b; },
     [](V v) { return elu_gradient(v.x, v.a, v.g * v.b); },
     {"alpha", 1.6732632F}, {"gamma", 1.050701F}},
    {"Celu", kFloats, [](V v) { return select(v.x > 0, v.x, apply(kExpm1, v.x / v.a) * v.a); },
     [](V v) { return select(v.x > 0, v.g, exp(v.x / v.a) * v.g); }, {"alpha", 1}},
    {"HardSigmoid", kFloats, [](V v) { return clip(v.x * v.a + v.b, 0, 1); },
     [](V v) { return select(both(v.y > 0, v.y < 1), v.g * v.a, 0); },
     {"alpha", 0.2F}, {"beta", 0.5}},
    {"Swish", kFloats, [](V v) { return swish(v.x, v.a); },
     [](V v) { return v.g * swish_slope(v.x, v.a); }, {"alpha", 1}},
    {"Shrink", kNumbers, shrink, [](V v) { return select(abs(v.x) > v.a, v.g, 0); },
     {"lambd", 0.5}, {"bias", 0}},
    // clang-format on
};

class Unary final : public ElementwiseOp {
 public:
  explicit Unary(AttributeReader& attributes)
      : rule_(&rule_for(kUnaryRules, attributes)),
        a_(read(attributes, rule_->a)),
        b_(read(attributes, rule_->b)) {}

  Term compute(Terms x) const override {
    return rule_->output({require(rule_->types, x[0]), a_, b_});
  }
  std::vector<Term> differentiate(Terms x, Term y, Term g) const override {
    return {rule_->gradient({x[0], a_, b_, y, g})};
  }

 private:
  static double read(AttributeReader& attributes, const FloatAttribute& attribute) {
    return attribute.name.empty() ? 0 : attributes.get(attribute.name, attribute.fallback);
  }

  const UnaryRule* rule_;
  double a_;
  double b_;
};

class IsInf final : public ElementwiseOp {
 public:
  explicit IsInf(AttributeReader& attributes)
      : negative_(attributes.flag("detect_negative", true)),
        positive_(attributes.flag("detect_positive", true)) {}

  Term compute(Terms inputs) const override {
    const Term x = require(kFloats, inputs[0]);
    if (negative_ == positive_) return positive_ ? equal(abs(x), kInfinity) : x > kInfinity;
    return equal(x, positive_ ? kInfinity : -kInfinity);
  }

 private:
  bool negative_;
  bool positive_;
};

class Gelu final : public ElementwiseOp {
 public:
  explicit Gelu(AttributeReader& attributes)
      : by_tanh_(read_choice<bool>(attributes, "approximate", {{"none", false}, {"tanh", true}})) {}

  Term compute(Terms x) const override { return x[0] * gate(require(kFloats, x[0])); }
  std::vector<Term> differentiate(Terms inputs, Term /*y*/, Term g) const override {
    const Term x = inputs[0];
    const Term open = gate(x);
    // Beyond 100 the gate is flat, and the square could overflow.
    const Term near = square(clip(x, -100, 100));
    const Term slope = by_tanh_ ? open * (1 - open) * (near * (3 * kCubic) + kLinear)
                                : exp(near * -0.5) * (kLinear / 4);
    return {g * (x * slope + open)};
  }

 private:
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which stays accurate for negative u.
  static constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715 * kLinear;

  Term gate(Term x) const {
    if (by_tanh_) return sigmoid(x * (square(x) * kCubic + kLinear));
    return apply(kErf, x * (std::numbers::sqrt2 / 2)) * 0.5 + 0.5;
  }

  bool by_tanh_;
};

/// activation(A) * B
template <class Activation>
class Gated final : public ElementwiseOp {
 public:
  explicit Gated(Activation activation) : activation_(std::move(activation)) {}

  Term compute(Terms x) const override {
    if (x[0].shape() != x[1].shape()) {
      fail("A has shape ", x[0].shape(), " but B has ", x[1].shape(), ". Make them equal.");
    }
    return activation_.compute(x) * require_like(x[0], x[1]);
  }
  std::vector<Term> differentiate(Terms x, Term /*y*/, Term g) const override {
    const Term gate = activation_.compute(x);
    return {activation_.differentiate(x, gate, g * x[1])[0], g * gate};
  }

 private:
  Activation activation_;
};

struct SwishGate {
  double alpha;

  Term compute(Terms x) const { return swish(require(kFloats, x[0]), alpha); }
  std::vector<Term> differentiate(Terms x, Term /*y*/, Term g) const {
    return {g * swish_slope(x[0], alpha)};
  }
};

std::unique_ptr<Op> make_swiglu(AttributeReader& attributes) {
  return std::make_unique<Gated<SwishGate>>(SwishGate{attributes.get("alpha", 1.0)});
}

std::unique_ptr<Op> make_geglu(AttributeReader& attributes) {
  return std::make_unique<Gated<Gelu>>(Gelu(attributes));
}

}  // namespace

void add_unary_ops(OpTable& table) {
  for (const UnaryRule& rule : kUnaryRules) {
    const InputMask gradients = rule.gradient != nullptr ? kFirstInput : kNoInputs;
    table.push_back(elementwise_row(rule.type, make<Unary>, 1, 1, gradients));
  }
  table.push_back(elementwise_row("IsInf", make<IsInf>, 1, 1, kNoInputs));
  table.push_back(elementwise_row("Gelu", make<Gelu>, 1, 1, kFirstInput));
  table.push_back(elementwise_row("SwiGLU", make_swiglu, 2, 2, kAllInputs));
  table.push_back(elementwise_row("GeGLU", make_geglu, 2, 2, kAllInputs));
}

}  // namespace recurra::math
