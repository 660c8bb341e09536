#include "session/executor_pool.h"

#include <algorithm>
#include <utility>

#include "base/memory_account.h"

namespace recurra {
namespace {

// Memory that is let go costs a page fault for each page when it is needed again.
constexpr int64_t kLargeBytes = 16 << 20;
constexpr int64_t kHugeBytes = 64 << 20;
constexpr int64_t kPatienceCalls = 32;

}  // namespace

struct ExecutorPool::Member {
  explicit Member(const Program& program)
      : account(std::make_shared<MemoryAccount>(program.settings().memory)), executor(program) {}

  std::shared_ptr<MemoryAccount> account;
  Executor executor;
  int64_t largest_arena_bytes = 0;
  /// The last call, on any executor, that needed a good part of so much.
  int64_t last_needed = 0;
};

ExecutorPool::ExecutorPool(const Program& program) : program_(&program) {}
ExecutorPool::~ExecutorPool() = default;

void ExecutorPool::lend(FunctionRef<void(Executor&)> use) {
  std::unique_ptr<Member> member;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    member = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!member) member = std::make_unique<Member>(*program_);
  {
    const MemoryScope scope(member->account);
    use(member->executor);  // after an error the executor goes, and with it any outsized arena
  }
  take_back(std::move(member));
}

void ExecutorPool::take_back(std::unique_ptr<Member> member) {
  const int64_t arena_bytes = member->executor.arena_bytes();
  member->largest_arena_bytes = std::max(member->largest_arena_bytes, arena_bytes);
  const auto is_needed = [&](const Member& any) {
    return 4 * arena_bytes >= any.largest_arena_bytes;
  };
  std::vector<std::unique_ptr<Member>> retired;  // freed once the lock is released
  const std::scoped_lock lock(mutex_);
  ++calls_;
  if (member->account->held_bytes() > kHugeBytes && is_needed(*member) &&
      std::exchange(expect_huge_until_, calls_ + kPatienceCalls) < calls_) {
    retired.push_back(std::move(member));
    return;
  }
  idle_.push_back(std::move(member));
  for (std::unique_ptr<Member>& idle : idle_) {
    if (is_needed(*idle)) idle->last_needed = calls_;
    if (calls_ - idle->last_needed > kPatienceCalls && idle->account->held_bytes() > kLargeBytes) {
      retired.push_back(std::move(idle));
    }
  }
  if (!retired.empty()) std::erase(idle_, nullptr);
}

}  // namespace recurra
