#include "plan/loops/loop_step.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "passes/tasks/add_axis.h"

namespace recurra {
namespace {

constexpr int64_t kTripsPerInterruptCheck = 16;

/// One thread's part of a call.
struct Worker {
  /// A region's next address is `address * sign + shift`.
  struct Motion {
    std::size_t region;
    std::uintptr_t sign;
    std::uintptr_t shift;
  };

  /// Steps keep state, so no two workers run the same ones.
  LoopSchedule::Pair restore;
  LoopSchedule::Pair replay;
  LoopSchedule::Pair core;
  std::vector<std::uintptr_t> regions;
  std::vector<Motion> motions;
};

class LoopStep {
 public:
  explicit LoopStep(LoopSchedule schedule) : loop_(std::move(schedule)), workers_(loop_.workers) {
    std::size_t windows = 0;
    for (const auto* pair :
         {&loop_.before, &loop_.restore, &loop_.replay, &loop_.core, &loop_.after}) {
      for (const Routine& routine : *pair) windows = std::max(windows, routine.windows.size());
    }
    // The slack keeps two workers' addresses off one cache line.
    for (Worker& worker : workers_) {
      worker.regions.resize(Routine::kFirstWindowRegion + windows + 8);
      worker.motions.resize(windows + 4);
      worker.restore = loop_.restore;
      worker.replay = loop_.replay;
      worker.core = loop_.core;
      if (&worker == workers_.data()) continue;
      for (auto* pair : {&worker.restore, &worker.replay, &worker.core}) {
        for (Routine& routine : *pair) {
          if (routine.plan) routine.plan = routine.plan->twin();
        }
      }
    }
  }

  void operator()(const StepArgs& args) {
    CallState& call = args.call();
    count_trips(call);
    const int64_t chunks = ceil_div(loop_.steps, loop_.chunk);
    for (int64_t done = 0; done < chunks; ++done) {
      const int64_t first = (loop_.backwards ? chunks - 1 - done : done) * loop_.chunk;
      run_chunk(args, first, std::min(loop_.chunk, loop_.steps - first));
    }
  }

 private:
  /// Where and when a routine runs.
  struct Place {
    const StepArgs* args;
    int64_t first;
    int64_t row;
    int worker;
  };

  void count_trips(CallState& call) const {
    if (loop_.most_trips < 0) return;
    if (loop_.steps > loop_.most_trips - call.loop_trips) {
      fail("loops would make more than ", loop_.most_trips,
           " trips in this call. Feed a shorter sequence, or raise Limits.max_loop_trips.");
    }
    call.loop_trips += loop_.steps;
  }

  void run_chunk(const StepArgs& args, int64_t first, int64_t count) {
    const Place whole{&args, first, 0, 0};
    const int kind = count == loop_.chunk ? 0 : 1;
    run_once(loop_.before[kind], whole, args.call());
    const int64_t groups = ceil_div(loop_.rows, loop_.group);
    const int workers = args.call().timer != nullptr ? 1 : loop_.workers;
    const auto work = [&](int worker, CallState& call) {
      for (int64_t group = groups * worker / workers; group < groups * (worker + 1) / workers;
           ++group) {
        const Place place{&args, first, group * loop_.group, worker};
        const int size = place.row + loop_.group <= loop_.rows ? 0 : 1;
        const Worker& own = workers_[worker];
        run_once(own.restore[size], place, call);
        run_trips(own.replay[size], place, count, false, call);
        run_trips(own.core[size], place, count, loop_.backwards, call);
      }
    };
    if (workers == 1) {
      work(0, args.call());
    } else {
      parallel_run(workers, [&](int worker) {
        CallState call = args.call();
        work(worker, call);
      });
    }
    run_once(loop_.after[kind], whole, args.call());
    if (count < loop_.steps) check_interrupt();
  }

  int64_t ticks(Clock clock, int64_t first, int64_t trip) const {
    const int64_t made = loop_.backwards ? loop_.steps - 1 - trip : trip;
    switch (clock) {
      case Clock::kTrip:
        return trip;
      case Clock::kTripInChunk:
        return trip - first;
      case Clock::kChunk:
        return first / loop_.chunk;
      case Clock::kEvenOdd:
        return made & 1;
      case Clock::kOddEven:
        return ~made & 1;
      default:
        return 0;
    }
  }

  /// Points the worker's regions at a trip, and gives how many of them move to reach `trip + step`.
  std::size_t open(const Routine& routine, const Place& place, int64_t trip, int64_t step) {
    const auto address = [&](int operand) {
      return reinterpret_cast<std::uintptr_t>(operand >= 0 ? place.args->in(operand)
                                                           : place.args->out(~operand));
    };
    Worker& worker = workers_[place.worker];
    worker.regions[Routine::kArenaRegion] =
        address(loop_.arena_operand) + place.worker * loop_.arena_bytes;
    std::size_t region = Routine::kFirstWindowRegion;
    std::size_t moving = 0;
    for (const Window& window : routine.windows) {
      const std::uintptr_t start = address(window.operand) + window.offset_bytes +
                                   place.row * window.row_bytes +
                                   place.worker * window.worker_bytes;
      worker.regions[region] = start + ticks(window.clock, place.first, trip) * window.tick_bytes;
      const auto tick = static_cast<std::uintptr_t>(window.tick_bytes);
      if (window.clock == Clock::kEvenOdd || window.clock == Clock::kOddEven) {
        worker.motions[moving++] = {region, ~std::uintptr_t{0}, 2 * start + tick};
      } else if (window.clock == Clock::kTrip || window.clock == Clock::kTripInChunk) {
        worker.motions[moving++] = {region, 1, static_cast<std::uintptr_t>(step) * tick};
      }
      ++region;
    }
    return moving;
  }

  void run_once(const Routine& routine, const Place& place, CallState& call) {
    if (!routine.plan) return;
    open(routine, place, place.first, 0);
    // The steps that go slice by slice then give each trip the key that it has in `run_trips`.
    const std::uint64_t key = call.random_key;
    call.random_key += place.first;
    routine.plan->run(workers_[place.worker].regions.data(), call);
    call.random_key = key;
  }

  void run_trips(const Routine& routine, const Place& place, int64_t count, bool backwards,
                 CallState& call) {
    if (!routine.plan) return;
    const int64_t step = backwards ? -1 : 1;
    int64_t trip = backwards ? place.first + count - 1 : place.first;
    Worker& worker = workers_[place.worker];
    const auto motions = std::span(worker.motions).first(open(routine, place, trip, step));
    const std::uint64_t key = call.random_key;
    for (int64_t made = 1; made <= count; ++made, trip += step) {
      call.random_key = key_of_slice(key, trip);
      call.is_odd_trip = (trip & 1) != 0;
      routine.plan->run(worker.regions.data(), call);
      for (const auto& [region, sign, shift] : motions) {
        worker.regions[region] = worker.regions[region] * sign + shift;
      }
      if (made % kTripsPerInterruptCheck == 0) check_interrupt();
    }
    call.random_key = key;
  }

  LoopSchedule loop_;
  std::vector<Worker> workers_;
};

}  // namespace

StepFunction make_loop_step(LoopSchedule schedule) { return LoopStep(std::move(schedule)); }

}  // namespace recurra
