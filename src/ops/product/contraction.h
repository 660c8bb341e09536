#pragma once

#include <string>
#include <vector>

#include "ops/plan_context.h"

namespace recurra {

/// A tensor with one distinct letter per axis. Axes of one letter have one size in all terms.
struct Term {
  Operand operand;
  std::string labels;
};

/// Labels an operand. A repeated letter takes the diagonal, and axes of size 1 are dropped, which
/// broadcasts them.
Term make_term(const Operand& operand, const std::string& labels);

/// The product of the terms, summed over the letters that `kept` lacks.
Term contract(PlanContext& ctx, std::vector<Term> terms, const std::string& kept);

/// A view with one axis per letter of `labels`, of size 1 where the term lacks the letter.
Operand arrange(const Term& term, const std::string& labels);

}  // namespace recurra
