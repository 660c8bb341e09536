#include "training/bands/band_choice.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "passes/node_kind.h"

namespace recurra {
namespace {

int count_bands(const Program& program, const RowFollower::Tally& tally, int64_t rows) {
  // In multiply-adds: the least that a band is worth, its packing and adding up of one weight's
  // element (seven times over, to keep that a small share), and its planning of one node.
  constexpr double kLeastWork = 1e6;
  constexpr double kPerShared = 270;
  constexpr double kPerNode = 1e5;
  // Steps that read more than this from beyond the cache are better shared by their units.
  constexpr double kCachedElements = 256 << 10;
  const double work = 3 * tally.multiply_adds;
  const auto nodes = static_cast<double>(std::ssize(program.graph().nodes) + 2 * tally.inner_nodes);
  const double caches = tally.shared_by_steps / kCachedElements;
  const int64_t least_rows = kLeastBandRows * (caches > 2 ? 6 : caches > 1 ? 2 : 1);
  const int threads = program.settings().threads;
  // A new shape plans every band, which should take no longer than running one.
  const double most = std::min({work / kLeastWork, work / (kPerShared * tally.shared + 1),
                                std::max(std::sqrt(work / (kPerNode * nodes)), 2.0)});
  auto bands = static_cast<int>(std::min<int64_t>(
      {threads, kMostTeams, rows / least_rows, static_cast<int64_t>(std::min(most, 1e6))}));
  while (bands > 1 && threads % bands != 0) --bands;
  return bands > 1 && threads / bands <= kLargestTeam ? bands : 1;
}

/// The node that `gradient` is the gradient of, or one that does the same; otherwise -1.
int find_forward(const Graph& graph, std::span<const TensorType> types,
                 const std::vector<int>& producers, const Node& gradient) {
  const GradientOf counts = gradient.gradient_of.value_or(GradientOf{});
  for (int output = counts.outputs - 1; output >= 0; --output) {
    const ValueId value = gradient.inputs[counts.inputs + output];
    if (value == kNoValue || producers[value] < 0) continue;
    // Recomputation gives a gradient other values, and simplification other producers.
    const Node& forward = graph.nodes[producers[value]];
    Node like = gradient;
    like.gradient_of.reset();
    like.inputs.resize(counts.inputs);
    like.outputs = forward.outputs;
    const auto are_alike = [&](ValueId a, ValueId b) {
      return a == b || (a != kNoValue && b != kNoValue && types[a] == types[b] &&
                        graph.constant(a) == nullptr && graph.constant(b) == nullptr);
    };
    return forward.output(output) == value && same_operation(forward, like) &&
                   std::ranges::equal(forward.inputs, like.inputs, are_alike)
               ? producers[value]
               : -1;
  }
  return -1;
}

void give_gradients_passages(const Graph& graph, std::span<const TensorType> types,
                             BandChoice& choice) {
  const std::vector<int> producers = find_producers(graph);
  for (std::size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    const int forward = node.gradient_of ? find_forward(graph, types, producers, node) : -1;
    if (forward < 0) continue;
    const std::optional<RowPassage>& passage = choice.passages[forward];
    // Each band would have a whole table for the few rows that it adds to.
    if (passage && (passage->inputs[0] || !find_op(node)->chains_gradient))
      choice.passages[position] = passage;
  }
}

std::optional<BandChoice> try_axis(const Program& program, std::span<const TensorType> types,
                                   std::span<const ValueId> data, int axis, int64_t rows) {
  const Graph& graph = program.graph();
  RowFollower follower(program, types, rows);
  std::vector<bool> is_banded(types.size());
  for (const ValueId input : data) {
    const Shape& shape = types[input].shape;
    const auto found = axis < shape.rank() && shape[axis] == rows
                           ? axis
                           : static_cast<int>(std::ranges::find(shape, rows) - shape.begin());
    if (found < shape.rank()) follower.places[input] = AxisPosition{found};
    is_banded[input] = found < shape.rank();
  }

  BandChoice choice{.rows = rows, .passages = decltype(choice.passages)(graph.nodes.size())};
  double whole_work = 0;
  for (int position = 0; position < std::ssize(graph.nodes); ++position) {
    const Node& node = graph.nodes[position];
    if (node.gradient_of) continue;
    // Arithmetic on whole values stays with them, and joins their sweeps.
    const bool stays = kind_of(node) == OpKind::kElementwise &&
                       std::ranges::none_of(node.inputs, [&](ValueId value) {
                         return value != kNoValue && is_banded[value];
                       });
    if (!stays) choice.passages[position] = follower.pass(position);
    const bool passes = choice.passages[position].has_value();
    if (!passes && is_recurrence_or_control(node)) return std::nullopt;
    if (!passes) whole_work += follower.multiply_adds(position);
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      is_banded[output] = passes;
      // Bands may start again behind a node that needs all rows, such as a batch norm.
      for (const ValueId input : node.inputs) {
        if (!passes && input != kNoValue && !follower.places[output] &&
            types[input].shape == types[output].shape) {
          follower.places[output] = follower.places[input];
        }
      }
    }
  }
  choice.bands = count_bands(program, follower.tally(), rows);
  if (choice.bands == 1 || follower.tally().multiply_adds < whole_work ||
      !follower.bodies_take(rows / choice.bands) ||
      (rows % choice.bands != 0 && !follower.bodies_take(rows / choice.bands + 1))) {
    return std::nullopt;
  }
  give_gradients_passages(graph, types, choice);
  return choice;
}

}  // namespace

std::optional<BandChoice> choose_bands(const Program& program, std::span<const TensorType> types,
                                       const std::vector<bool>& is_data) {
  std::vector<ValueId> data;
  for (std::size_t input = 0; input < is_data.size(); ++input) {
    if (is_data[input]) data.push_back(program.graph().inputs[input]);
  }
  if (data.empty()) return std::nullopt;
  const auto size = [&](ValueId input) { return types[input].shape.elements(); };
  const Shape& lead = types[std::ranges::max(data, {}, size)].shape;
  for (int axis = 0; axis < std::min(lead.rank(), 2); ++axis) {
    if (lead[axis] < 2 * kLeastBandRows) continue;
    if (auto choice = try_axis(program, types, data, axis, lead[axis])) return choice;
  }
  return std::nullopt;
}

}  // namespace recurra
