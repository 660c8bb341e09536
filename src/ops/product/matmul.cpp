#include <algorithm>
#include <cmath>

#include "ops/arguments.h"
#include "ops/product/product.h"
#include "ops/product/registry.h"

namespace recurra {
namespace {

Operand transposed_matrices(const Operand& x) { return x.swapped(x.rank() - 2, x.rank() - 1); }

// The gradient of a matrix that every row of `a` is multiplied by: one product over all the rows.
// It is laid out transposed on request, so that a weight stored that way needs no copy.
Operand shared_matrix_gradient(PlanContext& ctx, const Operand& a, const Operand& dy,
                               bool transposed) {
  const Operand left = as_rows(ctx, transposed ? dy : a);
  return plan_product(ctx, left.swapped(0, 1), as_rows(ctx, transposed ? a : dy));
}

bool is_transposed_matrix(const Operand& x) {
  return x.rank() == 2 && x.strides[0] == 1 && x.strides[1] > 1;
}

struct Multiplying : Op {
  int follow_axis(const AxisQuery& query) const final {
    if (query.input == 2) return query.broadcast();
    const int last = query.from().rank() - 1;
    if (query.axis == (query.input == 0 ? last : std::max(last - 1, 0))) return kMixedAxis;
    if (query.input == 1 && query.axis == last) return query.to().rank() - 1;
    // A vector for the other factor takes an axis away, after this one.
    return query.broadcast() + (query.node.input(1 - query.input).shape.rank() == 1 ? 1 : 0);
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const final {
    return one_product(node, node.output(0).shape, static_cast<double>(node.input(0).shape.back()));
  }
};

struct MatMul final : Multiplying {
  void plan(PlanContext& ctx) const override {
    ctx.set_output(0, plan_product(ctx, ctx.view(0), ctx.view(1)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Operand a = gradients.input(0);
    Operand b = gradients.input(1);
    Operand dy = gradients.of_output(0);
    if (b.rank() == 1) {
      b = b.unsqueezed(1);
      dy = dy.unsqueezed(dy.rank());
    }
    if (a.rank() == 1) {
      a = a.unsqueezed(0);
      dy = dy.unsqueezed(dy.rank() - 1);
    }
    if (gradients.wants(0)) gradients.set(0, plan_product(ctx, dy, transposed_matrices(b)));
    if (!gradients.wants(1)) return;
    if (is_transposed_matrix(b)) {
      gradients.set(1, shared_matrix_gradient(ctx, a, dy, true).swapped(0, 1));
    } else if (b.rank() == 2) {
      gradients.set(1, shared_matrix_gradient(ctx, a, dy, false));
    } else {
      gradients.set(1, plan_product(ctx, transposed_matrices(a), dy));
    }
  }
};

// MatMul, then Add of the third input.
struct MatMulAdd final : Multiplying {
  void plan(PlanContext& ctx) const override {
    const Operand a = ctx.view(0);
    const Operand b = ctx.view(1);
    const Operand addend = ctx.view(2);
    const Shape shape = product_shape(a, b);
    ctx.set_output(0, broadcast_shapes(shape, addend.shape) == shape
                          ? plan_product(ctx, a, b, addend)
                          : ctx.apply("Add", {plan_product(ctx, a, b), addend}));
  }
};

Operand scaled(PlanContext& ctx, const Operand& x, double factor) {
  return factor == 1 || !x ? x : ctx.apply("Mul", {x, ctx.scalar(factor, x.dtype)});
}

class Gemm final : public Op {
 public:
  explicit Gemm(AttributeReader& attributes)
      : alpha_(attributes.get<double>("alpha", 1)),
        beta_(attributes.get<double>("beta", 1)),
        transpose_a_(attributes.get<int64_t>("transA", 0) != 0),
        transpose_b_(attributes.get<int64_t>("transB", 0) != 0),
        any_rank_(attributes.opset() >= 29) {}

  void plan(PlanContext& ctx) const override {
    const Operand a = ctx.view(0);
    const Operand b = ctx.view(1);
    if (b.rank() != 2 || (any_rank_ ? a.rank() == 0 : a.rank() != 2)) {
      fail("A has shape ", a.shape, " and B ", b.shape,
           ", but Gemm takes matrices. Reshape them, or use MatMul.");
    }
    Operand c = beta_ == 0 ? Operand{} : ctx.view(2);
    if (alpha_ == 1 && (beta_ == 1 || is_float(a.dtype))) {
      ctx.set_output(0, plan_product(ctx, left(a), right(b), scaled(ctx, c, beta_)));
      return;
    }
    require_same_dtype(a.dtype, c.dtype);
    const bool fractions = is_integer(a.dtype) && !(is_count(alpha_) && is_count(beta_));
    const DType working = fractions ? DType::kFloat64 : a.dtype;
    Operand y = scaled(ctx, ctx.cast(plan_product(ctx, left(a), right(b)), working), alpha_);
    if (c)
      y = ctx.apply("Add", {y, scaled(ctx, ctx.cast(c, working), beta_).broadcast_to(y.shape)});
    ctx.set_output(0, ctx.cast(y, a.dtype));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (gradients.wants(2) && beta_ != 0) {
      gradients.set(2, scaled(ctx, gradients.of_output(0), beta_));
    }
    const Operand dy = scaled(ctx, gradients.of_output(0), alpha_);
    if (gradients.wants(0)) {
      gradients.set(0, left(plan_product(ctx, dy, right(gradients.input(1)).swapped(0, 1))));
    }
    if (gradients.wants(1)) {
      gradients.set(1, shared_matrix_gradient(ctx, left(gradients.input(0)), dy, transpose_b_));
    }
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.input == 2) return query.broadcast();
    if (query.input == 1) return keep_if((query.axis == 1) != transpose_b_, query.to().rank() - 1);
    const int inner = inner_axis(query.from());
    return keep_if(query.axis != inner, std::min(query.axis, query.from().rank() - 2));
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    const Shape& a = node.input(0).shape;
    return one_product(node, node.output(0).shape, static_cast<double>(a[inner_axis(a)]));
  }

 private:
  static bool is_count(double factor) { return factor >= 0 && factor == std::floor(factor); }
  /// The axis of A that is summed over.
  int inner_axis(const Shape& a) const { return a.rank() - (transpose_a_ && a.rank() > 1 ? 2 : 1); }
  Operand left(const Operand& a) const {
    return transpose_a_ && a.rank() > 1 ? transposed_matrices(a) : a;
  }
  Operand right(const Operand& b) const { return transpose_b_ ? b.swapped(0, 1) : b; }

  double alpha_;
  double beta_;
  bool transpose_a_;
  bool transpose_b_;
  bool any_rank_;
};

}  // namespace

void add_matmul_ops(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "MatMul",
                   .make = make<MatMul>,
                   .kind = OpKind::kProduct,
                   .roles = {kFactor},
                   .min_inputs = 2,
                   .max_inputs = 2,
                   .gradients = kAllInputs});
  table.push_back({.type = "Gemm",
                   .make = make<Gemm>,
                   .kind = OpKind::kProduct,
                   .roles = {kFactor, kFactor, kParameter},
                   .min_inputs = 2,
                   .max_inputs = 3,
                   .gradients = kAllInputs});
  table.push_back({.type = "MatMulAdd",
                   .make = make<MatMulAdd>,
                   .kind = OpKind::kProduct,
                   .roles = {kFactor, kFactor, kShift},
                   .min_inputs = 3,
                   .max_inputs = 3,
                   .internal = true});
}

}  // namespace recurra
