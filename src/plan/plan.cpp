#include "plan/plan.h"

#include "base/interrupt.h"
#include "plan/node_error.h"
#include "plan/step_timer.h"

namespace recurra {

void Plan::run(const std::uintptr_t* regions, CallState& call) const {
  std::size_t index = 0;
  try {
    for (; index < steps.size(); ++index) {
      const Step& step = steps[index];
      const StepArgs args(regions, locations.data() + step.reads, locations.data() + step.writes,
                          call);
      if (step.is_long) check_interrupt();
      if (call.timer == nullptr) [[likely]] {
        step.function(args);
      } else {
        call.timer->time(&step, labels[index], [&] { step.function(args); });
      }
    }
  } catch (const Error& error) {
    const Origin& origin = labels[index].origin;
    if (origin.node == nullptr) throw;
    throw_at(*origin.graph, *origin.node, error);
  }
}

}  // namespace recurra
