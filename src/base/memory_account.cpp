#include "base/memory_account.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/usage.h"

namespace recurra {
namespace {

thread_local const std::shared_ptr<MemoryAccount>* current_account = nullptr;

// Linux grants more memory than there is, and kills the process that touches it.
void require_room(std::int64_t held_bytes, std::int64_t bytes) {
  constexpr std::int64_t kWorthAskingBytes = 16 << 20;
  const std::int64_t used_bytes =
      bytes < kWorthAskingBytes ? held_bytes : std::max(held_bytes, resident_memory_bytes());
  if (bytes <= usable_memory_bytes() - used_bytes) return;
  fail("out of memory: ", bytes, " bytes are needed beside the ", used_bytes,
       " in use, and the process may use ", usable_memory_bytes(),
       ". Feed a smaller batch or a shorter sequence, or set the limit max_memory_bytes higher "
       "if there is swap.");
}

}  // namespace

MemoryAccount::MemoryAccount(std::int64_t limit_bytes) : limit_bytes_(limit_bytes) {
  if (limit_bytes < 0) {
    fail("max_memory_bytes is ", limit_bytes, ". Give a size, or 0 for what the process may use.");
  }
}

void MemoryAccount::add(std::int64_t bytes) {
  const std::int64_t before = held_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  try {
    if (whole_) {
      whole_->add(bytes);
    } else if (limit_bytes_ == 0) {
      require_room(before, bytes);
    } else if (bytes > limit_bytes_ - before) {
      fail("out of memory: ", bytes, " bytes are needed beside the ", before,
           " in use, and the limit max_memory_bytes is ", limit_bytes_,
           ". Feed a smaller batch or a shorter sequence, or raise the limit.");
    }
  } catch (...) {
    held_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
    throw;
  }
}

void MemoryAccount::remove(std::int64_t bytes) noexcept {
  held_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
  if (whole_) whole_->remove(bytes);
}

MemoryScope::MemoryScope(const std::shared_ptr<MemoryAccount>& account) noexcept
    : outer_(std::exchange(current_account, &account)) {}
MemoryScope::~MemoryScope() { current_account = outer_; }

const std::shared_ptr<MemoryAccount>& MemoryScope::current_or(
    const std::shared_ptr<MemoryAccount>& otherwise) noexcept {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): callers pass what outlives the use.
  return current_account != nullptr && *current_account ? *current_account : otherwise;
}

MemoryCharge::~MemoryCharge() {
  if (account_) account_->remove(bytes_);
}

void MemoryCharge::add(std::int64_t bytes) {
  constexpr std::int64_t kLeastCountedBytes = 4096;
  if (bytes < kLeastCountedBytes) return;
  if (!account_) account_ = MemoryScope::current_or(kNoAccount);
  if (!account_) return;
  account_->add(bytes);
  bytes_ += bytes;
}

}  // namespace recurra
