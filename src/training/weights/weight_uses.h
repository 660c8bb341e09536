#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// What a constant is for, judged where it, or something computed from constants alone, meets data.
enum class Role : std::uint8_t {
  /// A scale, a bound, a stored statistic, a zero initial state.
  kFixed,
  /// The running mean or variance of a batch norm in training mode, which each step updates.
  kStatistic,
  /// A bias, a gain, a slope, a learned initial state.
  kVector,
  /// A factor of a product, a cell's matrix, an embedding.
  kMatrix,
};

constexpr bool is_weight(Role role) { return role == Role::kVector || role == Role::kMatrix; }

struct WeightUse {
  Role role = Role::kFixed;
  /// The node of the main graph, and its input, that reads or captures the constant itself. The
  /// node is -1 for a constant of a subgraph.
  int node = -1;
  int input = 0;
  /// Equal for uses that look like one parameter, such as a bias in each step of an unrolled loop.
  std::string purpose;
};

struct FloatConstant {
  Tensor tensor;
  bool is_initializer = false;
  std::vector<WeightUse> uses;
};

/// Each float constant of the graph and its subgraphs, by name, with its uses.
std::map<std::string, FloatConstant> find_weight_uses(const Graph& graph);

/// Whether all elements are equal, as they are in a fresh bias or gain.
bool is_uniform(const Tensor& tensor);

}  // namespace recurra
