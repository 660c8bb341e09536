#pragma once

#include <atomic>
#include <cstdint>

namespace recurra {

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

/// Long loops call this every so often, and it throws if a CancelScope says so. It makes no system
/// call.
void check_interrupt();

/// For a loop whose turns may be too short to check on each: checks every few million steps.
class InterruptMeter {
 public:
  static constexpr std::int64_t kStepsBetweenChecks = 1 << 22;

  void count(std::int64_t steps) {
    steps_ += steps;
    if (steps_ < kStepsBetweenChecks) return;
    steps_ = 0;
    check_interrupt();
  }

 private:
  std::int64_t steps_ = 0;
};

}  // namespace recurra
