#pragma once

#include <vector>

#include "plan/plan_builder.h"

namespace recurra {

/// Tasks in an order in which one thread could run them.
struct BandTasks {
  std::vector<Task> tasks;
  /// For each, its band, or PlanBuilder::kWhole. No two bands write the same element.
  std::vector<int> bands;
};

/// Orders the tasks that `results` need into few phases, and adds their steps to the builder. A
/// phase has either tasks on whole values, or those of all bands, of which none waits for another
/// band's. False if the threads would have to meet too often.
bool add_in_phases(PlanBuilder& builder, BandTasks all, Operands results);

}  // namespace recurra
