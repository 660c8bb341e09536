#include "ops/cells/pass_planner.h"

namespace recurra {
namespace {

template <class T>
LayerGradients plan_backward(PlanContext& ctx, const Layer& layer, const LayerOutputs& outputs,
                             const LayerWeights (&weights)[2], WantedGradients wanted) {
  PassPlanner<T> pass(ctx, layer);
  const CellLayout& layout = pass.layout;
  const DType dtype = kDTypeOf<T>;
  if (outputs.saved.shape !=
      Shape{layout.directions, layout.tokens, layout.saved_stride() * size_of(dtype)}) {
    fail(
        "what the forward pass saved does not fit these inputs. Run both passes on the same ones.");
  }
  LayerGradients result;
  if (wanted.h) result.h = ctx.allocate(dtype, {layout.directions, layout.batch, layout.state});
  if (wanted.c) result.c = ctx.allocate(dtype, {layout.directions, layout.batch, layout.hidden});

  const Operand dy = with_dense_rows(ctx, outputs.y);
  CellBackward<T> call{
      .x = sequence_of<const T>(pass.x(), pass.packed()),
      .d_final_h = states_of<const T>(pass.reads.emplace_back(with_dense_rows(ctx, outputs.h))),
      .d_final_c = states_of<const T>(pass.reads.emplace_back(with_dense_rows(ctx, outputs.c))),
      .d_initial_h = states_of<T>(result.h),
      .d_initial_c = states_of<T>(result.c)};
  pass.reads.insert(pass.reads.end(), {outputs.saved, direction_of(dy, 0), direction_of(dy, 1)});
  std::vector<Operand> writes = {
      ctx.allocate(DType::kUint8, {CellBackward<T>::workspace_bytes(layout)}), result.h, result.c};
  Operand dx[2];
  for (int direction = 0; direction < layout.directions; ++direction) {
    call.weights[direction] = pass.plan_weights(direction, GateWeights<T>::Form::kForBackward,
                                                wanted.x, layout.rules[0].peepholes);
    if (wanted.x) dx[direction] = allocate_like(ctx, pass.x(), {layout.inputs});
    call.dy[direction] = sequence_of<const T>(dy, pass.packed());
    call.dx[direction] = sequence_of<T>(dx[direction], pass.packed());
    const LayerWeights& to = weights[direction];
    writes.insert(writes.end(),
                  {dx[direction], to.w, to.r, to.w_bias, to.r_bias, to.peepholes, to.projection});
  }
  ctx.step(pass.reads, writes, [call, layout](const StepArgs& args) mutable {
    PassPlanner<T>::bind(call, args);
    call.d_final_h.data = args.in<T>(PassPlanner<T>::kOwnReads);
    call.d_final_c.data = args.in<T>(PassPlanner<T>::kOwnReads + 1);
    call.saved = args.in<T>(PassPlanner<T>::kOwnReads + 2);
    call.d_initial_h.data = args.out<T>(1);
    call.d_initial_c.data = args.out<T>(2);
    for (int direction = 0, write = 3; direction < layout.directions; ++direction) {
      call.dy[direction].data = args.in<T>(PassPlanner<T>::kOwnReads + 3 + direction);
      call.dx[direction].data = args.out<T>(write++);
      for (T*& gradient : call.gradients[direction].of) gradient = args.out<T>(write++);
    }
    call.run(layout, args.out(0));
  });
  result.x = dx[1] ? ctx.apply("Add", {dx[0], dx[1]}) : dx[0];
  return result;
}

}  // namespace

LayerGradients plan_layer_gradient(PlanContext& ctx, const Layer& layer,
                                   const LayerOutputs& outputs, const LayerWeights (&weights)[2],
                                   WantedGradients wanted) {
  LayerGradients gradients;
  dispatch_float(layer.x.dtype, [&]<class T>() {
    gradients = plan_backward<T>(ctx, layer, outputs, weights, wanted);
  });
  return gradients;
}

}  // namespace recurra
