#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "training/optimizer.h"

namespace recurra::python {

/// An Optimizer, and the weights whose memory it uses.
struct BoundOptimizer {
  std::vector<nanobind::object> keep;
  std::unique_ptr<Optimizer> engine;
};

}  // namespace recurra::python
