#include "base/memory.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "base/deadline.h"
#include "base/error.h"
#include "base/memory_account.h"
#include "base/os/pages.h"

namespace recurra {
namespace {

struct Allocation {
  MemoryCharge charge;
  std::unique_ptr<void, decltype([](void* block) { std::free(block); })> block;
};

}  // namespace

std::shared_ptr<void> allocate_aligned(std::int64_t bytes) {
  constexpr std::int64_t kLargeBytes = std::int64_t{2} << 20;
  if (bytes >= kLargeBytes) check_time_for(bytes);
  // Weights and arenas are swept whole on every call, so large ones ask for huge pages: small
  // pages cost TLB misses, and scatter the block unevenly over the sets of the L2 cache.
  constexpr std::int64_t kHugePageBytes = os::kHugePageBytes;
  const bool huge = kHugePageBytes != 0 && bytes >= kHugePageBytes;
  const std::int64_t alignment = huge ? kHugePageBytes : kCacheLineBytes;
  // Aligning by hand keeps small blocks on malloc's fast path, which aligned_alloc leaves.
  std::size_t space = bytes + alignment;
  auto owner = std::make_shared<Allocation>();
  owner->charge.add(bytes);
  // An address may have only 32 bits.
  if (bytes <= PTRDIFF_MAX - alignment) owner->block.reset(std::malloc(space));
  if (!owner->block) {
    fail("out of memory: could not allocate ", bytes,
         " bytes. Feed a smaller batch or a shorter sequence, or free some memory.");
  }
  void* start = owner->block.get();
  std::align(alignment, bytes, start, space);
  if (huge) os::prefer_huge_pages(start, bytes);
  return {std::move(owner), start};
}

void Block::grow(std::int64_t bytes) {
  // The headroom spares a run of slowly growing shapes a new block, and its page faults, each.
  std::int64_t capacity_bytes = capacity_bytes_ < 0 ? bytes : bytes + bytes / 4;
  memory_.reset();
  capacity_bytes_ = -1;
  try {
    memory_ = allocate_aligned(capacity_bytes);
  } catch (const Error&) {
    memory_ = allocate_aligned(capacity_bytes = bytes);
  }
  capacity_bytes_ = capacity_bytes;
}

}  // namespace recurra
