// A layer with everything transposed, so that a vector holds one unit of several batch rows. The
// weights become the left side of each product, and the elementwise kernels see the whole state as
// one long row of hidden * width units.

#include "base/interrupt.h"
#include "kernels/isa.h"
#include "ops/cells/forward_pass.h"

namespace recurra {
namespace {

enum Read : std::uint8_t { kReadX, kReadW, kReadR, kBiases, kExtra };
enum Write : std::uint8_t { kHistory, kC, kProjected, kRecurrent };

// One direction.
struct Sweep {
  CellRule rule;
  int64_t steps;
  int64_t inputs;
  int64_t gates;
  int64_t hidden;
  int64_t batch;
  /// The batch in whole vectors. The rest of each row holds garbage, in lanes of its own.
  int64_t width;
  int64_t x_time_stride;
  int64_t x_feature_stride;
  /// From one h to the next in the history; negative in a backward run.
  int64_t h_stride;

  void operator()(const StepArgs& args) const {
    const auto& gemm = kernels<GemmKernels<float>>();
    const auto& cell = kernels<CellKernels<float>>();
    const int64_t size = hidden * width;
    auto* const projected = args.out<float>(kProjected);
    CellStep<float> step{.rule = &rule,
                         .rows = 1,
                         .end = size,
                         .padded = size,
                         .projected = projected,
                         .recurrent = args.out<float>(kRecurrent),
                         .extra = args.in<float>(kExtra),
                         .h_next = args.out<float>(kHistory),
                         .c = args.out<float>(kC)};
    const auto recur = [&](const float* h, int64_t first_gate, int64_t count) {
      gemm.multiply({.rows = count * hidden,
                     .columns = width,
                     .depth = hidden,
                     .a = {args.in<float>(kReadR) + first_gate * hidden * hidden, hidden, 1},
                     .b = {h, width, gemm.lanes},
                     .c = step.recurrent + first_gate * size,
                     .c_row_stride = width});
    };
    for (int64_t t = 0; t < steps; ++t) {
      if (t % 256 == 255) check_interrupt();
      gemm.multiply(
          {.rows = gates * hidden,
           .columns = batch,
           .depth = inputs,
           .a = {args.in<float>(kReadW), inputs, 1},
           .b = {args.in<float>(kReadX) + t * x_time_stride, x_feature_stride, gemm.lanes},
           .c = projected,
           .c_row_stride = width,
           .start = {args.in<float>(kBiases), 1, 0}});
      step.h = step.h_next;
      step.h_next += h_stride;
      if (rule.kind == CellKind::kGru && !rule.linear_before_reset) {
        recur(step.h, 0, 2);
        cell.reset(step);
        recur(step.c, 2, 1);
      } else {
        recur(step.h, 0, gates);
      }
      cell.advance(step);
    }
  }
};

}  // namespace

bool runs_across_batch(const Layer& layer, const CellLayout& layout) {
  if (layer.x.dtype != DType::kFloat32 || layer.lengths || layer.batch_sizes || layout.projects)
    return false;
  // It must save a third of the vectors to be worth its transposes, and it keeps to one thread.
  const int64_t width = round_up(layout.batch, kernels<GemmKernels<float>>().lanes);
  return layout.tokens > 0 && layout.inputs < 32 &&
         3 * layout.hidden * width <= 2 * layout.padded * layout.batch;
}

LayerOutputs plan_across_batch(PlanContext& ctx, const Layer& layer, CellLayout layout) {
  const DType dtype = DType::kFloat32;
  const int64_t width = round_up(layout.batch, kernels<GemmKernels<float>>().lanes);
  const int64_t rows = layout.gates() * layout.hidden;
  layout.padded = layout.hidden;
  // From [..., hidden, width] to [..., batch, hidden].
  const auto by_rows = [&](const Operand& x) {
    return x.sliced(x.rank() - 1, 0, layout.batch).swapped(x.rank() - 2, x.rank() - 1);
  };
  const Operand x = with_dense_rows(ctx, layer.x.swapped(1, 2));
  // Every h, with a place at each end for a direction's initial one.
  const Operand history =
      ctx.allocate(dtype, {layout.steps + 2, layout.directions, layout.hidden, width});
  const Operand c = ctx.allocate(dtype, {layout.directions, layout.hidden, width});
  LayerOutputs outputs{.y = by_rows(history.sliced(0, 1, layout.steps)).swapped(1, 2),
                       .h = ctx.allocate(dtype, {layout.directions, layout.batch, layout.hidden})};
  if (layout.kind() == CellKind::kLstm) outputs.c = by_rows(c);

  for (int direction = 0; direction < layout.directions; ++direction) {
    const bool backwards = layout.runs_backwards(direction);
    const auto in_order = [&](const Operand& all) {
      return backwards ? all.sliced(0, all.shape[0] - 1, all.shape[0], -1) : all;
    };
    const auto start = [&](const Operand& given, const Operand& state) {
      ctx.copy(given ? given.indexed(0, direction) : ctx.scalar(0, dtype), by_rows(state));
    };
    const Operand hs = in_order(history.indexed(1, direction));
    const Operand xs = in_order(x);
    start(layer.h, hs.indexed(0, 0));
    if (outputs.c) start(layer.c, c.indexed(0, direction));
    const LayerWeights& weights = layer.weights[direction];
    const Operand biases = plan_biases(ctx, layout, weights);
    const Operand extra = biases.sliced(0, rows, 3 * layout.hidden)
                              .unsqueezed(1)
                              .broadcast_to({3 * layout.hidden, width});
    ctx.step({xs, weights.w, weights.r, biases, ctx.dense(extra)},
             {hs, c.indexed(0, direction), ctx.allocate(dtype, {rows, width}),
              ctx.allocate(dtype, {rows, width})},
             Sweep{.rule = layout.rules[direction],
                   .steps = layout.steps,
                   .inputs = layout.inputs,
                   .gates = layout.gates(),
                   .hidden = layout.hidden,
                   .batch = layout.batch,
                   .width = width,
                   .x_time_stride = xs.strides[0],
                   .x_feature_stride = xs.strides[1],
                   .h_stride = hs.strides[0]});
    ctx.copy(by_rows(hs.indexed(0, layout.steps)), outputs.h.indexed(0, direction));
  }
  return outputs;
}

}  // namespace recurra
