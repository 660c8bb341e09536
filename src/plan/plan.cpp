#include "plan/plan.h"

#include "base/interrupt.h"
#include "plan/node_error.h"
#include "plan/step_timer.h"

namespace recurra {

void Plan::run(const std::uintptr_t* regions, CallState& call) const {
  const Step* step = steps.data();
  const Location* const operands = locations.data();
  try {
    for (const Step* const end = step + steps.size(); step != end; ++step) {
      const StepArgs args(regions, operands + step->reads, operands + step->writes, call);
      if (step->is_long) check_interrupt();
      if (call.timer == nullptr) [[likely]] {
        step->function(args);
      } else {
        call.timer->time(step, labels[step - steps.data()],
                         [&args, step] { step->function(args); });
      }
    }
  } catch (const Error& error) {
    const Origin& origin = labels[step - steps.data()].origin;
    if (origin.node == nullptr) throw;
    throw_at(*origin.graph, *origin.node, error);
  }
}

std::unique_ptr<Plan> Plan::twin() const {
  auto other = std::make_unique<Plan>();
  other->steps = steps;
  other->locations = locations;
  other->labels = labels;
  return other;
}

}  // namespace recurra
