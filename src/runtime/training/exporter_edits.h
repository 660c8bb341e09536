#pragma once

// Exporters merge parameters whose values are equal, and fold one parameter into several constants.
// Neither changes what a model computes, but both change how it trains. These passes undo them.

#include <string>
#include <vector>

#include "onnx/model.h"
#include "onnx/writer.h"

namespace recurra {

/// A constant of the file that is another one, perhaps broadcast.
struct FoldedCopy {
  std::string name;
  std::string original;
  Shape shape;
};

/// Makes the graph compute each folded copy of a weight from that weight.
std::vector<FoldedCopy> tie_folded_copies(Model& model);

/// Gives each parameter that shares an initializer with something else one of its own. `edits`
/// receives the same changes for the file.
void split_merged_weights(Model& model, ModelEdits& edits);

}  // namespace recurra
