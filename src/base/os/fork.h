#pragma once

namespace recurra::os {

/// Has every `fork` of this process call `before` first, and then one of the other two. On a system
/// that cannot fork it does nothing.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

}  // namespace recurra::os
