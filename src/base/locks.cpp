#include "base/locks.h"

#include <chrono>

#include "base/interrupt.h"
#include "base/os/fork.h"
#include "recurra/error.h"

namespace recurra {
namespace {

std::atomic<std::uint32_t> generation = 0;
std::atomic<int> forks_under_way = 0;
/// The threads that hold or want a Mutex, and how many this one does.
std::atomic<int> threads_in_mutexes = 0;
thread_local int mutexes_of_thread = 0;

void before_fork() {
  ++forks_under_way;
  while (threads_in_mutexes != 0) std::this_thread::yield();
}

void after_fork_in_parent() { --forks_under_way; }

void after_fork_in_child() {
  forks_under_way = 0;
  threads_in_mutexes = 0;  // one may have been about to step back
  ++generation;
}

[[maybe_unused]] const bool kWatchesForks =
    (os::on_fork(&before_fork, &after_fork_in_parent, &after_fork_in_child), true);

}  // namespace

std::uint32_t fork_generation() noexcept { return generation.load(std::memory_order_relaxed); }

void Mutex::lock() {
  if (mutexes_of_thread++ == 0) {
    for (++threads_in_mutexes; forks_under_way != 0; ++threads_in_mutexes) {
      --threads_in_mutexes;
      while (forks_under_way != 0) std::this_thread::yield();
    }
  }
  mutex_.lock();
}

void Mutex::unlock() noexcept {
  mutex_.unlock();
  if (--mutexes_of_thread == 0) --threads_in_mutexes;
}

bool TurnLock::enter() {
  const std::uint64_t now = fork_generation();
  std::uint64_t seen = users_.load();
  std::uint32_t count = 0;
  do {
    count = static_cast<std::uint32_t>(seen);
    if (count != 0 && seen >> 32 != now) {
      throw Error(
          "this process was forked while the trainer was in a call, so its copy may be half "
          "changed. Fork between calls, or make a trainer here, for example from a checkpoint.");
    }
  } while (!users_.compare_exchange_weak(seen, now << 32 | (count + 1)));
  return holder_.load() == std::this_thread::get_id();
}

void TurnLock::take() noexcept {
  if (depth_++ == 0) holder_ = std::this_thread::get_id();
}

bool TurnLock::try_lock() {
  if (!enter() && !mutex_.try_lock()) {
    --users_;
    return false;
  }
  take();
  return true;
}

void TurnLock::lock() {
  if (!enter() && !mutex_.try_lock()) {
    try {
      // Not the steady clock, whose wait gcc 12's ThreadSanitizer does not see.
      while (
          !mutex_.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(50)))
        check_interrupt();
    } catch (...) {
      --users_;
      throw;
    }
  }
  take();
}

void TurnLock::unlock() noexcept {
  if (--depth_ == 0) {
    holder_ = std::thread::id();
    mutex_.unlock();
  }
  --users_;
}

}  // namespace recurra
