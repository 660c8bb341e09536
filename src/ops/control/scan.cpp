#include <memory>
#include <utility>

#include "ops/arguments.h"
#include "ops/control/loop.h"
#include "ops/control/loop_gradient.h"
#include "ops/control/registry.h"
#include "ops/control/scan_call.h"
#include "ops/control/scan_stream.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

std::vector<int64_t> read_per_tensor(AttributeReader& attributes, std::string_view name,
                                     std::size_t count) {
  const auto list = attributes.get(name, std::vector<int64_t>(count));
  if (list.size() != count) fail(name, " is ", list, ". Give ", count, " values.");
  return list;
}

void read_axes(AttributeReader& attributes, std::string_view name,
               std::vector<LoopForm::TimeAxis>& times) {
  const std::vector<int64_t> axes = read_per_tensor(attributes, name, times.size());
  for (std::size_t i = 0; i < times.size(); ++i) times[i].axis = axes[i];
}

void read_directions(AttributeReader& attributes, std::string_view name,
                     std::vector<LoopForm::TimeAxis>& times) {
  const std::vector<int64_t> directions = read_per_tensor(attributes, name, times.size());
  for (std::size_t i = 0; i < times.size(); ++i) {
    if (directions[i] != 0 && directions[i] != 1)
      fail(name, " is ", directions, ". Make each 0 or 1.");
    times[i].reversed = directions[i] == 1;
  }
}

/// With `has_tape`, the forward node has one output more than its body.
LoopForm read_scan(AttributeReader& attributes, bool has_tape) {
  LoopForm form{.body = Body(attributes, "body"), .batched = attributes.opset() < 9};
  const auto scanned = attributes.require<int64_t>("num_scan_inputs");
  if (scanned < 1) fail("num_scan_inputs is ", scanned, ". Give at least 1.");
  Node node = attributes.node();
  if (has_tape && node.gradient_of) --node.gradient_of->outputs;
  if (has_tape && !node.outputs.empty()) node.outputs.pop_back();
  fit_body(form, node, scanned);
  if (form.batched) {
    read_directions(attributes, "directions", form.scanned);
  } else {
    read_axes(attributes, "scan_input_axes", form.scanned);
    read_directions(attributes, "scan_input_directions", form.scanned);
    read_axes(attributes, "scan_output_axes", form.stacked);
    read_directions(attributes, "scan_output_directions", form.stacked);
  }
  return form;
}

/// The gradient graph that autodiff gave the node, or null. A file cannot hold the mark that goes
/// with it, so its attribute is left unread, and refused.
Subgraph read_gradient(AttributeReader& attributes) {
  if (!has_tape(attributes.node())) return nullptr;
  attributes.ignore(kTapeMark);
  return attributes.require<Subgraph>("body_gradient");
}

Operand time_first(const Operand& sequence, const LoopForm::TimeAxis& time) {
  const Operand view = move_axis(sequence, normalize_axis(time.axis, sequence.rank()), 0);
  return time.reversed ? view.sliced(0, view.shape[0] - 1, view.shape[0], -1) : view;
}

/// Undoes `time_first`.
Operand time_at(Operand view, const LoopForm::TimeAxis& time) {
  if (time.reversed) view = view.sliced(0, view.shape[0] - 1, view.shape[0], -1);
  return move_axis(view, 0, normalize_axis(time.axis, view.rank()));
}

/// Planned where it can be, and otherwise interpreted as Loop is.
class Scan final : public Op {
 public:
  explicit Scan(AttributeReader& attributes)
      : gradient_(read_gradient(attributes)), form_(read_scan(attributes, gradient_ != nullptr)) {
    if (!form_.body.gradient) return;
    Graph gradients_only = *form_.body.gradient;
    gradients_only.outputs.resize(form_.body.inputs());
    form_.body.gradient = std::make_shared<const Graph>(std::move(gradients_only));
    separate_lookups(form_);
  }

  void plan(PlanContext& ctx) const override {
    std::optional<ScanCall> call = make_call(ctx);
    if (call) {
      for (int index = 0; index < form_.body.outputs(); ++index) {
        call->wanted[index] = ctx.wants_output(index);
      }
      if (!ctx.wants_output(tape())) call->gradient = nullptr;
    }
    const auto outputs = call ? ctx.scan(*call) : std::nullopt;
    if (!outputs) return plan_interpreted_loop(ctx, form_);
    for (int index = 0; index < ctx.output_count(); ++index) {
      const Operand& output = (*outputs)[index];
      const bool is_stacked = output && index >= form_.carried && index < tape();
      ctx.set_output(index,
                     is_stacked ? time_at(output, form_.stacked[index - form_.carried]) : output);
    }
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    std::optional<ScanCall> call = make_call(ctx);
    std::vector<Operand> seeds;
    for (int index = 0; call && index < tape(); ++index) {
      call->wanted[index] = static_cast<bool>(gradients.of_output(index));
      Operand& seed = seeds.emplace_back(gradients.of_output(index));
      if (seed && index >= form_.carried)
        seed = time_first(seed, form_.stacked[index - form_.carried]);
    }
    const auto results =
        call ? ctx.scan_gradient(*call, gradients.output(tape()), seeds) : std::nullopt;
    if (!results) return plan_loop_gradient(ctx, gradients, form_);
    for (int index = 0; index < form_.values(); ++index) {
      const Operand& result = (*results)[index];
      gradients.set(index, result && form_.is_scanned(index)
                               ? time_at(result, form_.scanned[index - form_.carried])
                               : result);
    }
  }

  int follow_axis(const AxisQuery& query) const override { return follow_scan_axis(query, form_); }

  bool stream(StreamContext& ctx, const Node& node) const override {
    return stream_scan(ctx, node, form_);
  }

  void expose_state(Graph& graph, Node& node) const override {
    expose_outputs(graph, node, 0, form_.body.outputs());
  }

 private:
  int tape() const { return form_.body.outputs(); }

  /// Nothing where the interpreter is to run the loop, or to say what is wrong with its inputs.
  std::optional<ScanCall> make_call(const PlanContext& ctx) const {
    if (form_.batched || ctx.settings().literal) return std::nullopt;
    ScanCall call{.body = form_.body.graph,
                  .gradient = gradient_,
                  .inputs = {},
                  .states = form_.carried,
                  .sequences = static_cast<int>(form_.scanned.size()),
                  .wanted = std::vector<bool>(form_.body.outputs())};
    for (int index = 0; index < form_.values(); ++index) {
      Operand& input = call.inputs.emplace_back(ctx.view(index));
      if (!input && index < form_.first_capture()) return std::nullopt;
      if (!form_.is_scanned(index)) continue;
      input = time_first(input, form_.scanned[index - form_.carried]);
      if (input.shape[0] != call.steps()) return std::nullopt;
    }
    return call;
  }

  Subgraph gradient_;
  LoopForm form_;
};

}  // namespace

void add_scan_ops(OpTable& table) {
  table.push_back(moving_op<Scan>("Scan", OpKind::kControl, {InputRole::kData}, 0, kAnyCount,
                                  kAllInputs, kAnyCount));
}

}  // namespace recurra
