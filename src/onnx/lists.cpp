#include "onnx/lists.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/interrupt.h"
#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "ops/table.h"
#include "ops/tensor/list_ops.h"

namespace recurra::onnx {
namespace {

using ValueIds = std::vector<ValueId>;

// Each edit copies the names of a list's elements, so longer lists are held as tensors.
constexpr std::size_t kMostNamedElements = 4096;
constexpr int64_t kMostNamesInAll = int64_t{1} << 24;

const ListOp* find_list_op(const Node& node) {
  const auto* found =
      std::ranges::find_if(kListOps, [&](const ListOp& op) { return node.is(op.type); });
  return found == std::end(kListOps) ? nullptr : found;
}

bool has_lists(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    bool found = find_list_op(node) != nullptr;
    for_each_subgraph(node, [&](const Subgraph& body) { found = found || has_lists(*body); });
    return found;
  });
}

class ListLowering {
 public:
  explicit ListLowering(Graph& graph) : graph_(&graph), is_list_(graph.values.size()) {}

  /// For the subgraph of a node of `outer`: learns which of its captures are constants.
  ListLowering& within(const ListLowering& outer, const Node& node) {
    for (int64_t back = 1; back <= count_captures(node); ++back) {
      if (const Tensor* tensor = outer.constant(*(node.inputs.end() - back)))
        captured_[*(graph_->inputs.end() - back)] = *tensor;
    }
    return *this;
  }

  /// Takes which of the graph's last inputs are lists, and gives which of its outputs are.
  std::vector<bool> run(const std::vector<bool>& inputs) {
    for (std::size_t back = 1; back <= std::min(inputs.size(), graph_->inputs.size()); ++back)
      is_list_[graph_->inputs[graph_->inputs.size() - back]] = inputs[inputs.size() - back];
    for (Node& node : std::exchange(graph_->nodes, {})) {
      check_interrupt();
      if (const ListOp* op = find_list_op(node)) {
        lower(node, *op);
      } else {
        keep(std::move(node));
      }
    }
    for (const ValueId value : graph_->outputs) as_tensor(value);
    // One whose parts are all sliced from its data may cut parts of two sizes.
    const std::vector<int> uses = count_uses(*graph_);
    std::erase_if(graph_->nodes, [&](const Node& node) {
      return cuts_.contains(node.output(0)) && uses[node.outputs[0]] == 0;
    });
    return lists_among(graph_->outputs);
  }

 private:
  const Tensor* constant(ValueId value) const {
    const auto found = captured_.find(value);
    return found != captured_.end() ? &found->second : graph_->constant(value);
  }

  std::vector<bool> lists_among(const ValueIds& values) const {
    std::vector<bool> lists;
    for (const ValueId value : values) lists.push_back(value != kNoValue && is_list_[value]);
    return lists;
  }

  // A node and its subgraphs have their last inputs in common, and their last outputs.
  void keep(Node node) {
    for (const ValueId value : node.inputs) as_tensor(value);
    const std::vector<bool> inputs = lists_among(node.inputs);
    std::vector<bool> outputs = node.is("Identity") ? inputs : std::vector<bool>{};
    rewrite_subgraphs(
        node, [&](Graph& body) { outputs = ListLowering(body).within(*this, node).run(inputs); });
    if (node.is("Loop") && !outputs.empty()) outputs.erase(outputs.begin());
    if (!has_subgraph(node) && !node.is("Identity") && find_op(node) != nullptr &&
        std::ranges::count(inputs, true) != 0) {
      fail(describe(*graph_, node),
           ": it is given a list, and takes tensors. Export the model again.");
    }
    for (std::size_t index = 0; index < std::min(outputs.size(), node.outputs.size()); ++index) {
      if (node.outputs[index] != kNoValue) is_list_[node.outputs[index]] = outputs[index];
    }
    graph_->nodes.push_back(std::move(node));
  }

  void lower(const Node& node, const ListOp& op) {
    origin_ = &node;
    try {
      const std::size_t required = op.max_inputs > 3 ? node.inputs.size() : op.min_inputs;
      if (node.inputs.size() < op.min_inputs || node.inputs.size() > op.max_inputs ||
          node.outputs.size() != 1 ||
          std::ranges::count(std::span(node.inputs).first(required), kNoValue) != 0) {
        fail("it lacks an input or an output, or has too many. Export the model again.");
      }
      const bool takes_list =
          op.min_inputs > 0 && !node.is("SequenceConstruct") && !node.is("SplitToSequence");
      for (std::size_t index = 0; index < node.inputs.size(); ++index) {
        const ValueId value = node.inputs[index];
        if (value != kNoValue && is_list_[value] && (index > 0 || !takes_list))
          fail("its input ", index, " is a list. Give it a tensor.");
      }
      AttributeReader attributes(node);
      if (node.outputs[0] == kNoValue) return;
      rewrite(node, attributes);
      attributes.finish();
    } catch (const Error& error) {
      fail(describe(*graph_, node), ": ", error.what());
    }
    origin_ = nullptr;
  }

  void rewrite(const Node& node, AttributeReader& attributes) {
    const ValueId result = node.outputs[0];
    const ValueId list = node.input(0);
    is_list_[result] =
        !node.is("SequenceAt") && !node.is("SequenceLength") && !node.is("ConcatFromSequence");
    if (node.is("SequenceEmpty")) {
      named_[result] = {};
      add("Identity",
          {graph_->add_constant(Tensor(dtype_from_onnx(attributes.get<int64_t>("dtype", 1)), {0}))},
          {}, result);
    } else if (node.is("SequenceConstruct")) {
      name(result, node.inputs);
    } else if (node.is("SplitToSequence")) {
      split(node, attributes);
    } else if (node.is("ConcatFromSequence")) {
      concatenate(node, attributes);
    } else if (node.is("SequenceAt")) {
      pick(node);
    } else if (!node.is("SequenceLength")) {
      edit(node);
    } else if (const ValueIds* elements = elements_of(list)) {
      add("Identity", {number(std::ssize(*elements))}, {}, result);
    } else {
      add("Gather", {add("Shape", {list}), number(0)}, {}, result);
    }
  }

  void split(const Node& node, AttributeReader& attributes) {
    const auto axis = attributes.get<int64_t>("axis", 0);
    attributes.ignore("keepdims");
    // A copy, as adding values moves the graph's.
    const Tensor* known = constant(node.input(1));
    const std::optional<Tensor> sizes = known != nullptr ? std::optional(*known) : std::nullopt;
    if (sizes && is_integer(sizes->dtype()) && sizes->shape().rank() == 1 &&
        sizes->elements() > 0 && std::cmp_less_equal(sizes->elements(), kMostNamedElements)) {
      ValueIds parts(sizes->elements());
      for (ValueId& part : parts) part = new_value();
      add("Split", node.inputs, {{"axis", axis}}, parts[0]);
      graph_->nodes.back().outputs = parts;
      return name(node.outputs[0], parts);
    }
    add("SplitFrames", node.inputs, node.attributes, node.outputs[0]);
    if (sizes && is_integer(sizes->dtype()) && sizes->shape().rank() == 0)
      cuts_[node.outputs[0]] = {node.inputs[0], axis, to_ints(*sizes)[0]};
  }

  void concatenate(const Node& node, AttributeReader& attributes) {
    const auto axis = attributes.require<int64_t>("axis");
    const bool stacks = attributes.flag("new_axis");
    const ValueIds* elements = elements_of(node.inputs[0]);
    if (elements == nullptr) {
      add("JoinFrames", node.inputs, node.attributes, node.outputs[0]);
      return;
    }
    if (elements->empty()) fail("its list is empty. Export the model again.");
    add("Concat", stacks ? widened(*elements, axis) : *elements, {{"axis", axis}}, node.outputs[0]);
  }

  void pick(const Node& node) {
    const ValueId list = node.inputs[0];
    const std::optional<int64_t> position = known_number(node.inputs[1]);
    const auto cut = cuts_.find(list);
    if (const ValueIds* elements = elements_of(list); elements != nullptr && position) {
      add("Identity", {(*elements)[place(*position, *elements, false)]}, {}, node.outputs[0]);
    } else if (constexpr int64_t kLargest = 1 << 30;
               cut != cuts_.end() && position && *position >= 0 && *position < kLargest &&
               cut->second.width > 1 && cut->second.width < kLargest) {
      // The last part may be a short one.
      const auto [data, axis, width] = cut->second;
      add("Slice", {data, ints({*position * width}), ints({(*position + 1) * width}), ints({axis})},
          {}, node.outputs[0]);
    } else {
      add("Gather", {as_tensor(list), add("Reshape", {node.inputs[1], ints({})})}, {},
          node.outputs[0]);
    }
  }

  // SequenceInsert and SequenceErase.
  void edit(const Node& node) {
    const bool inserts = node.is("SequenceInsert");
    const ValueId list = node.inputs[0];
    const ValueId at = node.input(inserts ? 2 : 1);
    const std::optional<int64_t> position = known_number(at);
    if (const ValueIds* known = elements_of(list);
        known != nullptr && (at == kNoValue || position) && known->size() < kMostNamedElements &&
        names_ < kMostNamesInAll && (inserts || known->size() > 1)) {
      ValueIds elements = *known;
      const auto where =
          elements.begin() +
          place(position.value_or(inserts ? std::ssize(elements) : -1), elements, inserts);
      if (inserts) {
        elements.insert(where, node.inputs[1]);
      } else {
        elements.erase(where);
      }
      return name(node.outputs[0], std::move(elements));
    }
    as_tensor(list);
    ValueIds parts = inserts ? widened({node.inputs[1]}, 0) : ValueIds{};
    if (inserts && (at == kNoValue || position == 0)) {
      parts.insert(at == kNoValue ? parts.begin() : parts.end(), list);
    } else {
      const ValueId size = add("Shape", {list}, {{"end", int64_t{1}}});
      ValueId start = at == kNoValue ? ints({-1}) : add("Reshape", {at, ints({1})});
      start = add("Cast", {start}, {{"to", static_cast<int64_t>(DType::kInt64)}});
      start = add("Where", {add("Less", {start, ints({0})}), add("Add", {start, size}), start});
      // Unlike Slice, Split refuses a position that the list lacks.
      const ValueId gone = ints({inserts ? 0 : 1});
      const ValueId rest = add("Sub", {add("Sub", {size, start}), gone});
      const ValueIds cut{new_value(), new_value(), new_value()};
      add("Split", {list, add("Concat", {start, gone, rest}, {{"axis", int64_t{0}}})}, {}, cut[0]);
      graph_->nodes.back().outputs = cut;
      parts.insert(parts.begin(), cut[0]);
      parts.push_back(cut[2]);
    }
    add("JoinLists", parts, {}, node.outputs[0]);
  }

  static int64_t place(int64_t position, const ValueIds& elements, bool may_be_end) {
    const int64_t size = std::ssize(elements);
    if (position < -size || position >= size + (may_be_end ? 1 : 0)) {
      fail("position ", position, " is out of range for a list of ", size,
           ". Export the model again.");
    }
    return position < 0 ? position + size : position;
  }

  std::optional<int64_t> known_number(ValueId value) const {
    const Tensor* tensor = constant(value);
    if (tensor == nullptr || tensor->elements() != 1 || !is_integer(tensor->dtype()))
      return std::nullopt;
    return to_ints(*tensor)[0];
  }

  const ValueIds* elements_of(ValueId list) const {
    const auto found = named_.find(list);
    return found == named_.end() ? nullptr : &found->second;
  }

  void name(ValueId list, ValueIds elements) {
    names_ += std::ssize(elements);
    named_[list] = std::move(elements);
    unstacked_[list] = origin_->type;
  }

  /// Gives the value a producer, if it is a list that has only had names so far.
  ValueId as_tensor(ValueId value) {
    if (const auto waiting = unstacked_.extract(value)) {
      add("JoinLists", widened(named_.at(value), 0), {}, value);
      graph_->nodes.back().name.clear();
      graph_->nodes.back().replaced_type = waiting.mapped();
    }
    return value;
  }

  ValueIds widened(ValueIds values, int64_t axis) {
    const ValueId axes = ints({axis});
    for (ValueId& value : values) value = add("Unsqueeze", {value, axes});
    return values;
  }

  ValueId ints(const std::vector<int64_t>& values) {
    return graph_->add_constant(ints_tensor(values));
  }
  ValueId number(int64_t value) { return graph_->add_constant(ints_tensor({value}).reshaped({})); }
  ValueId new_value() { return graph_->add_value(message("list:", graph_->values.size())); }

  ValueId add(std::string_view type, ValueIds inputs, Attributes attributes = {},
              ValueId output = kNoValue) {
    if (output == kNoValue) output = new_value();
    graph_->nodes.push_back({.type = std::string(type),
                             .inputs = std::move(inputs),
                             .outputs = {output},
                             .attributes = std::move(attributes),
                             .name = origin_ != nullptr ? origin_->name : "",
                             .domain = find_op(type)->internal ? kEngineDomain : "",
                             .replaced_type = origin_ != nullptr ? origin_->type : ""});
    return output;
  }

  /// A tensor that is cut into parts of one width.
  struct Cut {
    ValueId data;
    int64_t axis;
    int64_t width;
  };

  Graph* graph_;
  /// The node that is being lowered.
  const Node* origin_ = nullptr;
  /// For the values of the file.
  std::vector<bool> is_list_;
  std::map<ValueId, ValueIds> named_;
  int64_t names_ = 0;
  /// The named lists that no node makes yet, each with the op that it came from.
  std::map<ValueId, std::string> unstacked_;
  std::map<ValueId, Cut> cuts_;
  std::map<ValueId, Tensor> captured_;
};

}  // namespace

void lower_lists(Graph& graph) {
  if (!has_lists(graph)) return;
  const std::vector<bool> outputs = ListLowering(graph).run({});
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index]) continue;
    fail("output ", quote(graph.values[graph.outputs[index]].name),
         ": it is a sequence. Export it as a tensor.");
  }
}

}  // namespace recurra::onnx
