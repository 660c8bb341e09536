#pragma once

namespace recurra {

/// While it lives, `check_interrupt` on this thread calls `poll`, at most ten times a second.
/// `poll` ends the call in progress by throwing.
class InterruptScope {
 public:
  explicit InterruptScope(void (*poll)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  void (*outer_)();
};

/// Long loops call this every so often. It makes no system call.
void check_interrupt();

}  // namespace recurra
