#include "passes/loops/rolling/first_steps.h"

#include <algorithm>

#include "passes/node_kind.h"

namespace recurra::forms {
namespace {

bool has_same_numbers(const Tensor& a, const Tensor& b) {
  if (!is_float(a.dtype())) return same_tensor(a, b);
  return a.dtype() == b.dtype() && a.shape() == b.shape() && to_doubles(a) == to_doubles(b);
}

bool broadcasts_to(const TensorType& from, const TensorType& to) {
  const int extra = to.shape.rank() - from.shape.rank();
  bool fits = from.dtype == to.dtype && extra >= 0;
  for (int axis = 0; fits && axis < from.shape.rank(); ++axis)
    fits = from.shape[axis] == 1 || from.shape[axis] == to.shape[extra + axis];
  return fits;
}

ValueId add_zeros(Editor& editor, const TensorType& type) {
  return editor.add("ConstantOfShape", {editor.add_ints({type.shape.begin(), type.shape.end()})},
                    {{"value", scalar_tensor(0, type.dtype)}});
}

}  // namespace

bool explain_by_zeros(Editor& editor, Examples& examples, const StepPattern& pattern,
                      MatchedStep& step, const MatchedStep& steady) {
  const auto is_folded = [&](int column) {
    return pattern.columns[column].kind == Column::Kind::kComputed &&
           editor.constant(step.values[column]) != nullptr;
  };
  if (!std::ranges::all_of(step.irregular, is_folded)) return false;
  Values values = step.values;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const Column::Kind kind = pattern.columns[index].kind;
    if (values[index] != kNoValue || kind == Column::Kind::kComputed) continue;
    if (kind != Column::Kind::kCarried) return false;
    const TensorType type = examples.find(editor, steady.values[index]);
    if (type.dtype == DType::kUndefined) return false;
    values[index] = add_zeros(editor, type);
  }
  const Values given = values;
  const int first_node = editor.size();
  for (const StepNode& node : pattern.nodes) add_step_node(editor, node, values);
  Values results;
  for (const int column : step.irregular) results.push_back(values[column]);
  const std::vector<int> nodes = editor.ancestors(results, [&](ValueId value) {
    return editor.producer_index(value) < first_node && !editor.made_by(value, "ConstantOfShape");
  });
  Values inputs;
  const Graph part = editor.extract(nodes, inputs, results);
  if (!inputs.empty() || !std::ranges::all_of(part.nodes, is_repeatable)) return false;
  try {
    const std::vector<Tensor> found = examples.oracle().evaluate(part);
    for (std::size_t index = 0; index < found.size(); ++index) {
      if (!has_same_numbers(found[index], *editor.constant(step.values[step.irregular[index]])))
        return false;
    }
  } catch (const Error&) {
    return false;
  }
  step = {given, {}};
  return true;
}

FirstSteps::FirstSteps(Editor& editor, const StepPattern& pattern,
                       std::span<const MatchedStep> steps)
    : editor_(&editor), pattern_(&pattern), steps_(steps), in_body_(steps.size()) {}

bool FirstSteps::fit(Examples& examples) {
  types_ = examples.find(*editor_, steps_.back().values);
  if (types_.empty()) return false;
  std::vector<bool> needs_shape(types_.size());
  for (const int root : pattern_->roots) needs_shape[root] = true;
  for (const StepNode& node : pattern_->nodes) {
    for (const int input : node.inputs) {
      if (input != kNoColumn && kind_of(*node.node) != OpKind::kElementwise)
        needs_shape[input] = true;
    }
  }
  for (const MatchedStep& step : steps_) {
    for (std::size_t column = 0; column < types_.size(); ++column) {
      const int source = pattern_->columns[column].source;
      if (source != kNoColumn && types_[source] != types_[column]) return false;
      if (step.values[column] == kNoValue) continue;
      const TensorType type = examples.find(*editor_, step.values[column]);
      if (needs_shape[column] ? type != types_[column] : !broadcasts_to(type, types_[column]))
        return false;
      if (type != types_[column]) spread_out_.push_back(step.values[column]);
    }
  }
  return true;
}

ValueId FirstSteps::spread(ValueId value, int column) {
  const Shape& shape = types_[column].shape;
  return editor_->add("Expand", {value, editor_->add_ints({shape.begin(), shape.end()})});
}

ValueId FirstSteps::initial(int column) {
  const ValueId value = steps_[0].values[column];
  return value == kNoValue ? add_zeros(*editor_, types_[column]) : spread(value, column);
}

ValueId FirstSteps::copy_into_body(ValueId value, std::size_t step, const FrameFor& frame_for) {
  std::map<ValueId, ValueId>& copies = in_body_[step];
  const auto is_there = [&](ValueId other) {
    if (copies.contains(other)) return true;
    const ValueId frame = frame_for(other, static_cast<int64_t>(step));
    if (frame != kNoValue) copies[other] = frame;
    return frame != kNoValue;
  };
  const auto copied = [&](ValueId other) { return copies.contains(other) ? copies[other] : other; };
  Graph& graph = editor_->graph();
  for (const int index : editor_->ancestors(Values{value}, is_there)) {
    Node node = editor_->node(index);
    if (std::ranges::none_of(node.inputs, [&](ValueId v) { return copies.contains(v); })) continue;
    std::ranges::transform(node.inputs, node.inputs.begin(), copied);
    for (ValueId& output : node.outputs) {
      if (output != kNoValue) output = copies[output] = graph.add_value(graph.values[output].name);
    }
    editor_->add(std::move(node));
  }
  return copied(value);
}

ValueId FirstSteps::complete(int column, ValueId regular, ScanParts& parts,
                             const FrameFor& frame_for) {
  Editor& editor = *editor_;
  const auto is_irregular = [&](std::size_t step) {
    return std::ranges::count(steps_[step].irregular, column) != 0;
  };
  std::size_t count = steps_.size();
  while (count > 0 && !is_irregular(count - 1)) --count;
  // Each flag says that one more step is over. The first reads the column to show where its rows
  // lie.
  Values flags;
  while (flags.size() < count) {
    const ValueId next =
        flags.empty()
            ? editor.add("Or", {editor.add("Cast", {regular},
                                           {{"to", static_cast<int64_t>(DType::kBool)}}),
                                editor.graph().add_constant(scalar_tensor(1, DType::kBool))})
            : flags.back();
    flags.push_back(editor.graph().add_value(message("past_step", flags.size())));
    parts.states.push_back(
        {add_zeros(editor, {DType::kBool, types_[column].shape}), flags.back(), next});
  }
  ValueId result = regular;
  for (std::size_t step = count; step-- > 0;) {
    const ValueId own =
        is_irregular(step) ? copy_into_body(steps_[step].values[column], step, frame_for) : regular;
    result = editor.add("Where", {flags[step], result, own});
  }
  const int source = pattern_->columns[column].source;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    ValueId value = steps_[step].values[column];
    if (value == kNoValue && source != kNoColumn && step > 0)
      value = steps_[step - 1].values[source];
    // Spread out, a value would change the shapes of what is copied from it.
    const bool is_whole = std::ranges::count(spread_out_, value) == 0;
    if (value != kNoValue && is_whole) in_body_[step][value] = result;
  }
  return result;
}

}  // namespace recurra::forms
