#pragma once

// Exporters merge parameters whose values are equal. That does not change what a model computes,
// but it does change how it trains.

#include <vector>

#include "onnx/model.h"
#include "onnx/writer.h"
#include "training/weights/guesses.h"
#include "training/weights/provenance.h"

namespace recurra {

/// Gives each parameter or running statistic that shares an initializer with something else one of
/// its own. `edits` receives the same changes for the file. Gives the groups of weights that may
/// have been one parameter after all.
std::vector<Guesses::Names> split_merged_weights(Model& model, const Provenance& provenance,
                                                 ModelEdits& edits);

}  // namespace recurra
