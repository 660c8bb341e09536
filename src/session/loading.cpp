#include "session/loading.h"

#include <cmath>

#include "base/deadline.h"
#include "base/float_mode.h"

namespace recurra {

Loading::Loading(const Limits& limits)
    : max_seconds_(limits.max_load_seconds),
      account_(std::make_shared<MemoryAccount>(limits.max_memory_bytes)),
      scope_(account_) {}

void Loading::compile(const Model& model, FunctionRef<void()> passes) const {
  const FloatMode mode;
  // Honest work is in proportion to the file, and takes a hundredth of this.
  const double seconds = max_seconds_ > 0
                             ? max_seconds_
                             : 2 + std::floor(static_cast<double>(model.stored_bytes) / 250'000);
  if (finishes_within(seconds, TimeKind::kComputing, passes)) return;
  fail("Loading would compute for more than ", seconds,
       " s, which is the limit max_load_seconds. The model asks for much work on its constants: "
       "if you trust it, raise the limit.");
}

}  // namespace recurra
