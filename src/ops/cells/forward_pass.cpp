#include "ops/cells/forward_pass.h"

namespace recurra {

template <class T>
ForwardPass<T>::ForwardPass(PlanContext& ctx, const Layer& layer, WantedOutputs wanted,
                            LayerOutputs& outputs, std::vector<Operand>& reads,
                            std::vector<Operand>& writes)
    : first_read_(static_cast<int>(reads.size())), first_write_(static_cast<int>(writes.size())) {
  PassPlanner<T> pass(ctx, layer);
  layout_ = pass.layout;
  const DType dtype = kDTypeOf<T>;
  const int64_t directions = layout_.directions;
  if (wanted.y) outputs.y = allocate_like(ctx, pass.x(), {directions, layout_.state});
  if (wanted.h) outputs.h = ctx.allocate(dtype, {directions, layout_.batch, layout_.state});
  if (wanted.c) outputs.c = ctx.allocate(dtype, {directions, layout_.batch, layout_.hidden});
  if (wanted.saved) {
    // As bytes, so that nothing takes it for a result to round or to differentiate.
    outputs.saved = ctx.allocate(
        DType::kUint8, {directions, layout_.tokens, layout_.saved_stride() * size_of(dtype)});
  }
  call_.x = sequence_of<const T>(pass.x(), pass.packed());
  call_.initial_h = states_of<const T>(pass.reads.emplace_back(with_dense_rows(ctx, layer.h)));
  call_.initial_c = states_of<const T>(pass.reads.emplace_back(with_dense_rows(ctx, layer.c)));
  call_.final_h = states_of<T>(outputs.h);
  call_.final_c = states_of<T>(outputs.c);
  for (int direction = 0; direction < directions; ++direction) {
    call_.weights[direction] =
        pass.plan_weights(direction, GateWeights<T>::Form::kForForward, true, true);
    call_.y[direction] = sequence_of<T>(outputs.y, pass.packed());
  }
  reads.insert(reads.end(), pass.reads.begin(), pass.reads.end());
  writes.insert(
      writes.end(),
      {direction_of(outputs.y, 0), direction_of(outputs.y, 1), outputs.h, outputs.c, outputs.saved,
       ctx.allocate(DType::kUint8, {CellForward<T>::workspace_bytes(layout_)})});
}

template <class T>
void* ForwardPass<T>::bind(const StepArgs& args) {
  PassPlanner<T>::bind(call_, args, first_read_);
  call_.initial_h.data = args.in<T>(first_read_ + PassPlanner<T>::kOwnReads);
  call_.initial_c.data = args.in<T>(first_read_ + PassPlanner<T>::kOwnReads + 1);
  int write = first_write_;
  for (T** output : {&call_.y[0].data, &call_.y[1].data, &call_.final_h.data, &call_.final_c.data,
                     &call_.saved}) {
    *output = args.out<T>(write++);
  }
  return args.out(write);
}

template <class T>
void ForwardPass<T>::run(const StepArgs& args) {
  call_.run(layout_, bind(args));
  // A stream's next call starts with the weights that this one left in the cache.
  if (layout_.steps % 2 != 0) call_.starts_at_end = !call_.starts_at_end;
}

template <class T>
void ForwardPass<T>::run_piece(const StepArgs& args, int64_t begin, int64_t end) {
  void* const workspace = bind(args);
  CellLayout layout = layout_;
  layout.steps = end - begin;
  layout.tokens = layout.steps * layout.batch;
  CellForward<T> call = call_;
  call.x.data += begin * call.x.time_stride;
  call.y[0].data += begin * call.y[0].time_stride;
  if (begin != 0) {
    call.initial_h = {call.final_h.data, 0, call.final_h.row_stride};
    call.initial_c = {call.final_c.data, 0, call.final_c.row_stride};
  }
  call.run(layout, workspace);
}

template class ForwardPass<float>;
template class ForwardPass<double>;

LayerOutputs plan_layer(PlanContext& ctx, const Layer& layer, WantedOutputs wanted) {
  if (!wanted.saved && layer.integers.gemm == nullptr) {
    const CellLayout layout = complete_layout(ctx, layer);
    if (is_small_cell(ctx, layer, layout)) return plan_small_cell(ctx, layer, layout, wanted);
    if (runs_across_batch(layer, layout)) return plan_across_batch(ctx, layer, layout);
  }
  LayerOutputs outputs;
  dispatch_float(layer.x.dtype, [&]<class T>() {
    std::vector<Operand> reads;
    std::vector<Operand> writes;
    ForwardPass<T> pass(ctx, layer, wanted, outputs, reads, writes);
    ctx.step(reads, writes, [pass](const StepArgs& args) mutable { pass.run(args); });
  });
  return outputs;
}

}  // namespace recurra
