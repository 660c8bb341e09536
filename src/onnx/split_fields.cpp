#include "onnx/split_fields.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/interrupt.h"
#include "onnx/protos.h"

namespace recurra::onnx {
namespace {

enum class Schema : std::uint8_t {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kValueInfo,
  kType,
  kOptionalType,
  kElementType,
  kTensorType,
  kSparse,
  /// A message with no such field that the engine reads.
  kFlat,
};

struct NestedField {
  Schema parent;
  int number;
  Schema child;
  bool is_repeated = false;
};

constexpr NestedField kNestedFields[] = {
    {Schema::kModel, model_field::kGraph, Schema::kGraph},
    {Schema::kModel, model_field::kFunctions, Schema::kFunction, true},
    {Schema::kFunction, function_field::kNode, Schema::kNode, true},
    {Schema::kFunction, function_field::kAttributeProto, Schema::kAttribute, true},
    {Schema::kGraph, graph_field::kNode, Schema::kNode, true},
    {Schema::kGraph, graph_field::kInput, Schema::kValueInfo, true},
    {Schema::kGraph, graph_field::kOutput, Schema::kValueInfo, true},
    {Schema::kGraph, graph_field::kValueInfo, Schema::kValueInfo, true},
    {Schema::kGraph, graph_field::kSparseInitializer, Schema::kSparse, true},
    {Schema::kNode, node_field::kAttribute, Schema::kAttribute, true},
    {Schema::kAttribute, attribute_field::kTensor, Schema::kFlat},
    {Schema::kAttribute, attribute_field::kGraph, Schema::kGraph},
    {Schema::kAttribute, attribute_field::kSparseTensor, Schema::kSparse},
    {Schema::kValueInfo, value_info_field::kType, Schema::kType},
    {Schema::kType, type_field::kTensorType, Schema::kTensorType},
    {Schema::kType, type_field::kOptionalType, Schema::kOptionalType},
    {Schema::kOptionalType, optional_type_field::kElemType, Schema::kElementType},
    {Schema::kElementType, type_field::kTensorType, Schema::kTensorType},
    {Schema::kTensorType, tensor_type_field::kShape, Schema::kFlat},
    {Schema::kSparse, sparse_field::kValues, Schema::kFlat},
    {Schema::kSparse, sparse_field::kIndices, Schema::kFlat}};

const NestedField* find_nested(Schema parent, const Field& field) {
  const auto* found = std::ranges::find_if(kNestedFields, [&](const NestedField& nested) {
    return nested.parent == parent && nested.number == field.number;
  });
  return found == std::end(kNestedFields) ? nullptr : found;
}

/// The graphs around a nested message, given those around its parent.
int depth_within(const NestedField& nested, int depth, const Limits& limits) {
  if (nested.parent != Schema::kAttribute || nested.child != Schema::kGraph) return depth;
  check_nesting(depth + 1, limits);
  return depth + 1;
}

bool has_split_field(Bytes message, Schema schema, int depth, const Limits& limits) {
  if (schema == Schema::kFlat) return false;
  if (schema == Schema::kNode) check_interrupt();
  std::uint32_t seen = 0;
  for (const Field& field : Fields(message)) {
    const NestedField* nested = find_nested(schema, field);
    if (nested == nullptr) continue;
    const std::uint32_t bit = nested->is_repeated ? 0 : 1U << (nested - kNestedFields);
    if ((std::exchange(seen, seen | bit) & bit) != 0 ||
        has_split_field(field.bytes(), nested->child, depth_within(*nested, depth, limits), limits))
      return true;
  }
  return false;
}

MessageBuilder joined(const std::vector<Bytes>& parts, Schema schema, int depth,
                      const Limits& limits) {
  check_interrupt();
  MessageBuilder out;
  const auto add = [&](const NestedField& nested, const std::vector<Bytes>& pieces) {
    out.add_message(nested.number,
                    joined(pieces, nested.child, depth_within(nested, depth, limits), limits));
  };
  std::map<const NestedField*, std::vector<Bytes>> singles;
  for (const Bytes part : parts) {
    for (const Field& field : Fields(part)) {
      const NestedField* nested = find_nested(schema, field);
      if (nested == nullptr) {
        out.borrow(field.whole);
      } else if (nested->is_repeated) {
        add(*nested, {field.bytes()});
      } else {
        singles[nested].push_back(field.bytes());
      }
    }
  }
  for (const auto& [nested, pieces] : singles) add(*nested, pieces);
  return out;
}

}  // namespace

std::optional<MessageBuilder> join_split_fields(Bytes model, const Limits& limits) {
  if (!has_split_field(model, Schema::kModel, 0, limits)) return std::nullopt;
  return joined({model}, Schema::kModel, 0, limits);
}

}  // namespace recurra::onnx
