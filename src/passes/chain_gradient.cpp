#include "passes/chain_gradient.h"

#include <utility>

#include "ops/table.h"

namespace recurra {

void chain_gradient(Node& node, ValueId& sum) {
  if (sum == kNoValue || !find_op(node)->chains_gradient) return;
  node.inputs.insert(node.inputs.end() - 1, kNoValue);
  node.inputs.push_back(std::exchange(sum, kNoValue));
  ++node.gradient_of->outputs;
}

}  // namespace recurra
