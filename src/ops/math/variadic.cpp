// Elementwise ops of three or more tensors.

#include <algorithm>
#include <limits>

#include "ops/math/elementwise.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

Term combine(Primitive primitive, Types types, Terms x) {
  Term total = require(types, x[0]);
  for (const Term& next : x.subspan(1)) {
    if (!next.present()) fail("an input has an empty name. Remove it from the node.");
    total = apply(primitive, total, require_like(total, next));
  }
  return total;
}

template <bool kMean>
class Sum final : public ElementwiseOp {
 public:
  Term compute(Terms x) const override {
    return share(combine(Primitive::kAdd, kMean ? Types::kFloats : Types::kNumbers, x), x);
  }
  std::vector<Term> differentiate(Terms x, Term /*y*/, Term g) const override {
    std::vector<Term> gradients(x.size(), share(g, x));
    return gradients;
  }

 private:
  static Term share(Term total, Terms x) {
    return kMean ? total / static_cast<double>(x.size()) : total;
  }
};

template <Primitive kPrimitive>
class Extreme final : public ElementwiseOp {
 public:
  Term compute(Terms x) const override { return combine(kPrimitive, Types::kNumbers, x); }
  // Inputs that tie share the gradient equally.
  std::vector<Term> differentiate(Terms x, Term y, Term g) const override {
    std::vector<Term> gradients;
    for (const Term& input : x) gradients.push_back(cast(equal(input, y), y.dtype()));
    const Term share = g / combine(Primitive::kAdd, Types::kFloats, gradients);
    for (Term& gradient : gradients) gradient = gradient * share;
    return gradients;
  }
};

class Where final : public ElementwiseOp {
 public:
  Term compute(Terms x) const override {
    return select(require(Types::kBool, x[0]), x[1], require_like(x[1], x[2]));
  }
  std::vector<Term> differentiate(Terms x, Term /*y*/, Term g) const override {
    return {{}, select(x[0], g, 0), select(x[0], 0, g)};
  }
};

class Clip final : public ElementwiseOp {
 public:
  explicit Clip(AttributeReader& attributes) {
    if (attributes.opset() >= 11) return;
    low_ = attributes.get<double>("min", std::numeric_limits<float>::lowest());
    high_ = attributes.get<double>("max", std::numeric_limits<float>::max());
  }

  Term compute(Terms x) const override {
    return clip(require(Types::kNumbers, x[0]), bound(x, 1, low_), bound(x, 2, high_));
  }

  std::vector<Term> differentiate(Terms inputs, Term /*y*/, Term g) const override {
    const Term x = inputs[0];
    const Term low = bound(inputs, 1, low_);
    const Term high = bound(inputs, 2, high_);
    std::vector<Term> gradients = {select(both(x >= low, x <= high), g, 0), {}, {}};
    if (optional_input(inputs, 1).present()) gradients[1] = select(both(x < low, low < high), g, 0);
    if (optional_input(inputs, 2).present()) {
      gradients[2] = select(either(x > high, high < low), g, 0);
    }
    gradients.resize(inputs.size());
    return gradients;
  }

 private:
  /// An omitted bound is the type's largest number, so no infinity passes.
  static double largest(DType dtype) {
    constexpr double kLargestFloat16 = 65504;
    if (dtype == DType::kFloat16) return kLargestFloat16;
    if (dtype == DType::kFloat32) return std::numeric_limits<float>::max();
    return dtype == DType::kFloat64 ? std::numeric_limits<double>::max() : kInfinity;
  }

  static Term bound(Terms x, std::size_t index, double fallback) {
    const Term given = require_like(x[0], optional_input(x, index));
    if (!given.present())
      return std::clamp(fallback, -largest(x[0].dtype()), largest(x[0].dtype()));
    const Shape shape = given.shape();
    if (shape.elements() != 1) {
      fail(index == 1 ? "min" : "max", " has shape ", shape,
           ". Give one number, or use Max and Min for a bound per element.");
    }
    return shape.rank() == 0 ? given : reshape(given, {});
  }

  double low_ = -kInfinity;
  double high_ = kInfinity;
};

}  // namespace

void add_variadic_ops(OpTable& table) {
  table.push_back(elementwise_row("Sum", make<Sum<false>>, 1, kAnyCount, kAllInputs));
  table.push_back(elementwise_row("Mean", make<Sum<true>>, 1, kAnyCount, kAllInputs));
  table.push_back(elementwise_row("Max", make<Extreme<Primitive::kMax>>, 1, kAnyCount, kAllInputs));
  table.push_back(elementwise_row("Min", make<Extreme<Primitive::kMin>>, 1, kAnyCount, kAllInputs));
  table.push_back(elementwise_row("Where", make<Where>, 3, 3, kAllInputs & ~kFirstInput));
  table.push_back(elementwise_row("Clip", make<Clip>, 1, 3, kAllInputs));
}

}  // namespace recurra::math
