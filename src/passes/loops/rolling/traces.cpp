#include "passes/loops/rolling/traces.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <unordered_set>

namespace recurra::forms {
namespace {

// The place of the node that makes a part, but for the axis that stacking adds to it.
int place_of(const Editor& editor, ValueId part) {
  const Node* widen = editor.made_by(part, "Unsqueeze");
  return editor.producer_index(widen != nullptr ? widen->input(0) : part);
}

bool may_be_steps(const Editor& editor, const Values& parts) {
  if (std::ssize(parts) < kFewestSteps || std::ranges::count(parts, kNoValue) != 0) return false;
  const Node* one = editor.producer(parts[parts.size() / 2]);
  return one != nullptr && std::ranges::any_of(std::array{-1, 1}, [&](int offset) {
           const Node* other = editor.producer(parts[std::ssize(parts) / 2 + offset]);
           return other != nullptr && other->type == one->type;
         });
}

std::size_t mixed_hash(std::size_t hash, std::size_t more) {
  return (hash ^ more ^ (hash >> 29)) * 0x9e3779b97f4a7c15;
}

// Tells weights apart. Other constants may differ from step to step.
std::size_t leaf_hash(const Editor& editor, ValueId value) {
  constexpr int64_t kHashedBytes = 256;
  const Tensor* tensor = editor.constant(value);
  if (tensor == nullptr) return static_cast<std::size_t>(value) + 2;
  if (!is_float(tensor->dtype()) || tensor->shape().rank() < 2 || tensor->bytes() == 0) return 0;
  return std::hash<std::string_view>()(
      {static_cast<const char*>(tensor->raw()),
       static_cast<std::size_t>(std::min<int64_t>(tensor->bytes(), kHashedBytes))});
}

/// What is known of a value from the frames that it depends on.
struct Reading {
  /// The latest of them.
  int64_t step = -1;
  /// Of how it is made within that step.
  std::size_t hash = 0;
  /// That involves an earlier step.
  bool recurs = false;
};

Reading read_through(const Editor& editor, const Node& node, const std::vector<Reading>& known) {
  Reading result{.hash = std::hash<std::string>()(node.type)};
  for (const ValueId value : node.inputs) {
    if (value != kNoValue) result.step = std::max(result.step, known[value].step);
  }
  for (const ValueId value : node.inputs) {
    if (value == kNoValue) continue;
    const Reading& input = known[value];
    const bool is_earlier = input.step >= 0 && input.step < result.step;
    const std::size_t own = editor.producer(value) ? input.hash : leaf_hash(editor, value);
    result.hash = mixed_hash(result.hash, is_earlier ? 1 : own);
    result.recurs = result.recurs || is_earlier || input.recurs;
  }
  return result;
}

}  // namespace

std::vector<Trace> find_joined_traces(const Editor& editor, std::span<const int> nodes) {
  std::vector<int> uses(editor.graph().values.size());
  const auto count = [&](const Values& values) {
    for (const ValueId value : values) {
      if (value != kNoValue) ++uses[value];
    }
  };
  for (const int index : nodes) count(editor.node(index).inputs);
  count(editor.graph().outputs);

  std::vector<Trace> traces;
  std::unordered_set<const Node*> inner;
  for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
    const Node& node = editor.node(*index);
    if (!node.is("Concat") || inner.contains(&node) || !is_well_formed(node)) continue;
    // `out = cat([out, y])` on each step is one Concat.
    Trace trace{.join = &node};
    Values waiting(node.inputs.rbegin(), node.inputs.rend());
    while (!waiting.empty()) {
      const ValueId part = waiting.back();
      waiting.pop_back();
      const Node* earlier = node.inputs.size() == 2 ? editor.made_by(part, "Concat") : nullptr;
      if (earlier != nullptr && uses[part] == 1 && same_operation(*earlier, node)) {
        inner.insert(earlier);
        waiting.insert(waiting.end(), earlier->inputs.rbegin(), earlier->inputs.rend());
      } else {
        trace.values.push_back(part);
      }
    }
    if (!may_be_steps(editor, trace.values)) continue;
    const std::size_t middle = trace.values.size() / 2;
    trace.is_reversed =
        place_of(editor, trace.values[middle]) > place_of(editor, trace.values[middle + 1]);
    if (trace.is_reversed) std::ranges::reverse(trace.values);
    traces.push_back(std::move(trace));
  }
  std::ranges::reverse(traces);
  std::ranges::stable_sort(traces, std::greater(), [](const Trace& t) { return t.values.size(); });
  return traces;
}

std::vector<Values> find_read_runs(const Editor& editor, std::span<const int> nodes,
                                   const FixedReads& reads) {
  std::map<std::tuple<ValueId, int64_t, bool>, std::map<int64_t, ValueId>> sources;
  for (const int index : nodes) {
    for (const ValueId value : editor.node(index).outputs) {
      if (const FixedRead* read = reads.find(value))
        sources[{read->data, read->axis, read->keeps_axis}][read->position] = value;
    }
  }
  std::vector<Values> runs;
  for (const auto& [source, frames] : sources) {
    for (const auto& [position, value] : frames) {
      if (!frames.contains(position - 1)) runs.emplace_back();
      runs.back().push_back(value);
    }
  }
  std::erase_if(runs, [](const Values& run) { return std::ssize(run) < kFewestSteps; });
  std::ranges::stable_sort(runs, std::greater(), &Values::size);
  return runs;
}

Trace trace_readers(const Editor& editor, std::span<const int> nodes, const Values& frames) {
  const int64_t steps = std::ssize(frames);
  std::vector<Reading> known(editor.graph().values.size());
  for (int64_t step = 0; step < steps; ++step) known[frames[step]].step = step;
  Values recurring;
  std::unordered_set<std::size_t> in_last_step;
  for (const int index : nodes) {
    const Node& node = editor.node(index);
    Reading reading = read_through(editor, node, known);
    for (const ValueId value : node.outputs) {
      if (value == kNoValue || editor.producer_index(value) != index || known[value].step >= 0)
        continue;
      // The parts of a long Split are frames, which all count as alike.
      if (node.outputs.size() < frames.size()) ++reading.hash;
      known[value] = reading;
      if (!reading.recurs) continue;
      recurring.push_back(value);
      if (reading.step == steps - 1) in_last_step.insert(reading.hash);
    }
  }
  // The step ends with the last value that a later one needs. What joins the results is no step.
  const int64_t middle = (steps - 1) / 2;
  std::unordered_set<ValueId> handed_on;
  for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
    const Node& node = editor.node(*index);
    const auto needs_middle = [&](ValueId value) {
      const int64_t step = value == kNoValue ? -1 : known[value].step;
      return step > middle ? step < steps - 1 || middle == steps - 2 : handed_on.contains(value);
    };
    if (std::ranges::none_of(node.outputs, needs_middle)) continue;
    for (const ValueId value : node.inputs) {
      if (value != kNoValue && known[value].step == middle) handed_on.insert(value);
    }
  }
  const auto last = std::find_if(recurring.rbegin(), recurring.rend(), [&](ValueId value) {
    return handed_on.contains(value) && in_last_step.contains(known[value].hash);
  });
  if (last == recurring.rend()) return {};
  Trace trace{Values(frames.size(), kNoValue)};
  for (auto value = recurring.rbegin(); value != recurring.rend(); ++value) {
    if (known[*value].hash == known[*last].hash) trace.values[known[*value].step] = *value;
  }
  return trace;
}

}  // namespace recurra::forms
