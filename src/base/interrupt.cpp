#include "base/interrupt.h"

#include <chrono>
#include <utility>

#include "base/deadline.h"
#include "base/float_mode.h"
#include "base/memory_account.h"
#include "base/uninterrupted.h"
#include "recurra/cancel.h"
#include "recurra/error.h"

namespace recurra {
namespace {

using Clock = std::chrono::steady_clock;

thread_local const CancelScope* innermost_scope = nullptr;
thread_local Clock::time_point next_poll;
thread_local const std::atomic<bool>* job_failed = nullptr;
thread_local bool is_uninterrupted = false;

}  // namespace

CancelScope::CancelScope(const std::atomic<bool>& requested) noexcept
    : requested_(&requested), outer_(std::exchange(innermost_scope, this)) {}
CancelScope::CancelScope(void (*poll)()) noexcept
    : poll_(poll),
      float_mode_(FloatMode::current()),
      outer_(std::exchange(innermost_scope, this)) {}
CancelScope::~CancelScope() { innermost_scope = outer_; }

AbandonScope::AbandonScope(const std::atomic<bool>& failed)
    : outer_(std::exchange(job_failed, &failed)) {}
AbandonScope::~AbandonScope() { job_failed = outer_; }

Uninterrupted::Uninterrupted() : outer_(std::exchange(is_uninterrupted, true)) {}
Uninterrupted::~Uninterrupted() { is_uninterrupted = outer_; }

void check_interrupt() {
  if (is_uninterrupted) return;
  if (job_failed != nullptr && job_failed->load(std::memory_order_relaxed))
    throw Error("another thread's task failed.");
  check_deadlines();
  bool polls = false;
  for (const CancelScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->requested_ != nullptr && scope->requested_->load(std::memory_order_relaxed)) {
      throw Cancelled();
    }
    polls = polls || scope->poll_ != nullptr;
  }
  if (!polls) return;
  const Clock::time_point now = Clock::now();
  if (now < next_poll) return;
  next_poll = now + std::chrono::milliseconds(100);
  // A poll is the caller's code, such as Python's signal handlers, and may make calls of its own.
  const NoDeadline no_deadline;
  const MemoryScope no_account(kNoAccount);
  for (const CancelScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->poll_ == nullptr) continue;
    const FloatMode callers(scope->float_mode_);
    scope->poll_();
  }
}

}  // namespace recurra
