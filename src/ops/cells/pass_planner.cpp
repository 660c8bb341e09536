#include "ops/cells/pass_planner.h"

#include "kernels/isa.h"

namespace recurra {
namespace {

bool is_plain(const CellRule& rule) {
  using Kind = CellActivation::Kind;
  const auto& [f, g, h] = rule.activations;
  const bool usual =
      rule.kind == CellKind::kRnn
          ? f.kind == Kind::kTanh
          : f.kind == Kind::kSigmoid && g.kind == Kind::kTanh && h.kind == Kind::kTanh;
  return usual && rule.clip == 0 && !rule.input_forget && !rule.peepholes;
}

}  // namespace

CellLayout complete_layout(const PlanContext& ctx, const Layer& layer) {
  CellLayout layout = layer.layout;
  const bool packed = static_cast<bool>(layer.batch_sizes);
  layout.steps = packed ? layer.batch_sizes.shape[0] : layer.x.shape[0];
  layout.batch = packed ? layer.h.shape[1] : layer.x.shape[1];
  layout.tokens = packed ? layer.x.shape[0] : layout.steps * layout.batch;
  layout.inputs = layer.x.shape.back();
  layout.hidden = layer.weights[0].r.shape[0] / layout.gates();
  layout.state = layer.weights[0].r.shape[1];
  layout.projects = static_cast<bool>(layer.weights[0].projection);
  int64_t lanes = 0;
  dispatch_float(layer.x.dtype, [&]<class T>() { lanes = kernels<GemmKernels<T>>().lanes; });
  layout.padded = round_up(std::max(layout.hidden, layout.state), lanes);
  if (std::max({layout.batch, layout.steps, layout.inputs}) > INT32_MAX / 64) {
    fail("X has shape ", layer.x.shape, ", and no axis may pass ", INT32_MAX / 64,
         ". Feed it in pieces.");
  }
  for (CellRule& rule : layout.rules) {
    rule.peepholes = static_cast<bool>(layer.weights[0].peepholes);
    rule.accurate = ctx.settings().accurate_activations;
    rule.plain = layer.x.dtype == DType::kFloat32 && is_plain(rule);
  }
  layout.share_among(ctx.settings().threads, lanes);
  return layout;
}

Operand with_dense_rows(PlanContext& ctx, const Operand& x) {
  return !x || x.shape.back() == 1 || x.strides.back() == 1 ? x : ctx.dense(x);
}

Operand direction_of(const Operand& y, int direction) {
  return y && direction < y.shape[y.rank() - 2] ? y.indexed(y.rank() - 2, direction) : Operand{};
}

Operand allocate_like(PlanContext& ctx, const Operand& x, const Shape& features) {
  Shape shape = x.shape;
  shape.erase(shape.rank() - 1);
  const bool batch_first = x.rank() == 3 && x.strides[1] > x.strides[0];
  if (batch_first) std::swap(shape[0], shape[1]);
  for (const int64_t size : features) shape.push_back(size);
  const Operand result = ctx.allocate(x.dtype, shape);
  return batch_first ? result.swapped(0, 1) : result;
}

Operand plan_biases(PlanContext& ctx, const CellLayout& layout, const LayerWeights& given) {
  const DType dtype = given.w.dtype;
  const std::string key = message("biases", dtype, layout.gates(), ",", layout.hidden, ",",
                                  layout.padded, ",", layout.rules[0].linear_before_reset);
  return ctx.derive(key, {given.w_bias, given.r_bias, given.peepholes}, [&] {
    const Operand joined = ctx.allocate(dtype, {joined_bias_elements(layout)});
    dispatch_float(dtype, [&]<class T>() {
      ctx.step({given.w_bias, given.r_bias, given.peepholes}, {joined},
               [layout](const StepArgs& args) {
                 join_biases(layout, args.in<T>(0), args.in<T>(1), args.in<T>(2), args.out<T>(0));
               });
    });
    return joined;
  });
}

}  // namespace recurra
