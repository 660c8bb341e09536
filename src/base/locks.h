#pragma once

// Locks that a `fork` cannot leave shut. The child has only the thread that forked, so it would
// wait for ever for a std::mutex that another one held, or for a static that it was initialising.

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

namespace recurra {

/// A number that differs between a process and each of its descendants by `fork`.
std::uint32_t fork_generation() noexcept;

/// For a few lines: a `fork` waits until no thread holds one. So the holder must not wait for
/// anything but another Mutex, nor check for an interrupt.
class Mutex {
 public:
  void lock();
  void unlock() noexcept;

 private:
  std::mutex mutex_;
};

/// For a whole call, which a `fork` cannot wait for: the call may need a lock of the host's, such
/// as Python's, that the forking thread has. Its holder may take it again.
class TurnLock {
 public:
  /// Checks for an interrupt while it waits. Throws in a process that was forked during a turn,
  /// since what the lock guards may be half changed there.
  void lock();
  /// Throws in the same case.
  bool try_lock();
  void unlock() noexcept;

 private:
  /// Counts this thread among the users, and gives whether it holds the lock already.
  bool enter();
  void take() noexcept;

  /// The threads that hold or want it, and in the upper half their fork generation.
  std::atomic<std::uint64_t> users_ = 0;
  std::atomic<std::thread::id> holder_;
  int depth_ = 0;
  std::timed_mutex mutex_;
};

/// What `make`, a lambda, gave when this line was first reached: a function's static, with Mutex's
/// rules for its initialiser.
template <class Make>
const auto& once(const Make& make) {
  using Made = decltype(make());
  static constinit std::atomic<const Made*> known = nullptr;
  if (const Made* const made = known.load(std::memory_order_acquire)) return *made;
  Mutex holds_off_forks;
  const std::scoped_lock lock(holds_off_forks);
  static const Made kMade = make();
  known.store(&kMade, std::memory_order_release);
  return kMade;
}

}  // namespace recurra
