#include "base/parallel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "base/borrowed_pool.h"
#include "base/float_mode.h"
#include "base/interrupt.h"
#include "base/locks.h"
#include "base/memory.h"
#include "base/os/threads.h"

namespace recurra {
namespace {

using Task = FunctionRef<void(int)>;

class Team;

// Who helps this thread's calls of parallel_run. With none of these, the process's pool does.
struct Helpers {
  BorrowedPool::Run borrowed = nullptr;
  Team* team = nullptr;
  bool are_none = false;
};
thread_local Helpers helpers;

class HelpersScope {
 public:
  explicit HelpersScope(const Helpers& inner) : outer_(std::exchange(helpers, inner)) {}
  ~HelpersScope() { helpers = outer_; }
  HelpersScope(const HelpersScope&) = delete;
  HelpersScope& operator=(const HelpersScope&) = delete;

 private:
  Helpers outer_;
};

constexpr std::chrono::microseconds kPatienceForWork(300);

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
  template <class Condition>
  void wait_until(const Condition& condition) noexcept {
    if (await(condition, std::chrono::milliseconds(20))) return;
    for (; !condition(); guard(&check_interrupt))
      std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  template <class Body>
  void guard(const Body& body) noexcept {
    if (failed_.load(std::memory_order_relaxed)) return;
    try {
      const AbandonScope scope(failed_);
      const HelpersScope alone({.are_none = true});
      body();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  Task task_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

// Some tasks of a job, of which the first to start leads: the others run the tasks that it posts,
// until it has ended. So no task waits for one that has not started.
class alignas(2 * kCacheLineBytes) Team {
 public:
  void join(int member, int size, FunctionRef<void()> work) {
    int leader = -1;
    if (!leader_.compare_exchange_strong(leader, member)) {
      serve(member == 0 ? leader : member);
      return;
    }
    size_ = size;
    try {
      const HelpersScope scope({.team = this});
      work();
    } catch (...) {
      has_ended_.store(true);
      throw;
    }
    has_ended_.store(true);
  }

  void run(int count, Job& job) {
    const int posts = std::min(count, size_) - 1;
    job_ = &job;
    unfinished_.store(posts, std::memory_order_relaxed);
    posted_.store((bit_of(posts) - 1) << 1, std::memory_order_release);
    job.run(0);
    for (int index = posts + 1; index < count; ++index) job.run(index);
    for (int index = 1; index <= posts; ++index) take(index);
    job.wait_until([this] { return unfinished_.load(std::memory_order_acquire) == 0; });
  }

 private:
  static std::uint64_t bit_of(int index) { return std::uint64_t{1} << index; }
  bool is_posted(int index) const {
    return (posted_.load(std::memory_order_relaxed) & bit_of(index)) != 0;
  }

  void take(int index) {
    if (!is_posted(index) || (posted_.fetch_and(~bit_of(index)) & bit_of(index)) == 0) return;
    job_->run(index);
    unfinished_.fetch_sub(1, std::memory_order_release);
  }

  void serve(int index) {
    // The job's caller may be here, and no other thread hears of an interrupt.
    for (; !has_ended_.load(); check_interrupt()) {
      if (await([&] { return is_posted(index) || has_ended_.load(); }, kPatienceForWork)) {
        take(index);
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
  }

  std::atomic<std::uint64_t> posted_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> leader_ = -1;
  std::atomic<bool> has_ended_ = false;
  int size_ = 1;
  Job* job_ = nullptr;
};

// A thread and its mailbox, which holds one task. Whoever moves it out of kPosted runs the task.
class alignas(2 * kCacheLineBytes) Worker {
 public:
  Worker() : thread_([](void* self) { static_cast<Worker*>(self)->serve(); }, this) {}
  ~Worker() { send(kDismissed); }

  // What callers keep here lies apart from the mailbox, which the thread is watching.
  struct alignas(2 * kCacheLineBytes) Employment {
    std::atomic<bool> is_hired = true;
    /// Stands for the thread that has hired it last.
    std::atomic<const void*> employer = nullptr;
    std::atomic<Worker*> next_in_pool = nullptr;
    Worker* next_hired = nullptr;
  } employment;

  void post(Job& job, int index) {
    job_ = &job;
    index_ = index;
    send(kPosted);
  }

  void finish() {
    if (state_.load(std::memory_order_relaxed) == kPosted && claim(kIdle)) {
      job_->run(index_);
    } else {
      job_->wait_until([this] { return state_.load(std::memory_order_acquire) == kIdle; });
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
      if (!await(posted, kPatienceForWork)) {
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
  int index_ = 0;
  Job* job_ = nullptr;
  std::mutex mutex_;
  std::condition_variable wake_;
  os::Thread thread_;  // last: it starts when the rest is made, and ends before the rest goes
};

// Never destroyed, since a thread of the host may still call the engine at exit.
struct Pool {
  static constexpr int kClosed = -(1 << 30);

  /// Negative while the workers are dismissed.
  std::atomic<int> callers = 0;
  std::atomic<Worker*> first = nullptr;
  std::atomic<int> size = 0;
  std::atomic<int> cores = 0;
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

// The workers of one call.
class Crew {
 public:
  Crew(Pool& pool, int wanted) noexcept : pool_(&pool), wanted_(wanted) {
    if (pool.callers.fetch_add(1, std::memory_order_acquire) < 0) return;
    // Those of this thread's last call have its data in their caches.
    hire_idle(true);
    hire_idle(false);
    while (size_ < wanted && start_worker()) continue;
  }
  ~Crew() {
    while (first_ != nullptr) {
      Worker::Employment& employment = first_->employment;
      first_ = employment.next_hired;
      employment.is_hired.store(false, std::memory_order_release);
    }
    pool_->callers.fetch_sub(1, std::memory_order_release);
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  void run(int count, Job& job) const {
    int index = 1;
    for (Worker* worker = first_; worker != nullptr; worker = worker->employment.next_hired)
      worker->post(job, index++);
    job.run(0);
    for (; index < count; ++index) job.run(index);
    for (Worker* worker = first_; worker != nullptr; worker = worker->employment.next_hired)
      worker->finish();
  }

 private:
  void add(Worker* worker) {
    worker->employment.employer.store(&helpers, std::memory_order_relaxed);
    worker->employment.next_hired = nullptr;
    *std::exchange(end_, &worker->employment.next_hired) = worker;
    ++size_;
  }

  void hire_idle(bool only_own) {
    for (Worker* worker = pool_->first.load(); worker != nullptr && size_ < wanted_;
         worker = worker->employment.next_in_pool.load()) {
      Worker::Employment& employment = worker->employment;
      if (only_own && employment.employer.load(std::memory_order_relaxed) != &helpers) continue;
      if (!employment.is_hired.load(std::memory_order_relaxed) &&
          !employment.is_hired.exchange(true, std::memory_order_acquire)) {
        add(worker);
      }
    }
  }

  // False if the pool is full, or if the system refuses another thread.
  bool start_worker() noexcept {
    Worker* worker = nullptr;
    const int before = pool_->size.fetch_add(1);
    try {
      if (before >= 2 * wanted_ && pool_->cores.load() == 0) pool_->cores.store(available_cores());
      if (before < 2 * std::max(wanted_, pool_->cores.load() - 1)) worker = new Worker;
    } catch (const std::exception&) {
      worker = nullptr;
    }
    if (worker == nullptr) {
      pool_->size.fetch_sub(1);
      return false;
    }
    add(worker);
    for (std::atomic<Worker*>* link = &pool_->first;;) {
      Worker* next = nullptr;
      if (link->compare_exchange_strong(next, worker)) return true;
      link = &next->employment.next_in_pool;
    }
  }

  Pool* pool_;
  int wanted_;
  int size_ = 0;
  Worker* first_ = nullptr;
  Worker** end_ = &first_;
};

// Not inlined, so that a call without teams has none on its stack.
[[gnu::noinline]] void run_teams(int count, int size, Task task) {
  std::array<Team, kMostTeams> teams;
  parallel_run(count * size, [&](int index) {
    teams[index / size].join(index % size, size, [&] { task(index / size); });
  });
}

}  // namespace

BorrowedPool::BorrowedPool(Run run) : outer_(std::exchange(helpers.borrowed, run)) {}
BorrowedPool::~BorrowedPool() { helpers.borrowed = outer_; }

void dismiss_workers() noexcept {
  Pool& pool = *newest_pool.load(std::memory_order_acquire);
  int callers = 0;
  if (pool.generation != fork_generation() ||
      !pool.callers.compare_exchange_strong(callers, Pool::kClosed)) {
    return;
  }
  for (Worker* worker = pool.first.exchange(nullptr); worker != nullptr;)
    delete std::exchange(worker, worker->employment.next_in_pool.load());
  pool.size.store(0);
  pool.callers.fetch_sub(Pool::kClosed);
}

int useful_threads(int threads, double multiply_adds) {
  // A few microseconds of work, against the fraction of one that a hand-over costs.
  constexpr double kLeastPerThread = 100'000;
  return static_cast<int>(std::clamp<double>(multiply_adds / kLeastPerThread, 1, threads));
}

void parallel_run(int count, Task task) {
  if (count <= 1 || helpers.are_none) {
    for (int index = 0; index < count; ++index) task(index);
    return;
  }
  Job job(task);
  if (helpers.team != nullptr) {
    helpers.team->run(count, job);
  } else if (helpers.borrowed != nullptr) {
    helpers.borrowed(count, [&](int index) { job.run(index); });
  } else {
    Crew(*process_pool(), count - 1).run(count, job);
  }
  job.rethrow();
}

void parallel_teams(int count, int team_size, Task task) {
  if (count <= 1 || team_size <= 1 || count > kMostTeams) {
    parallel_run(count, task);
  } else {
    run_teams(count, std::min(team_size, kLargestTeam), task);
  }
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
