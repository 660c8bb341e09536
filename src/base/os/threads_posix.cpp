#ifndef _WIN32

#include <thread>

#include "base/os/threads.h"

namespace recurra::os {

struct Thread::Native {
  std::thread thread;
};

Thread::Thread(void (*body)(void*), void* argument)
    : native_(new Native{std::thread(body, argument)}) {}

Thread::~Thread() { native_->thread.join(); }

namespace {

// A library's statics end when it is unloaded. What it gives to atexit may run later, as it does
// under ThreadSanitizer.
constinit struct Farewell {
  ~Farewell() {
    if (end_threads != nullptr) end_threads();
  }
  void (*end_threads)() = nullptr;
} farewell;

}  // namespace

void at_unload(void (*end_threads)()) { farewell.end_threads = end_threads; }

}  // namespace recurra::os

#endif
