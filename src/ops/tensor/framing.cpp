#include "ops/tensor/framing.h"

#include <algorithm>
#include <utility>

#include "ops/operand.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

/// Indices that are `first`, then the same `stride` further on, and so on along `axis`.
struct Windows {
  int axis = 0;
  /// With one position along `axis`.
  Shape shape;
  std::vector<int64_t> first;
  int64_t stride = 0;

  bool are(const Tensor& tensor) const {
    if (!tensor.defined() || tensor.shape().rank() != shape.rank() ||
        resized(tensor.shape(), axis, 1) != shape) {
      return false;
    }
    const std::vector<int64_t> indices = to_ints(tensor);
    const int64_t inner = dense_strides(shape)[axis];
    const int64_t count = tensor.shape()[axis];
    for (int64_t at = 0; at < std::ssize(indices); ++at) {
      const int64_t tap = first[at / (inner * count) * inner + at % inner];
      if (indices[at] != tap + at / inner % count * stride) return false;
    }
    return true;
  }
};

}  // namespace

bool stream_framing(StreamContext& ctx, const Node& node) {
  if (!ctx.follows_length(node, 1) || ctx.probes().size() < 2) return false;
  const ValueId x = node.inputs[0];
  const ValueId indices = node.inputs[1];
  const Tensor& given = ctx.probes()[0].values[indices];
  const Shape& shape = given.shape();
  if (shape.rank() == 0 || ctx.probes().back().types[indices].shape.rank() != shape.rank())
    return false;
  const auto differing = std::ranges::mismatch(shape, ctx.probes().back().types[indices].shape);
  Windows windows{.axis = static_cast<int>(differing.in1 - shape.begin())};
  if (given.elements() == 1 && windows.axis == shape.rank()) return false;
  if (windows.axis == shape.rank() || shape[windows.axis] < 2 || given.elements() == 0) {
    throw SizeDependentError(ctx.refusal(node, "the frames that it takes depend on the length"));
  }
  windows.shape = resized(shape, windows.axis, 1);
  const std::vector<int64_t> all = to_ints(given);
  const int64_t inner = dense_strides(shape)[windows.axis];
  for (int64_t at = 0; at < windows.shape.elements(); ++at) {
    windows.first.push_back(all[at / inner * inner * shape[windows.axis] + at % inner]);
  }
  windows.stride = all[inner] - all[0];
  const auto [nearest, furthest] = std::ranges::minmax(windows.first);
  Reach reach{.down = windows.stride, .back = -nearest, .ahead = furthest, .is_capped = true};
  reach.holds_for = [=](const Probe& probe) { return windows.are(probe.values[indices]); };
  if (windows.stride < 1 || nearest < 0 || !std::ranges::all_of(ctx.probes(), reach.holds_for))
    return false;

  const int axis = ctx.time_axis(node, 0);
  ctx.set_reach(node, 0, std::move(reach), axis + windows.axis);
  Graph& graph = ctx.step();
  const auto number = [&](int64_t value) {
    return graph.add_constant(ints_tensor({value}).reshaped({}));
  };
  const ValueId length = graph.add_node("Gather", {graph.add_node("Shape", {x}), number(axis)});
  const ValueId starts = graph.add_node(
      "Range",
      {number(0), graph.add_node("Sub", {length, number(furthest)}), number(windows.stride)});
  std::vector<int64_t> along(shape.rank(), 1);
  along[windows.axis] = -1;
  Node framed = node;
  framed.inputs[1] = graph.add_node(
      "Add", {graph.add_node("Reshape", {starts, ctx.ints(along)}),
              graph.add_constant(ints_tensor(windows.first).reshaped(windows.shape))});
  ctx.emit(std::move(framed));
  return true;
}

}  // namespace recurra
