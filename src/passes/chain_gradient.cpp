#include "passes/chain_gradient.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace recurra {

void chain_gradient(Node& node, ValueId& sum) {
  constexpr std::string_view kPartial[] = {"Slice", "Gather", "GatherElements", "GatherND"};
  if (sum == kNoValue || std::ranges::count(kPartial, node.type) == 0) return;
  node.inputs.insert(node.inputs.end() - 1, kNoValue);
  node.inputs.push_back(std::exchange(sum, kNoValue));
  ++node.gradient_of->outputs;
}

}  // namespace recurra
