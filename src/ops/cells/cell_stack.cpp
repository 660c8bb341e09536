// CellStack: the subgraph `body`, which is forward-running cells joined by views. Where no layer
// can use the threads by itself, they run as a pipeline: while one thread takes a layer through a
// piece of the sequence, the next takes the layer above through the piece before.

#include <algorithm>
#include <optional>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "ops/cells/forward_pass.h"
#include "ops/cells/onnx_cells.h"
#include "ops/cells/registry.h"
#include "ops/table.h"

namespace recurra {
namespace {

struct Pipeline {
  std::vector<ForwardPass<float>> layers;
  int threads = 1;

  void operator()(const StepArgs& args) {
    // Enough pieces that filling and draining the pipeline cost little.
    const int64_t steps = layers[0].layout().steps;
    const int64_t piece = std::clamp<int64_t>(steps / 8, 4, 96);
    for (int64_t stage = 0; stage < ceil_div(steps, piece) + threads - 1; ++stage) {
      check_interrupt();
      parallel_run(threads, [&](int thread) {
        const int64_t begin = (stage - thread) * piece;
        if (begin < 0 || begin >= steps) return;
        for (std::size_t layer = layers.size() * thread / threads;
             layer < layers.size() * (thread + 1) / threads; ++layer) {
          layers[layer].run_piece(args, begin, std::min(begin + piece, steps));
        }
      });
    }
  }
};

bool suits_pipeline(const Layer& layer, const CellLayout& layout) {
  constexpr int64_t kLeastSteps = 16;
  return layer.x.dtype == DType::kFloat32 && !layer.lengths && layout.directions == 1 &&
         !layout.reverse && layout.steps >= kLeastSteps && layout.batch > 0 &&
         layout.working_threads() == 1 && !runs_across_batch(layer, layout);
}

// Whether `x` is `y` with nothing moved, so that each piece of it is ready when that of `y` is.
bool reads_in_step(const Operand& x, const Operand& y) {
  const Operand rows = y.indexed(2, 0);
  bool same = x.buffer == rows.buffer && x.offset == rows.offset && x.shape == rows.shape;
  for (int axis = 0; same && axis < 3; ++axis)
    same = x.shape[axis] == 1 || x.strides[axis] == rows.strides[axis];
  return same;
}

// Trusts the body that its pass makes. A body from a model file comes with the attribute
// `captures`, which is left unread so that the node is refused.
class CellStack final : public Op {
 public:
  explicit CellStack(AttributeReader& attributes) : body_(attributes.require<Subgraph>("body")) {
    if (body_->inputs.size() != attributes.node().inputs.size()) {
      fail("its inputs are not those of its body. Export the model again.");
    }
    for (const Node& node : body_->nodes) ops_.push_back(make_op(node));
  }

  void plan(PlanContext& ctx) const override {
    std::vector<Operand> inputs(ctx.input_count());
    for (int index = 0; index < ctx.input_count(); ++index) inputs[index] = ctx.view(index);
    std::optional<std::vector<Operand>> outputs;
    try {
      outputs = plan_pipeline(ctx, inputs);
    } catch (const Error&) {
      outputs.reset();  // planning the body meets the same fault, and names its own node
    }
    if (!outputs) outputs = ctx.inline_graph(body_, inputs);
    for (int index = 0; index < std::ssize(*outputs); ++index)
      ctx.set_output(index, (*outputs)[index]);
  }

  int follow_axis(const AxisQuery& /*query*/) const override { return kUntracedAxis; }

 private:
  // Nothing if a pipeline does not suit; what was planned so far is then dropped as unread.
  std::optional<std::vector<Operand>> plan_pipeline(PlanContext& ctx, Operands inputs) const {
    std::vector<Operand> values(body_->values.size());
    for (std::size_t index = 0; index < inputs.size(); ++index)
      values[body_->inputs[index]] = inputs[index];
    const auto read = [&](const std::vector<ValueId>& ids) {
      std::vector<Operand> operands;
      operands.reserve(ids.size());
      for (const ValueId id : ids) operands.push_back(id == kNoValue ? Operand{} : values[id]);
      return operands;
    };
    Pipeline pipeline;
    std::vector<Operand> reads;
    std::vector<Operand> writes;
    LayerOutputs below;
    // Such layers gain more by their own kernel than by a pipeline.
    bool are_all_small = true;
    for (std::size_t index = 0; index < ops_.size(); ++index) {
      const Node& node = body_->nodes[index];
      Operand results[3];
      if (is_cell(node)) {
        const auto& cell = static_cast<const OnnxCell&>(*ops_[index]);
        const Layer layer = cell.layer_of(ctx, read(node.inputs));
        const CellLayout layout = complete_layout(ctx, layer);
        if (!suits_pipeline(layer, layout) || (below.y && !reads_in_step(layer.x, below.y)))
          return {};
        are_all_small = are_all_small && is_small_cell(ctx, layer, layout);
        pipeline.layers.emplace_back(ctx, layer,
                                     WantedOutputs{.y = true, .h = true, .c = true, .saved = false},
                                     below, reads, writes);
        results[0] = below.y.swapped(1, 2);
        results[1] = below.h;
        results[2] = below.c;
      } else {
        results[0] = ctx.apply(node.type, read(node.inputs), node.attributes);
        if (!below.y || results[0].buffer != below.y.buffer) return {};  // not a view
      }
      for (std::size_t output = 0; output < std::size(results); ++output) {
        if (node.output(output) != kNoValue) values[node.output(output)] = results[output];
      }
    }
    if (are_all_small) return {};
    pipeline.threads = std::min(ctx.settings().threads, static_cast<int>(pipeline.layers.size()));
    ctx.step(reads, writes, std::move(pipeline));
    return read(body_->outputs);
  }

  Subgraph body_;
  std::vector<std::unique_ptr<Op>> ops_;
};

}  // namespace

void add_cell_stack(OpTable& table) {
  table.push_back({.type = "CellStack",
                   .make = make<CellStack>,
                   .kind = OpKind::kControl,
                   .roles = {InputRole::kData},
                   .max_inputs = kAnyCount,
                   .max_outputs = kAnyCount,
                   .keeps_half = true,
                   .internal = true});
}

}  // namespace recurra
