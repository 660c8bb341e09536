#include "base/os/pages.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace recurra::os {

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) {
#ifdef __linux__
  madvise(start, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
#endif
}

}  // namespace recurra::os
