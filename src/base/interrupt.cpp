#include "base/interrupt.h"

#include <chrono>
#include <utility>

namespace recurra {
namespace {

using Clock = std::chrono::steady_clock;

thread_local void (*current_poll)() = nullptr;
thread_local Clock::time_point next_poll;

}  // namespace

InterruptScope::InterruptScope(void (*poll)()) : outer_(std::exchange(current_poll, poll)) {}
InterruptScope::~InterruptScope() { current_poll = outer_; }

void check_interrupt() {
  if (current_poll == nullptr) return;
  const Clock::time_point now = Clock::now();
  if (now < next_poll) return;
  next_poll = now + std::chrono::milliseconds(100);
  current_poll();
}

}  // namespace recurra
