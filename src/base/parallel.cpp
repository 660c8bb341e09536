#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/borrowed_pool.h"
#include "base/float_mode.h"
#include "base/interrupt.h"
#include "base/locks.h"
#include "base/memory.h"
#include "base/os/threads.h"

namespace recurra {
namespace {

using Task = FunctionRef<void(int)>;

thread_local BorrowedPool::Run borrowed_run = nullptr;

// Spins briefly, as the other side is usually about to arrive, then yields the core to whoever may
// need it. False if `patience` ran out first.
template <class Condition>
bool await(const Condition& condition, std::chrono::microseconds patience) {
  for (int spin = 0; spin < 500; ++spin) {
    if (condition()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

// One call of parallel_run. The first exception is kept, and tells the other tasks to stop.
class Job {
 public:
  explicit Job(Task task) : task_(task) {}

  void run(int index) noexcept {
    guard([&] { task_(index); });
  }
  void poll_interrupt() noexcept { guard(&check_interrupt); }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  template <class Body>
  void guard(const Body& body) noexcept {
    if (failed_.load(std::memory_order_relaxed)) return;
    try {
      const AbandonScope scope(failed_);
      body();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  Task task_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

// A thread and its mailbox, which holds one task. Whoever moves it out of kPosted runs the task.
class alignas(2 * kCacheLineBytes) Worker {
 public:
  explicit Worker(int index)
      : index_(index), thread_([](void* self) { static_cast<Worker*>(self)->serve(); }, this) {}
  ~Worker() { send(kDismissed); }

  void post(Job& job) {
    job_ = &job;
    send(kPosted);
  }

  void finish() {
    if (state_.load(std::memory_order_relaxed) == kPosted && claim(kIdle)) {
      job_->run(index_);
      return;
    }
    const auto idle = [this] { return state_.load(std::memory_order_acquire) == kIdle; };
    if (!await(idle, std::chrono::milliseconds(20))) {
      for (; !idle(); job_->poll_interrupt())
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

 private:
  enum State : std::uint8_t { kIdle, kPosted, kRunning, kDismissed };

  void send(State state) {
    state_.store(state);
    if (asleep_.load()) {
      const std::scoped_lock lock(mutex_);
      asleep_.store(false);
      wake_.notify_one();
    }
  }

  bool claim(State next) {
    State expected = kPosted;
    return state_.compare_exchange_strong(expected, next);
  }

  void serve() {
    const FloatMode mode;
    const auto posted = [this] { return state_.load() != kIdle; };
    while (state_.load() != kDismissed) {
      if (!await(posted, std::chrono::microseconds(300))) {
        std::unique_lock lock(mutex_);
        asleep_.store(true);
        wake_.wait(lock, [&] { return posted() || !asleep_.load(); });
        asleep_.store(false);
      } else if (claim(kRunning)) {
        job_->run(index_);
        state_.store(kIdle, std::memory_order_release);
      }
    }
  }

  std::atomic<State> state_ = kIdle;
  std::atomic<bool> asleep_ = false;
  int index_;
  Job* job_ = nullptr;
  std::mutex mutex_;
  std::condition_variable wake_;
  os::Thread thread_;  // last: it starts when the rest is made, and ends before the rest goes
};

// Never destroyed, since a thread of the host may still call the engine at exit.
struct Pool {
  std::atomic<bool> busy = false;
  std::vector<std::unique_ptr<Worker>> workers;
  // A child of fork has none of its parent's threads, so it starts a pool of its own.
  std::uint32_t generation = fork_generation();
  Pool* parents = nullptr;
};

// Not on the heap, where an unloaded library would leave it behind.
constinit union FirstPool {
  ~FirstPool() {}
  Pool pool;
} first_pool = {.pool = {.generation = 0}};
constinit std::atomic<Pool*> newest_pool = &first_pool.pool;
[[maybe_unused]] const bool kEndsWorkers = (os::at_unload(&dismiss_workers), true);

Pool* process_pool() {
  Pool* pool = newest_pool.load(std::memory_order_acquire);
  if (pool->generation == fork_generation()) return pool;
  auto fresh = std::make_unique<Pool>();
  fresh->parents = pool;
  return newest_pool.compare_exchange_strong(pool, fresh.get()) ? fresh.release() : pool;
}

// How many of the workers asked for there are: the system may refuse more threads.
int hire(Pool& pool, int wanted) noexcept {
  try {
    pool.workers.reserve(wanted);
    while (std::ssize(pool.workers) < wanted) {
      pool.workers.push_back(std::make_unique<Worker>(static_cast<int>(pool.workers.size()) + 1));
    }
    return wanted;
  } catch (const std::exception&) {
    return std::min(wanted, static_cast<int>(pool.workers.size()));
  }
}

}  // namespace

BorrowedPool::BorrowedPool(Run run) : outer_(std::exchange(borrowed_run, run)) {}
BorrowedPool::~BorrowedPool() { borrowed_run = outer_; }

void dismiss_workers() noexcept {
  Pool& pool = *newest_pool.load(std::memory_order_acquire);
  if (pool.generation != fork_generation() || pool.busy.exchange(true, std::memory_order_acquire))
    return;
  pool.workers = decltype(pool.workers)();
  pool.busy.store(false, std::memory_order_release);
}

int useful_threads(int threads, double multiply_adds) {
  // A few microseconds of work, against the fraction of one that a hand-over costs.
  constexpr double kLeastPerThread = 100'000;
  return static_cast<int>(std::clamp<double>(multiply_adds / kLeastPerThread, 1, threads));
}

void parallel_run(int count, Task task) {
  Pool* const pool = count > 1 && borrowed_run == nullptr ? process_pool() : nullptr;
  if (count <= 1 || (pool != nullptr && pool->busy.exchange(true, std::memory_order_acquire))) {
    for (int index = 0; index < count; ++index) task(index);
    return;
  }
  Job job(task);
  if (pool == nullptr) {
    borrowed_run(count, [&](int index) { job.run(index); });
  } else {
    const int helpers = hire(*pool, count - 1);
    for (int index = 0; index < helpers; ++index) pool->workers[index]->post(job);
    job.run(0);
    for (int index = helpers + 1; index < count; ++index) job.run(index);
    for (int index = 0; index < helpers; ++index) pool->workers[index]->finish();
    pool->busy.store(false, std::memory_order_release);
  }
  job.rethrow();
}

void parallel_ranges(int threads, std::int64_t size, std::int64_t grain,
                     FunctionRef<void(std::int64_t, std::int64_t)> body) {
  const std::int64_t grains = ceil_div(size, grain);
  const auto count = static_cast<int>(std::min<std::int64_t>(threads, grains));
  parallel_run(count, [&](int index) {
    body(grains * index / count * grain, std::min(size, grains * (index + 1) / count * grain));
  });
}

}  // namespace recurra
