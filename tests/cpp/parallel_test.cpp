#include "base/parallel.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "base/borrowed_pool.h"
#include "recurra/error.h"

namespace recurra {
namespace {

/// Lets tasks find out whether this many of them run at once.
class Meeting {
 public:
  explicit Meeting(int guests) : guests_(guests) {}

  void attend() {
    ++arrived_;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (arrived_ < guests_ && !was_missed_) {
      if (std::chrono::steady_clock::now() > deadline) was_missed_ = true;
      std::this_thread::yield();
    }
  }
  bool took_place() const { return arrived_ == guests_ && !was_missed_; }

 private:
  int guests_;
  std::atomic<int> arrived_ = 0;
  std::atomic<bool> was_missed_ = false;
};

/// Each of `teams` tasks adds 1 to `size` numbers of its own, `rounds` times over.
void expect_teams_to_count(int teams, int size, int rounds) {
  std::vector<std::vector<int>> counts(teams, std::vector<int>(size + 1));
  parallel_teams(teams, size, [&](int team) {
    for (int round = 0; round < rounds; ++round) {
      // An index moves from thread to thread, and one is beyond the team.
      parallel_run(size + 1, [&](int index) { ++counts[team][(index + round) % (size + 1)]; });
    }
  });
  for (const std::vector<int>& own : counts) EXPECT_EQ(own, std::vector<int>(size + 1, rounds));
}

struct Parallel : testing::Test {
  // Other tests count the process's threads.
  void TearDown() override { dismiss_workers(); }
};

TEST_F(Parallel, TwoCallersEachHaveAllTheirThreads) {
  Meeting meeting(6);
  const auto call = [&] { parallel_run(3, [&](int) { meeting.attend(); }); };
  std::thread other(call);
  call();
  other.join();
  EXPECT_TRUE(meeting.took_place());
}

TEST_F(Parallel, ManyCallersShareThePoolWhileItIsDismissed) {
  std::vector<std::thread> callers;
  callers.reserve(6);
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([] {
      std::vector<int> counts(3);
      for (int round = 0; round < 200; ++round) {
        parallel_run(3, [&](int index) { ++counts[index]; });
        if (round % 50 == 0) dismiss_workers();
      }
      EXPECT_EQ(counts, std::vector<int>(3, 200));
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST_F(Parallel, ACallInsideATaskStaysOnItsThread) {
  parallel_run(2, [](int) {
    parallel_run(4, [own = std::this_thread::get_id()](int) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      EXPECT_EQ(std::this_thread::get_id(), own);
    });
  });
}

TEST_F(Parallel, AllMembersOfAllTeamsWorkAtOnce) {
  Meeting meeting(6);
  parallel_teams(2, 3, [&](int) { parallel_run(3, [&](int) { meeting.attend(); }); });
  EXPECT_TRUE(meeting.took_place());
}

TEST_F(Parallel, TeamsRunEachTaskOnce) {
  expect_teams_to_count(3, 2, 300);
  expect_teams_to_count(2, kLargestTeam, 3);
}

TEST_F(Parallel, TeamsNeedNoThreadsAndNoOrder) {
  const BorrowedPool backwards([](int count, FunctionRef<void(int)> task) {
    while (count-- > 0) task(count);
  });
  expect_teams_to_count(3, 4, 5);
}

TEST_F(Parallel, AnErrorInATeamReachesTheCaller) {
  const auto work = [](int team) {
    parallel_run(2, [team](int index) {
      if (team == 1 && index == 1) throw Error("the cause");
    });
  };
  for (int round = 0; round < 20; ++round) {
    try {
      parallel_teams(2, 2, work);
      FAIL();
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "the cause");
    }
  }
}

}  // namespace
}  // namespace recurra
