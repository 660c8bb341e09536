#include "onnx/foreign/blocked_ops.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/memory.h"
#include "ir/traversal.h"

namespace recurra::onnx {
namespace {

constexpr int64_t kNarrowBlock = 8;
constexpr int64_t kWideBlock = 16;

int64_t block_of_this_cpu() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512f") ? kWideBlock : kNarrowBlock;
#else
  return kWideBlock;
#endif
}

bool is_blocked_op(const Node& node, std::string_view type) {
  return node.domain == kBlockedDomain && node.type == type;
}

/// A blocked convolution's weights.
struct Filter {
  Filter(const Graph& graph, const Node& conv) {
    const Tensor* weights = graph.constant(conv.input(1));
    if (weights == nullptr || weights->shape().rank() != 4 || weights->elements() == 0 ||
        weights->shape()[0] % kNarrowBlock != 0) {
      fail(describe(graph, conv), ": its weights are not a constant in blocks of channels. Load ",
           "the file that it was optimised from.");
    }
    shape = weights->shape();
  }

  int64_t outputs() const { return shape[0]; }
  int64_t inputs() const { return shape[1]; }

  Shape shape;
};

/// The values that lie in blocks, each with its padded channels, or 0 if they are not plain to see.
std::map<ValueId, int64_t> find_blocked_values(const Graph& graph) {
  std::map<ValueId, int64_t> blocked;
  for (const Node& node : graph.nodes) {
    const auto source = blocked.find(node.input(0));
    if (node.output(0) == kNoValue || is_blocked_op(node, "ReorderOutput")) continue;
    if (is_blocked_op(node, "Conv")) {
      blocked[node.outputs[0]] = Filter(graph, node).outputs();
    } else if (is_blocked_op(node, "ReorderInput")) {
      blocked[node.outputs[0]] = 0;
    } else if (source != blocked.end()) {
      blocked[node.outputs[0]] = node.is("Concat") ? 0 : source->second;
    }
  }
  return blocked;
}

struct BlockEvidence {
  bool has_blocked_values = false;
  /// Only those depend on the block.
  bool has_weights = false;
  /// Each that some node is sure of.
  std::set<int64_t> blocks;
};

void gather_evidence(const Graph& graph, BlockEvidence& found) {
  const std::map<ValueId, int64_t> blocked = find_blocked_values(graph);
  found.has_blocked_values |= !blocked.empty();
  std::set<int64_t>& blocks = found.blocks;
  for (const Node& node : graph.nodes) {
    for_each_subgraph(node, [&](const Subgraph& body) { gather_evidence(*body, found); });
    const auto source = blocked.find(node.input(0));
    if (is_blocked_op(node, "Conv")) {
      const Filter filter(graph, node);
      found.has_weights = true;
      const bool reads_blocks = source != blocked.end();
      // Only an input of fewer channels than a block is read as it is.
      if (!reads_blocks && filter.inputs() >= kNarrowBlock) blocks.insert(kWideBlock);
      if (filter.outputs() % kWideBlock != 0 ||
          (reads_blocks && filter.inputs() > 1 && filter.inputs() % kWideBlock != 0))
        blocks.insert(kNarrowBlock);
    } else if (source == blocked.end()) {
      continue;
    } else if (is_blocked_op(node, "ReorderOutput")) {
      const auto channels = AttributeReader(node).get<int64_t>("channels", 0);
      if (channels > 0 && source->second - channels >= kNarrowBlock) blocks.insert(kWideBlock);
    } else if (const Tensor* shape = graph.constant(node.input(1));
               node.is("Reshape") && shape != nullptr && shape->elements() == 5) {
      blocks.insert(to_ints(*shape)[4]);
    }
  }
}

ValueId plain_weights(Graph& graph, const Node& conv, int64_t block) {
  const Filter filter(graph, conv);
  // Stored as [outputs / block, inputs / inner, height * width, inner, block].
  const int64_t inner = filter.inputs() < block ? 1 : block;
  const auto reshaped = [&](ValueId value, const std::vector<int64_t>& shape) {
    return graph.add_node("Reshape", {value, graph.add_constant(ints_tensor(shape))});
  };
  const ValueId stored =
      reshaped(conv.inputs[1], {filter.outputs() / block, filter.inputs() / inner,
                                filter.shape[2] * filter.shape[3], inner, block});
  return reshaped(
      graph.add_node("Transpose", {stored}, {{"perm", std::vector<int64_t>{0, 4, 1, 3, 2}}}),
      {filter.shape.begin(), filter.shape.end()});
}

void unblock(Graph& graph, int64_t block) {
  const std::map<ValueId, int64_t> blocked = find_blocked_values(graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    rewrite_subgraphs(node, [&](Graph& body) { unblock(body, block); });
    if (is_blocked_op(node, "Conv")) {
      node.inputs[1] = plain_weights(graph, node, block);
    } else if (is_blocked_op(node, "ReorderInput")) {
      node.attributes["block"] = block;
    } else if (node.is("Reshape") && blocked.contains(node.input(0))) {
      // It shows or hides the blocks, around an op that broadcasts.
      node = {.type = "Identity", .inputs = {node.inputs[0]}, .outputs = node.outputs};
    }
    graph.nodes.push_back(std::move(node));
  }
}

ValueId permuted_if_channels_last(Expansion& e, ValueId x, const std::vector<int64_t>& order) {
  return e.attributes().flag("channels_last") ? e.add("Transpose", {x}, {{"perm", order}}) : x;
}

void reorder_input(Expansion& e) {
  const ValueId x = permuted_if_channels_last(e, e.input(0), {0, 3, 1, 2});
  const ValueId channels = e.add("Gather", {e.add("Shape", {x}), e.ints({1})});
  const ValueId spare =
      e.add("Mod", {e.add("Neg", {channels}), e.ints({e.attributes().require<int64_t>("block")})});
  const ValueId pads = e.add("Concat", {e.ints({0}), spare}, {{"axis", int64_t{0}}});
  e.set_output(0, e.add("Pad", {x, pads, kNoValue, e.ints({1})}));
}

void reorder_output(Expansion& e) {
  const ValueId end = e.ints({e.attributes().require<int64_t>("channels")});
  const ValueId x = e.add("Slice", {e.input(0), e.ints({0}), end, e.ints({1})});
  e.set_output(0, permuted_if_channels_last(e, x, {0, 2, 3, 1}));
}

void upsample(Expansion& e) {
  const auto scales = e.attributes().require<std::vector<int64_t>>("scales");
  Attributes attributes = e.attributes_but({"scales"});
  attributes.emplace("coordinate_transformation_mode", std::string("asymmetric"));
  attributes.emplace("nearest_mode", std::string("floor"));
  const ValueId factors = e.add_constant(convert(ints_tensor(scales), DType::kFloat32));
  e.set_output(0, e.add("Resize", {e.input(0), kNoValue, factors}, std::move(attributes)));
}

}  // namespace

std::string undo_channel_blocks(Graph& graph) {
  BlockEvidence found;
  gather_evidence(graph, found);
  if (!found.has_blocked_values) return "";
  const std::set<int64_t>& blocks = found.blocks;
  const int64_t block = blocks.empty() ? block_of_this_cpu() : *blocks.begin();
  if (blocks.size() > 1 || (block != kNarrowBlock && block != kWideBlock)) {
    fail("the model's ", kBlockedDomain, " ops do not agree on blocks of ", kNarrowBlock, " or of ",
         kWideBlock, " channels. Load the file that it was optimised from.");
  }
  unblock(graph, block);
  if (!blocks.empty() || !found.has_weights) return "";
  return message(
      "ONNX Runtime saved this model in the layout of one CPU, and the file does not show which. "
      "Read "
      "as for this one, in blocks of ",
      block, " channels, it gives wrong results if it was saved on a CPU ",
      block == kWideBlock ? "with AVX2 at most" : "with AVX-512 or of ARM",
      ". Load the file that it was optimised from, or save that at the level "
      "ORT_ENABLE_EXTENDED.");
}

void add_blocked_ops(std::vector<ForeignOp>& ops) {
  ops.insert(ops.end(), {{kBlockedDomain, "Conv", 2, 4, 1, expand_fused_conv},
                         {kBlockedDomain, "ReorderInput", 1, 1, 1, reorder_input},
                         {kBlockedDomain, "ReorderOutput", 1, 1, 1, reorder_output},
                         {kBlockedDomain, "Upsample", 1, 1, 1, upsample}});
  for (const char* pool : {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"})
    ops.push_back({kBlockedDomain, pool, 1, 1, 1, [](Expansion& e) { e.become(e.node().type); }});
}

}  // namespace recurra::onnx
