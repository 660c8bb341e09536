// TorchCell: one layer of torch.nn.LSTM, GRU or RNN, on PyTorch's own tensors and gate order.
//
// Attributes  mode         "LSTM", "GRU", "RNN_TANH" or "RNN_RELU"
//             directions   1 or 2
//             batch_first  of a padded input and its output
// TorchInputs      0  x            [steps, batch, inputs], or packed, [tokens, inputs]
//             1  batch_sizes  [steps], for a packed input
//             2  h0           [directions, batch, state]; optional unless packed
//             3  c0           [directions, batch, hidden]; optional
//             then for each direction: weight_ih, weight_hh, and optionally bias_ih, bias_hh,
//             weight_hr
// Outputs     y, like x with directions * state features; h_n; c_n; what the gradient needs

#include <algorithm>

#include "ops/cells/layer.h"
#include "ops/cells/registry.h"

namespace recurra {
namespace {

enum TorchInput : std::uint8_t { kTorchX, kBatchSizes, kTorchH0, kTorchC0, kFirstWeight };
enum Weight : std::uint8_t { kIh, kHh, kBiasIh, kBiasHh, kHr, kWeights };
enum TorchOutput : std::uint8_t { kTorchY, kTorchHn, kTorchCn, kSaved };
constexpr int kTorchInputs = kFirstWeight + 2 * kWeights;
constexpr const char* kTorchInputNames[] = {"input",   "batch_sizes", "h_0",
                                            "c_0",     "weight_ih",   "weight_hh",
                                            "bias_ih", "bias_hh",     "weight_hr"};

using TorchInputs = Operand[kTorchInputs];

CellRule rule_for(std::string_view mode) {
  using Kind = CellActivation::Kind;
  if (mode == "LSTM")
    return {.kind = CellKind::kLstm, .activations = {{Kind::kSigmoid}}, .gate_at = {0, 3, 1, 2}};
  if (mode == "GRU")
    return {.kind = CellKind::kGru,
            .activations = {{Kind::kSigmoid}},
            .gate_at = {1, 0, 2, 3},
            .linear_before_reset = true};
  if (mode == "RNN_TANH") return {};
  if (mode == "RNN_RELU") return {.activations = {{Kind::kRelu}}};
  fail("mode is ", quote(mode), ". Make it LSTM, GRU, RNN_TANH or RNN_RELU.");
}

LayerWeights torch_weights(const TorchInputs& in, int direction) {
  const Operand* const own = &in[kFirstWeight + direction * kWeights];
  return {.w = own[kIh],
          .r = own[kHh],
          .w_bias = own[kBiasIh],
          .r_bias = own[kBiasHh],
          .peepholes = {},
          .projection = own[kHr]};
}

class TorchCell final : public Op {
 public:
  explicit TorchCell(AttributeReader& attributes) : batch_first_(attributes.flag("batch_first")) {
    layout_.rules[0] = layout_.rules[1] = rule_for(attributes.require<std::string>("mode"));
    const auto directions = attributes.get<int64_t>("directions", 1);
    if (directions != 1 && directions != 2) fail("directions is ", directions, ". Make it 1 or 2.");
    layout_.directions = static_cast<int>(directions);
  }

  void plan(PlanContext& ctx) const override {
    const LayerOutputs out = plan_layer(ctx, make_layer(ctx, ctx.input_count()),
                                        {.y = ctx.wants_output(kTorchY),
                                         .h = ctx.wants_output(kTorchHn),
                                         .c = is_lstm() && ctx.wants_output(kTorchCn),
                                         .saved = ctx.wants_output(kSaved)});
    if (out.y) {
      Shape shape = out.y.shape;
      shape[shape.rank() - 2] *= shape.back();
      shape.erase(shape.rank() - 1);
      ctx.set_output(kTorchY, swap_batch(ctx.reshape(out.y, shape)));
    }
    ctx.set_output(kTorchHn, out.h);
    ctx.set_output(kTorchCn, out.c);
    ctx.set_output(kSaved, out.saved);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Layer layer = make_layer(ctx, gradients.input_count());
    TorchInputs d;
    for (int input = kFirstWeight; input < kTorchInputs; ++input) {
      if (gradients.wants(input))
        d[input] = ctx.allocate(layer.x.dtype, gradients.input(input).shape);
    }
    LayerOutputs outputs{swap_batch(gradients.of_output(kTorchY)), gradients.of_output(kTorchHn),
                         gradients.of_output(kTorchCn), gradients.output(kSaved)};
    if (outputs.y) {
      Shape shape = layer.x.shape;
      shape[shape.rank() - 1] = layout_.directions;
      shape.push_back(layer.weights[0].r.shape[1]);
      outputs.y = ctx.reshape(outputs.y, shape);
    }
    const LayerGradients result = plan_layer_gradient(
        ctx, layer, outputs, {torch_weights(d, 0), torch_weights(d, 1)},
        {gradients.wants(kTorchX), gradients.wants(kTorchH0), gradients.wants(kTorchC0)});
    d[kTorchX] = swap_batch(result.x);
    d[kTorchH0] = result.h;
    d[kTorchC0] = result.c;
    for (int input = 0; input < kTorchInputs; ++input) gradients.set(input, d[input]);
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.node.has_input(kBatchSizes)) return kUntracedAxis;
    const int batch = batch_first_ ? 0 : 1;
    const bool has_batch =
        query.input < kFirstWeight && query.axis == (query.input == kTorchX ? batch : 1);
    return keep_if(has_batch && query.output != kSaved, query.output == kTorchY ? batch : 1);
  }

  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    const Shape& x = node.input(kTorchX).shape;
    const bool packed = node.has_input(kBatchSizes);
    const int64_t steps = packed ? node.input(kBatchSizes).shape[0] : x[batch_first_ ? 1 : 0];
    std::vector<ProductWork> all;
    for (int input = kFirstWeight; input < kTorchInputs; ++input) {
      const int weight = (input - kFirstWeight) % kWeights;
      if (!node.has_input(input) || weight == kBiasIh || weight == kBiasHh) continue;
      const auto size = static_cast<double>(node.input(input).shape.elements());
      all.push_back({static_cast<double>(packed ? x[0] : x[0] * x[1]) * size,
                     size * static_cast<double>(size_of(node.input(input).dtype)),
                     weight == kIh ? 1 : steps});
    }
    return all;
  }

 private:
  bool is_lstm() const { return layout_.kind() == CellKind::kLstm; }
  Operand swap_batch(const Operand& x) const {
    return batch_first_ && x.rank() == 3 ? x.swapped(0, 1) : x;
  }

  Layer make_layer(PlanContext& ctx, int input_count) const {
    TorchInputs in;
    for (int input = 0; input < input_count; ++input)
      in[input] = input < kFirstWeight ? ctx.view(input) : ctx.input(input);
    in[kTorchX] = swap_batch(in[kTorchX]);
    check(in);
    return {.layout = layout_,
            .x = in[kTorchX],
            .batch_sizes = in[kBatchSizes],
            .h = in[kTorchH0],
            .c = in[kTorchC0],
            .weights = {torch_weights(in, 0), torch_weights(in, 1)}};
  }

  void check(const TorchInputs& in) const {
    const bool packed = static_cast<bool>(in[kBatchSizes]);
    const LayerWeights first = torch_weights(in, 0);
    if (in[kTorchX].rank() != (packed ? 2 : 3) ||
        (packed && (in[kBatchSizes].rank() != 1 || in[kTorchH0].rank() != 3))) {
      fail("the input has shape ", in[kTorchX].shape,
           ". Give three axes, or two with batch_sizes and h_0.");
    }
    if (first.w.rank() != 2 || first.r.rank() != 2 || first.r.shape[0] < layout_.gates() ||
        first.r.shape[1] == 0) {
      fail("the weights have shapes ", first.w.shape, " and ", first.r.shape,
           ". Give two matrices with at least one unit.");
    }
    const int64_t hidden = first.r.shape[0] / layout_.gates();
    const int64_t rows = hidden * layout_.gates();
    const bool projects = is_lstm() && first.projection;
    const int64_t state = projects ? first.r.shape[1] : hidden;
    const int64_t batch = in[packed ? kTorchH0 : kTorchX].shape[1];
    const auto expect = [&](int input, bool required, bool allowed, const Shape& shape) {
      const Operand& x = in[input];
      if (x ? allowed && x.shape == shape && x.dtype == in[kTorchX].dtype : !required) return;
      const char* name =
          kTorchInputNames[input < int{kFirstWeight} + kWeights ? input : input - kWeights];
      if (!allowed) fail("this cell takes no ", name, ". Leave it out.");
      fail(name, " is ", x.dtype, " of shape ", x.shape, " but the input, of shape ",
           in[kTorchX].shape, ", needs ", in[kTorchX].dtype, " of shape ", shape,
           ". Make them agree.");
    };
    expect(kTorchH0, packed, true, {layout_.directions, batch, state});
    expect(kTorchC0, false, is_lstm(), {layout_.directions, batch, hidden});
    for (int direction = 0; direction < 2; ++direction) {
      const int base = kFirstWeight + direction * kWeights;
      const bool runs = direction < layout_.directions;
      expect(base + kIh, runs, runs, {rows, in[kTorchX].shape.back()});
      expect(base + kHh, runs, runs, {rows, state});
      expect(base + kBiasIh, false, runs, {rows});
      expect(base + kBiasHh, false, runs, {rows});
      expect(base + kHr, runs && projects, runs && projects, {state, hidden});
    }
  }

  CellLayout layout_;
  bool batch_first_;
};

}  // namespace

void add_torch_cell(OpTable& table) {
  using enum InputRole;
  table.push_back(
      {.type = "TorchCell",
       .make = make<TorchCell>,
       .kind = OpKind::kRecurrence,
       .roles = {kData, kSetting, kFirstState, kFirstState, kFactor, kFactor, kParameter,
                 kParameter, kFactor, kFactor, kFactor, kParameter, kParameter, kFactor},
       .max_inputs = kTorchInputs,
       .max_outputs = 3,
       .gradients = kAllInputs & ~(InputMask{1} << kBatchSizes),
       .saved_outputs = 1,
       .internal = true});
}

}  // namespace recurra
