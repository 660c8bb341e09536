#include "ops/cells/layer.h"

#include <climits>

#include "kernels/isa.h"
#include "kernels/narrow_gemm.h"
#include "kernels/recurrence/recurrence.h"

namespace recurra {
namespace {

// The operands that both passes read, in order; each direction's weights follow, then the pass's
// own.
enum Read : std::uint8_t { kX, kLengths, kBatchSizes, kFirstWeight };
enum WeightRead : std::uint8_t { kW, kR, kProjection, kBiases, kWeightReads };
constexpr int kOwnReads = int{kFirstWeight} + 2 * kWeightReads;

bool is_plain(const CellRule& rule) {
  using Kind = CellActivation::Kind;
  const auto& [f, g, h] = rule.activations;
  const bool usual =
      rule.kind == CellKind::kRnn
          ? f.kind == Kind::kTanh
          : f.kind == Kind::kSigmoid && g.kind == Kind::kTanh && h.kind == Kind::kTanh;
  return usual && rule.clip == 0 && !rule.input_forget && !rule.peepholes && !rule.accurate;
}

template <class T>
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
  layout.padded = round_up(std::max(layout.hidden, layout.state), kernels<GemmKernels<T>>().lanes);
  if (std::max({layout.batch, layout.steps, layout.inputs}) > INT32_MAX / 64) {
    fail("X has shape ", layer.x.shape, ", and no axis may pass ", INT32_MAX / 64,
         ". Feed it in pieces.");
  }
  for (CellRule& rule : layout.rules) {
    rule.peepholes = static_cast<bool>(layer.weights[0].peepholes);
    rule.accurate = ctx.settings().accurate_activations;
    rule.plain = std::is_same_v<T, float> && is_plain(rule);
  }
  layout.share_among(ctx.settings().threads);
  return layout;
}

// The kernels take any strides but the last.
Operand with_dense_rows(PlanContext& ctx, const Operand& x) {
  return !x || x.shape.back() == 1 || x.strides.back() == 1 ? x : ctx.dense(x);
}

template <class T>
Sequence<T> sequence_of(const Operand& x, bool packed) {
  if (!x) return {};
  return {nullptr, packed ? 0 : x.strides[0], x.strides[packed ? 0 : 1], packed};
}

template <class T>
States<T> states_of(const Operand& x) {
  return x ? States<T>{nullptr, x.strides[0], x.strides[1]} : States<T>{};
}

Operand direction_of(const Operand& y, int direction) {
  return y && direction < y.shape[y.rank() - 2] ? y.indexed(y.rank() - 2, direction) : Operand{};
}

// A sequence in the same order in memory as x, so that the transposes around a batch-first layer
// cost nothing.
Operand allocate_like(PlanContext& ctx, const Operand& x, const Shape& features) {
  Shape shape = x.shape;
  shape.erase(shape.rank() - 1);
  const bool batch_first = x.rank() == 3 && x.strides[1] > x.strides[0];
  if (batch_first) std::swap(shape[0], shape[1]);
  for (const int64_t size : features) shape.push_back(size);
  const Operand result = ctx.allocate(x.dtype, shape);
  return batch_first ? result.swapped(0, 1) : result;
}

// What the two passes share: the input, the lengths and the weights.
template <class T>
class PassPlanner {
 public:
  using Form = typename GateWeights<T>::Form;

  PassPlanner(PlanContext& ctx, const Layer& layer)
      : layout(complete_layout<T>(ctx, layer)), ctx_(&ctx), layer_(&layer) {
    reads.reserve(kOwnReads + 5);
    reads.resize(kOwnReads);
    reads[kX] = with_dense_rows(ctx, layer.x);
    reads[kLengths] = ctx.dense(ctx.cast(layer.lengths, DType::kInt64));
    reads[kBatchSizes] = ctx.dense(ctx.cast(layer.batch_sizes, DType::kInt64));
  }

  CellLayout layout;
  std::vector<Operand> reads;

  bool packed() const { return static_cast<bool>(layer_->batch_sizes); }

  // W is left as it is unless `uses_w`; the biases are left out unless `uses_biases`.
  CellWeights<T> plan_weights(int direction, Form form, bool uses_w, bool uses_biases) {
    const LayerWeights& given = layer_->weights[direction];
    Operand* const slots = &reads[kFirstWeight + direction * kWeightReads];
    if (uses_biases) slots[kBiases] = plan_biases(given);
    return {.w = plan_matrix(given.w, layout.gates(), uses_w ? form : Form::kPlain, slots[kW]),
            .r = plan_matrix(given.r, layout.gates(), form, slots[kR]),
            .projection = plan_matrix(given.projection, 1, form, slots[kProjection])};
  }

  template <class Call>
  static void bind(Call& call, const StepArgs& args) {
    call.x.data = args.in<T>(kX);
    call.lengths = {args.in<int64_t>(kLengths), args.in<int64_t>(kBatchSizes)};
    for (int direction = 0; direction < 2; ++direction) {
      CellWeights<T>& weights = call.weights[direction];
      const int first = kFirstWeight + direction * kWeightReads;
      weights.w.data = args.in<T>(first + kW);
      weights.r.data = args.in<T>(first + kR);
      weights.projection.data = args.in<T>(first + kProjection);
      weights.biases = args.in<T>(first + kBiases);
    }
  }

 private:
  GateWeights<T> plan_matrix(const Operand& plain, int64_t gates, Form form, Operand& read) const {
    if (!plain) return {};
    // Packing takes about as long as multiplying this many tokens one at a time.
    constexpr int64_t kFewTokens = 4;
    const bool constant = ctx_->is_known(plain);
    if (!constant && layout.tokens <= kFewTokens) form = Form::kPlain;
    const Precision precision =
        constant && form == Form::kForForward ? ctx_->settings().precision : Precision::kFp32;
    const GateWeights<T> weights{.gemm = &gemm_for_weights<T>(precision, plain.shape[1]),
                                 .form = form,
                                 .gates = gates,
                                 .units = plain.shape[0] / gates,
                                 .features = plain.shape[1],
                                 .padded = layout.padded};
    const auto pack = [&] {
      const Operand packed = ctx_->allocate(plain.dtype, {weights.packed_elements()});
      ctx_->step({plain}, {packed},
                 [weights](const StepArgs& args) { weights.pack(args.in<T>(0), args.out<T>(0)); });
      return packed;
    };
    read =
        form == Form::kPlain
            ? plain
            : ctx_->derive(message("gates", gates, ",", layout.padded, ",", static_cast<int>(form)),
                           {plain}, pack);
    return weights;
  }

  Operand plan_biases(const LayerWeights& given) const {
    const std::string key = message("biases", layout.gates(), ",", layout.hidden, ",",
                                    layout.padded, ",", layout.rules[0].linear_before_reset);
    return ctx_->derive(key, {given.w_bias, given.r_bias, given.peepholes}, [&] {
      const Operand joined = ctx_->allocate(kDTypeOf<T>, {joined_bias_elements(layout)});
      ctx_->step({given.w_bias, given.r_bias, given.peepholes}, {joined},
                 [layout = layout](const StepArgs& args) {
                   join_biases(layout, args.in<T>(0), args.in<T>(1), args.in<T>(2), args.out<T>(0));
                 });
      return joined;
    });
  }

  PlanContext* ctx_;
  const Layer* layer_;
};

template <class T>
LayerOutputs plan_forward(PlanContext& ctx, const Layer& layer, WantedOutputs wanted) {
  PassPlanner<T> pass(ctx, layer);
  const CellLayout& layout = pass.layout;
  const DType dtype = kDTypeOf<T>;
  LayerOutputs out;
  if (wanted.y) out.y = allocate_like(ctx, pass.reads[kX], {layout.directions, layout.state});
  if (wanted.h) out.h = ctx.allocate(dtype, {layout.directions, layout.batch, layout.state});
  if (wanted.c) out.c = ctx.allocate(dtype, {layout.directions, layout.batch, layout.hidden});
  // As bytes, so that nothing takes it for a result to round or to differentiate.
  if (wanted.saved)
    out.saved = ctx.allocate(
        DType::kUint8, {layout.directions, layout.tokens, layout.saved_stride() * size_of(dtype)});

  CellForward<T> call{
      .x = sequence_of<const T>(pass.reads[kX], pass.packed()),
      .initial_h = states_of<const T>(pass.reads.emplace_back(with_dense_rows(ctx, layer.h))),
      .initial_c = states_of<const T>(pass.reads.emplace_back(with_dense_rows(ctx, layer.c))),
      .final_h = states_of<T>(out.h),
      .final_c = states_of<T>(out.c)};
  for (int direction = 0; direction < layout.directions; ++direction) {
    call.weights[direction] =
        pass.plan_weights(direction, GateWeights<T>::Form::kForForward, true, true);
    call.y[direction] = sequence_of<T>(out.y, pass.packed());
  }
  const Operand workspace = ctx.allocate(DType::kUint8, {CellForward<T>::workspace_bytes(layout)});
  ctx.step(pass.reads,
           {direction_of(out.y, 0), direction_of(out.y, 1), out.h, out.c, out.saved, workspace},
           [call, layout](const StepArgs& args) mutable {
             PassPlanner<T>::bind(call, args);
             call.initial_h.data = args.in<T>(kOwnReads);
             call.initial_c.data = args.in<T>(kOwnReads + 1);
             call.y[0].data = args.out<T>(0);
             call.y[1].data = args.out<T>(1);
             call.final_h.data = args.out<T>(2);
             call.final_c.data = args.out<T>(3);
             call.saved = args.out<T>(4);
             call.run(layout, args.out(5));
           });
  return out;
}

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
      .x = sequence_of<const T>(pass.reads[kX], pass.packed()),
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
    if (wanted.x) dx[direction] = allocate_like(ctx, pass.reads[kX], {layout.inputs});
    call.dy[direction] = sequence_of<const T>(dy, pass.packed());
    call.dx[direction] = sequence_of<T>(dx[direction], pass.packed());
    const LayerWeights& to = weights[direction];
    writes.insert(writes.end(),
                  {dx[direction], to.w, to.r, to.w_bias, to.r_bias, to.peepholes, to.projection});
  }
  ctx.step(pass.reads, writes, [call, layout](const StepArgs& args) mutable {
    PassPlanner<T>::bind(call, args);
    call.d_final_h.data = args.in<T>(kOwnReads);
    call.d_final_c.data = args.in<T>(kOwnReads + 1);
    call.saved = args.in<T>(kOwnReads + 2);
    call.d_initial_h.data = args.out<T>(1);
    call.d_initial_c.data = args.out<T>(2);
    for (int direction = 0, write = 3; direction < layout.directions; ++direction) {
      call.dy[direction].data = args.in<T>(kOwnReads + 3 + direction);
      call.dx[direction].data = args.out<T>(write++);
      for (T*& gradient : call.gradients[direction].of) gradient = args.out<T>(write++);
    }
    call.run(layout, args.out(0));
  });
  result.x = dx[1] ? ctx.apply("Add", {dx[0], dx[1]}) : dx[0];
  return result;
}

}  // namespace

LayerOutputs plan_layer(PlanContext& ctx, const Layer& layer, WantedOutputs wanted) {
  LayerOutputs outputs;
  dispatch_float(layer.x.dtype, [&]<class T>() { outputs = plan_forward<T>(ctx, layer, wanted); });
  return outputs;
}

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
