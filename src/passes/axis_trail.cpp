#include "passes/axis_trail.h"

#include <memory>

#include "passes/node_kind.h"

namespace recurra {
namespace {

using Fate = Trail::Fate;

/// Where an index that was found in the query's input goes.
Trail pass_through(const Node& node, const Op& op, const AxisQuery& query, AxisPosition at,
                   int64_t extent) {
  if (kind_of(node) == OpKind::kReshape && query.input == 0) {
    // An axis of one position leaves no mark on a reshape.
    if (extent == 1 || query.node.output(query.output).dtype == DType::kUndefined)
      return {Fate::kLost};
    const auto moved = reshaped_position(query.from(), query.to(), at, extent);
    return moved ? Trail{Fate::kFound, *moved} : Trail{Fate::kMixed};
  }
  const int axis = output_axis(op, query);
  if (axis >= 0) return {Fate::kFound, {axis, at.inner}};
  // One position has nothing to be mixed with, but a recurrence shows that it is time.
  const bool mixed = axis == kMixedAxis && (extent > 1 || is_recurrence_or_control(node));
  return {mixed ? Fate::kMixed : Fate::kLost};
}

Trail merge_trails(Trail a, Trail b, int64_t extent) {
  if (a.fate == Fate::kFound && b.fate == Fate::kFound && a.at != b.at)
    return {extent > 1 ? Fate::kMixed : Fate::kLost};
  return b.fate > a.fate ? b : a;
}

}  // namespace

int output_axis(const Op& op, const AxisQuery& query) {
  if (query.node.input(query.input).dtype == DType::kUndefined) return kUntracedAxis;
  if (query.node.output(query.output).dtype == DType::kUndefined) return kUntracedAxis;
  const int found = op.follow_axis(query);
  return found < query.to().rank() && found >= kUntracedAxis ? found : kMixedAxis;
}

Trails follow_index(const Graph& graph, std::span<const TensorType> types,
                    std::span<const int> axes, int64_t extent) {
  Trails trails{std::vector<Trail>(graph.values.size())};
  for (std::size_t input = 0; input < axes.size(); ++input) {
    if (axes[input] >= 0) trails.values[graph.inputs[input]] = {Fate::kFound, {axes[input]}};
  }
  bool has_met_steps = false;
  for (const Node& node : graph.nodes) {
    std::unique_ptr<Op> op;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (!reads_elements(node, input)) continue;
      const Trail given = trails.values[node.inputs[input]];
      if (given.fate == Fate::kFound && !op) op = make_op(node);
      for (int output = 0; output < std::ssize(node.outputs); ++output) {
        if (node.outputs[output] == kNoValue) continue;
        Trail trail = given;
        if (given.fate == Fate::kFound) {
          const AxisQuery query{TypedNode(graph, types, node), input, given.at.axis, output};
          trail = pass_through(node, *op, query, given.at, extent);
          if (!has_met_steps && is_recurrence_or_control(node) && trail.fate == Fate::kMixed)
            trails.is_stepped_along = true;
        }
        Trail& merged = trails.values[node.outputs[output]];
        merged = merge_trails(merged, trail, extent);
      }
    }
    has_met_steps = has_met_steps || (op && is_recurrence_or_control(node));
  }
  return trails;
}

}  // namespace recurra
