// A small layer over a few rows, whose whole time loop is one kernel.

#include "kernels/small_cell.h"

#include <algorithm>

#include "base/interrupt.h"
#include "kernels/isa.h"
#include "ops/cells/forward_pass.h"

namespace recurra {
namespace {

constexpr int64_t kStepsBetweenInterrupts = 1 << 14;

// One direction.
struct SmallCellStep {
  enum Read : std::uint8_t { kX, kWeights, kInitialH, kInitialC };
  enum Write : std::uint8_t { kY, kFinalH, kFinalC };

  SmallCellKernels::Run kernel;
  SmallCellCall call;

  void operator()(const StepArgs& args) {
    call.x = args.in<float>(kX);
    call.weights = args.in<float>(kWeights);
    call.initial_h = args.in<float>(kInitialH);
    call.initial_c = args.in<float>(kInitialC);
    call.y = args.out<float>(kY);
    call.final_h = args.out<float>(kFinalH);
    call.final_c = args.out<float>(kFinalC);
    call.steps <= kStepsBetweenInterrupts ? kernel(call) : run_in_pieces();
  }

  [[gnu::noinline]] void run_in_pieces() const {
    SmallCellCall piece = call;
    for (int64_t done = 0; done < call.steps; done += piece.steps) {
      check_interrupt();
      piece.steps = std::min(call.steps - done, kStepsBetweenInterrupts);
      piece.x = call.x + done * call.x_time_stride;
      if (call.y != nullptr) piece.y = call.y + done * call.y_time_stride;
      kernel(piece);
      piece.initial_h = call.final_h;
      piece.initial_c = call.final_c;
      piece.h_row_stride = piece.c_row_stride = call.hidden;
    }
  }
};

bool is_relu_rnn(const CellRule& rule) {
  return rule.kind == CellKind::kRnn && rule.activations[0].kind == CellActivation::Kind::kRelu &&
         rule.clip == 0;
}

Operand pack_small_cell(PlanContext& ctx, const CellLayout& layout, const CellRule& rule,
                        const LayerWeights& given) {
  const std::string key = message("small cell", rule.plain, rule.linear_before_reset,
                                  rule.gate_at[0], rule.gate_at[1], rule.gate_at[2]);
  const std::vector<Operand> sources = {given.w, given.r, given.w_bias, given.r_bias};
  return ctx.derive(key, sources, [&] {
    const auto& small = kernels<SmallCellKernels>();
    const auto inputs = static_cast<int>(layout.inputs);
    const auto hidden = static_cast<int>(layout.hidden);
    const Operand packed =
        ctx.allocate(DType::kFloat32, {small.packed_elements({&rule, inputs, hidden})});
    ctx.step(sources, {packed}, [=, pack = small.pack](const StepArgs& args) {
      pack({&rule, inputs, hidden, args.in<float>(0), args.in<float>(1), args.in<float>(2),
            args.in<float>(3)},
           args.out<float>(0));
    });
    return packed;
  });
}

}  // namespace

bool is_small_cell(const PlanContext& ctx, const Layer& layer, const CellLayout& layout) {
  if (layer.lengths || layer.batch_sizes || layout.projects || layout.tokens == 0 ||
      layout.batch > kMostSmallCellRows || layout.hidden > kMostSmallCellUnits) {
    return false;
  }
  for (int direction = 0; direction < layout.directions; ++direction) {
    const CellRule& rule = layout.rules[direction];
    const LayerWeights& given = layer.weights[direction];
    if (rule.accurate || !(rule.plain || is_relu_rnn(rule))) return false;
    for (const Operand& weight : {given.w, given.r, given.w_bias, given.r_bias}) {
      if (!ctx.is_known(weight) || (weight && weight.dtype != DType::kFloat32)) return false;
    }
  }
  // Its sums round otherwise than a ForwardPass's. Longer ones would part a row alone from the same
  // row in a batch by over 1e-6, and sooner where no gate damps the difference.
  if (layout.inputs + layout.hidden > (layout.kind() == CellKind::kRnn ? 48 : 112)) return false;
  const bool narrows =
      &gemm_for_weights<float>(ctx.settings().precision, std::max(layout.inputs, layout.hidden)) !=
      &kernels<GemmKernels<float>>();
  // Each row reads all the weights on every step, where a ForwardPass shares them among rows, and
  // W among steps too. That matters once they outgrow the nearest cache.
  constexpr int64_t kCachedWeights = 10 << 10;
  constexpr int64_t kMostWeights = 64 << 10;
  const int64_t weights = layout.gates() * layout.padded * (layout.inputs + layout.hidden);
  const bool shares_little =
      layout.batch == 1 && (layout.steps <= 2 || 8 * layout.inputs <= layout.hidden);
  return !narrows && weights <= (shares_little ? kMostWeights : kCachedWeights);
}

LayerOutputs plan_small_cell(PlanContext& ctx, const Layer& layer, const CellLayout& layout,
                             WantedOutputs wanted) {
  const Operand x = with_dense_rows(ctx, layer.x);
  const Operand initial_h = with_dense_rows(ctx, layer.h);
  const Operand initial_c = with_dense_rows(ctx, layer.c);
  const bool has_pieces = layout.steps > kStepsBetweenInterrupts;
  const Shape state = {layout.directions, layout.batch, layout.hidden};
  LayerOutputs outputs;
  if (wanted.y) outputs.y = allocate_like(ctx, x, {layout.directions, layout.hidden});
  if (wanted.h || has_pieces) outputs.h = ctx.allocate(x.dtype, state);
  if (layout.kind() == CellKind::kLstm && (wanted.c || has_pieces))
    outputs.c = ctx.allocate(x.dtype, state);

  for (int direction = 0; direction < layout.directions; ++direction) {
    const auto in_order = [&](const Operand& sequence) {
      return sequence && layout.runs_backwards(direction)
                 ? sequence.sliced(0, layout.steps - 1, layout.steps, -1)
                 : sequence;
    };
    const auto own = [&](const Operand& all) { return all ? all.indexed(0, direction) : all; };
    const Operand xs = in_order(x);
    const Operand ys = in_order(direction_of(outputs.y, direction));
    const auto hidden = static_cast<int>(layout.hidden);
    const CellRule& rule = layout.rules[direction];
    ctx.step({xs, pack_small_cell(ctx, layout, rule, layer.weights[direction]), own(initial_h),
              own(initial_c)},
             {ys, own(outputs.h), own(outputs.c)},
             SmallCellStep{kernels<SmallCellKernels>().choose(rule, hidden),
                           {.inputs = static_cast<int>(layout.inputs),
                            .hidden = hidden,
                            .rows = static_cast<int>(layout.batch),
                            .steps = layout.steps,
                            .x_time_stride = xs.strides[0],
                            .x_row_stride = xs.strides[1],
                            .h_row_stride = initial_h.strides[1],
                            .c_row_stride = initial_c.strides[1],
                            .y_time_stride = ys.strides[0],
                            .y_row_stride = ys.strides[1]}});
  }
  return outputs;
}

}  // namespace recurra
