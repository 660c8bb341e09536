#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

namespace recurra {

/// What a cancelled call throws. It is no Error, since nothing is wrong with the model or its
/// input. The session, stream or trainer is as it was before the call.
class __attribute__((visibility("default"))) Cancelled : public std::exception {
 public:
  const char* what() const noexcept override { return "the call was cancelled."; }
};

/// While it lives, the calls into the engine that this thread makes can be ended early: loading,
/// running, streaming, training and saving. The engine looks between pieces of work, so a short
/// call may finish all the same. Scopes nest, and all of them apply.
class CancelScope {
 public:
  /// Calls throw Cancelled once `requested` is true. Any thread, or a signal's handler, may set it.
  explicit CancelScope(const std::atomic<bool>& requested) noexcept;
  /// Calls run `poll` on this thread, at most ten times a second. It ends the call by throwing
  /// anything but an Error, such as Cancelled, which reaches the caller. It runs in the
  /// floating-point mode in which the scope was made.
  explicit CancelScope(void (*poll)()) noexcept;
  explicit CancelScope(const std::atomic<bool>&&) = delete;
  ~CancelScope();
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

 private:
  friend void check_interrupt();

  const std::atomic<bool>* requested_ = nullptr;
  void (*poll_)() = nullptr;
  std::uint64_t float_mode_ = 0;
  const CancelScope* outer_;
};

}  // namespace recurra
