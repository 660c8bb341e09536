#pragma once

#include <optional>

#include "base/function_ref.h"
#include "passes/loops/forms/editor.h"

namespace recurra::forms {

/// Accepts the nodes that are cheap, and cannot fail.
using MayLift = FunctionRef<bool(const Node&)>;

/// Moves such nodes out of an If, if they need no others of its branches, so that patterns can see
/// them. An output that is then a join in one branch gets an If of its own, which only chooses.
void lift_from_branches(Editor& editor, const Node& branching, MayLift may_lift);

/// An If that gives one of two values of its own graph.
struct Choice {
  ValueId condition;
  ValueId if_true;
  ValueId if_false;
};
std::optional<Choice> match_choice(const Node& node);

}  // namespace recurra::forms
