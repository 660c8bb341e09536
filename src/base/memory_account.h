#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace recurra {

/// Counts the memory that one owner holds, such as a session, against Limits::max_memory_bytes.
class MemoryAccount {
 public:
  /// With a limit of 0 it refuses what would take the process past the memory that it may use.
  explicit MemoryAccount(std::int64_t limit_bytes);
  /// For a part of what `whole` counts.
  explicit MemoryAccount(std::shared_ptr<MemoryAccount> whole) : whole_(std::move(whole)) {}

  std::int64_t held_bytes() const { return held_bytes_.load(std::memory_order_relaxed); }

 private:
  friend class MemoryCharge;

  void add(std::int64_t bytes);
  void remove(std::int64_t bytes) noexcept;

  std::int64_t limit_bytes_ = 0;
  std::shared_ptr<MemoryAccount> whole_;
  std::atomic<std::int64_t> held_bytes_ = 0;
};

/// While it lives, what this thread gets from `allocate_aligned` counts in `account`, if that is
/// not null, until it is freed.
class MemoryScope {
 public:
  explicit MemoryScope(const std::shared_ptr<MemoryAccount>& account) noexcept;
  explicit MemoryScope(std::shared_ptr<MemoryAccount>&&) = delete;
  ~MemoryScope();
  MemoryScope(const MemoryScope&) = delete;
  MemoryScope& operator=(const MemoryScope&) = delete;

  /// The innermost scope's account, or `otherwise`.
  static const std::shared_ptr<MemoryAccount>& current_or(
      const std::shared_ptr<MemoryAccount>& otherwise) noexcept;

 private:
  const std::shared_ptr<MemoryAccount>* outer_;
};

inline const std::shared_ptr<MemoryAccount> kNoAccount;

/// Bytes that count in an account for as long as it lives.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  ~MemoryCharge();
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;

  /// Adds to the account that was this thread's the first time. Throws Error if that passes its
  /// limit. Less than a page is not counted, which keeps small calls off shared counters.
  void add(std::int64_t bytes);

 private:
  std::shared_ptr<MemoryAccount> account_;
  std::int64_t bytes_ = 0;
};

}  // namespace recurra
