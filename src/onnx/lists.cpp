#include "onnx/lists.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/interrupt.h"
#include "ir/splice.h"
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
// The nodes and values that repeating the bodies of SequenceMap may add to a model.
constexpr int64_t kMostRepeatedItems = int64_t{1} << 16;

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
  ListLowering(Graph& graph, int64_t& repeats_left)
      : graph_(&graph), repeats_left_(&repeats_left), is_list_(graph.values.size()) {}

  /// For the subgraph of a node of `outer`: learns which of its captures are constants.
  ListLowering(Graph& graph, const ListLowering& outer, const Node& node)
      : ListLowering(graph, *outer.repeats_left_) {
    for (int64_t back = 1; back <= count_captures(node); ++back) {
      if (const Tensor* tensor = outer.constant(*(node.inputs.end() - back)))
        captured_[*(graph_->inputs.end() - back)] = *tensor;
    }
  }

  /// Takes which of the graph's last inputs are lists, and gives which of its outputs are.
  std::vector<bool> run(const std::vector<bool>& inputs) {
    for (std::size_t back = 1; back <= std::min(inputs.size(), graph_->inputs.size()); ++back)
      is_list_[graph_->inputs[graph_->inputs.size() - back]] = inputs[inputs.size() - back];
    for (Node& node : std::exchange(graph_->nodes, {})) {
      check_interrupt();
      if (const ListOp* op = find_list_op(node)) {
        origin_ = &node;
        lower(node, *op);
        origin_ = nullptr;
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
    const bool passes_on =
        node.is("Identity") || node.is("Optional") || node.is("OptionalGetElement");
    if (const ValueIds* elements = elements_of(node.input(0));
        passes_on && elements != nullptr && !elements->empty() && node.output(0) != kNoValue &&
        names_ < kMostNamesInAll) {
      is_list_[node.outputs[0]] = true;
      return name(node, 0, *elements);
    }
    for (const ValueId value : node.inputs) as_tensor(value);
    const std::vector<bool> inputs = lists_among(node.inputs);
    std::vector<bool> outputs = passes_on ? inputs : std::vector<bool>{};
    rewrite_subgraphs(node, [&](Graph& body) {
      // One branch may give an optional list without an element.
      const std::vector<bool> own = ListLowering(body, *this, node).run(inputs);
      outputs.resize(own.size());
      std::transform(own.begin(), own.end(), outputs.begin(), outputs.begin(), std::logical_or{});
    });
    if (node.is("Loop") && !outputs.empty()) outputs.erase(outputs.begin());
    if (!has_subgraph(node) && !passes_on && !node.is("OptionalHasElement") &&
        find_op(node) != nullptr && std::ranges::count(inputs, true) != 0) {
      fail(describe(*graph_, node),
           ": it is given a list, and takes tensors. Export the model again.");
    }
    for (std::size_t index = 0; index < std::min(outputs.size(), node.outputs.size()); ++index) {
      if (node.outputs[index] != kNoValue) is_list_[node.outputs[index]] = outputs[index];
    }
    graph_->nodes.push_back(std::move(node));
  }

  void lower(const Node& node, const ListOp& op) {
    try {
      if (node.is("SequenceMap")) return map(node);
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
      name(node, 0, node.inputs);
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

  void map(const Node& node) {
    AttributeReader attributes(node);
    Graph body = *attributes.require<Subgraph>("body");
    attributes.ignore("captures");
    attributes.finish();
    const int64_t captures = count_captures(node);
    if (body.inputs.size() != node.inputs.size() || body.outputs.size() != node.outputs.size() ||
        std::ssize(node.inputs) == captures || std::ranges::count(node.inputs, kNoValue) != 0 ||
        !is_list_[node.inputs[0]]) {
      fail("it takes no list, or its body has other inputs or outputs. Export the model again.");
    }
    std::vector<bool> is_mapped = lists_among(node.inputs);
    const std::vector<bool> captured_lists(is_mapped.end() - captures, is_mapped.end());
    std::fill(is_mapped.end() - captures, is_mapped.end(), false);
    if (std::ranges::count(ListLowering(body, *this, node).run(captured_lists), true) != 0)
      fail("its body gives a list. Make it give tensors.");
    // The lists that it goes through come first. All else is the same for each element.
    ValueIds inputs;
    ValueIds parameters;
    for (const bool mapped : {true, false}) {
      for (std::size_t index = 0; index < node.inputs.size(); ++index) {
        if (is_mapped[index] != mapped) continue;
        inputs.push_back(mapped ? node.inputs[index] : as_tensor(node.inputs[index]));
        parameters.push_back(body.inputs[index]);
      }
    }
    body.inputs = std::move(parameters);
    const int64_t lists = std::ranges::count(is_mapped, true);
    for (const ValueId result : node.outputs) {
      if (result != kNoValue) is_list_[result] = true;
    }
    if (map_named(node, body, inputs, lists)) return;
    for (const ValueId value : inputs) as_tensor(value);
    add("Scan", inputs,
        {{"body", std::make_shared<const Graph>(std::move(body))},
         {"num_scan_inputs", lists},
         {"captures", std::ssize(inputs) - lists}});
    graph_->nodes.back().outputs = node.outputs;
  }

  /// Repeats the body for each element, so that those may differ in shape. False if the first
  /// `lists` of the inputs are not named, or the model would grow too much.
  bool map_named(const Node& node, const Graph& body, const ValueIds& inputs, int64_t lists) {
    const auto is_named = [&](ValueId list) { return named_.contains(list); };
    if (!std::all_of(inputs.begin(), inputs.begin() + lists, is_named) ||
        std::ranges::any_of(body.nodes, has_subgraph))
      return false;
    const std::size_t length = named_.at(inputs[0]).size();
    const auto growth = static_cast<int64_t>(length * (body.values.size() + body.nodes.size()));
    if (length == 0 || growth > *repeats_left_) return false;
    *repeats_left_ -= growth;
    for (int64_t index = 1; index < lists; ++index) {
      if (named_.at(inputs[index]).size() != length)
        fail("its lists differ in length. Export the model again.");
    }
    std::vector<ValueIds> results(node.outputs.size());
    for (std::size_t element = 0; element < length; ++element) {
      ValueIds arguments = inputs;
      for (int64_t index = 0; index < lists; ++index)
        arguments[index] = named_.at(inputs[index])[element];
      const ValueIds made = append_copy(*graph_, body, arguments);
      for (std::size_t index = 0; index < made.size(); ++index)
        results[index].push_back(made[index]);
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      if (node.outputs[index] != kNoValue) name(node, index, std::move(results[index]));
    }
    return true;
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
      return name(node, 0, parts);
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
      return name(node, 0, std::move(elements));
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

  void name(const Node& maker, std::size_t output, ValueIds elements) {
    const ValueId list = maker.outputs[output];
    names_ += std::ssize(elements);
    named_[list] = std::move(elements);
    unstacked_[list] = maker.type;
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
  int64_t* repeats_left_;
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
  int64_t repeats_left = kMostRepeatedItems;
  const std::vector<bool> outputs = ListLowering(graph, repeats_left).run({});
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index]) continue;
    fail("output ", quote(graph.values[graph.outputs[index]].name),
         ": it is a sequence. Export it as a tensor.");
  }
}

}  // namespace recurra::onnx
