#ifndef _WIN32

#include <cstdlib>
#include <thread>

#include "base/os/threads.h"

namespace recurra::os {

struct Thread::Native {
  std::thread thread;
};

Thread::Thread(void (*body)(void*), void* argument)
    : native_(new Native{std::thread(body, argument)}) {}

Thread::~Thread() { native_->thread.join(); }

// What a shared library gives to atexit runs when that library is unloaded.
void at_unload(void (*end_threads)()) { std::atexit(end_threads); }

}  // namespace recurra::os

#endif
