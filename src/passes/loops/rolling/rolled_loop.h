#pragma once

#include "passes/loops/forms/forms.h"
#include "passes/loops/rolling/step_pattern.h"

namespace recurra::forms {

/// Replaces the steps that follow the pattern, which is that of `model_step`, with a Scan. False
/// if there are too few.
bool roll_pattern(Editor& editor, Examples& examples, const Rolling& options,
                  const StepSearch& search, const StepPattern& pattern, int64_t model_step);

}  // namespace recurra::forms
