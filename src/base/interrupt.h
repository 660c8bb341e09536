#pragma once

#include <atomic>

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

/// While it lives, `check_interrupt` on this thread throws once `failed` is set: the other tasks of
/// a parallel job then end soon after the first has thrown.
class AbandonScope {
 public:
  explicit AbandonScope(const std::atomic<bool>& failed);
  ~AbandonScope();
  AbandonScope(const AbandonScope&) = delete;
  AbandonScope& operator=(const AbandonScope&) = delete;

 private:
  const std::atomic<bool>* outer_;
};

/// Long loops call this every so often. It makes no system call.
void check_interrupt();

}  // namespace recurra
