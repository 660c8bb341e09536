#include "call_counts.h"

#include <pthread.h>

#include <atomic>
#include <cstddef>

#ifdef _WIN32

// The linker sends the program's calls here. MinGW's thread_local itself allocates, so these count
// for all threads.
namespace {
std::atomic<std::int64_t> allocations = 0, locks = 0;
}  // namespace

extern "C" {
void* __real_malloc(std::size_t);
int __real_pthread_mutex_lock(pthread_mutex_t*);

void* __wrap_malloc(std::size_t bytes) {
  ++allocations;
  return __real_malloc(bytes);
}

int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++locks;
  return __real_pthread_mutex_lock(mutex);
}
}

recurra::CallCounts recurra::call_counts() { return {allocations, locks}; }

#else

#include <dlfcn.h>

namespace {
thread_local recurra::CallCounts counts;
}  // namespace

// NOLINTBEGIN: these are the names and signatures of the C library and of the sanitizers.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*,
                                                                  std::size_t),
                                                         void (*)(const volatile void*));
static const int kHooked = __sanitizer_install_malloc_and_free_hooks(
    [](const volatile void*, std::size_t) { ++counts.allocations; }, [](const volatile void*) {});

#else

#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t bytes) noexcept {
  ++counts.allocations;
  return __libc_malloc(bytes);
}

void* calloc(std::size_t count, std::size_t bytes) noexcept {
  ++counts.allocations;
  return __libc_calloc(count, bytes);
}

void* realloc(void* block, std::size_t bytes) noexcept {
  ++counts.allocations;
  return __libc_realloc(block, bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  ++counts.allocations;
  return __libc_memalign(alignment, bytes);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  using Lock = int (*)(pthread_mutex_t*);
  static std::atomic<Lock> real = nullptr;
  if (real == nullptr) real = reinterpret_cast<Lock>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++counts.locks;
  return real.load()(mutex);
}
}
#pragma GCC visibility pop

#endif
// NOLINTEND

recurra::CallCounts recurra::call_counts() { return counts; }

#endif
