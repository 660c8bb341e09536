#include "ops/control/loop.h"
#include "ops/control/loop_gradient.h"
#include "ops/control/registry.h"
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

LoopForm read_scan(AttributeReader& attributes) {
  LoopForm form{.body = Body(attributes, "body"), .batched = attributes.opset() < 9};
  const auto scanned = attributes.require<int64_t>("num_scan_inputs");
  if (scanned < 1) fail("num_scan_inputs is ", scanned, ". Give at least 1.");
  fit_body(form, attributes.node(), scanned);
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

class Scan final : public Op {
 public:
  explicit Scan(AttributeReader& attributes) : form_(read_scan(attributes)) {
    if (form_.body.gradient) separate_lookups(form_);
  }

  void plan(PlanContext& ctx) const override { plan_interpreted_loop(ctx, form_); }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    plan_loop_gradient(ctx, gradients, form_);
  }

  int follow_axis(const AxisQuery& query) const override { return follow_scan_axis(query, form_); }

  bool stream(StreamContext& ctx, const Node& node) const override {
    return stream_scan(ctx, node, form_);
  }

  void expose_state(Graph& graph, Node& node) const override {
    expose_outputs(graph, node, 0, form_.body.outputs());
  }

 private:
  LoopForm form_;
};

}  // namespace

void add_scan_ops(OpTable& table) {
  table.push_back(moving_op<Scan>("Scan", OpKind::kControl, {InputRole::kData}, 0, kAnyCount,
                                  kAllInputs, kAnyCount));
}

}  // namespace recurra
