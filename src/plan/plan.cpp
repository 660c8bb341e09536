#include "plan/plan.h"

#include "base/interrupt.h"
#include "base/parallel.h"
#include "plan/node_error.h"
#include "plan/step_timer.h"

namespace recurra {

void Plan::run(std::span<const Step> some, const std::uintptr_t* regions, CallState& call) const {
  const Step* step = some.data();
  const Location* const operands = locations.data();
  try {
    for (const Step* const end = step + some.size(); step != end; ++step) {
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

void Plan::run_phases(const std::uintptr_t* regions, CallState& call) const {
  if (call.timer != nullptr) return run(regions, call);
  std::uint32_t start = 0;
  for (const std::vector<std::uint32_t>& ends : phases) {
    const CallState before = call;
    parallel_teams(static_cast<int>(ends.size()), band_threads, [&](int band) {
      CallState own = before;
      const std::uint32_t begin = band == 0 ? start : ends[band - 1];
      run(std::span(steps).subspan(begin, ends[band] - begin), regions, own);
      if (band == 0) call = own;  // all bands make the same trips
    });
    start = ends.back();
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
