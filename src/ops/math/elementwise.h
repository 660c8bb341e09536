#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ops/math/element_types.h"
#include "ops/math/terms.h"
#include "ops/op.h"

namespace recurra::math {

using Terms = std::span<const Term>;

/// An op whose output is a formula of its inputs, element by element. Chains of these are fused.
class ElementwiseOp : public Op {
 public:
  /// Checks the inputs' types, and gives the output.
  virtual Term compute(Terms x) const = 0;
  /// The gradients of the first inputs, from the output `y` and its gradient `g`. An absent one is
  /// zero. Only those that are wanted are computed.
  virtual std::vector<Term> differentiate(Terms x, Term y, Term g) const;

  void plan(PlanContext& ctx) const final;
  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const final;
  int follow_axis(const AxisQuery& query) const final { return query.broadcast(); }
};

/// An input that the node may lack.
inline Term optional_input(Terms x, std::size_t index) {
  return index < x.size() ? x[index] : Term{};
}

/// A row for an op of one output that is written as a Formula, which rounds float16 itself.
inline OpDef formula_row(std::string_view type, decltype(OpDef::make) make_op, OpKind kind,
                         InputRoles roles, int min_inputs, int max_inputs, InputMask gradients) {
  return {.type = type,
          .make = make_op,
          .kind = kind,
          .roles = roles,
          .min_inputs = min_inputs,
          .max_inputs = max_inputs,
          .gradients = gradients,
          .keeps_half = true};
}

/// The same for an ElementwiseOp.
inline OpDef elementwise_row(std::string_view type, decltype(OpDef::make) make_op, int min_inputs,
                             int max_inputs, InputMask gradients,
                             InputRoles roles = {InputRole::kData}) {
  return formula_row(type, make_op, OpKind::kElementwise, roles, min_inputs, max_inputs, gradients);
}

/// The entry for a node in a table from which its row was made.
template <class Rule, std::size_t kCount>
const Rule& rule_for(const Rule (&rules)[kCount], const AttributeReader& attributes) {
  return *std::ranges::find(rules, attributes.node().type, &Rule::type);
}

}  // namespace recurra::math
