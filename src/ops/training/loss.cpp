#include "ops/training/loss.h"

#include "ops/arguments.h"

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

LossReduction read_reduction(AttributeReader& attributes) {
  using enum LossReduction;
  return read_choice<LossReduction>(attributes, "reduction",
                                    {{"mean", kMean}, {"sum", kSum}, {"none", kNone}});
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

}  // namespace recurra
