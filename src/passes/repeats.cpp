#include "passes/repeats.h"

#include <algorithm>
#include <map>
#include <queue>
#include <string>
#include <utility>

#include "base/interrupt.h"
#include "passes/node_kind.h"

namespace recurra {
namespace {

// Bounds the search to a time linear in the number of nodes.
constexpr int kLongestRun = 128;
// Less work than a product and one more op does not pay for a call.
constexpr int kLeastWork = 3;
// Constants up to this size may be shapes, axes or scales, which a plan needs to see.
constexpr int64_t kSmallConstantElements = 2 * int64_t{Shape::kMaxRank};
constexpr int kUnmatched = -1;

int work_of(const Node& node) {
  if (is_free(node)) return 0;
  if (is_recurrence_or_control(node)) return 64;
  return kind_of(node) == OpKind::kProduct ? 2 : 1;
}

// The nodes that must stay in the caller. Shape arithmetic folds away only within one plan. A call
// keeps its arguments alive, where most gradients need only the shapes of theirs.
std::vector<bool> find_pinned(const Graph& graph) {
  std::vector<bool> pinned;
  std::vector<bool> from_shapes(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool measures = kind_of(node) == OpKind::kMeasure;
    const bool reads_shape = std::ranges::any_of(
        node.inputs, [&](ValueId input) { return input != kNoValue && from_shapes[input]; });
    const bool reads_data = std::ranges::any_of(node.inputs, [&](ValueId input) {
      return input != kNoValue && !from_shapes[input] && graph.constant(input) == nullptr;
    });
    const bool fills = !node.gradient_of && roles_of(node).has(InputRole::kRepeats);
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) from_shapes[output] = measures || (!reads_data && !fills);
    }
    const bool light_gradient =
        node.gradient_of ? !is_recurrence_or_control(node) : node.type.starts_with("Gradient");
    pinned.push_back(measures || reads_shape || light_gradient || !is_repeatable(node));
  }
  return pinned;
}

// What must be equal of an input for two nodes to match.
std::string input_signature(const Graph& graph, ValueId input, std::span<const TensorType> types) {
  if (input == kNoValue) return "-";
  const Tensor* constant = graph.constant(input);
  if (constant == nullptr) {
    return types.empty() ? "?" : message(types[input].dtype, types[input].shape);
  }
  std::string signature = message(constant->dtype(), constant->shape());
  const bool is_weight = graph.values[input].is_initializer && is_float(constant->dtype());
  if (!is_weight && constant->elements() > 0 && constant->elements() <= kSmallConstantElements) {
    signature.append(static_cast<const char*>(constant->raw()), constant->bytes());
  }
  return signature;
}

// Sets most unequal attributes apart, so that few nodes are compared with each other.
std::string attribute_signature(const Attribute& attribute) {
  if (const auto* number = std::get_if<int64_t>(&attribute)) return message(*number);
  if (const auto* number = std::get_if<double>(&attribute)) return message(*number);
  if (const auto* numbers = std::get_if<std::vector<int64_t>>(&attribute)) return message(*numbers);
  return {};
}

// Gives nodes that match each other one number: the index of the first of them.
std::vector<int> classify(const Graph& graph, std::span<const TensorType> types) {
  const std::vector<bool> pinned = find_pinned(graph);
  const int backward = backward_begin(graph);
  std::vector<int> classes(graph.nodes.size(), kUnmatched);
  std::map<std::string, std::vector<int>> firsts;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    check_interrupt();
    if (pinned[index]) continue;
    const Node& node = graph.nodes[index];
    std::string key = message(index < backward ? "forward " : "backward ", node.display_type());
    for (const ValueId input : node.inputs) key += ";" + input_signature(graph, input, types);
    for (const auto& [name, value] : node.attributes) key += ";" + attribute_signature(value);
    std::vector<int>& alike = firsts[key];
    const auto match = std::ranges::find_if(
        alike, [&](int first) { return same_operation(graph.nodes[first], node); });
    classes[index] = match == alike.end() ? alike.emplace_back(index) : *match;
  }
  return classes;
}

// Matching runs, which may overlap, and the work in one of them.
struct Candidate {
  Repeat runs;
  int work = 0;
};

class RepeatFinder {
 public:
  RepeatFinder(const Graph& graph, std::span<const TensorType> types)
      : graph_(&graph),
        classes_(classify(graph, types)),
        producers_(find_producers(graph)),
        taken_(graph.nodes.size()) {}

  std::vector<Repeat> find() {
    const std::vector<Candidate> candidates = grow_candidates();
    // Taking one candidate can only lower what the others save, so they are rated again lazily.
    // Of two that save alike the shorter comes first.
    std::priority_queue<std::pair<int64_t, int>> queue;
    for (int index = 0; index < std::ssize(candidates); ++index) {
      queue.emplace(saving(candidates[index].runs, candidates[index].work), -index);
    }
    std::vector<Repeat> repeats;
    while (!queue.empty() && queue.top().first > 0) {
      check_interrupt();
      const auto [promised, rank] = queue.top();
      queue.pop();
      const Candidate& candidate = candidates[-rank];
      Repeat repeat = free_runs(candidate.runs);
      if (const int64_t saved = saving(repeat, candidate.work); saved < promised) {
        queue.emplace(saved, rank);
        continue;
      }
      for (const int start : repeat.starts) {
        std::fill_n(taken_.begin() + start, repeat.length, true);
      }
      repeats.push_back(std::move(repeat));
    }
    return repeats;
  }

 private:
  static int64_t saving(const Repeat& repeat, int work) {
    return (std::ssize(repeat.starts) - 1) * work;
  }

  // Lengthens all runs a node at a time, splitting each group where its members come to differ.
  std::vector<Candidate> grow_candidates() const {
    std::vector<Candidate> candidates;
    std::vector<Candidate> groups(1);
    for (int start = 0; start < std::ssize(classes_); ++start) {
      if (classes_[start] != kUnmatched) groups[0].runs.starts.push_back(start);
    }
    for (int length = 1; length <= kLongestRun && !groups.empty(); ++length) {
      std::vector<Candidate> longer;
      for (const Candidate& group : groups) split(group, longer);
      groups = std::move(longer);
      for (const Candidate& group : groups) {
        if (group.work >= kLeastWork) candidates.push_back(group);
      }
    }
    return candidates;
  }

  void split(const Candidate& group, std::vector<Candidate>& longer) const {
    check_interrupt();
    const int length = group.runs.length;
    std::map<std::vector<int64_t>, std::vector<int>> parts;
    for (const int start : group.runs.starts) {
      const int next = start + length;
      if (next < std::ssize(classes_) && classes_[next] != kUnmatched) {
        parts[wiring(start, next)].push_back(start);
      }
    }
    for (auto& [key, starts] : parts) {
      if (starts.back() - starts.front() <= length) continue;
      const int work = group.work + work_of(graph_->nodes[starts.front() + length]);
      longer.push_back({.runs = {.length = length + 1, .starts = std::move(starts)}, .work = work});
    }
  }

  // A node's class, and which of its inputs come from where in the run that begins at `start`.
  std::vector<int64_t> wiring(int start, int index) const {
    std::vector<int64_t> key = {classes_[index]};
    for (const ValueId input : graph_->nodes[index].inputs) {
      if (input == kNoValue || producers_[input] < start) {
        key.push_back(-1);
        continue;
      }
      const std::vector<ValueId>& outputs = graph_->nodes[producers_[input]].outputs;
      key.push_back(producers_[input] - start);
      key.push_back(std::ranges::find(outputs, input) - outputs.begin());
    }
    return key;
  }

  Repeat free_runs(const Repeat& runs) const {
    Repeat repeat{.length = runs.length};
    int end = 0;
    for (const int start : runs.starts) {
      const auto first = taken_.begin() + start;
      if (start < end || std::find(first, first + runs.length, true) != first + runs.length) {
        continue;
      }
      repeat.starts.push_back(start);
      end = start + runs.length;
    }
    return repeat;
  }

  const Graph* graph_;
  std::vector<int> classes_;
  std::vector<int> producers_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<Repeat> find_repeats(const Graph& graph, std::span<const TensorType> types) {
  return RepeatFinder(graph, types).find();
}

}  // namespace recurra
