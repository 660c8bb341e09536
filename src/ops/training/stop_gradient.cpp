// StopGradient: its input as it is, through which no gradient passes.

#include "ops/training/registry.h"

namespace recurra {
namespace {

struct StopGradient final : Op {
  void plan(PlanContext& ctx) const override { ctx.set_output(0, ctx.view(0)); }
  int follow_axis(const AxisQuery& query) const override { return query.axis; }
};

}  // namespace

void add_stop_gradient_ops(OpTable& table) {
  table.push_back({.type = "StopGradient",
                   .make = make<StopGradient>,
                   .kind = OpKind::kOther,
                   .roles = {InputRole::kData},
                   .keeps_half = true,
                   .internal = true});
}

}  // namespace recurra
