#include "ops/table.h"

#include <algorithm>

#include "base/locks.h"
#include "ops/families.h"

namespace recurra {
namespace {

OpTable collect_rows() {
  OpTable table;
  add_attention_family(table);
  add_cells_family(table);
  add_control_family(table);
  add_conv_family(table);
  add_product_family(table);
  add_signal_family(table);
  add_quantized_family(table);
  add_window_family(table);
  add_math_family(table);
  add_tensor_family(table);
  add_training_family(table);
  add_plumbing_ops(table);
  std::ranges::sort(table, {}, &OpDef::type);
  return table;
}

void check_arity(const Node& node, const OpDef& def) {
  const int64_t inputs = std::ssize(node.inputs);
  if (inputs < def.min_inputs) {
    fail("it has ", inputs, " inputs but needs ", def.min_inputs, ". Export the model again.");
  }
  if (inputs > def.max_inputs) {
    fail("it has ", inputs, " inputs but takes at most ", def.max_inputs,
         ". Export the model again.");
  }
  if (std::ssize(node.outputs) > def.max_outputs + def.saved_outputs) {
    fail("it has ", node.outputs.size(), " outputs but gives at most ", def.max_outputs,
         ". Export the model again.");
  }
}

}  // namespace

void Op::plan_gradient(PlanContext& /*ctx*/, const Gradients& /*gradients*/) const {
  fail("the engine has no gradient for this op. Freeze the tensors that feed it.");
}

bool Op::stream(StreamContext& /*ctx*/, const Node& /*node*/) const { return false; }
void Op::expose_state(Graph& /*graph*/, Node& /*node*/) const {}
void Op::open_length(StreamContext& /*ctx*/, Graph& /*graph*/, Node& /*node*/) const {}
std::optional<std::vector<ProductWork>> Op::products(const TypedNode& /*node*/) const {
  return std::nullopt;
}

std::span<const OpDef> op_table() {
  // Never destroyed: another thread may still be planning while the process exits.
  return *once([] { return new const OpTable(collect_rows()); });
}

const OpDef* find_op(std::string_view type) {
  const auto table = op_table();
  const auto found = std::ranges::lower_bound(table, type, {}, &OpDef::type);
  return found != table.end() && found->type == type ? &*found : nullptr;
}

const OpDef* find_op(const Node& node) {
  const OpDef* def = find_op(node.type);
  return def != nullptr && node.domain == (def->internal ? kEngineDomain : "") ? def : nullptr;
}

OpKind kind_of(const Node& node) {
  const OpDef* def = find_op(node);
  return def != nullptr ? def->kind : OpKind::kOther;
}

const InputRoles& roles_of(const Node& node) {
  static constexpr InputRoles kUnknown;
  const OpDef* def = find_op(node);
  return def != nullptr ? def->roles : kUnknown;
}

bool reads_elements(const Node& node, int input) {
  return node.input(input) != kNoValue && roles_of(node)[input] != InputRole::kTypeOnly;
}

bool is_source(InputRole role) { return role == InputRole::kSource || role == InputRole::kTable; }

std::unique_ptr<Op> make_op(const Node& node) {
  const OpDef* def = find_op(node);
  if (def == nullptr)
    fail("the engine lacks the op ", quote(node.type), ". See docs/operators.md.");
  if (!node.gradient_of) check_arity(node, *def);
  AttributeReader attributes(node);
  std::unique_ptr<Op> op = def->make(attributes);
  attributes.finish();
  return op;
}

}  // namespace recurra
