#include "base/interrupt.h"

#include <chrono>
#include <utility>

#include "recurra/error.h"

namespace recurra {
namespace {

using Clock = std::chrono::steady_clock;

thread_local void (*current_poll)() = nullptr;
thread_local Clock::time_point next_poll;
thread_local const std::atomic<bool>* job_failed = nullptr;

}  // namespace

InterruptScope::InterruptScope(void (*poll)()) : outer_(std::exchange(current_poll, poll)) {}
InterruptScope::~InterruptScope() { current_poll = outer_; }

AbandonScope::AbandonScope(const std::atomic<bool>& failed)
    : outer_(std::exchange(job_failed, &failed)) {}
AbandonScope::~AbandonScope() { job_failed = outer_; }

void check_interrupt() {
  if (job_failed != nullptr && job_failed->load(std::memory_order_relaxed))
    throw Error("another thread's task failed.");
  if (current_poll == nullptr) return;
  const Clock::time_point now = Clock::now();
  if (now < next_poll) return;
  next_poll = now + std::chrono::milliseconds(100);
  current_poll();
}

}  // namespace recurra
