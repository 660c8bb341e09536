#include "ops/product/contraction.h"

#include <utility>

#include "ops/product/product.h"

namespace recurra {
namespace {

bool has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

// The letters of `labels` that are, or are not, in `others`.
std::string select(const std::string& labels, const std::string& others, bool shared) {
  std::string selected;
  for (const char label : labels) {
    if (has(others, label) == shared && !has(selected, label)) selected += label;
  }
  return selected;
}
std::string common(const std::string& a, const std::string& b) { return select(a, b, true); }
std::string without(const std::string& a, const std::string& b) { return select(a, b, false); }

Term sum_except(PlanContext& ctx, const Term& term, const std::string& kept) {
  std::vector<int64_t> axes;
  for (int axis = 0; axis < term.operand.rank(); ++axis) {
    if (!has(kept, term.labels[axis])) axes.push_back(axis);
  }
  if (axes.empty()) return term;
  return {ctx.apply("ReduceSum", {term.operand, ctx.constant(ints_tensor(axes))},
                    {{"keepdims", int64_t{0}}}),
          common(term.labels, kept)};
}

// [batch..., rows, columns], where each of the last two stands for several letters.
Shape matrices_shape(const Term& term, const std::string& batch, const std::string& rows,
                     const std::string& columns) {
  Shape shape = arrange(term, batch).shape;
  shape.push_back(arrange(term, rows).elements());
  shape.push_back(arrange(term, columns).elements());
  return shape;
}

Operand as_matrices(PlanContext& ctx, const Term& term, const std::string& batch,
                    const std::string& rows, const std::string& columns) {
  return ctx.reshape(arrange(term, batch + rows + columns),
                     matrices_shape(term, batch, rows, columns));
}

// The result follows the order of `kept` where the product can write it that way.
Term contract_pair(PlanContext& ctx, Term a, Term b, const std::string& kept) {
  a = sum_except(ctx, a, kept + b.labels);
  b = sum_except(ctx, b, kept + a.labels);
  const std::string labels = common(kept, a.labels + b.labels);
  const std::string depth = without(a.labels, kept);
  if (depth.empty()) return {ctx.apply("Mul", {arrange(a, labels), arrange(b, labels)}), labels};

  if (!labels.empty() && !has(b.labels, labels.back())) std::swap(a, b);
  const std::string rows = without(labels, b.labels);
  const std::string columns = without(labels, a.labels);
  const std::string batch = without(labels, rows + columns);
  const auto allocate = [&](const std::string& order) {
    const Shape shape = broadcast_shapes(arrange(a, order).shape, arrange(b, order).shape);
    return Term{ctx.allocate(a.operand.dtype, shape), order};
  };
  Term c = allocate(labels);
  const auto view =
      arrange(c, batch + rows + columns).try_reshape(matrices_shape(c, batch, rows, columns));
  if (!view || view->strides.back() != 1) c = allocate(batch + rows + columns);
  plan_product_into(ctx, as_matrices(ctx, a, batch, rows, depth),
                    as_matrices(ctx, b, batch, depth, columns), {},
                    as_matrices(ctx, c, batch, rows, columns));
  return c;
}

// The multiply-adds of contracting two terms.
double pair_cost(const Term& a, const Term& b) {
  return static_cast<double>(a.operand.elements()) *
         static_cast<double>(arrange(b, without(b.labels, a.labels)).elements());
}

}  // namespace

Term make_term(const Operand& operand, const std::string& labels) {
  Term term{operand, {}};
  term.operand.shape = term.operand.strides = {};
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.shape[axis] == 1) continue;
    const auto earlier = term.labels.find(labels[axis]);
    if (earlier != std::string::npos) {
      term.operand.strides[static_cast<int64_t>(earlier)] += operand.strides[axis];
      continue;
    }
    term.labels += labels[axis];
    term.operand.shape.push_back(operand.shape[axis]);
    term.operand.strides.push_back(operand.strides[axis]);
  }
  return term;
}

Operand arrange(const Term& term, const std::string& labels) {
  Operand view = term.operand;
  view.shape = view.strides = {};
  for (const char label : labels) {
    const auto axis = static_cast<std::ptrdiff_t>(term.labels.find(label));
    view.shape.push_back(axis < 0 ? 1 : term.operand.shape[axis]);
    view.strides.push_back(axis < 0 ? 1 : term.operand.strides[axis]);
  }
  return view;
}

Term contract(PlanContext& ctx, std::vector<Term> terms, const std::string& kept) {
  while (terms.size() > 1) {
    // The first term takes in its cheapest partner.
    auto partner = terms.begin() + 1;
    for (auto other = partner + 1; other != terms.end(); ++other) {
      if (pair_cost(terms[0], *other) < pair_cost(terms[0], *partner)) partner = other;
    }
    const Term second = *partner;
    terms.erase(partner);
    std::string needed = kept;
    for (std::size_t i = 1; i < terms.size(); ++i) needed += without(terms[i].labels, needed);
    terms[0] = contract_pair(ctx, terms[0], second, needed);
  }
  return sum_except(ctx, terms[0], kept);
}

}  // namespace recurra
