#include "onnx/scope.h"

#include <algorithm>
#include <utility>

namespace recurra::onnx {
namespace {

constexpr int kOldestOpset = 7;

}  // namespace

Call Scope::begin_call(const NodeProto& node, const FunctionProto& function,
                       std::string prefix) const {
  for (const Call* open = call; open != nullptr; open = open->caller) {
    if (open->function == &function) {
      fail("the function ", quote(node.op_type),
           " calls itself, in a cycle. Express recursion with Loop.");
    }
  }
  if (node.inputs.size() > function.inputs.size() ||
      node.outputs.size() > function.outputs.size()) {
    fail(describe(node), ": it has ", node.inputs.size(), " inputs and ", node.outputs.size(),
         " outputs, but its function has ", function.inputs.size(), " and ",
         function.outputs.size(), ". Export the model again.");
  }
  Call callee{&function, call, {}, std::move(prefix)};
  for (const AttributeProto& written : node.attributes) {
    if (const AttributeProto* given = resolve(written, node)) {
      callee.attributes[written.name] = given;
    }
  }
  return callee;
}

Scope Scope::enter(const Call& callee, const NodeProto& node) const {
  Scope inner{graph, &callee, depth + 1};
  const std::vector<Bytes>& inputs = callee.function->inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inner.bind(inputs[i], i < node.inputs.size() ? read(node.inputs[i], node) : kNoValue);
  }
  return inner;
}

ValueId Scope::result(const NodeProto& node, std::size_t output) const {
  const Bytes name = call->function->outputs[output];
  const ValueId value = find(name);
  if (value == kNoValue) {
    fail(describe(node), ": its function does not make the output ", quote(name),
         ". Export the model again.");
  }
  return value;
}

std::string Scope::full_name(Bytes name) const {
  return call == nullptr ? std::string(name) : message(call->prefix, name);
}

void Scope::bind(Bytes name, ValueId value) {
  if (!name.empty() && !values.emplace(name, value).second) {
    fail("the value ", quote(name), " is defined more than once. Give each its own name.");
  }
}

ValueId Scope::define(Bytes name) {
  const ValueId value = name.empty() ? kNoValue : graph->add_value(full_name(name));
  bind(name, value);
  return value;
}

ValueId Scope::find(Bytes name) const {
  const auto found = values.find(name);
  return found == values.end() ? kNoValue : found->second;
}

ValueId Scope::read(Bytes name, const NodeProto& reader) const {
  if (!name.empty() && !values.contains(name)) {
    fail(describe(reader), ": it reads ", quote(name),
         ", which no node, input or initializer defines. Export the model again.");
  }
  return find(name);
}

const AttributeProto* Scope::resolve(const AttributeProto& attribute, const NodeProto& node) const {
  if (attribute.reference.empty()) return &attribute;
  if (call == nullptr) {
    fail(describe(node), ": the attribute ", quote(attribute.name),
         " is a reference, outside any function. Export the model again.");
  }
  if (const auto given = call->attributes.find(attribute.reference);
      given != call->attributes.end()) {
    return given->second;
  }
  const auto fallback = call->function->attributes.find(attribute.reference);
  const bool has_default = fallback != call->function->attributes.end() &&
                           fallback->second.type != AttributeType::kUndefined;
  return has_default ? &fallback->second : nullptr;
}

int Scope::opset_of(const NodeProto& node, const ModelProto& model) const {
  bool own = call != nullptr && call->function->opsets.contains(node.domain);
  if (own && node.domain.empty() && model.opsets.contains("")) {
    // A function may name another version than its model, if its ops are the same in both.
    const int64_t version = call->function->opsets.at("");
    own = version >= kOldestOpset && version <= kNewestOpset;
  }
  const Opsets& opsets = own ? call->function->opsets : model.opsets;
  const auto found = opsets.find(node.domain);
  if (!node.domain.empty()) {
    return found == opsets.end() ? 1 : static_cast<int>(std::min<int64_t>(found->second, 1 << 30));
  }
  if (found == opsets.end()) {
    fail(
        "the model imports no version of ONNX's op set: it may be truncated. Download or "
        "export it again.");
  }
  // Not has had one form since opset 1, which is therefore what minimal models of it declare.
  const int64_t opset =
      node.op_type == "Not" ? std::max<int64_t>(found->second, kOldestOpset) : found->second;
  if (opset < kOldestOpset || opset > kNewestOpset) {
    fail("the model has opset ", opset, ", and opsets ", kOldestOpset, " to ", kNewestOpset,
         " are supported. Export it for one of those, or use onnx.version_converter.");
  }
  return static_cast<int>(opset);
}

}  // namespace recurra::onnx
