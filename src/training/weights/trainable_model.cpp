#include "training/weights/trainable_model.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plan/program.h"
#include "session/feeds.h"
#include "training/weights/graph_edits.h"
#include "training/weights/weight_choice.h"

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

Tensor repeat(const Tensor& tensor, const Shape& shape) {
  Tensor result(tensor.dtype(), shape);
  for (int64_t at = 0; at < result.bytes(); at += tensor.bytes()) {
    std::memcpy(static_cast<char*>(result.raw()) + at, tensor.raw(), tensor.bytes());
  }
  return result;
}

}  // namespace

TrainableModel::TrainableModel(Model model, const TrainerOptions& options, bool is_checkpoint)
    : source_(model.source) {
  require_ops(model.graph);
  drop_checkpoint_tensors(model.graph);
  judged_ = find_judged(model.graph, options.output);
  // Training may have made two of a checkpoint's weights equal, which does not make them one.
  std::set<std::string> apart;
  if (is_checkpoint && options.trainable)
    apart = {options.trainable->begin(), options.trainable->end()};
  copies_ = tie_folded_copies(model, apart);
  if (!is_checkpoint) split_merged_weights(model, splits_);
  graph_ = std::move(model.graph);

  const auto constants = find_weight_uses(graph_);
  for (const auto& [name, constant] : constants) {
    if (constant.tensor.dtype() == DType::kFloat16) halves_.insert(name);
  }
  weight_names_ =
      choose_weights({.graph = graph_,
                      .judged = judged_,
                      .constants = constants,
                      .copies = copies_,
                      .can_save = [&](const std::string& name) { return can_save(name); }},
                     options);

  widen_half(graph_);
  inputs_ = describe_values(graph_, graph_.inputs);
  hoist_constants(graph_, {weight_names_.begin(), weight_names_.end()});
  const std::map<std::string, ValueId> ids = find_constants_by_name(graph_);
  for (const std::string& name : weight_names_)
    buffers_.push_back(make_input(graph_, ids.at(name)));
  expose_statistics();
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
  std::map<std::string_view, const Tensor*> by_name;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const std::string& name = buffer_name(index);
    if (const auto split = edits.extra_tensors.find(name); split != edits.extra_tensors.end()) {
      split->second = convert(buffers_[index], split->second.dtype());
    } else {
      edits.constants[name] = buffers_[index];
    }
    by_name[name] = &buffers_[index];
  }
  for (const auto& [name, copy] : copies_) {
    const auto original = by_name.find(copy.original);
    if (original == by_name.end()) continue;
    const Tensor& weight = *original->second;
    edits.constants[name] = copy.shape == weight.shape() ? weight : repeat(weight, copy.shape);
  }
  if (for_inference) use_inference_mode(graph_, *source_, edits);
  return edits;
}

}  // namespace recurra
