#pragma once

#include <new>

#include "base/deadline.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/memory_account.h"
#include "ops/step_context.h"

namespace recurra {

/// Runs `work` as one call, in the engine's floating-point mode: its memory counts as the model's,
/// and it ends with an Error once that or its time runs out.
template <class Work>
void call_within_limits(const Settings& settings, const Work& work) {
  const FloatMode mode;
  const MemoryScope memory(MemoryScope::current_or(settings.memory));
  const double seconds = settings.limits.max_call_seconds;
  try {
    if (seconds == 0) {
      work();
    } else if (!finishes_within(seconds, TimeKind::kElapsed, work)) {
      fail("The call has taken more than ", seconds,
           " s, which is the limit max_call_seconds. Feed a smaller input, or raise the limit.");
    }
  } catch (const std::bad_alloc&) {
    fail("out of memory. Feed a smaller batch or a shorter sequence, or free some memory.");
  }
}

}  // namespace recurra
