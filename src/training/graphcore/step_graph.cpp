#include "training/graphcore/step_graph.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "ir/traversal.h"
#include "onnx/model.h"
#include "passes/outline.h"
#include "plan/prepare.h"
#include "plan/program.h"
#include "training/differentiate.h"

namespace recurra {
namespace {

std::vector<TensorType> declared_input_types(const Graph& graph) {
  std::vector<TensorType> types;
  for (const ValueId input : graph.inputs) {
    const Value& value = graph.values[input];
    if (!value.declared_shape ||
        std::ranges::any_of(*value.declared_shape, [](const auto& dim) { return dim.size < 0; })) {
      fail("the input ", quote(value.name), " has no fixed shape. Give it one.");
    }
    types.push_back({.dtype = value.declared_dtype});
    for (const DeclaredDim& dim : *value.declared_shape) types.back().shape.push_back(dim.size);
  }
  return types;
}

TypesByName types_by_name(const Graph& graph, const Settings& settings) {
  const std::vector<TensorType> types = infer_types(graph, declared_input_types(graph), settings);
  TypesByName named;
  for (std::size_t value = 0; value < types.size(); ++value) {
    if (types[value].dtype != DType::kUndefined) {
      named.emplace(graph.values[value].name, types[value]);
    }
  }
  return named;
}

class StepGraphBuilder {
 public:
  StepGraphBuilder(Graph graph, const Feeds& weights, const BatchLoopSpec& spec,
                   const Settings& settings)
      : graph_(std::move(graph)), weights_(&weights), spec_(&spec), settings_(settings) {
    for (ValueId value = 0; value < std::ssize(graph_.values); ++value) {
      ids_.emplace(graph_.values[value].name, value);
    }
  }

  StepGraph build() && {
    require_ops(graph_);
    make_weights_constant();
    graph_.outputs.clear();
    for (const auto& [weight, value] : spec_->carried) graph_.outputs.push_back(id(value));
    for (int index = 0; index < std::ssize(spec_->anchors); ++index) {
      const AnchorSpec& anchor = spec_->anchors[index];
      if (anchor.gradient) continue;
      if (weights_->contains(anchor.tensor)) {
        step_.weight_anchors.push_back(index);
        continue;
      }
      graph_.outputs.push_back(id(spec_->anchors[index].tensor));
      step_.anchors.push_back(index);
    }
    find_types();
    for (const auto& [weight, value] : spec_->carried) {
      if (step_.types.at(value) != step_.types.at(weight)) {
        fail(quote(value), " cannot replace ", quote(weight), ". Give it the same type and shape.");
      }
      make_variable(id(weight));
    }
    if (spec_->loss.empty()) {
      prepare_inference();
    } else {
      prepare_training();
    }
    if (spec_->outline) outline(graph_, infer_types(graph_, step_.input_types, settings_));
    step_.graph = std::move(graph_);
    return std::move(step_);
  }

 private:
  ValueId id(const std::string& name) const {
    const auto found = ids_.find(name);
    if (found == ids_.end()) {
      fail("the tensor ", quote(name), " is not in the model. Check its spelling.");
    }
    return found->second;
  }

  std::vector<ValueId> ids(const std::vector<std::string>& names) const {
    std::vector<ValueId> values;
    values.reserve(names.size());
    for (const std::string& name : names) values.push_back(id(name));
    return values;
  }

  void make_weights_constant() {
    for (const auto& [name, weight] : *weights_) {
      Value& value = graph_.values[id(name)];
      value.constant = weight;
      value.is_initializer = true;
    }
    std::erase_if(graph_.inputs, [&](ValueId input) { return graph_.constant(input) != nullptr; });
    step_.input_types = declared_input_types(graph_);
    for (const ValueId input : graph_.inputs) step_.feeds.push_back(graph_.values[input].name);
  }

  void make_variable(ValueId weight) {
    Value& value = graph_.values[weight];
    if (!value.constant.defined() || !weights_->contains(value.name)) return;
    graph_.inputs.push_back(weight);
    step_.input_types.push_back({value.constant.dtype(), value.constant.shape()});
    step_.variables.push_back(value.name);
    value.constant = {};
  }

  // Where planning cannot tell a result's type, as after a Loop, one run on zeros does.
  void find_types() {
    step_.types = types_by_name(graph_, settings_);
    Graph probe = graph_;
    for (const AnchorSpec& anchor : spec_->anchors) {
      if (anchor.gradient) probe.outputs.push_back(id(anchor.tensor));
    }
    if (!spec_->loss.empty()) probe.outputs.push_back(id(spec_->loss));
    std::erase_if(probe.outputs,
                  [&](ValueId value) { return step_.types.contains(probe.values[value].name); });
    if (probe.outputs.empty()) return;
    remove_dead_nodes(probe);
    std::vector<TensorType> seen;
    try {
      seen = observe_output_types(probe, step_.input_types, settings_);
    } catch (const Error& error) {
      fail("the shape of ", quote(probe.values[probe.outputs[0]].name),
           " depends on data, so the model must first run on inputs of zeros, and it does not. ",
           "Make it take zeros, or keep the shapes fixed. The cause: ", error.what());
    }
    for (std::size_t index = 0; index < seen.size(); ++index) {
      step_.types[probe.values[probe.outputs[index]].name] = seen[index];
    }
  }

  void prepare_inference() {
    for (const AnchorSpec& anchor : spec_->anchors) {
      if (anchor.gradient) {
        fail("inference has no gradient of ", quote(anchor.tensor), ". Anchor it in training.");
      }
    }
    prepare(graph_, settings_);
    optimize_for_inference(graph_, settings_, spec_->outline);
  }

  void require_float(const std::string& name, std::string_view role) const {
    const DType dtype = step_.types.at(name).dtype;
    if (!is_float(dtype)) {
      fail(quote(name), " is ", dtype, ", so it cannot ", role, ". Name a float tensor.");
    }
  }

  void prepare_training() {
    const ValueId loss = id(spec_->loss);
    require_float(spec_->loss, "be the loss");
    Differentiation request = {.recomputation = {.automatic = spec_->auto_recompute}};
    if (!spec_->auto_recompute) {
      request.recomputation.marked = ids(spec_->recomputed);
      request.recomputation.kept = ids(spec_->checkpoints);
    }
    for (int index = 0; index < std::ssize(spec_->anchors); ++index) {
      const AnchorSpec& anchor = spec_->anchors[index];
      if (!anchor.gradient) continue;
      require_float(anchor.tensor, "have a gradient");
      request.wanted.push_back(id(anchor.tensor));
      step_.anchors.push_back(index);
    }
    const std::vector<bool> reached = find_reached(graph_, loss);
    for (const std::string& name : spec_->trainable) {
      if (!reached[id(name)]) continue;
      step_.trained.push_back(name);
      request.wanted.push_back(id(name));
    }
    for (const ValueId value : request.wanted) make_variable(value);
    request.seeds = {{loss, graph_.inputs.emplace_back(graph_.add_value(gradient_name(loss)))}};
    step_.input_types.push_back(step_.types.at(spec_->loss));

    const std::size_t first = graph_.outputs.size();
    differentiate(graph_, request, settings_);
    for (std::size_t index = 0; index < request.wanted.size(); ++index) {
      graph_.values[graph_.outputs[first + index]].name = gradient_name(request.wanted[index]);
    }
  }

  std::string gradient_name(ValueId value) const {
    return "Gradient___" + graph_.values[value].name;
  }

  Graph graph_;
  const Feeds* weights_;
  const BatchLoopSpec* spec_;
  Settings settings_;
  std::unordered_map<std::string, ValueId> ids_;
  StepGraph step_;
};

}  // namespace

Settings graphcore_settings() {
  Settings settings = make_settings({});
  settings.accurate_activations = true;
  return settings;
}

TypesByName named_types(std::span<const std::byte> model) {
  return types_by_name(read_model(model, {}, ReadFor::kAnchoring).graph, graphcore_settings());
}

StepGraph make_step_graph(Graph graph, const Feeds& weights, const BatchLoopSpec& spec,
                          const Settings& settings) {
  return StepGraphBuilder(std::move(graph), weights, spec, settings).build();
}

}  // namespace recurra
