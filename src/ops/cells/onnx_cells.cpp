// ONNX's LSTM, GRU and RNN.

#include "ops/cells/onnx_cells.h"

#include "ops/cells/cell_attributes.h"
#include "ops/cells/registry.h"
#include "ops/stream_context.h"

namespace recurra {
namespace {

constexpr const char* kInputNames[] = {"X",         "W",         "R", "B", "sequence_lens",
                                       "initial_h", "initial_c", "P"};
enum Output : std::uint8_t { kY, kFinalH, kFinalC };

using Inputs = Operand[kCellInputs];

// One direction's views of W, R, B and P, or of their gradients.
LayerWeights weights_of(const Inputs& in, int direction) {
  const auto part = [&](const Operand& all) { return all ? all.indexed(0, direction) : Operand{}; };
  const auto half = [&](int index) {
    return in[kCellBias]
               ? part(in[kCellBias])
                     .sliced(0, index * in[kCellBias].shape[1] / 2, in[kCellBias].shape[1] / 2)
               : Operand{};
  };
  return {.w = part(in[kCellW]),
          .r = part(in[kCellR]),
          .w_bias = half(0),
          .r_bias = half(1),
          .peepholes = part(in[kCellPeepholes]),
          .projection = {}};
}

// Lengths that are fed count the frames of each chunk. Any others must mean "all frames".
void drop_full_lengths(const StreamContext& ctx, Node& cell, const Timing& time) {
  const ValueId lengths = cell.input(kCellLengths);
  if (lengths == kNoValue || !ctx.probes()[0].values[lengths].defined()) return;
  for (const Probe& probe : ctx.probes()) {
    for (const int64_t length : to_ints(probe.values[lengths])) {
      if (length != time.frames(probe)) {
        ctx.refuse(cell, "its sequence_lens are fixed for the whole sequence");
      }
    }
  }
  cell.inputs[kCellLengths] = kNoValue;
}

class Cell final : public OnnxCell {
 public:
  Cell(AttributeReader& attributes, CellKind kind)
      : layout_(read_cell_attributes(attributes, kind)),
        hidden_size_(attributes.find<int64_t>("hidden_size")),
        batch_first_(attributes.flag("layout")) {}

  void plan(PlanContext& ctx) const override {
    plan_outputs(ctx, make_layer(ctx, ctx.input_count()));
  }

  void plan_outputs(PlanContext& ctx, const Layer& layer) const override {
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
    for (const CellInput input : {kCellW, kCellR, kCellBias, kCellPeepholes}) {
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
        {gradients.wants(kCellX), gradients.wants(kCellInitialH), gradients.wants(kCellInitialC)});
    d[kCellX] = swap_batch(result.x);
    d[kCellInitialH] = swap_batch(result.h);
    d[kCellInitialC] = swap_batch(result.c);
    for (int input = 0; input < kCellInputs; ++input) gradients.set(input, d[input]);
  }

  Layer layer_of(PlanContext& ctx, Operands inputs) const override {
    Inputs in;
    std::ranges::copy(inputs, in);
    check_types(ctx, in);
    check_shapes(ctx, in);
    for (const CellInput input : {kCellW, kCellR, kCellBias, kCellPeepholes})
      in[input] = ctx.dense(in[input]);
    return {.layout = layout_,
            .x = swap_batch(in[kCellX]),
            .lengths = in[kCellLengths],
            .h = swap_batch(in[kCellInitialH]),
            .c = swap_batch(in[kCellInitialC]),
            .weights = {weights_of(in, 0), weights_of(in, layout_.directions - 1)}};
  }

  // Only the batch axis passes through.
  int follow_axis(const AxisQuery& query) const override {
    const int batch = batch_first_ ? 0 : 1;
    const bool has_batch =
        query.input == kCellX || query.input == kCellInitialH || query.input == kCellInitialC;
    return keep_if(query.input == kCellLengths || (has_batch && query.axis == batch),
                   query.output == kY ? 2 * batch : batch);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, kCellX) != time_axis()) return false;
    if (layout_.directions == 2 || layout_.reverse) {
      ctx.refuse_look_ahead(node, "its direction is ",
                            layout_.directions == 2 ? "bidirectional" : "reverse",
                            ", so it looks ahead");
    }
    const Timing time = ctx.exact_frames(node, kCellX);
    Node streamed = node;
    drop_full_lengths(ctx, streamed, time);
    ctx.require_fixed(streamed, 1);
    ctx.set_timing(node.outputs[kY], time);
    ctx.carry_output(streamed, kCellInitialH, kFinalH, "h");
    if (is_lstm()) ctx.carry_output(streamed, kCellInitialC, kFinalC, "c");
    ctx.emit(std::move(streamed));
    return true;
  }

  void expose_state(Graph& graph, Node& node) const override {
    expose_outputs(graph, node, kFinalH, saved_output());
  }

  // The input's product for all steps at once, then each direction's recurrence.
  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    const Shape& x = node.input(kCellX).shape;
    const auto work = [&](CellInput weights, int64_t parts, int64_t passes) {
      const TensorType& type = node.input(weights);
      const double size = static_cast<double>(type.shape.elements()) / static_cast<double>(parts);
      return ProductWork{static_cast<double>(x[0] * x[1]) * size,
                         size * static_cast<double>(size_of(type.dtype)), passes};
    };
    std::vector<ProductWork> all{work(kCellW, 1, 1)};
    all.insert(all.end(), layout_.directions, work(kCellR, layout_.directions, x[time_axis()]));
    return all;
  }

 private:
  bool is_lstm() const { return layout_.kind() == CellKind::kLstm; }
  int time_axis() const { return batch_first_ ? 1 : 0; }
  int saved_output() const { return is_lstm() ? 3 : 2; }

  // Between this node's layout and the layer's, either way.
  Operand swap_batch(const Operand& x) const { return x && batch_first_ ? x.swapped(0, 1) : x; }
  Operand swap_y(const Operand& y) const {
    return y && !batch_first_ ? y.swapped(1, 2) : swap_batch(y);
  }

  Layer make_layer(PlanContext& ctx, int input_count) const {
    Inputs in;
    for (int input = 0; input < input_count; ++input) {
      in[input] = input == kCellW || input == kCellR ? ctx.input(input) : ctx.view(input);
    }
    return layer_of(ctx, std::span<const Operand>(in));
  }

  static std::string name(const PlanContext& ctx, int input) {
    return message(kInputNames[input], " (", ctx.input_name(input), ")");
  }

  static void check_types(const PlanContext& ctx, const Inputs& in) {
    for (int input = 0; input < kCellInputs; ++input) {
      if (!in[input] || (input == kCellLengths ? is_integer(in[input].dtype)
                                               : in[input].dtype == in[kCellW].dtype))
        continue;
      fail(name(ctx, input), " is ", in[input].dtype, ". Cast it to ",
           input == kCellLengths ? DType::kInt32 : in[kCellW].dtype, ".");
    }
  }

  void check_shapes(const PlanContext& ctx, const Inputs& in) const {
    for (const CellInput input : {kCellX, kCellW, kCellR}) {
      if (in[input].rank() == 3) continue;
      fail(name(ctx, input), " has shape ", in[input].shape, ". Give it three axes",
           input != kCellX ? "."
           : batch_first_  ? ": batch, steps, features."
                           : ": steps, batch, features.");
    }
    const int64_t hidden = in[kCellR].shape[2];
    const int64_t features = in[kCellW].shape[2];
    if (hidden == 0)
      fail(name(ctx, kCellR), " has shape ", in[kCellR].shape,
           ". Give the cell at least one unit.");
    if (hidden_size_ && *hidden_size_ != hidden) {
      fail("hidden_size is ", *hidden_size_, ", which does not match the ", hidden, " of R (shape ",
           in[kCellR].shape, "). Set it to ", hidden, ".");
    }
    if (in[kCellX].shape[2] != features) {
      fail("X has ", in[kCellX].shape[2], " features (shape ", in[kCellX].shape, ") but W expects ",
           features, " (shape ", in[kCellW].shape, "). Feed ", features,
           " features per step, or export the model with input_size=", in[kCellX].shape[2], ".");
    }
    const auto expect = [&](CellInput input, const Shape& shape, std::string_view mend) {
      if (!in[input] || in[input].shape == shape) return;
      fail(name(ctx, input), " has shape ", in[input].shape, " but must have ", shape,
           ", as X has shape ", in[kCellX].shape, " and the cell ", hidden, " units in ",
           layout_.directions, " direction(s). ", mend);
    };
    const int64_t rows = layout_.gates() * hidden;
    const int64_t batch = in[kCellX].shape[batch_first_ ? 0 : 1];
    constexpr std::string_view kExport = "Export the model again.";
    expect(kCellW, {layout_.directions, rows, features}, kExport);
    expect(kCellR, {layout_.directions, rows, hidden}, kExport);
    expect(kCellBias, {layout_.directions, 2 * rows}, kExport);
    expect(kCellPeepholes, {layout_.directions, 3 * hidden}, kExport);
    expect(kCellLengths, {batch}, "Give one length for each batch row.");
    for (const CellInput input : {kCellInitialH, kCellInitialC}) {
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
  using enum InputRole;
  const bool lstm = kKind == CellKind::kLstm;
  return {.type = type,
          .make = [](AttributeReader& attributes) -> std::unique_ptr<Op> {
            return std::make_unique<Cell>(attributes, kKind);
          },
          .kind = OpKind::kRecurrence,
          .roles = lstm ? InputRoles{kData, kFactor, kFactor, kParameter, kRowLengths, kFirstState,
                                     kFirstState, kParameter}
                        : InputRoles{kData, kFactor, kFactor, kParameter, kRowLengths, kFirstState},
          .min_inputs = 3,
          .max_inputs = lstm ? kCellInputs : kCellInitialC,
          .max_outputs = lstm ? 3 : 2,
          .gradients = kAllInputs & ~(InputMask{1} << kCellLengths),
          .saved_outputs = 1};
}

}  // namespace

bool is_cell(const Node& node) { return node.is("LSTM") || node.is("GRU") || node.is("RNN"); }

int sequence_axis(const Node& cell) { return AttributeReader(cell).flag("layout") ? 1 : 0; }

std::size_t count_states(const Node& cell) { return cell.is("LSTM") ? 2 : 1; }

void add_onnx_cells(OpTable& table) {
  table.insert(table.end(), {row<CellKind::kLstm>("LSTM"), row<CellKind::kGru>("GRU"),
                             row<CellKind::kRnn>("RNN")});
}

}  // namespace recurra
