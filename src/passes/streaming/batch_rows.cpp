#include "passes/streaming/batch_rows.h"

#include <algorithm>
#include <optional>

namespace recurra {
namespace {

// What is known of the rows in one value, from the least to the most decisive.
struct Trail {
  enum class Kind : std::uint8_t { kAbsent, kLost, kFound, kMixed };
  Kind kind = Kind::kAbsent;
  AxisPosition at = {};
};
using Fate = Trail::Kind;

struct Candidate {
  int input;
  int axis;
};

class RowFinder {
 public:
  RowFinder(const Graph& graph, std::span<const TensorType> types, std::span<const int> time_axes,
            std::span<const StatePort> states, const AddedTypes& added_types)
      : graph_(&graph), types_(types), states_(states), added_types_(&added_types) {
    for (int input = 0; input < std::ssize(graph.inputs); ++input) {
      if (std::ranges::find(states, input, &StatePort::input) != states.end()) continue;
      for (int axis = 0; axis < shape_of(input).rank(); ++axis) {
        if (axis != time_axes[input]) candidates_.push_back({input, axis});
      }
    }
    std::ranges::stable_sort(candidates_, {}, [&](Candidate c) { return unlikeliness(c); });
  }

  BatchRows find() const {
    for (const Candidate candidate : candidates_) {
      if (std::optional<BatchRows> rows = attempt(candidate)) return *rows;
    }
    return {.count = has_one_row() ? 1 : 0};
  }

 private:
  const Shape& shape_of(int input) const { return types_[graph_->inputs[input]].shape; }
  int64_t size_of(Candidate c) const { return shape_of(c.input)[c.axis]; }
  // Null unless the model declares this axis as open.
  const DeclaredDim* open_dim(Candidate c) const {
    const auto& shape = graph_->values[graph_->inputs[c.input]].declared_shape;
    return shape && (*shape)[c.axis].size < 0 ? &(*shape)[c.axis] : nullptr;
  }
  bool share_name(Candidate a, Candidate b) const {
    return open_dim(a) != nullptr && open_dim(b) != nullptr && !open_dim(a)->name.empty() &&
           open_dim(a)->name == open_dim(b)->name;
  }
  template <class Test>
  std::vector<int> axes_where(int input, const Test& test) const {
    std::vector<int> axes;
    for (int axis = 0; axis < shape_of(input).rank(); ++axis) {
      if (test(Candidate{input, axis})) axes.push_back(axis);
    }
    return axes;
  }

  // For a model in which no axis leads to every state: whether that is for want of a batch.
  bool has_one_row() const {
    bool has_cell = false;
    for (const Node& node : graph_->nodes) {
      if (!is_cell(node) || types_[node.inputs[0]].dtype == DType::kUndefined) continue;
      has_cell = true;
      if (types_[node.inputs[0]].shape[1 - sequence_axis(node)] == 1) return true;
    }
    const auto is_single = [&](Candidate c) { return c.axis == 0 && size_of(c) == 1; };
    return candidates_.empty() || (!has_cell && std::ranges::any_of(candidates_, is_single));
  }

  int unlikeliness(Candidate candidate) const {
    for (const StatePort& state : states_) {
      if (!axes_where(state.input, [&](Candidate c) { return share_name(c, candidate); }).empty())
        return 0;
    }
    return open_dim(candidate) != nullptr ? 1 : 2;
  }

  Trail through(const Node& node, int input, int output, Trail trail, int64_t count) const {
    if (trail.kind != Fate::kFound) return trail;
    const TensorType& to = types_[node.outputs[output]];
    if (is_reshape(node)) {
      // An axis of one position leaves no mark on a reshape.
      if (count == 1 || to.dtype == DType::kUndefined) return {Fate::kLost};
      const auto at =
          reshaped_position(types_[node.inputs[input]].shape, to.shape, trail.at, count);
      return at ? Trail{Fate::kFound, *at} : Trail{Fate::kMixed};
    }
    const int axis = output_axis(*graph_, types_, node, input, trail.at.axis, output);
    if (axis >= 0) return {Fate::kFound, {axis, trail.at.inner}};
    // One position has nothing to be mixed with, but a cell shows that it is time.
    const bool mixed = axis == kMixedAxis && (count > 1 || is_cell(node));
    return {mixed ? Fate::kMixed : Fate::kLost};
  }

  std::vector<Trail> follow(Candidate start) const {
    const int64_t count = size_of(start);
    std::vector<Trail> trails(graph_->values.size());
    trails[graph_->inputs[start.input]] = {Fate::kFound, {start.axis}};
    for (const Candidate other : candidates_) {
      Trail& trail = trails[graph_->inputs[other.input]];
      if (trail.kind == Fate::kAbsent && share_name(other, start))
        trail = {Fate::kFound, {other.axis}};
    }
    for (const Node& node : graph_->nodes) {
      for (int output = 0; output < std::ssize(node.outputs); ++output) {
        if (node.outputs[output] == kNoValue) continue;
        Trail& merged = trails[node.outputs[output]];
        for (int input = 0; input < std::ssize(node.inputs); ++input) {
          if (!reads_elements(node, input)) continue;
          const Trail trail = through(node, input, output, trails[node.inputs[input]], count);
          if (trail.kind == Fate::kFound && merged.kind == Fate::kFound && trail.at != merged.at) {
            merged = {count > 1 ? Fate::kMixed : Fate::kLost};
          } else if (trail.kind > merged.kind) {
            merged = trail;
          }
        }
      }
    }
    return trails;
  }

  // The axis of an added state that grows by one with the batch, or -1.
  int growing_axis(Candidate start, int state_input) const {
    std::vector<TensorType> inputs;
    const auto own =
        std::ssize(graph_->inputs) - std::ranges::count(states_, true, &StatePort::is_added);
    for (int input = 0; input < own; ++input) {
      TensorType& type = inputs.emplace_back(types_[graph_->inputs[input]]);
      const auto is_batch = [&](Candidate c) {
        return (c.input == start.input && c.axis == start.axis) || share_name(c, start);
      };
      for (const int axis : axes_where(input, is_batch)) ++type.shape[axis];
    }
    try {
      const Shape grown = (*added_types_)(inputs)[state_input - own].shape;
      const std::vector<int> axes = axes_where(state_input, [&](Candidate c) {
        return size_of(c) == size_of(start) && grown[c.axis] == size_of(c) + 1;
      });
      return axes.size() == 1 ? axes[0] : -1;
    } catch (const Error&) {
      return -1;  // The model takes no other size.
    }
  }

  // Where the trail is lost, as in a subgraph, the shapes decide.
  std::optional<AxisPosition> guess(Candidate start, const StatePort& state) const {
    const int64_t count = size_of(start);
    const int state_input = state.input;
    if (state.is_added) {
      const int axis = count == 1 ? 0 : growing_axis(start, state_input);
      if (axis >= 0) return AxisPosition{axis};
    }
    const bool is_declared = graph_->values[graph_->inputs[state_input]].declared_shape.has_value();
    const bool is_open = is_declared && open_dim(start) != nullptr;
    const std::vector<int> axes = axes_where(state_input, [&](Candidate c) {
      return size_of(c) == count && (!is_declared || is_open == (open_dim(c) != nullptr));
    });
    if (axes.empty() || (axes.size() > 1 && count > 1)) return std::nullopt;
    return AxisPosition{axes[0]};
  }

  std::optional<BatchRows> attempt(Candidate start) const {
    BatchRows rows{size_of(start), start.input, start.axis};
    if (rows.count == 0) return std::nullopt;
    const std::vector<Trail> trails = follow(start);
    for (const StatePort& state : states_) {
      const Trail& trail = trails[graph_->outputs[state.output]];
      std::optional<AxisPosition> at;
      if (state.is_flag) {
        at = rows.in_states.back();
      } else if (trail.kind == Fate::kFound) {
        at = trail.at;
      } else if (trail.kind != Fate::kMixed) {
        at = guess(start, state);
      }
      if (!at) return std::nullopt;
      rows.in_states.push_back(*at);
    }
    return rows;
  }

  const Graph* graph_;
  std::span<const TensorType> types_;
  std::span<const StatePort> states_;
  const AddedTypes* added_types_;
  std::vector<Candidate> candidates_;
};

}  // namespace

BatchRows find_batch_rows(const Graph& graph, std::span<const TensorType> types,
                          std::span<const int> time_axes, std::span<const StatePort> states,
                          const AddedTypes& added_types) {
  return RowFinder(graph, types, time_axes, states, added_types).find();
}

}  // namespace recurra
