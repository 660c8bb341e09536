#include "ops/math/fused.h"

#include "ops/math/elementwise.h"
#include "ops/math/registry.h"
#include "ops/table.h"

namespace recurra::math {
namespace {

// Trusts the body that its pass makes. A body from a model file comes with the attribute
// `captures`, which is left unread so that the node is refused.
class Elementwise final : public Op {
 public:
  explicit Elementwise(AttributeReader& attributes) : body_(attributes.require<Subgraph>("body")) {
    if (body_->inputs.size() != attributes.node().inputs.size() || body_->nodes.empty() ||
        body_->outputs != body_->nodes.back().outputs ||
        !std::ranges::all_of(body_->nodes, is_elementwise)) {
      fail("the body is not a chain of elementwise nodes. Export the model again.");
    }
    for (const Node& node : body_->nodes) {
      naming(node, [&] { members_.push_back({make_op(node), find_op(node)->min_inputs}); });
    }
  }

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx, body_->values.size());
    std::vector<Term> terms(body_->values.size());
    for (int i = 0; i < ctx.input_count(); ++i) terms[body_->inputs[i]] = formula.input(i);
    std::vector<Term> x;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const Node& node = body_->nodes[i];
      x.clear();
      naming(node, [&] {
        for (const ValueId input : node.inputs)
          x.push_back(input == kNoValue ? Term{} : terms[input]);
        for (int index = 0; index < members_[i].min_inputs; ++index) {
          if (!x[index].present())
            fail("input ", index, " is required, but omitted. Export the model again.");
        }
        const Term y = static_cast<const ElementwiseOp&>(*members_[i].op).compute(x);
        terms[node.outputs[0]] = formula.narrowed(y);
      });
    }
    ctx.set_output(0, formula.result(terms[body_->outputs[0]]));
  }

  int follow_axis(const AxisQuery& query) const override { return query.broadcast(); }

 private:
  /// Has an error name the model's own node.
  void naming(const Node& node, FunctionRef<void()> action) const {
    try {
      action();
    } catch (const Error& error) {
      fail(describe(*body_, node), ": ", error.what());
    }
  }

  struct Member {
    std::unique_ptr<Op> op;
    int min_inputs;
  };

  Subgraph body_;
  std::vector<Member> members_;
};

}  // namespace

bool is_elementwise(const Node& node) {
  return node.is(node.type) && node.output(0) != kNoValue && kind_of(node) == OpKind::kElementwise;
}

void add_fused_ops(OpTable& table) {
  table.push_back(elementwise_row(kElementwiseOp, make<Elementwise>, 1, kAnyCount, kNoInputs));
  table.back().internal = true;
}

}  // namespace recurra::math
