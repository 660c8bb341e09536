#include "ops/control/body.h"

#include "ops/arguments.h"

namespace recurra {

Body::Body(AttributeReader& attributes, std::string_view name)
    : graph(attributes.require<Subgraph>(name)) {
  const auto stated = attributes.get<int64_t>("captures", 0);
  if (stated < 0 || stated > inputs() || stated > forward_arity(attributes.node()).inputs) {
    fail("the attribute captures is the engine's own. Remove it.");
  }
  captures = static_cast<int>(stated);
  if (attributes.node().gradient_of)
    gradient = attributes.require<Subgraph>(message(name, "_gradient"));
}

Operand condition_view(PlanContext& ctx, int index) {
  if (ctx.view(index).dtype != DType::kBool) {
    fail("the condition ", ctx.input_name(index), " holds ", ctx.view(index).dtype,
         ". Cast it to bool.");
  }
  return scalar_view(ctx, index);
}

}  // namespace recurra
