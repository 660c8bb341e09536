#include "ops/arguments.h"
#include "ops/stream_context.h"

namespace recurra {

GradientOf forward_arity(const Node& node) {
  return node.gradient_of.value_or(
      GradientOf{static_cast<int>(node.inputs.size()), static_cast<int>(node.outputs.size())});
}

Operand integer_view(const PlanContext& ctx, int index) {
  const Operand view = ctx.view(index);
  if (!is_integer(view.dtype) || view.dtype == DType::kUint64) {
    fail(ctx.input_name(index), " holds ", view.dtype, " where integers belong. Cast it to int64.");
  }
  return view;
}

Operand index_input(PlanContext& ctx, int index) {
  return ctx.dense(ctx.cast(integer_view(ctx, index), DType::kInt64));
}

Operand scalar_view(PlanContext& ctx, int index) {
  const Operand view = ctx.view(index);
  if (view.elements() != 1) {
    fail(ctx.input_name(index), " has shape ", view.shape, ". Give a single element.");
  }
  return ctx.reshape(view, {});
}

std::vector<int64_t> list_input(PlanContext& ctx, int index, int64_t most) {
  const Operand view = integer_view(ctx, index);
  if (view.rank() > 1 || view.elements() > most) {
    fail(ctx.input_name(index), " has shape ", view.shape, ". Give a list of at most ", most,
         " integers.");
  }
  return ctx.ints(index);
}

Shape shape_input(PlanContext& ctx, int index) {
  const Shape shape(list_input(ctx, index));
  shape.elements();
  return shape;
}

void require_same_dtype(const PlanContext& ctx, int index, int other) {
  if (ctx.view(index).dtype != ctx.view(other).dtype) {
    fail(ctx.input_name(index), " holds ", ctx.view(index).dtype, " but ", ctx.input_name(other),
         " holds ", ctx.view(other).dtype, ". Cast one of them.");
  }
}

void require_same_dtype(DType first, DType other) {
  if (other != DType::kUndefined && other != first) {
    fail("the inputs have element types ", first, " and ", other, ". Cast them to one type.");
  }
}

void require_wide_float(DType dtype) {
  dispatch_float(dtype, []<class T>() {});
}

void require_rank(const PlanContext& ctx, int index, int least, int most) {
  const Shape shape = ctx.view(index).shape;
  if (shape.rank() < least || shape.rank() > most) {
    fail(ctx.input_name(index), " has shape ", shape, ". Give a tensor of rank ", least,
         least == most ? "." : " or more.");
  }
}

void require_within_limit(const TensorType& type, int64_t max_tensor_bytes) {
  if (type.shape.elements() * size_of(type.dtype) > max_tensor_bytes) {
    fail("a tensor of ", type.dtype, " with shape ", type.shape, " is over the limit of ",
         max_tensor_bytes, " bytes. Raise Limits.max_tensor_bytes if the model needs it.");
  }
}

ListArgument::ListArgument(AttributeReader& attributes, std::string_view name, int input,
                           int input_since)
    : name_(name) {
  const Node& node = attributes.node();
  const bool given = input < forward_arity(node).inputs && node.input(input) != kNoValue;
  if (attributes.opset() >= input_since) {
    if (given) input_ = input;
    return;
  }
  if (given) {
    fail(name, " is an input only from opset ", input_since, " on, and the model has opset ",
         attributes.opset(), ". Make it an attribute, or export the model again.");
  }
  attribute_ = attributes.find<std::vector<int64_t>>(name);
}

std::optional<std::vector<int64_t>> ListArgument::find(PlanContext& ctx, int64_t most) const {
  if (input_ < 0) return attribute_;
  if (!ctx.has_input(input_)) return std::nullopt;
  return list_input(ctx, input_, most);
}

std::vector<int64_t> ListArgument::require(PlanContext& ctx, int64_t most) const {
  if (auto list = find(ctx, most)) return *std::move(list);
  fail(name_, " is missing. Export the model again.");
}

std::vector<int64_t> ListArgument::fixed(StreamContext& ctx, const Node& node) const {
  return input_ < 0 ? attribute_.value_or(std::vector<int64_t>{}) : ctx.fixed_ints(node, input_);
}

std::optional<std::vector<int64_t>> ListArgument::constant(const TypedNode& node) const {
  if (input_ < 0) return attribute_.value_or(std::vector<int64_t>{});
  const Tensor* given = node.constant(input_);
  return given != nullptr ? std::optional(to_ints(*given)) : std::nullopt;
}

void ListArgument::replace(Graph& graph, Node& node, const std::vector<int64_t>& list,
                           DType dtype) const {
  if (input_ < 0) {
    node.attributes[std::string(name_)] = list;
  } else {
    node.inputs[input_] = graph.add_constant(convert(ints_tensor(list), dtype));
  }
}

}  // namespace recurra
