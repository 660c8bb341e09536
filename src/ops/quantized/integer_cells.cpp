// IntegerLSTM, IntegerGRU and IntegerRNN; see engine_ops.h.

#include "ops/cells/onnx_cells.h"
#include "ops/cells/pass_planner.h"
#include "ops/quantized/engine_ops.h"
#include "ops/quantized/integer_operands.h"
#include "ops/quantized/registry.h"
#include "ops/table.h"

namespace recurra {
namespace {

constexpr std::string_view kCellPrefix = "Integer";

class IntegerCell final : public Op {
 public:
  explicit IntegerCell(AttributeReader& attributes)
      : kernels_(&integer_gemm(attributes.flag("narrow"))),
        plain_(find_op(attributes.node().type.substr(kCellPrefix.size()))->make(attributes)) {}

  void plan(PlanContext& ctx) const override {
    std::vector<Operand> inputs(kCellInputs);
    for (int input = 0; input < kCellInputs; ++input) inputs[input] = ctx.view(input);
    inputs[kCellX] = ctx.cast(inputs[kCellX], DType::kFloat32);
    // These only give their shapes. No step names them, so they take no memory.
    for (const CellInput input : {kCellW, kCellR})
      inputs[input] = ctx.allocate(DType::kFloat32, inputs[input].shape);
    const auto& cell = static_cast<const OnnxCell&>(*plain_);
    Layer layer = cell.layer_of(ctx, inputs);
    const CellLayout layout = complete_layout(ctx, layer);
    layer.integers.gemm = &kernels_->gemm;
    layer.integers.x_grid = plan_grid(ctx, scale_of(ctx, kCellX), zero_of(ctx, kCellX));
    for (int direction = 0; direction < layout.directions; ++direction) {
      layer.integers.w[direction] = pack(ctx, layout, kCellW, direction);
      layer.integers.r[direction] = pack(ctx, layout, kCellR, direction);
    }
    cell.plan_outputs(ctx, layer);
  }

  int follow_axis(const AxisQuery& query) const override { return plain_->follow_axis(query); }
  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    return plain_->products(node);
  }

 private:
  static Operand scale_of(PlanContext& ctx, int input) { return ctx.view(kCellInputs + 2 * input); }
  static Operand zero_of(PlanContext& ctx, int input) {
    return ctx.view(kCellInputs + 2 * input + 1);
  }

  Operand pack(PlanContext& ctx, const CellLayout& layout, CellInput input, int direction) const {
    const auto part = [&](const Operand& x) {
      if (x.rank() != 3) return x;
      return x.broadcast_to({layout.directions, x.shape[1], x.shape[2]}).indexed(0, direction);
    };
    return IntegerWeights(part(ctx.view(input)), part(scale_of(ctx, input)),
                          part(zero_of(ctx, input)), 0)
        .pack(ctx, *kernels_, layout.gates(), layout.padded);
  }

  const IntegerGemm* kernels_;
  std::unique_ptr<Op> plain_;
};

}  // namespace

void add_integer_cell_ops(OpTable& table) {
  using enum InputRole;
  for (const std::string_view type : {"IntegerLSTM", "IntegerGRU", "IntegerRNN"}) {
    table.push_back({.type = type,
                     .make = make<IntegerCell>,
                     .kind = OpKind::kRecurrence,
                     .roles = {kData, kFactor, kFactor, kParameter, kRowLengths, kFirstState,
                               kFirstState, kParameter, kData},
                     .min_inputs = 3,
                     .max_inputs = kCellInputs + kIntegerCellParameters,
                     .max_outputs = type == "IntegerLSTM" ? 3 : 2,
                     .keeps_half = true,
                     .internal = true});
  }
}

}  // namespace recurra
