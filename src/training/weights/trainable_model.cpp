#include "training/weights/trainable_model.h"

#include <algorithm>
#include <utility>

#include "plan/program.h"
#include "session/feeds.h"
#include "training/objective.h"
#include "training/weights/graph_edits.h"
#include "training/weights/merged_weights.h"

namespace recurra {
namespace {

ValueId find_judged(const Graph& graph, const std::string& name) {
  if (name.empty()) return graph.outputs[0];
  const ValueId value = graph.find_value(name);
  if (value == kNoValue) {
    std::vector<std::string> outputs;
    for (const ValueId output : graph.outputs) outputs.push_back(quote(graph.values[output].name));
    fail("the model has no tensor ", quote(name),
         " for the loss to judge. Name one of its outputs (", outputs, ") or a node's output.");
  }
  return value;
}

void drop_checkpoint_tensors(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  for (std::size_t id = 0; id < uses.size(); ++id) {
    Value& value = graph.values[id];
    if (!value.name.starts_with(kCheckpointPrefix)) continue;
    if (uses[id] != 0) {
      fail("the model uses ", quote(value.name), ", but checkpoints own such names. Rename it.");
    }
    value = {};
  }
}

}  // namespace

TrainableModel::TrainableModel(Model model, const TrainerOptions& options,
                               const StoredWeights* stored)
    : source_(model.source) {
  require_ops(model.graph);
  drop_checkpoint_tensors(model.graph);
  for (const std::string& name : judged_names(options)) {
    judged_.push_back(find_judged(model.graph, name));
  }
  const Provenance provenance(model);
  Guesses guesses;
  FloatConstants constants = stored == nullptr
                                 ? restore_weights(model, provenance, options, guesses)
                                 : find_weight_uses(model.graph, provenance);
  if (stored != nullptr) {
    const std::vector<std::string> trained = options.trainable.value_or(std::vector<std::string>{});
    ties_ = stored->ties ? *stored->ties : implied_ties(model, {trained.begin(), trained.end()});
  }
  graph_ = model.graph;
  apply_ties(ties_, graph_, constants);
  for (const auto& [name, constant] : constants) {
    if (constant.tensor().dtype() == DType::kFloat16) halves_.insert(name);
    if (ties_.contains(name)) copy_shapes_[name] = constant.tensor().shape();
  }
  WeightChoice choice =
      choose_weights({.graph = graph_,
                      .judged = judged_,
                      .constants = constants,
                      .ties = ties_,
                      .provenance = provenance,
                      .can_save = [&](const std::string& name) { return can_save(name); }},
                     options, guesses);
  weight_names_ = std::move(choice.names);
  report_ = std::move(choice.report);
  guesses_ = guesses.describe();
  must_store_ties_ = ties_ != implied_ties(model, {weight_names_.begin(), weight_names_.end()});

  widen_half(graph_);
  inputs_ = describe_values(graph_, graph_.inputs);
  hoist_constants(graph_, {weight_names_.begin(), weight_names_.end()});
  const std::map<std::string, ValueId> ids = find_constants_by_name(graph_);
  for (const std::string& name : weight_names_)
    buffers_.push_back(make_input(graph_, ids.at(name)));
  expose_statistics();
}

FloatConstants TrainableModel::restore_weights(Model& model, const Provenance& provenance,
                                               const TrainerOptions& options, Guesses& guesses) {
  std::vector<Guesses::Names> unsure = split_merged_weights(model, provenance, splits_);
  FloatConstants constants = find_weight_uses(model.graph, provenance);
  if (!options.tied) guesses.apart = std::move(unsure);
  ties_ = find_ties(model, provenance, constants, options.tied ? nullptr : &guesses);

  const auto split = splits_.extra_tensors;
  restore_repeated(model, constants, splits_, ties_);
  for (const auto& [name, tensor] : splits_.extra_tensors) {
    if (!split.contains(name)) restored_.insert(name);
  }

  if (!options.tied) return constants;
  std::set<std::string> weights;
  for (const auto& [name, constant] : constants) {
    if (constant.is_used_as_weight()) weights.insert(name);
  }
  for (const std::vector<std::string>& patterns : *options.tied) {
    std::vector<std::string> group;
    for (const std::string& pattern : patterns) {
      const auto found =
          WeightNames(constants, ties_, provenance).resolve(pattern, weights, "tied");
      group.insert(group.end(), found.begin(), found.end());
    }
    for (const std::string& name : group) {
      if (can_save(name)) continue;
      fail("tied names ", quote(name), ", which lies inside a function. Inline the model's ",
           "functions with onnx.inliner first.");
    }
    add_tie(constants, group, ties_);
  }
  return constants;
}

bool TrainableModel::can_save(const std::string& name) const {
  return splits_.extra_tensors.contains(name) || is_replaceable(*source_, name);
}

void TrainableModel::expose_statistics() {
  std::map<ValueId, std::size_t> positions;
  for (Node& node : graph_.nodes) {
    if (!gathers_statistics(node)) continue;
    node.outputs.resize(std::max<std::size_t>(node.outputs.size(), 3), kNoValue);
    for (const int part : {0, 1}) {
      const ValueId running = node.input(kRunningMeanInput + part);
      if (graph_.constant(running) != nullptr && can_save(graph_.values[running].name)) {
        positions[running] = next_statistics_.size();
        next_statistics_.emplace_back();
        buffers_.push_back(make_input(graph_, running));
      }
      const auto position = positions.find(running);
      if (position == positions.end()) continue;
      if (node.outputs[1 + part] == kNoValue) node.outputs[1 + part] = graph_.add_value();
      next_statistics_[position->second] = node.outputs[1 + part];
    }
  }
}

const std::string& TrainableModel::buffer_name(std::size_t index) const {
  return graph_.values[graph_.inputs[inputs_.size() + index]].name;
}

ModelEdits TrainableModel::edits(bool for_inference) const {
  ModelEdits edits = splits_;
  edits.drop_prefix = kCheckpointPrefix;
  const auto store = [&](const std::string& name, const Tensor& tensor) {
    if (const auto split = edits.extra_tensors.find(name); split != edits.extra_tensors.end()) {
      split->second = convert(tensor, split->second.dtype());
    } else {
      edits.constants[name] = tensor;
    }
  };
  std::map<std::string_view, const Tensor*> by_name;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    store(buffer_name(index), buffers_[index]);
    by_name[buffer_name(index)] = &buffers_[index];
  }
  for (const auto& [name, tie] : ties_) {
    const auto original = by_name.find(tie.original);
    if (original != by_name.end())
      store(name, copy_of(*original->second, tie, copy_shapes_.at(name)));
  }
  if (for_inference) {
    for (const std::string& name : restored_) edits.extra_tensors.erase(name);
    use_inference_mode(graph_, *source_, edits);
  }
  return edits;
}

}  // namespace recurra
