#include "training/weights/provenance.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/traversal.h"
#include "ops/math/batch_norm.h"
#include "training/weights/tensor_names.h"
#include "training/weights/tensor_values.h"

namespace recurra {
namespace {

/// The metadata of a module that Recurra saved: its parameters' names, one on each line.
constexpr const char* kListedParameters = "recurra.parameters";

/// The calls that give a parameter's elements another arrangement, and those that repeat them.
constexpr std::array kMovingCalls = {
    "val",     "slice",     "select", "view",  "reshape", "permute", "transpose", "t",
    "squeeze", "unsqueeze", "clone",  "alias", "cat",     "stack",   "getitem",   "split",
    "chunk",   "unbind",    "to",     "flip",  "flatten", "narrow",  "contiguous"};
constexpr std::array kRepeatingCalls = {"expand", "expand_as", "repeat", "tile"};
constexpr std::array kFillingCalls = {"zeros", "new_zeros", "zeros_like", "full", "new_full"};

template <class Range>
bool is_among(const Range& range, std::string_view word) {
  return std::ranges::find(range, word) != std::ranges::end(range);
}

std::vector<std::string_view> split_at(char mark, std::string_view text) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start < text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(mark, start) - start));
  }
  return parts;
}

/// With its dot, unless it is the outermost.
std::string_view module_prefix(std::string_view parameter) {
  return parameter.substr(0, parameter.size() - leaf_of(parameter).size());
}

bool is_onnx_cell(const Node& node) { return node.is("LSTM") || node.is("GRU") || node.is("RNN"); }

/// The parameters in W, R or B of one layer of a stack.
std::vector<std::string> cell_parameters(std::string_view prefix, int input,
                                         std::string_view layer) {
  const auto named = [&](const char* stem) { return message(prefix, stem, "_l", layer); };
  if (input == 3) return {named("bias_ih"), named("bias_hh")};
  return {named(input == 1 ? "weight_ih" : "weight_hh")};
}

bool is_cell_weight(const ConstantRead& read) {
  return is_onnx_cell(read.consumer) && read.input >= 1 && read.input <= 3;
}

bool is_bias(const ConstantRead& read) {
  return read.role == InputRole::kShift || (read.role == InputRole::kParameter && read.input >= 2);
}

const char* statistic(const ConstantRead& read) {
  return read.input == kRunningMeanInput ? "running_mean" : "running_var";
}

bool is_layer_parameter(const ConstantRead& read) {
  return read.role == InputRole::kFactor || read.role == InputRole::kParameter;
}

}  // namespace

Provenance::Provenance(const Model& model)
    : is_from_pytorch_(model.producer.starts_with("pytorch")),
      is_from_keras_(model.producer.starts_with("tf2onnx")),
      notes_(read_export_notes(*model.source)) {
  const Graph& graph = model.graph;
  if (const auto listed = model.metadata.find(kListedParameters); listed != model.metadata.end()) {
    for (const auto name : split_at('\n', listed->second)) notes_.parameters.emplace(name);
    for (const Value& value : graph.values) {
      if (value.constant.defined() && !notes_.parameters.contains(value.name)) {
        notes_.buffers.insert(value.name);
      }
    }
  }
  std::map<std::string_view, int> cells;
  for (const Node& node : graph.nodes) {
    if (!is_onnx_cell(node) || first_output(node) == kNoValue) continue;
    const auto call = notes_.calls.find(graph.values[first_output(node)].name);
    if (call != notes_.calls.end()) layers_[call->first] = cells[call->second.name]++;
  }
  const auto is_dynamos = [](const Node& node) { return node.name.starts_with("node_"); };
  if (notes_.parameters.empty() && (is_from_pytorch_ || model.producer.starts_with("recurra")) &&
      std::ranges::none_of(graph.nodes, is_dynamos)) {
    survey_trace(graph);
  }
}

void Provenance::survey_trace(const Graph& graph) {
  is_trace_ = true;
  is_untouched_ = !is_from_pytorch_;
  const auto add_name = [&](std::string_view name) {
    for (const auto part : split_at('.', module_prefix(name))) name_parts_.emplace(part);
  };
  for (const Value& value : graph.values) {
    if (value.is_initializer) add_name(value.name);
    // Optimizers make initializers of Constant nodes.
    is_untouched_ |= value.constant.defined() && !value.is_initializer;
  }
  for (const Node& node : graph.nodes) {
    for (const auto part : split_at('/', node.name)) scope_parts_.emplace(part);
    const Tensor* first = node.is("Identity") ? graph.constant(node.input(0)) : nullptr;
    if (first == nullptr || node.output(0) == kNoValue) continue;
    const std::string& second = graph.values[node.output(0)].name;
    is_untouched_ = true;
    if (is_made_up(second)) continue;
    add_name(second);
    shows_clones_ |= !is_uniform(*first);
  }
}

bool Provenance::has_own_name(std::string_view name) const {
  return notes_.parameters.contains(name) || notes_.buffers.contains(name) ||
         (is_trace_ && !is_made_up(name));
}

bool Provenance::may_be_parameter(const Value& constant) const {
  if (is_trace_) return constant.is_initializer && has_own_name(constant.name);
  return !parameters_among(sources_of(constant.name)).empty();
}

Provenance::Names Provenance::parameters_among(const Names& names) const {
  Names found = names;
  std::erase_if(found, [&](const std::string& name) { return !notes_.parameters.contains(name); });
  return found;
}

Provenance::Names Provenance::sources_of(std::string_view constant) const {
  const auto folded = notes_.folded_from.find(merged_name(constant));
  Names sources = folded == notes_.folded_from.end() ? Names{} : folded->second;
  sources.emplace_back(merged_name(constant));
  return sources;
}

Claim Provenance::claim(const ConstantRead& read) const {
  if (!notes_.parameters.empty()) return claim_from_notes(read);
  if (is_trace_) return claim_from_trace(read);
  if (!is_from_keras_) return {};
  const bool is_in_loop = read.reader != nullptr && has_subgraph(*read.reader);
  const std::string& node = (is_in_loop ? *read.reader : read.consumer).name;
  const auto is_in = [&](const char* layer) { return node.find(layer) != std::string::npos; };
  const bool only_scales = is_in("/normalization") || is_in("/rescaling");
  return {.standing = only_scales ? Standing::kNoParameter : Standing::kUnknown, .layer = node};
}

Claim Provenance::claim_from_notes(const ConstantRead& read) const {
  const auto call = notes_.calls.find(read.reader_output);
  const bool is_noted = call != notes_.calls.end();
  const Names arguments = is_noted ? call->second.arguments : Names{};
  const Names taken = parameters_among(arguments);
  const Names sources = sources_of(read.name);
  const Names own = parameters_among(sources);
  const bool has_record = sources.size() > 1 || has_own_name(sources.back());

  if (read.role == InputRole::kStatistic) {
    Names buffers = arguments;
    std::erase_if(buffers,
                  [&](const std::string& name) { return leaf_of(name) != statistic(read); });
    return {Standing::kNoParameter, buffers};
  }
  if (const auto layer = layers_.find(read.reader_output);
      layer != layers_.end() && is_cell_weight(read) && !taken.empty() &&
      (!own.empty() || read.is_uniform || !has_record)) {
    Names names = cell_parameters(module_prefix(taken.back()), read.input, message(layer->second));
    for (const std::string& name : Names(names)) names.push_back(name + "_reverse");
    if (names = parameters_among(names); !names.empty()) return {Standing::kParameter, names};
  }
  // Equal constants are merged, so this read may be of another than the one that the notes are on.
  const bool is_meant = !is_noted || std::ranges::any_of(arguments, [&](const std::string& name) {
    return is_among(sources, name) && !is_among(kFillingCalls, without_count(name));
  });
  const bool takes_own = std::ranges::find_first_of(own, taken) != own.end();
  if (!taken.empty() && read.role != InputRole::kFirstState && (takes_own || !is_meant)) {
    // A call of more parameters is an unrolled cell, whose zeros are its first state.
    const bool could_be_merged =
        read.is_uniform && read.value.constant.elements() > 1 && taken.size() <= 2;
    if (!own.empty() || could_be_merged || (is_layer_parameter(read) && !has_record)) {
      return claim_of_argument(read, taken, own);
    }
  }
  if (own.empty() || (read.is_uniform && !is_meant)) {
    return {has_record ? Standing::kNoParameter : Standing::kUnknown};
  }
  Claim claim = {Standing::kParameter, own,
                 read.role == InputRole::kFirstState && read.is_uniform &&
                     !notes_.parameters.contains(read.name)};
  for (const std::string& source : sources) {
    if (has_own_name(source) || is_among(kMovingCalls, without_count(source))) continue;
    const bool repeats = is_among(kRepeatingCalls, without_count(source));
    claim.folding = std::max(claim.folding, repeats ? Folding::kRepeated : Folding::kComputed);
  }
  return claim;
}

/// The constant stands for one of the parameters that its call takes.
Claim Provenance::claim_of_argument(const ConstantRead& read, Names taken, const Names& own) const {
  const auto is_named_bias = [](std::string_view name) {
    return leaf_of(name).find("bias") != std::string_view::npos;
  };
  // Only tensors of one value are merged within a layer.
  if (!read.is_uniform && is_among(taken, read.name)) return {Standing::kParameter, {read.name}};
  if (taken.size() == 2) {
    const bool is_matrix = read.value.constant.shape().rank() > 1 && is_among(taken, read.name) &&
                           !is_named_bias(read.name);
    if (is_named_bias(taken[0])) std::swap(taken[0], taken[1]);
    return {Standing::kParameter, {taken[is_bias(read) && !is_matrix ? 1 : 0]}};
  }
  Names same_leaf = taken;
  std::erase_if(same_leaf, [&](const std::string& name) {
    return std::ranges::find(own, leaf_of(name), leaf_of) == own.end();
  });
  return {Standing::kParameter, same_leaf.empty() ? taken : same_leaf, taken.size() > 1};
}

Claim Provenance::claim_from_trace(const ConstantRead& read) const {
  if (!read.value.is_initializer) return {};
  const bool may_be_merged = !is_untouched_ && read.is_uniform;
  // An optimizer names the zeros that it folds as the trace named them: "hidden.39".
  const bool is_own = has_own_name(read.name) && !(may_be_merged && is_made_up(leaf_of(read.name)));
  const bool is_table = read.role == InputRole::kShift && read.name.starts_with("onnx::") &&
                        is_untouched_ && read.value.constant.shape().rank() > 1;
  Claim claim = {is_own || is_table ? Standing::kState : Standing::kUnknown};
  const std::string module = module_of(read.consumer);
  const bool is_named_for_layer = is_named_as_weight(read.name) || is_named_as_fixed(read.name);
  if (is_own && !(may_be_merged && is_named_for_layer)) {
    claim.parameters = {read.name};
  } else if (module.empty()) {
    return claim;
  } else if (is_cell_weight(read)) {
    // The layers of a stack are the nodes GRU, GRU_1 and so on.
    const std::string_view node = leaf_of(read.consumer.name);
    const std::string_view count = node.substr(without_count(node).size());
    claim.parameters =
        cell_parameters(module + ".", read.input, count.empty() ? "0" : count.substr(1));
  } else if (is_layer_parameter(read) || is_own) {
    const char* leaf = is_bias(read) ? "bias" : "weight";
    if (read.role == InputRole::kStatistic) leaf = statistic(read);
    claim.parameters = {message(module, ".", leaf)};
    claim.is_loose = !is_own;
  }
  return claim;
}

std::string Provenance::module_of(const Node& node) const {
  if (!node.name.starts_with('/')) return "";
  std::vector<std::string_view> scopes = split_at('/', std::string_view(node.name).substr(1));
  if (!scopes.empty()) scopes.pop_back();
  std::string module;
  std::string_view outer;
  for (std::string_view scope : scopes) {
    if (scope_parts_.contains(without_count(scope)) && !name_parts_.contains(leaf_of(scope))) {
      scope = without_count(scope);
    }
    // The items of a Sequential repeat its name.
    const bool repeats = !outer.empty() && scope.starts_with(message(outer, "."));
    module += repeats ? std::string(scope.substr(outer.size()))
                      : message(module.empty() ? "" : ".", scope);
    outer = scope;
  }
  return module;
}

std::vector<std::string> Provenance::lost_parameters(const std::set<std::string>& found) const {
  if (notes_.calls.empty()) return {};
  std::set<std::string> accounted, taken;
  for (const std::string& name : found) {
    for (const std::string& source : sources_of(name)) accounted.insert(source);
  }
  for (const auto& [output, call] : notes_.calls) {
    taken.insert(call.arguments.begin(), call.arguments.end());
  }
  Names lost;
  for (const std::string& name : notes_.parameters) {
    // A batch norm lives on in its convolution. A layer that no call takes is unused, or is tied.
    const bool is_norms = notes_.buffers.contains(message(module_prefix(name), "running_mean"));
    if (!accounted.contains(name) && !is_norms &&
        (taken.contains(name) || !is_named_as_weight(name))) {
      lost.push_back(name);
    }
  }
  return lost;
}

}  // namespace recurra
