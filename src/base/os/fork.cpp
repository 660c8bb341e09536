#include "base/os/fork.h"

#include <pthread.h>

namespace recurra::os {

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

}  // namespace recurra::os
