#pragma once

// Exporters merge parameters whose values are equal, and fold one parameter into several constants.
// Neither changes what a model computes, but both change how it trains. These passes undo them.

#include <map>
#include <set>
#include <string>

#include "onnx/model.h"
#include "onnx/writer.h"

namespace recurra {

/// A constant of the file that is another one, perhaps broadcast.
struct FoldedCopy {
  std::string original;
  Shape shape;
};
/// By the copy's name.
using FoldedCopies = std::map<std::string, FoldedCopy>;

/// Makes the graph compute each folded copy of a weight from that weight. The constants in `apart`
/// are known to be no copies.
FoldedCopies tie_folded_copies(Model& model, const std::set<std::string>& apart);

/// Gives each parameter or running statistic that shares an initializer with something else one of
/// its own. `edits` receives the same changes for the file.
void split_merged_weights(Model& model, ModelEdits& edits);

}  // namespace recurra
