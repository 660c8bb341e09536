#pragma once

#include <utility>

#include "base/error.h"

namespace recurra::python {

/// A thread's use of an object that serves one at a time. A step releases the GIL, which alone
/// guards `busy`.
class Turn {
 public:
  /// Throws, naming the object as `what`, if another thread has a turn.
  Turn(bool& busy, const char* what) : busy_(&busy) {
    if (std::exchange(busy, true)) {
      fail("Another thread is using the ", what,
           ". Give each thread its own: they share the weights.");
    }
  }
  ~Turn() { *busy_ = false; }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  bool* busy_;
};

}  // namespace recurra::python
