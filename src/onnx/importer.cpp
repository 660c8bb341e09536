#include "onnx/importer.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/interrupt.h"
#include "onnx/attribute_values.h"
#include "onnx/declarations.h"
#include "onnx/scope.h"
#include "ops/table.h"

namespace recurra::onnx {
namespace {

// Functions that call each other can grow a small file exponentially, so inlining has a budget.
constexpr int64_t kMostInlinedBytes = int64_t{256} << 20;

// An omitted input or output at the end is none at all, unless the op goes by their number.
void drop_trailing_omissions(Node& node) {
  const OpDef* def = find_op(node);
  if (def == nullptr) return;
  while (std::ssize(node.inputs) > def->max_inputs && node.inputs.back() == kNoValue)
    node.inputs.pop_back();
  while (def->max_outputs != kAnyCount && node.outputs.size() > 1 &&
         node.outputs.back() == kNoValue)
    node.outputs.pop_back();
}

// Past its last output an op may save what its gradient needs, which is not for a model to read.
void refuse_saved_outputs(const Node& node, const NodeProto& proto) {
  const OpDef* def = find_op(node);
  for (int saved = 0; def != nullptr && saved < def->saved_outputs; ++saved) {
    if (node.output(def->max_outputs + saved) == kNoValue) continue;
    fail(describe(proto), ": it has ", node.outputs.size(), " outputs but gives at most ",
         def->max_outputs, ". Export the model again.");
  }
}

// The names that anything but DequantizeLinear reads. Other weights of 4 bits lose nothing as
// bytes.
std::unordered_set<Bytes> read_as_they_are(const GraphProto& graph) {
  std::unordered_set<Bytes> names;
  for (const ValueInfoProto& output : graph.outputs) names.insert(output.name);
  for (const NodeProto& node : graph.nodes) {
    if (node.op_type != "DequantizeLinear") names.insert(node.inputs.begin(), node.inputs.end());
    names.insert(node.captures.begin(), node.captures.end());
  }
  return names;
}

class Importer {
 public:
  Importer(const ModelProto& model, TensorReader& tensors, const Limits& limits)
      : model_(&model), tensors_(&tensors), limits_(limits) {}

  ImportedGraph run(const GraphProto& main) {
    for (const NodeProto& node : main.nodes) {
      if (node.is_constant()) main_constants_.insert(node.outputs.begin(), node.outputs.end());
    }
    Scope scope{&result_.graph, nullptr, 0};
    add_inputs(main, scope);
    add_body(main, scope);
    return std::move(result_);
  }

 private:
  // Puts `place()` in front of the errors of `body`.
  template <class Place, class Body>
  void at(const Place& place, const Body& body) {
    try {
      body();
    } catch (const WireError&) {
      throw;
    } catch (const UnsupportedType& error) {
      result_.unsupported_types.push_back(message(place(), ": ", error.what()));
    } catch (const Error& error) {
      fail(place(), ": ", error.what());
    }
  }

  // Counts what a function adds to the graph against the budget.
  void charge(const Scope& scope, std::size_t items, std::size_t bytes) {
    if (scope.call == nullptr) return;
    inlined_bytes_ += static_cast<int64_t>(items * sizeof(Value) + bytes);
    if (inlined_bytes_ > kMostInlinedBytes) {
      fail("the model's functions expand to more than ", kMostInlinedBytes >> 20,
           " MiB of nodes. Express the repetition with Loop or Scan.");
    }
  }

  // Names a constant so that no other has its name: sibling subgraphs may use the same ones.
  ValueId define_constant(Bytes name, Bytes source, Scope& scope) {
    const ValueId value = scope.define(name);
    if (value == kNoValue || scope.call != nullptr) return value;
    std::string& unique = scope.graph->values[value].name;
    while ((scope.depth > 0 && main_constants_.contains(unique)) ||
           !result_.constant_messages.emplace(unique, source.data()).second) {
      unique = message(name, "#", ++renamed_);
    }
    return value;
  }

  // Decodes once, however often a function is called.
  const Attribute& decoded(Bytes source, const std::function<Attribute()>& decode) {
    const auto found = decoded_.find(source.data());
    return found != decoded_.end() ? found->second : decoded_[source.data()] = decode();
  }

  void add_inputs(const GraphProto& proto, Scope& scope) {
    Graph& graph = *scope.graph;
    graph.name = proto.name;
    std::optional<std::unordered_set<Bytes>> exact;
    for (const InitializerProto& initializer : proto.initializers) {
      if (initializer.name.empty()) fail("an initializer has no name. Export the model again.");
      charge(scope, 1, initializer.name.size());
      const ValueId value = define_constant(initializer.name, initializer.message, scope);
      graph.values[value].is_initializer = true;
      const auto decode = [&]() -> Attribute {
        if (initializer.is_sparse) return tensors_->sparse(initializer.message);
        if (TensorHeader(initializer.message).holds_nibbles()) {
          if (!exact) exact = read_as_they_are(proto);
          if (!exact->contains(initializer.name)) return tensors_->widened(initializer.message);
        }
        return tensors_->dense(initializer.message);
      };
      at([&] { return message("initializer ", quote(initializer.name)); },
         [&] {
           graph.values[value].constant = std::get<Tensor>(decoded(initializer.message, decode));
         });
    }
    for (const ValueInfoProto& input : proto.inputs) {
      if (input.name.empty()) fail("a graph's input has no name. Export the model again.");
      charge(scope, 1, input.name.size());
      const ValueId known = scope.find(input.name);
      if (known != kNoValue && graph.values[known].is_initializer) continue;
      graph.inputs.push_back(scope.define(input.name));
      declare(graph.values.back(), input);
      if (scope.depth == 0) {
        at([&] { return message("input ", quote(input.name)); }, [&] { check_main_input(input); });
      }
    }
  }

  void add_body(const GraphProto& proto, Scope& scope) {
    Graph& graph = *scope.graph;
    // Values after these are made by nodes. Only they take hints: an input keeps its declaration.
    const auto given = static_cast<ValueId>(graph.values.size());
    for (const NodeProto& node : proto.nodes) add_node(node, scope);
    charge(scope, proto.outputs.size(), 0);
    if (scope.call == nullptr) {
      for (const ValueInfoProto& info : proto.value_infos) {
        const ValueId value = scope.find(info.name);
        if (value >= given) declare(graph.values[value], info);
      }
    }
    for (const ValueInfoProto& output : proto.outputs) {
      const ValueId value = scope.find(output.name);
      if (value == kNoValue) {
        fail("the output ", quote(output.name), " of graph ", quote(proto.name),
             " is not made by any node. Export the model again.");
      }
      graph.outputs.push_back(value);
      if (scope.call == nullptr && (value >= given || graph.values[value].is_initializer)) {
        declare(graph.values[value], output);
      }
    }
  }

  Subgraph import_subgraph(const GraphProto& proto, const NodeProto& node, const Scope& outer) {
    auto graph = std::make_shared<Graph>();
    Scope scope{graph.get(), outer.call, outer.depth + 1};
    check_nesting(scope.depth, limits_);
    charge(scope, 1 + node.captures.size(), proto.name.size());
    add_inputs(proto, scope);
    // A name that only a sibling captures may be one of this graph's own.
    std::unordered_set<Bytes> own;
    for (const NodeProto& inner : proto.nodes)
      own.insert(inner.outputs.begin(), inner.outputs.end());
    for (const Bytes name : node.captures) {
      ValueId value = outer.read(name, node);
      if (value != kNoValue) {
        charge(scope, 0, outer.graph->values[value].name.size());
        value = graph->add_value(outer.graph->values[value].name);
        graph->inputs.push_back(value);
      }
      if (!own.contains(name)) scope.values.emplace(name, value);
    }
    add_body(proto, scope);
    return graph;
  }

  Attributes import_attributes(const NodeProto& node, const Scope& scope) {
    Attributes attributes;
    for (const AttributeProto& written : node.attributes) {
      charge(scope, 1, written.name.size());
      const AttributeProto* attribute = scope.resolve(written, node);
      if (attribute == nullptr) continue;
      const auto place = [&] {
        return message(describe(node), ", attribute ", quote(written.name));
      };
      const auto [entry, is_new] = attributes.try_emplace(std::string(written.name));
      if (!is_new) fail(place(), ": it is given twice. Export the model again.");
      Attribute& value = entry->second;
      if (attribute->graph) {
        if (attribute != &written) {
          fail(place(),
               ": a graph as a function's attribute is not supported. Inline the function "
               "with onnx.inliner.");
        }
        value = import_subgraph(*attribute->graph, node, scope);
      } else if (attribute->type == AttributeType::kTensor ||
                 attribute->type == AttributeType::kSparseTensor) {
        value = Tensor();
        at(place, [&] {
          value =
              decoded(attribute->message, [&] { return decode_attribute(*attribute, *tensors_); });
        });
      } else {
        charge(scope, 0, attribute->message.size() * sizeof(int64_t));
        at(place, [&] { value = decode_attribute(*attribute, *tensors_); });
      }
    }
    return attributes;
  }

  void add_constant(const NodeProto& node, const Attributes& attributes, Scope& scope) {
    if (attributes.size() != 1 || !node.inputs.empty() || node.outputs.size() != 1) {
      fail(describe(node),
           ": it needs one attribute, no input and one output. Export the model again.");
    }
    const ValueId value = define_constant(node.outputs[0], node.attributes[0].message, scope);
    if (value == kNoValue) return;
    at([&] { return describe(node); },
       [&] {
         const auto& [name, attribute] = *attributes.begin();
         scope.graph->values[value].constant = constant_value(name, attribute);
       });
  }

  void add_call(const NodeProto& node, const FunctionProto& function, Scope& outer) {
    constexpr std::size_t kLongestPrefix = 80;
    const Bytes label = (node.name.empty() ? node.op_type : node.name).substr(0, kLongestPrefix);
    const Call call = outer.begin_call(node, function, message(label, "#", ++calls_, "/"));
    Scope scope = outer.enter(call, node);
    check_nesting(scope.depth, limits_);
    charge(scope, 1, (function.inputs.size() + node.attributes.size()) * sizeof(Bytes));
    for (const NodeProto& inner : function.nodes) add_node(inner, scope);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      outer.graph->nodes.push_back({.type = "Identity",
                                    .inputs = {scope.result(node, i)},
                                    .outputs = {outer.define(node.outputs[i])}});
    }
  }

  void add_node(const NodeProto& proto, Scope& scope) {
    check_interrupt();
    charge(scope, 1, proto.name.size() + proto.op_type.size() + proto.domain.size());
    for (const Bytes name : proto.inputs) charge(scope, 0, sizeof(ValueId) + name.size());
    for (const Bytes name : proto.outputs) charge(scope, 1, name.size());
    const auto function = model_->functions.find({proto.domain, proto.op_type, proto.overload});
    if (function != model_->functions.end()) {
      add_call(proto, function->second, scope);
      return;
    }
    Node node{.type = std::string(proto.op_type),
              .name = proto.name.empty() ? std::string() : scope.full_name(proto.name),
              .domain = std::string(proto.domain),
              .opset = scope.opset_of(proto, *model_)};
    node.attributes = import_attributes(proto, scope);
    if (proto.is_constant()) {
      add_constant(proto, node.attributes, scope);
      return;
    }
    for (const Bytes name : proto.inputs) node.inputs.push_back(scope.read(name, proto));
    if (std::ranges::any_of(proto.attributes, [](const auto& a) { return a.graph != nullptr; })) {
      for (const Bytes name : proto.captures) {
        if (scope.find(name) != kNoValue) node.inputs.push_back(scope.find(name));
      }
      const int64_t captures = std::ssize(node.inputs) - std::ssize(proto.inputs);
      if (!node.attributes.emplace("captures", captures).second) {
        fail(describe(proto), ": it has the unknown attribute captures. Export the model again.");
      }
    }
    for (const Bytes name : proto.outputs) node.outputs.push_back(scope.define(name));
    drop_trailing_omissions(node);
    refuse_saved_outputs(node, proto);
    scope.graph->nodes.push_back(std::move(node));
  }

  const ModelProto* model_;
  TensorReader* tensors_;
  Limits limits_;
  ImportedGraph result_;
  std::unordered_set<Bytes> main_constants_;
  std::unordered_map<const char*, Attribute> decoded_;
  int64_t inlined_bytes_ = 0;
  int64_t calls_ = 0;
  int64_t renamed_ = 1;
};

}  // namespace

ImportedGraph import_graph(const ModelProto& model, TensorReader& tensors, const Limits& limits) {
  return Importer(model, tensors, limits).run(model.graph.value());
}

}  // namespace recurra::onnx
