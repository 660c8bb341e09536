#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "training/weights/provenance.h"
#include "training/weights/weight_roles.h"

namespace recurra {

struct WeightUse : Verdict {
  /// The node of the main graph, and its input, that reads or captures the constant itself. The
  /// node is -1 for a constant of a subgraph.
  int node = -1;
  int input = 0;
  /// Equal for uses that look like one parameter, such as a bias in each step of an unrolled loop.
  std::string purpose;
  bool is_first_state = false;
  Claim claim;
};

struct FloatConstant {
  Value value;
  std::vector<WeightUse> uses;

  const Tensor& tensor() const { return value.constant; }
  bool is_used_as_weight() const;
};
using FloatConstants = std::map<std::string, FloatConstant>;

/// Each float constant of the graph and its subgraphs, by name, with its uses.
FloatConstants find_weight_uses(const Graph& graph, const Provenance& provenance);

}  // namespace recurra
