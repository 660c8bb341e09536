#pragma once

#include "base/error.h"

namespace recurra {

/// Stands where only training comes. In a build for inference alone it never returns, so the
/// compiler drops the code that follows, and the linker all that only this code used.
[[gnu::always_inline]] inline void require_training_build() {
#ifdef RECURRA_INFERENCE_ONLY
  fail("this build of Recurra runs models but does not train. Build it with RECURRA_TRAINING=ON.");
#endif
}

}  // namespace recurra
