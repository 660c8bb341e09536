#include "passes/loops/forms/branches.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "passes/loops/forms/frame_access.h"
#include "passes/loops/forms/scan_parts.h"

namespace recurra::forms {
namespace {

constexpr std::array<const char*, 2> kBranchNames{"then_branch", "else_branch"};

struct OpenBranch {
  Values outputs;
  /// The values that only the branch may compute.
  std::unordered_set<ValueId> own;
};

OpenBranch open_branch(Editor& editor, const Node& branching, std::string_view name,
                       MayLift may_lift) {
  const int first = editor.size();
  OpenBranch branch{open_body(editor, branching, name).outputs, {}};
  const auto is_own = [&](ValueId value) { return branch.own.contains(value); };
  for (int index = first; index < editor.size(); ++index) {
    const Node& node = editor.node(index);
    const bool is_copy = original_of(editor, node.output(0)) != node.output(0);
    if (std::ranges::any_of(node.inputs, is_own) || (!is_copy && !may_lift(node)))
      branch.own.insert(node.outputs.begin(), node.outputs.end());
  }
  branch.own.erase(kNoValue);
  for (ValueId& value : branch.outputs) value = original_of(editor, value);
  return branch;
}

void add_branching(Editor& editor, Node node, const std::array<OpenBranch, 2>& branches,
                   const std::vector<std::size_t>& outputs) {
  if (outputs.empty()) return;
  const auto pick = [&](const Values& all) {
    Values some;
    for (const std::size_t index : outputs) some.push_back(all[index]);
    return some;
  };
  // Both branches take the same captures, so the first is made again once those are all known.
  Values captures;
  for (const std::size_t side : {0, 1, 0}) {
    const OpenBranch& branch = branches[side];
    const Values results = pick(branch.outputs);
    const std::vector<int> nodes =
        editor.ancestors(results, [&](ValueId value) { return !branch.own.contains(value); });
    node.attributes[kBranchNames[side]] =
        std::make_shared<const Graph>(editor.extract(nodes, captures, results));
  }
  node.inputs.resize(1);
  node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
  node.attributes["captures"] = std::ssize(captures);
  node.outputs = pick(node.outputs);
  editor.add(std::move(node));
}

}  // namespace

void lift_from_branches(Editor& editor, const Node& branching, MayLift may_lift) {
  if (!branching.is("If") || !is_well_formed(branching)) return;
  const std::array branches{open_branch(editor, branching, kBranchNames[0], may_lift),
                            open_branch(editor, branching, kBranchNames[1], may_lift)};
  std::vector<std::size_t> rest;
  for (std::size_t index = 0; index < branching.outputs.size(); ++index) {
    const auto is_joined = [&](const OpenBranch& branch) {
      const Node* node = editor.producer(branch.outputs[index]);
      return node != nullptr && is_join(*node);
    };
    const auto is_own = [&](const OpenBranch& branch) {
      return branch.own.contains(branch.outputs[index]);
    };
    if (std::ranges::any_of(branches, is_joined) && std::ranges::none_of(branches, is_own)) {
      add_branching(editor, branching, branches, {index});
    } else {
      rest.push_back(index);
    }
  }
  add_branching(editor, branching, branches, rest);
}

std::optional<Choice> match_choice(const Node& node) {
  if (!node.is("If") || node.outputs.size() != 1 || !is_well_formed(node)) return std::nullopt;
  Values given;
  for (const char* name : kBranchNames) {
    const Graph& branch = *std::get<Subgraph>(node.attributes.at(name));
    const auto found = std::ranges::find(branch.inputs, branch.outputs[0]);
    if (found == branch.inputs.end()) return std::nullopt;
    given.push_back(node.input(1 + (found - branch.inputs.begin())));
  }
  return Choice{node.inputs[0], given[0], given[1]};
}

}  // namespace recurra::forms
