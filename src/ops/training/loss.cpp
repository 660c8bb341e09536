#include "ops/training/loss.h"

#include <string>

namespace recurra {
namespace {

Shape squeezed(const Shape& shape) {
  Shape result;
  for (const int64_t dim : shape) {
    if (dim != 1) result.push_back(dim);
  }
  return result;
}

}  // namespace

Reduction read_reduction(AttributeReader& attributes) {
  const auto name = attributes.get<std::string>("reduction", "mean");
  if (name == "mean") return Reduction::kMean;
  if (name == "sum") return Reduction::kSum;
  if (name == "none") return Reduction::kNone;
  fail("the reduction is ", quote(name), ". Make it mean, sum or none.");
}

Operand loss_scores(PlanContext& ctx) {
  const Operand scores = ctx.view(0);
  if (!is_float(scores.dtype)) {
    fail("the loss is taken of ", ctx.input_name(0), ", which is ", scores.dtype,
         ". Take it of a float tensor.");
  }
  return scores;
}

bool same_squeezed(const Shape& a, const Shape& b) { return squeezed(a) == squeezed(b); }

Operand expand_mask(PlanContext& ctx, Operand mask, const Shape& terms, DType dtype) {
  if (!mask) return mask;
  const Shape given = mask.shape;
  mask = ctx.cast(mask, dtype);
  if (same_squeezed(given, terms)) return ctx.dense(ctx.reshape(mask, terms));
  while (mask.rank() < terms.rank()) mask = mask.unsqueezed(mask.rank());
  bool fits = mask.rank() == terms.rank();
  for (int axis = 0; fits && axis < terms.rank(); ++axis) {
    fits = mask.shape[axis] == 1 || mask.shape[axis] == terms[axis];
  }
  if (!fits) {
    fail("the mask has shape ", given, ", but the loss has terms of shape ", terms,
         ". Give a mask of that shape, or of its leading axes.");
  }
  return ctx.dense(mask.broadcast_to(terms));
}

void check_mask_weight(double weight) {
  if (weight < 0 || !std::isfinite(weight)) {
    fail("the mask holds ", weight, ". Give booleans, or finite weights that are not negative.");
  }
}

void offer_output(PlanContext& ctx, int index, const Operand& value) {
  if (index < ctx.output_count() && ctx.wants_output(index)) ctx.set_output(index, value);
}

}  // namespace recurra
