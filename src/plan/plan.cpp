#include "plan/plan.h"

#include <chrono>

#include "base/interrupt.h"
#include "plan/node_error.h"

namespace recurra {

void Plan::run(const std::uintptr_t* regions, CallState& call, std::vector<StepTime>* times) const {
  using Clock = std::chrono::steady_clock;
  std::size_t index = 0;
  try {
    for (; index < steps.size(); ++index) {
      const Step& step = steps[index];
      const StepArgs args(regions, locations.data() + step.reads, locations.data() + step.writes,
                          call);
      if (step.is_long) check_interrupt();
      if (times == nullptr) [[likely]] {
        step.function(args);
        continue;
      }
      const Clock::time_point start = Clock::now();
      step.function(args);
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      const auto& [origin, is_copy, shape] = labels[index];
      times->push_back({origin.node != nullptr ? origin.node->display_type() : "Output",
                        origin.node != nullptr ? origin.node->name : "", is_copy, shape,
                        elapsed.count()});
    }
  } catch (const Error& error) {
    const Origin& origin = labels[index].origin;
    if (origin.node == nullptr) throw;
    throw_at(*origin.graph, *origin.node, error);
  }
}

}  // namespace recurra
