#pragma once

#include <optional>

#include "passes/loops/cells/gates.h"

namespace recurra::forms {

/// A step of an LSTM, a GRU or an RNN in a Scan's body.
struct CellStep {
  /// The op with its weights. It lacks X, the first states and the outputs.
  Node node;
  /// Side by side, a frame of X: each is [rows, some features].
  Values sources;
  /// Among the Scan's states: h, and an LSTM's c.
  std::vector<std::size_t> states;
  /// The values that hold the new h, each with how many axes of size 1 come before [rows, units].
  std::vector<std::pair<ValueId, int>> results;
};

/// The cell that has this state for its h: written out, or as the op itself over one frame.
std::optional<CellStep> match_cell(Editor& editor, GateReader& gates, const ScanParts& parts,
                                   std::size_t state);

}  // namespace recurra::forms
