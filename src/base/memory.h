#pragma once

#include <cstdint>
#include <memory>

namespace recurra {

inline constexpr std::int64_t kCacheLineBytes = 64;

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t by) {
  return (value + by - 1) / by;
}
constexpr std::int64_t round_up(std::int64_t value, std::int64_t to) {
  return ceil_div(value, to) * to;
}

/// Uninitialised memory that starts on a cache line; never null. Throws Error if there is none.
std::shared_ptr<void> allocate_aligned(std::int64_t bytes);

/// Memory that only grows, so that repeated use allocates nothing.
class Block {
 public:
  /// At least `bytes` bytes. Growing discards the contents.
  void* reserve(std::int64_t bytes) {
    if (bytes > capacity_bytes_) grow(bytes);
    return memory_.get();
  }
  void* data() const { return memory_.get(); }

 private:
  void grow(std::int64_t bytes);

  std::shared_ptr<void> memory_;
  std::int64_t capacity_bytes_ = -1;
};

}  // namespace recurra
