#pragma once

#include <memory>

namespace recurra::os {

/// A thread whose code is never unmapped under it: see `at_unload`.
class Thread {
 public:
  /// Runs `body(argument)`. Throws std::system_error if the system gives no thread.
  Thread(void (*body)(void*), void* argument);
  /// Waits until the thread has ended.
  ~Thread();
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

 private:
  struct Native;
  std::unique_ptr<Native> native_;
};

/// Has `end_threads` called before the library that holds this code is unloaded, and at exit.
/// Windows lets no thread end during either, so there a Thread keeps the library loaded instead.
void at_unload(void (*end_threads)());

}  // namespace recurra::os
