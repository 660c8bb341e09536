// Arithmetic, comparisons and logic on two tensors that broadcast.

#include "ops/arguments.h"
#include "ops/math/elementwise.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

using enum Primitive;
using enum Types;

struct BinaryValues {
  Term a;
  Term b;
  Term y;
  Term g;
};
using B = const BinaryValues&;
using Pair = std::vector<Term>;

struct BinaryRule {
  std::string_view type;
  Types types;
  Term (*output)(Term a, Term b);
  Pair (*gradients)(B) = nullptr;
  InputRoles roles = {InputRole::kData};
};

template <Primitive kPrimitive>
Term plain(Term a, Term b) {
  return apply(kPrimitive, a, b);
}

Term prelu(Term x, Term slope) {
  const Term y = apply(kLeakyRelu, x, slope);
  if (y.shape() != x.shape()) {
    fail("slope has shape ", slope.shape(), ", which does not broadcast to X's ", x.shape(),
         ". Counting from the last axis, each of its sizes must be equal or 1.");
  }
  return y;
}

// clang-format off
constexpr BinaryRule kBinaryRules[] = {
    {"Add", kNumbers, plain<kAdd>, [](B v) { return Pair{v.g, v.g}; }, {InputRole::kShift}},
    {"Sub", kNumbers, plain<kSub>, [](B v) { return Pair{v.g, -v.g}; }},
    {"Mul", kNumbers, plain<kMul>, [](B v) { return Pair{v.g * v.b, v.g * v.a}; }, {InputRole::kGain}},
    {"Div", kNumbers, plain<kDiv>, [](B v) { return Pair{v.g / v.b, -v.g * (v.y / v.b)}; }},
    {"PRelu", kNumbers, prelu,
     [](B v) { return Pair{select(v.a > 0, v.g, v.g * v.b), select(v.a > 0, 0, v.g * v.a)}; }, {InputRole::kData, InputRole::kParameter}},
    {"Equal", kAll, plain<kEqual>},
    {"Less", kNumbers, plain<kLess>},
    {"LessOrEqual", kNumbers, plain<kLessOrEqual>},
    {"Greater", kNumbers, [](Term a, Term b) { return a > b; }},
    {"GreaterOrEqual", kNumbers, [](Term a, Term b) { return a >= b; }},
    {"And", kBool, both},
    {"Or", kBool, either},
    {"Xor", kBool, [](Term a, Term b) { return abs(a - b); }},
    {"BitwiseAnd", kIntegers, plain<kBitAnd>},
    {"BitwiseOr", kIntegers, plain<kBitOr>},
    {"BitwiseXor", kIntegers, plain<kBitXor>},
};
// clang-format on

class Binary final : public ElementwiseOp {
 public:
  explicit Binary(AttributeReader& attributes) : rule_(&rule_for(kBinaryRules, attributes)) {}

  Term compute(Terms x) const override {
    return rule_->output(require(rule_->types, x[0]), require_like(x[0], x[1]));
  }
  std::vector<Term> differentiate(Terms x, Term y, Term g) const override {
    return rule_->gradients({x[0], x[1], y, g});
  }

 private:
  const BinaryRule* rule_;
};

/// Absent unless a few products and roots give this power.
Term simple_power(Term x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  if (exponent == 3) return square(x) * x;
  if (exponent == 4) return square(square(x));
  if (!is_float(x.dtype())) return {};
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return 1 / sqrt(x);
  if (exponent == -1) return 1 / x;
  if (exponent == -2) return 1 / square(x);
  return {};
}

class Pow final : public ElementwiseOp {
 public:
  Term compute(Terms x) const override {
    const Term base = require(kNumbers, x[0]);
    const Term exponent = require(kNumbers, x[1]);
    if (const Term y = by_products(base, exponent, 0); y.present()) return y;
    if (base.dtype() == exponent.dtype()) return apply(kPow, base, exponent);
    const bool integers = is_integer(base.dtype()) && is_integer(exponent.dtype());
    const DType common = integers ? working_type(base.dtype()) : DType::kFloat64;
    return cast(apply(kPow, cast(base, common), cast(exponent, common)), base.dtype());
  }

  std::vector<Term> differentiate(Terms x, Term y, Term g) const override {
    const Term base = x[0];
    const Term exponent = cast(x[1], base.dtype());
    const Term lowered = by_products(base, x[1], -1);
    const Term of_base =
        lowered.present()
            ? g * (exponent * lowered)
            : select(equal(exponent, 0), 0, g * (exponent * apply(kPow, base, exponent - 1)));
    return {of_base, select(both(equal(base, 0), exponent >= 0), 0, g * (y * log(base)))};
  }

 private:
  /// base ^ (exponent + shift), if the exponent is known and simple.
  static Term by_products(Term base, Term exponent, double shift) {
    const std::optional<double> known = base.formula().known_number(exponent);
    if (!known || *known == 0 || exponent.shape().rank() > base.shape().rank()) return {};
    return simple_power(base, *known + shift);
  }
};

class Mod final : public ElementwiseOp {
 public:
  explicit Mod(AttributeReader& attributes)
      : primitive_(attributes.flag("fmod") ? kTruncatedMod : kFloorMod) {}

  Term compute(Terms x) const override {
    return apply(primitive_, require(kNumbers, x[0]), require_like(x[0], x[1]));
  }
  std::vector<Term> differentiate(Terms x, Term y, Term g) const override {
    return {g, g * apply(kRound, (y - x[0]) / x[1])};
  }

 private:
  Primitive primitive_;
};

class BitShift final : public ElementwiseOp {
 public:
  explicit BitShift(AttributeReader& attributes) {
    attributes.require<std::string>("direction");
    primitive_ = read_choice<Primitive>(attributes, "direction",
                                        {{"LEFT", kShiftLeft}, {"RIGHT", kShiftRight}});
  }

  Term compute(Terms x) const override {
    return apply(primitive_, require(kIntegers, x[0]), require_like(x[0], x[1]));
  }

 private:
  Primitive primitive_;
};

}  // namespace

void add_binary_ops(OpTable& table) {
  for (const BinaryRule& rule : kBinaryRules) {
    const InputMask gradients = rule.gradients != nullptr ? kAllInputs : kNoInputs;
    table.push_back(elementwise_row(rule.type, make<Binary>, 2, 2, gradients, rule.roles));
  }
  table.push_back(elementwise_row("Pow", make<Pow>, 2, 2, kAllInputs));
  table.push_back(elementwise_row("Mod", make<Mod>, 2, 2, kAllInputs));
  table.push_back(elementwise_row("BitShift", make<BitShift>, 2, 2, kNoInputs));
}

}  // namespace recurra::math
