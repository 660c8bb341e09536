#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "ir/graph.h"

namespace recurra {

/// Whether the node is the forward form of one of these ops of ONNX's.
bool is_any_of(const Node& node, std::initializer_list<std::string_view> types);

bool is_cell(const Node& node);
/// The axis of a cell's X along which it recurs. The other of the first two is the batch.
int sequence_axis(const Node& cell);
/// How many states a cell has. Its inputs from kCellInitialH on start them, and its outputs from 1
/// on end them.
std::size_t count_states(const Node& cell);

/// The inputs of LSTM, GRU and RNN.
enum CellInput : std::uint8_t {
  kCellX,
  kCellW,
  kCellR,
  kCellBias,
  kCellLengths,
  kCellInitialH,
  kCellInitialC,
  kCellPeepholes,
};

/// What a node costs, roughly, for the passes that decide before any shape is known.
enum class NodeKind : std::uint8_t {
  /// Needs neither arithmetic nor, as a rule, memory.
  kView,
  kLight,
  /// A matrix product or a convolution.
  kProduct,
  /// A cell, or a node with a subgraph.
  kRecurrence,
};

/// A gradient node has the kind of its forward node.
NodeKind kind_of(const Node& node);

/// Whether the node's op is known, and gives equal outputs for equal inputs wherever it stands.
bool is_repeatable(const Node& node);

/// The index of the first gradient node; the number of nodes if there is none.
int backward_begin(const Graph& graph);

}  // namespace recurra
