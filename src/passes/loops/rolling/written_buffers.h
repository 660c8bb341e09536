#pragma once

#include "passes/loops/forms/examples.h"

namespace recurra::forms {

/// Turns each run of `out[:, 0] = a; out[:, 1] = b; ...` into one write of the stacked frames.
/// Gives whether there was any.
bool stack_buffer_writes(Editor& editor, Examples& examples);

}  // namespace recurra::forms
