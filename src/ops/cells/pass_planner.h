#pragma once

#include "kernels/narrow_gemm.h"
#include "kernels/recurrence/paired_steps.h"
#include "kernels/recurrence/recurrence.h"
#include "ops/cells/layer.h"

namespace recurra {

/// The layer's layout with its sizes and threads filled in.
CellLayout complete_layout(const PlanContext& ctx, const Layer& layer);
/// The kernels take any strides but the last.
Operand with_dense_rows(PlanContext& ctx, const Operand& x);
/// One direction of a LayerOutputs::y; absent if there is no such.
Operand direction_of(const Operand& y, int direction);
/// A sequence in the same order in memory as x, so that the transposes around a batch-first layer
/// cost nothing.
Operand allocate_like(PlanContext& ctx, const Operand& x, const Shape& features);
/// One direction's biases and peepholes, as `join_biases` lays them out.
Operand plan_biases(PlanContext& ctx, const CellLayout& layout, const LayerWeights& given);

template <class T>
Sequence<T> sequence_of(const Operand& x, bool packed) {
  if (!x) return {};
  return {nullptr, packed ? 0 : x.strides[0], x.strides[packed ? 0 : 1], packed};
}

template <class T>
States<T> states_of(const Operand& x) {
  return x ? States<T>{nullptr, x.strides[0], x.strides[1]} : States<T>{};
}

/// What the two passes share: the input, the lengths and the weights.
template <class T>
class PassPlanner {
 public:
  // The operands that both passes read, in order; each direction's weights follow, then the pass's
  // own.
  enum Read : std::uint8_t { kX, kLengths, kBatchSizes, kGrid, kFirstWeight };
  enum WeightRead : std::uint8_t { kW, kR, kProjection, kBiases, kWeightReads };
  static constexpr int kOwnReads = int{kFirstWeight} + 2 * kWeightReads;

  using Form = typename GateWeights<T>::Form;

  PassPlanner(PlanContext& ctx, const Layer& layer)
      : layout(complete_layout(ctx, layer)), ctx_(&ctx), layer_(&layer) {
    reads.reserve(kOwnReads + 5);
    reads.resize(kOwnReads);
    reads[kX] = with_dense_rows(ctx, layer.x);
    reads[kLengths] = ctx.dense(ctx.cast(layer.lengths, DType::kInt64));
    reads[kBatchSizes] = ctx.dense(ctx.cast(layer.batch_sizes, DType::kInt64));
    reads[kGrid] = layer.integers.x_grid;
  }

  CellLayout layout;
  std::vector<Operand> reads;

  Operand x() const { return reads[kX]; }
  bool packed() const { return static_cast<bool>(layer_->batch_sizes); }

  /// W is left as it is unless `uses_w`; the biases are left out unless `uses_biases`.
  CellWeights<T> plan_weights(int direction, Form form, bool uses_w, bool uses_biases) {
    const LayerWeights& given = layer_->weights[direction];
    Operand* const slots = &reads[kFirstWeight + direction * kWeightReads];
    if (uses_biases) slots[kBiases] = plan_biases(*ctx_, layout, given);
    if constexpr (std::is_same_v<T, float>) {
      if (const PackedIntegers& integers = layer_->integers; integers.gemm != nullptr) {
        slots[kW] = integers.w[direction];
        slots[kR] = integers.r[direction];
        return {.w = describe(given.w, layout.gates(), form, *integers.gemm),
                .r = describe(given.r, layout.gates(), form, *integers.gemm)};
      }
    }
    CellWeights<T> weights{
        .w = plan_matrix(given.w, layout.gates(), uses_w ? form : Form::kPlain, slots[kW]),
        .r = plan_matrix(given.r, layout.gates(), form, slots[kR]),
        .projection = plan_matrix(given.projection, 1, form, slots[kProjection])};
    if (kPairsSteps<T> && weights.r.is_packed_whole())
      weights.r.chain = PairedSteps::forward_chain(layout);
    return weights;
  }

  template <class Call>
  static void bind(Call& call, const StepArgs& args, int base = 0) {
    call.x.data = args.in<T>(base + kX);
    call.lengths = {args.in<int64_t>(base + kLengths), args.in<int64_t>(base + kBatchSizes)};
    for (int direction = 0; direction < 2; ++direction) {
      CellWeights<T>& weights = call.weights[direction];
      const int first = base + kFirstWeight + direction * kWeightReads;
      weights.w.data = args.in<T>(first + kW);
      weights.w.grid = args.in<ByteGrid>(base + kGrid);
      weights.r.data = args.in<T>(first + kR);
      weights.projection.data = args.in<T>(first + kProjection);
      weights.biases = args.in<T>(first + kBiases);
    }
  }

 private:
  GateWeights<T> describe(const Operand& plain, int64_t gates, Form form,
                          const GemmKernels<T>& gemm) const {
    return {.gemm = &gemm,
            .form = form,
            .gates = gates,
            .units = plain.shape[0] / gates,
            .features = plain.shape[1],
            .padded = layout.padded};
  }

  GateWeights<T> plan_matrix(const Operand& plain, int64_t gates, Form form, Operand& read) const {
    if (!plain) return {};
    // Packing takes about as long as multiplying this many tokens one at a time.
    constexpr int64_t kFewTokens = 4;
    const bool constant = ctx_->is_known(plain);
    if (!constant && layout.tokens <= kFewTokens) form = Form::kPlain;
    const Precision precision =
        constant && form == Form::kForForward ? ctx_->settings().precision : Precision::kFp32;
    const GateWeights<T> weights =
        describe(plain, gates, form, gemm_for_weights<T>(precision, plain.shape[1]));
    const auto pack = [&] {
      const Operand packed = ctx_->allocate(plain.dtype, {weights.packed_elements()});
      ctx_->step(
          {plain}, {packed},
          [weights, threads = constant ? 1 : ctx_->settings().threads](const StepArgs& args) {
            weights.pack(args.in<T>(0), args.out<T>(0), threads);
          });
      return packed;
    };
    read =
        form == Form::kPlain
            ? plain
            : ctx_->derive(message("gates", gates, ",", layout.padded, ",", static_cast<int>(form)),
                           {plain}, pack);
    return weights;
  }

  PlanContext* ctx_;
  const Layer* layer_;
};

}  // namespace recurra
