#pragma once

#include <map>
#include <string>

#include "ir/graph.h"
#include "recurra/trainer.h"

namespace recurra {

struct ShapeProbe {
  TensorType judged;
  /// The batch size of the first cell, or -1.
  int64_t cell_batch = -1;
};

/// What feeds of these shapes would make, found by planning alone. Throws what a step would.
ShapeProbe probe_shapes(const Trainer& trainer, const std::map<std::string, Shape>& shapes);

}  // namespace recurra
