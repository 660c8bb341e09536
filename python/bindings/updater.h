#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "training/graphcore/weight_updater.h"

namespace recurra::python {

/// A WeightUpdater, and the weights whose memory it uses.
struct BoundUpdater {
  std::vector<nanobind::object> keep;
  std::unique_ptr<WeightUpdater> engine;
};

}  // namespace recurra::python
