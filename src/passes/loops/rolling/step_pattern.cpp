#include "passes/loops/rolling/step_pattern.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ops/table.h"

namespace recurra::forms {
namespace {

using ColumnKind = Column::Kind;

// How many steps back a step may reach.
constexpr int64_t kLongestDelay = 64;

bool is_same_value(const Editor& editor, ValueId a, ValueId b) {
  const Tensor* one = editor.constant(a);
  const Tensor* other = editor.constant(b);
  return a == b || (one != nullptr && other != nullptr && same_tensor(*one, *other));
}

bool are_like_constants(const Editor& editor, ValueId a, ValueId b) {
  const Tensor* one = editor.constant(a);
  const Tensor* other = editor.constant(b);
  return one != nullptr && other != nullptr && one->dtype() == other->dtype() &&
         one->shape() == other->shape();
}

bool is_same_op(const StepSearch& search, const Node& a, const Node& b) {
  const bool is_seeded = find_op(a)->random && a.attributes.contains("seed");
  // A last step may lack the outputs that hold its cell's state.
  const bool is_shorter = kind_of(a) == OpKind::kRecurrence && b.outputs.size() < a.outputs.size();
  if (!is_seeded && !is_shorter) return same_operation(a, b);
  Node alike = b;
  if (is_shorter) alike.outputs = a.outputs;
  if (is_seeded) {
    // Equal seeds draw equal numbers, which the trips of a loop do not.
    const int64_t seed = int_attribute(a, "seed", 0);
    if (!search.ignores_seeds || (&a != &b && seed == int_attribute(b, "seed", seed))) return false;
    alike.attributes["seed"] = seed;
  }
  return same_operation(a, alike);
}

// Constants that differ are data that follows the step. Other ones are the weights of layers that
// look alike, or decide shapes.
bool may_be_listed(const Node& reader, std::size_t input) {
  const InputRole role = roles_of(reader)[input];
  return kind_of(reader) == OpKind::kElementwise || role == InputRole::kSource;
}

/// Walks back from the traces through two neighbouring steps at once.
class PatternFinder {
 public:
  PatternFinder(const StepSearch& search, std::span<const int> first_needs, int64_t step)
      : search_(&search), editor_(&search.editor), first_needs_(first_needs), step_(step) {}

  std::optional<StepPattern> run() {
    Values roots;
    for (const Trace& trace : search_->traces) {
      const int column = pair_up(roots.emplace_back(trace.values[step_]), trace.values[step_ - 1]);
      if (column == kNoColumn) return std::nullopt;
      pattern_.roots.push_back(column);
    }
    for (int column = 0; column < std::ssize(pattern_.columns); ++column) {
      if (!explain(column)) return std::nullopt;
    }
    const auto is_leaf = [&](ValueId value) {
      const auto found = columns_.find(value);
      return found == columns_.end() ||
             pattern_.columns[found->second].kind != ColumnKind::kComputed;
    };
    for (const int index : editor_->ancestors(roots, is_leaf))
      pattern_.nodes.push_back(nodes_.at(&editor_->node(index)));
    return find_sources() ? std::optional(std::move(pattern_)) : std::nullopt;
  }

 private:
  // kNoColumn if the value already has another partner.
  int pair_up(ValueId value, ValueId before) {
    if (value == kNoValue || before == kNoValue || value == before) return kNoColumn;
    const auto [entry, is_new] = columns_.try_emplace(value, std::ssize(pattern_.columns));
    if (is_new) {
      pattern_.columns.push_back({.value = value});
      befores_.push_back(before);
    }
    return befores_[entry->second] == before ? entry->second : kNoColumn;
  }

  bool explain(int index) {
    Column& column = pattern_.columns[index];
    const ValueId before = befores_[index];
    const Node* node = editor_->producer(column.value);
    const FixedRead* read = search_->reads.find(column.value);
    const FixedRead* earlier = search_->reads.find(before);
    if (node == nullptr) {
      column.kind = ColumnKind::kListed;
      return are_like_constants(*editor_, column.value, before);
    }
    if (nodes_.contains(node)) return true;
    const auto is_earlier = [&](ValueId value) {
      return value != kNoValue && first_needs_[value] >= 0 && first_needs_[value] < step_;
    };
    // One Split may give the frames of all steps. Any other node belongs to one.
    const bool is_frame = read != nullptr && earlier != nullptr && read->has_same_source(*earlier);
    if (is_frame ? is_earlier(column.value) : std::ranges::any_of(node->outputs, is_earlier)) {
      column.kind = ColumnKind::kCarried;
      return true;
    }
    if (is_frame) {
      column.kind = ColumnKind::kRead;
      column.read = *read;
      column.stride = read->position - earlier->position;
      if (column.stride == 0 || std::abs(column.stride) >= kNoEnd) return false;
      column.read.position -= column.stride * step_;
      return true;
    }
    const Node* other = editor_->producer(before);
    return other != nullptr && is_same_op(*search_, *node, *other) && pair_nodes(*node, *other);
  }

  bool pair_nodes(const Node& node, const Node& other) {
    StepNode& paired = nodes_[&node] = {&node, {}, {}};
    for (std::size_t output = 0; output < node.outputs.size(); ++output) {
      const ValueId value = node.outputs[output];
      const bool is_made = value != kNoValue && editor_->producer(value) == &node;
      paired.outputs.push_back(is_made ? pair_up(value, other.output(output)) : kNoColumn);
      if (is_made && paired.outputs.back() == kNoColumn) return false;
    }
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId value = node.inputs[input];
      const bool varies = !is_same_value(*editor_, value, other.inputs[input]);
      paired.inputs.push_back(varies ? pair_up(value, other.inputs[input]) : kNoColumn);
      if (varies && (paired.inputs.back() == kNoColumn ||
                     (editor_->constant(value) != nullptr && !may_be_listed(node, input)))) {
        return false;
      }
    }
    return true;
  }

  // A value from further back than the step before passes through columns that only delay it.
  bool find_sources() {
    const std::size_t own = pattern_.columns.size();
    Values earlier = befores_;
    for (int64_t delay = 1; delay <= std::min(step_, kLongestDelay); ++delay) {
      if (delay > 1) {
        std::optional<MatchedStep> step = match_step(*search_, pattern_, step_ - delay, nullptr);
        if (!step) return false;
        earlier = std::move(step->values);
      }
      std::unordered_map<ValueId, int> by_value;
      for (std::size_t index = 0; index < own; ++index) by_value.try_emplace(earlier[index], index);
      bool is_complete = true;
      for (std::size_t index = 0; index < own; ++index) {
        const Column column = pattern_.columns[index];
        if (column.kind != ColumnKind::kCarried || column.source != kNoColumn) continue;
        const auto found = by_value.find(column.value);
        is_complete = is_complete && found != by_value.end();
        if (found == by_value.end()) continue;
        int source = found->second;
        for (int64_t more = 1; more < delay; ++more) {
          pattern_.columns.push_back({.kind = ColumnKind::kCarried, .source = source});
          source = static_cast<int>(pattern_.columns.size()) - 1;
        }
        pattern_.columns[index].source = source;
      }
      if (is_complete) return true;
    }
    return false;
  }

  const StepSearch* search_;
  const Editor* editor_;
  std::span<const int> first_needs_;
  int64_t step_;
  StepPattern pattern_;
  /// For each column, its value in the step before.
  Values befores_;
  std::unordered_map<ValueId, int> columns_;
  std::unordered_map<const Node*, StepNode> nodes_;
};

// False if the column has another value already.
bool bind_column(const Editor& editor, Values& values, int column, ValueId value) {
  if (values[column] == kNoValue) values[column] = value;
  return value == kNoValue || is_same_value(editor, values[column], value);
}

// Binds the node's columns, if `actual` is the same node but for those.
bool match_node(const StepSearch& search, const StepNode& wanted, const Node& actual,
                Values& values) {
  if (!is_same_op(search, *wanted.node, actual)) return false;
  std::vector<int> bound;
  const auto bind = [&](int column, ValueId value) {
    if (values[column] == kNoValue) bound.push_back(column);
    return value != kNoValue && bind_column(search.editor, values, column, value);
  };
  bool fits = true;
  for (std::size_t output = 0; output < wanted.outputs.size(); ++output) {
    const int column = wanted.outputs[output];
    const ValueId value = actual.output(output);
    if (column != kNoColumn && (value != kNoValue || values[column] != kNoValue))
      fits = fits && bind(column, value);
  }
  for (std::size_t input = 0; input < actual.inputs.size(); ++input) {
    const int column = wanted.inputs[input];
    const ValueId value = actual.inputs[input];
    fits = fits &&
           (column == kNoColumn ? is_same_value(search.editor, value, wanted.node->inputs[input])
                                : bind(column, value));
  }
  for (const int column : fits ? std::vector<int>{} : bound) values[column] = kNoValue;
  return fits;
}

bool is_regular_leaf(const StepSearch& search, const Column& column, int64_t step, ValueId value) {
  if (column.kind == ColumnKind::kListed)
    return are_like_constants(search.editor, column.value, value);
  if (column.kind != ColumnKind::kRead) return true;
  const FixedRead* read = search.reads.find(value);
  return read != nullptr && read->has_same_source(column.read) &&
         read->needs_size == column.read.needs_size && read->parts == column.read.parts &&
         read->position == column.position_in(step);
}

}  // namespace

std::vector<int> find_first_needs(const StepSearch& search) {
  std::vector<int> needs(search.editor.graph().values.size(), -1);
  Values waiting;
  for (int step = 0; step < search.steps(); ++step) {
    for (const Trace& trace : search.traces) waiting.push_back(trace.values[step]);
    while (!waiting.empty()) {
      const ValueId value = waiting.back();
      waiting.pop_back();
      if (value == kNoValue || needs[value] >= 0) continue;
      needs[value] = step;
      const Node* node = search.editor.producer(value);
      if (node != nullptr) waiting.insert(waiting.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return needs;
}

std::optional<StepPattern> find_pattern(const StepSearch& search, std::span<const int> first_needs,
                                        int64_t step) {
  return PatternFinder(search, first_needs, step).run();
}

std::optional<MatchedStep> match_step(const StepSearch& search, const StepPattern& pattern,
                                      int64_t step, const MatchedStep* next) {
  MatchedStep matched{Values(pattern.columns.size(), kNoValue), {}};
  Values& values = matched.values;
  for (std::size_t trace = 0; trace < pattern.roots.size(); ++trace) {
    if (!bind_column(search.editor, values, pattern.roots[trace],
                     search.traces[trace].values[step]))
      return std::nullopt;
  }
  for (std::size_t index = 0; next != nullptr && index < values.size(); ++index) {
    const int source = pattern.columns[index].source;
    if (source != kNoColumn && !bind_column(search.editor, values, source, next->values[index]))
      return std::nullopt;
  }
  const auto is_bound = [&](int column) {
    return column != kNoColumn && values[column] != kNoValue;
  };
  for (auto node = pattern.nodes.rbegin(); node != pattern.nodes.rend(); ++node) {
    const auto output = std::ranges::find_if(node->outputs, is_bound);
    if (output == node->outputs.end()) continue;
    const Node* actual = search.editor.producer(values[*output]);
    if (actual == nullptr || !match_node(search, *node, *actual, values))
      std::ranges::copy_if(node->outputs, std::back_inserter(matched.irregular), is_bound);
  }
  for (int index = 0; index < std::ssize(values); ++index) {
    if (is_bound(index) && !is_regular_leaf(search, pattern.columns[index], step, values[index]))
      matched.irregular.push_back(index);
  }
  return matched;
}

void add_step_node(Editor& editor, const StepNode& step_node, Values& columns) {
  Node node = *step_node.node;
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (step_node.inputs[input] != kNoColumn) node.inputs[input] = columns[step_node.inputs[input]];
  }
  Graph& graph = editor.graph();
  for (std::size_t output = 0; output < node.outputs.size(); ++output) {
    const int column = step_node.outputs[output];
    ValueId& value = node.outputs[output];
    value = column == kNoColumn ? kNoValue
                                : (columns[column] = graph.add_value(graph.values[value].name));
  }
  editor.add(std::move(node));
}

}  // namespace recurra::forms
