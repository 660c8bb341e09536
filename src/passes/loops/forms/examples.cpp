#include "passes/loops/forms/examples.h"

#include <algorithm>
#include <map>

#include "ir/traversal.h"

namespace recurra::forms {
namespace {

// For the open axes: first a size for each name, then one size for all. 0 is the suggested one.
constexpr int64_t kExampleSizes[] = {5, 6, 0, 96};
// Each costs a walk over the graph.
constexpr int kMostFailures = 24;

// A float tensor of several axes decides no shape, so its type is all that planning needs.
bool is_plain_data(const TensorType& type) { return is_float(type.dtype) && type.shape.rank() > 1; }

int64_t size_along(const TensorType& type, int64_t axis) {
  const int rank = type.shape.rank();
  return axis < -rank || axis >= rank ? -1 : type.shape[axis < 0 ? axis + rank : axis];
}

// Where data chooses a branch, planning stops. The types are known all the same if they are alike
// with all such conditions true, and with all false.
std::vector<TensorType> infer_past_branches(const Oracle& oracle, const Graph& graph,
                                            std::span<const TensorType> inputs) {
  std::vector<TensorType> types = oracle.infer_types(graph, inputs);
  const auto is_open = [&](const Node& node) {
    const ValueId result = first_output(node);
    return node.is("If") && result != kNoValue && types[result].dtype == DType::kUndefined;
  };
  if (std::ranges::none_of(graph.nodes, is_open)) return types;
  const auto infer_with = [&](bool condition) {
    Graph forced = graph;
    const ValueId given = forced.add_constant(scalar_tensor(condition ? 1 : 0, DType::kBool));
    for (Node& node : forced.nodes) {
      if (is_open(node)) node.inputs.at(0) = given;
    }
    return oracle.infer_types(forced, inputs);
  };
  try {
    std::vector<TensorType> if_true = infer_with(true);
    return if_true == infer_with(false) ? if_true : types;
  } catch (const Error&) {
    return types;
  }
}

}  // namespace

Examples::Examples(const Oracle& oracle, const Graph& graph, std::span<const TensorType> given)
    : oracle_(&oracle) {
  for (std::size_t index = 0; index < given.size(); ++index)
    assume(graph.inputs[index], given[index]);
  if (!given.empty()) return;
  for (const ValueId id : graph.inputs) {
    const Value& value = graph.values[id];
    if (!value.declared_shape || value.declared_shape->size() > Shape::kMaxRank ||
        value.declared_dtype == DType::kUndefined) {
      continue;
    }
    inputs_.push_back({id, value.declared_dtype, *value.declared_shape});
    for (const DeclaredDim& dim : *value.declared_shape)
      has_open_sizes_ = has_open_sizes_ || dim.size < 0;
  }
  is_exact_ = !has_open_sizes_;
  choose_next_inputs();
}

void Examples::choose_inputs(int64_t size, int64_t spacing) {
  size_ = size;
  types_ = assumed_;
  std::map<std::string_view, int64_t> named;
  for (const Input& input : inputs_) {
    TensorType& type = types_[input.value] = {input.dtype, {}};
    for (const DeclaredDim& dim : input.shape) {
      const int64_t next = size + spacing * std::ssize(named);
      type.shape.push_back(dim.size >= 0 ? dim.size
                                         : named.try_emplace(dim.name, next).first->second);
    }
  }
}

void Examples::choose_next_inputs() {
  const std::size_t choice = choices_++ % std::size(kExampleSizes);
  const int64_t size = kExampleSizes[choice] == 0 ? suggested_ : kExampleSizes[choice];
  choose_inputs(std::max<int64_t>(size, 2), choice == 0 ? 2 : 0);
}

std::vector<TensorType> Examples::known(const Editor& editor,
                                        std::span<const ValueId> values) const {
  std::vector<TensorType> found;
  for (const ValueId value : values) {
    if (const Tensor* tensor = editor.constant(value)) {
      found.push_back({tensor->dtype(), tensor->shape()});
    } else if (const auto entry = types_.find(value); entry != types_.end()) {
      found.push_back(entry->second);
    } else {
      return {};
    }
  }
  return found;
}

bool Examples::plan(const Editor& editor, std::span<const ValueId> values) {
  if (!known(editor, values).empty() || failures_ >= kMostFailures) return true;
  const std::vector<int> nodes = editor.ancestors(values, [&](ValueId value) {
    const auto found = types_.find(value);
    return found != types_.end() && is_plain_data(found->second);
  });
  // Weights come in as inputs, so that nothing packs them.
  Values inputs;
  Values made;
  for (const int index : nodes) {
    for (const ValueId value : editor.node(index).inputs) {
      const Tensor* tensor = editor.constant(value);
      if (tensor != nullptr && is_plain_data({tensor->dtype(), tensor->shape()}))
        inputs.push_back(value);
    }
    for (const ValueId value : editor.node(index).outputs) {
      if (editor.producer_index(value) == index) made.push_back(value);
    }
  }
  const Graph part = editor.extract(nodes, inputs, made);
  const std::vector<TensorType> given = known(editor, inputs);
  bool is_accepted = true;
  try {
    if (given.size() == inputs.size()) {
      const std::vector<TensorType> types = infer_past_branches(*oracle_, part, given);
      for (std::size_t index = 0; index < made.size(); ++index) {
        const TensorType& type = types[part.outputs[index]];
        if (type.dtype != DType::kUndefined) types_[made[index]] = type;
      }
    }
  } catch (const Error&) {
    is_accepted = false;
  }
  if (known(editor, values).empty()) ++failures_;
  return is_accepted;
}

std::vector<TensorType> Examples::find(const Editor& editor, std::span<const ValueId> values) {
  if (values.empty()) return {};
  for (std::size_t tries = 0; tries < std::size(kExampleSizes); ++tries) {
    if (plan(editor, values) || !has_open_sizes_) break;
    choose_next_inputs();
  }
  return known(editor, values);
}

TensorType Examples::find(const Editor& editor, ValueId value) {
  const std::vector<TensorType> found = find(editor, Values{value});
  return found.empty() ? TensorType{} : found[0];
}

TensorType Examples::find_in_same(const Editor& editor, ValueId value) {
  plan(editor, Values{value});
  const std::vector<TensorType> found = known(editor, Values{value});
  return found.empty() ? TensorType{} : found[0];
}

int64_t Examples::fixed_size(const Editor& editor, ValueId value, int64_t axis) {
  const int64_t size = size_along(find(editor, value), axis);
  if (size < 0 || is_exact_ || editor.constant(value) != nullptr) return size;
  if (!has_open_sizes_) return -1;
  Examples larger(*oracle_);
  larger.inputs_ = inputs_;
  larger.choose_inputs(2 * (size_ + size), 0);
  return size_along(larger.find(editor, value), axis) == size ? size : -1;
}

}  // namespace recurra::forms
