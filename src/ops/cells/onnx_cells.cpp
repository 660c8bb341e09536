// ONNX's LSTM, GRU and RNN.

#include "ops/cells/onnx_cells.h"

#include "ops/cells/cell_attributes.h"
#include "ops/cells/registry.h"

namespace recurra {
namespace {

enum Input : std::uint8_t { kX, kW, kR, kB, kLengths, kInitialH, kInitialC, kP, kInputs };
constexpr const char* kInputNames[] = {"X",         "W",         "R", "B", "sequence_lens",
                                       "initial_h", "initial_c", "P"};
enum Output : std::uint8_t { kY, kFinalH, kFinalC };

using Inputs = Operand[kInputs];

// One direction's views of W, R, B and P, or of their gradients.
LayerWeights weights_of(const Inputs& in, int direction) {
  const auto part = [&](const Operand& all) { return all ? all.indexed(0, direction) : Operand{}; };
  const auto half = [&](int index) {
    return in[kB] ? part(in[kB]).sliced(0, index * in[kB].shape[1] / 2, in[kB].shape[1] / 2)
                  : Operand{};
  };
  return {.w = part(in[kW]),
          .r = part(in[kR]),
          .w_bias = half(0),
          .r_bias = half(1),
          .peepholes = part(in[kP]),
          .projection = {}};
}

class Cell final : public OnnxCell {
 public:
  Cell(AttributeReader& attributes, CellKind kind)
      : layout_(read_cell_attributes(attributes, kind)),
        hidden_size_(attributes.find<int64_t>("hidden_size")),
        batch_first_(attributes.flag("layout")) {}

  void plan(PlanContext& ctx) const override {
    const Layer layer = make_layer(ctx, ctx.input_count());
    const LayerOutputs out = plan_layer(ctx, layer,
                                        {.y = ctx.wants_output(kY),
                                         .h = ctx.wants_output(kFinalH),
                                         .c = is_lstm() && ctx.wants_output(kFinalC),
                                         .saved = ctx.wants_output(saved_output())});
    if (out.y) ctx.set_output(kY, swap_y(out.y));
    if (out.h) ctx.set_output(kFinalH, swap_batch(out.h));
    if (out.c) ctx.set_output(kFinalC, swap_batch(out.c));
    if (out.saved) ctx.set_output(saved_output(), out.saved);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Layer layer = make_layer(ctx, gradients.input_count());
    Inputs d;
    for (const Input input : {kW, kR, kB, kP}) {
      if (gradients.wants(input))
        d[input] = ctx.allocate(layer.x.dtype, gradients.input(input).shape);
    }
    const LayerOutputs outputs{
        .y = swap_y(gradients.of_output(kY)),
        .h = swap_batch(gradients.of_output(kFinalH)),
        .c = is_lstm() ? swap_batch(gradients.of_output(kFinalC)) : Operand{},
        .saved = gradients.output(saved_output())};
    const LayerGradients result = plan_layer_gradient(
        ctx, layer, outputs, {weights_of(d, 0), weights_of(d, layout_.directions - 1)},
        {gradients.wants(kX), gradients.wants(kInitialH), gradients.wants(kInitialC)});
    d[kX] = swap_batch(result.x);
    d[kInitialH] = swap_batch(result.h);
    d[kInitialC] = swap_batch(result.c);
    for (int input = 0; input < kInputs; ++input) gradients.set(input, d[input]);
  }

  Layer layer_of(PlanContext& ctx, Operands inputs) const override {
    Inputs in;
    std::ranges::copy(inputs, in);
    check_types(ctx, in);
    check_shapes(ctx, in);
    for (const Input input : {kW, kR, kB, kP}) in[input] = ctx.dense(in[input]);
    return {.layout = layout_,
            .x = swap_batch(in[kX]),
            .lengths = in[kLengths],
            .h = swap_batch(in[kInitialH]),
            .c = swap_batch(in[kInitialC]),
            .weights = {weights_of(in, 0), weights_of(in, layout_.directions - 1)}};
  }

 private:
  bool is_lstm() const { return layout_.kind() == CellKind::kLstm; }
  int saved_output() const { return is_lstm() ? 3 : 2; }

  // Between this node's layout and the layer's, either way.
  Operand swap_batch(const Operand& x) const { return x && batch_first_ ? x.swapped(0, 1) : x; }
  Operand swap_y(const Operand& y) const {
    return y && !batch_first_ ? y.swapped(1, 2) : swap_batch(y);
  }

  Layer make_layer(PlanContext& ctx, int input_count) const {
    Inputs in;
    for (int input = 0; input < input_count; ++input) {
      in[input] = input == kW || input == kR ? ctx.input(input) : ctx.view(input);
    }
    return layer_of(ctx, std::span<const Operand>(in));
  }

  static std::string name(const PlanContext& ctx, int input) {
    return message(kInputNames[input], " (", ctx.input_name(input), ")");
  }

  static void check_types(const PlanContext& ctx, const Inputs& in) {
    for (int input = 0; input < kInputs; ++input) {
      if (!in[input] ||
          (input == kLengths ? is_integer(in[input].dtype) : in[input].dtype == in[kW].dtype))
        continue;
      fail(name(ctx, input), " is ", in[input].dtype, ". Cast it to ",
           input == kLengths ? DType::kInt32 : in[kW].dtype, ".");
    }
  }

  void check_shapes(const PlanContext& ctx, const Inputs& in) const {
    for (const Input input : {kX, kW, kR}) {
      if (in[input].rank() == 3) continue;
      fail(name(ctx, input), " has shape ", in[input].shape, ". Give it three axes",
           input != kX    ? "."
           : batch_first_ ? ": batch, steps, features."
                          : ": steps, batch, features.");
    }
    const int64_t hidden = in[kR].shape[2];
    const int64_t features = in[kW].shape[2];
    if (hidden == 0)
      fail(name(ctx, kR), " has shape ", in[kR].shape, ". Give the cell at least one unit.");
    if (hidden_size_ && *hidden_size_ != hidden) {
      fail("hidden_size is ", *hidden_size_, ", which does not match the ", hidden, " of R (shape ",
           in[kR].shape, "). Set it to ", hidden, ".");
    }
    if (in[kX].shape[2] != features) {
      fail("X has ", in[kX].shape[2], " features (shape ", in[kX].shape, ") but W expects ",
           features, " (shape ", in[kW].shape, "). Feed ", features,
           " features per step, or export the model with input_size=", in[kX].shape[2], ".");
    }
    const auto expect = [&](Input input, const Shape& shape, std::string_view mend) {
      if (!in[input] || in[input].shape == shape) return;
      fail(name(ctx, input), " has shape ", in[input].shape, " but must have ", shape,
           ", as X has shape ", in[kX].shape, " and the cell ", hidden, " units in ",
           layout_.directions, " direction(s). ", mend);
    };
    const int64_t rows = layout_.gates() * hidden;
    const int64_t batch = in[kX].shape[batch_first_ ? 0 : 1];
    constexpr std::string_view kExport = "Export the model again.";
    expect(kW, {layout_.directions, rows, features}, kExport);
    expect(kR, {layout_.directions, rows, hidden}, kExport);
    expect(kB, {layout_.directions, 2 * rows}, kExport);
    expect(kP, {layout_.directions, 3 * hidden}, kExport);
    expect(kLengths, {batch}, "Give one length for each batch row.");
    for (const Input input : {kInitialH, kInitialC}) {
      expect(input,
             batch_first_ ? Shape{batch, layout_.directions, hidden}
                          : Shape{layout_.directions, batch, hidden},
             ctx.is_known(in[input])
                 ? "The model fixes this state's batch size. Export it again with the initial "
                   "state as an input that has a dynamic batch axis, or feed the batch size that "
                   "it was exported with."
                 : "Feed one state for each batch row.");
    }
  }

  CellLayout layout_;
  std::optional<int64_t> hidden_size_;
  bool batch_first_;
};

template <CellKind kKind>
OpDef row(std::string_view type) {
  const bool lstm = kKind == CellKind::kLstm;
  return {.type = type,
          .make = [](AttributeReader& attributes) -> std::unique_ptr<Op> {
            return std::make_unique<Cell>(attributes, kKind);
          },
          .min_inputs = 3,
          .max_inputs = lstm ? kInputs : kInitialC,
          .max_outputs = lstm ? 3 : 2,
          .gradients = kAllInputs & ~(InputMask{1} << kLengths),
          .saved_outputs = 1};
}

}  // namespace

void add_onnx_cells(OpTable& table) {
  table.insert(table.end(), {row<CellKind::kLstm>("LSTM"), row<CellKind::kGru>("GRU"),
                             row<CellKind::kRnn>("RNN")});
}

}  // namespace recurra
