#include "passes/axis_trail.h"

#include <algorithm>
#include <memory>

#include "ir/traversal.h"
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

void follow_trails(const Graph& graph, std::span<const TensorType> types, int64_t extent,
                   const InferTypes& infer_types, Trails& trails);

// Runs the body until its states' trails settle. False if the node is no Scan that the index
// passes across, or if planning does not reach it.
bool follow_through_scan(const Node& node, std::span<const TensorType> types, int64_t extent,
                         const InferTypes& infer_types, std::vector<Trail>& trails) {
  constexpr int kMostRounds = 64;
  const auto lacks_type = [&](ValueId v) {
    return v == kNoValue || types[v].dtype == DType::kUndefined;
  };
  if (!node.is("Scan") || node.opset < 9 || std::ranges::any_of(node.inputs, lacks_type))
    return false;
  const Graph& body = *AttributeReader(node).require<Subgraph>("body");
  const auto [states, scanned, input_axes, output_axes] = read_scan_axes(node, body);
  std::vector<TensorType> given;
  Trails start{std::vector<Trail>(body.values.size())};
  for (int64_t input = 0; input < std::ssize(node.inputs); ++input) {
    Shape& shape = given.emplace_back(types[node.inputs[input]]).shape;
    Trail& trail = start.values[body.inputs[input]] = trails[node.inputs[input]];
    if (input < states || input >= states + scanned) continue;
    const int along = normalize_axis(input_axes[input - states], shape.rank());
    shape.erase(along);
    if (trail.fate == Fate::kFound && trail.at.axis == along) return false;
    if (trail.at.axis > along) --trail.at.axis;
  }
  const std::vector<TensorType> inner_types = infer_types(body, given);
  for (int64_t state = 0; state < states; ++state) {
    // An axis of the next state then says nothing about the old one.
    if (inner_types[body.outputs[state]].shape.rank() != given[state].shape.rank()) return false;
  }
  Trails inner;
  bool is_settled = false;
  for (int round = 0; round < kMostRounds && !is_settled; ++round) {
    follow_trails(body, inner_types, extent, infer_types, inner = start);
    is_settled = true;
    for (int64_t state = 0; state < states; ++state) {
      Trail& trail = start.values[body.inputs[state]];
      const Trail merged = merge_trails(trail, inner.values[body.outputs[state]], extent);
      is_settled = is_settled && merged.fate == trail.fate;
      trail = merged;
    }
  }
  for (int64_t output = 0; is_settled && output < std::ssize(node.outputs); ++output) {
    if (node.outputs[output] == kNoValue) continue;
    const ValueId result = body.outputs[output];
    Trail& trail = trails[node.outputs[output]] = inner.values[result];
    if (output >= states && trail.fate == Fate::kFound &&
        trail.at.axis >=
            normalize_axis(output_axes[output - states], inner_types[result].shape.rank() + 1)) {
      ++trail.at.axis;
    }
  }
  return is_settled;
}

void follow_trails(const Graph& graph, std::span<const TensorType> types, int64_t extent,
                   const InferTypes& infer_types, Trails& trails) {
  bool has_met_steps = false;
  for (const Node& node : graph.nodes) {
    if (infer_types && follow_through_scan(node, types, extent, infer_types, trails.values))
      continue;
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
}

}  // namespace

ScanAxes read_scan_axes(const Node& scan, const Graph& body) {
  AttributeReader attributes(scan);
  const auto scanned = attributes.require<int64_t>("num_scan_inputs");
  return {std::ssize(scan.inputs) - count_captures(scan) - scanned, scanned,
          attributes.get("scan_input_axes", std::vector<int64_t>(scanned)),
          attributes.get("scan_output_axes", std::vector<int64_t>(body.outputs.size()))};
}

int output_axis(const Op& op, const AxisQuery& query) {
  if (query.node.input(query.input).dtype == DType::kUndefined) return kUntracedAxis;
  if (query.node.output(query.output).dtype == DType::kUndefined) return kUntracedAxis;
  const int found = op.follow_axis(query);
  return found < query.to().rank() && found >= kUntracedAxis ? found : kMixedAxis;
}

Trails follow_index(const Graph& graph, std::span<const TensorType> types,
                    std::span<const int> axes, int64_t extent, const InferTypes& infer_types) {
  Trails trails{std::vector<Trail>(graph.values.size())};
  for (std::size_t input = 0; input < axes.size(); ++input) {
    if (axes[input] >= 0) trails.values[graph.inputs[input]] = {Fate::kFound, {axes[input]}};
  }
  follow_trails(graph, types, extent, infer_types, trails);
  return trails;
}

}  // namespace recurra
