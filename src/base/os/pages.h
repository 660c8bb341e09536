#pragma once

#include <cstddef>

namespace recurra::os {

/// The size of the huge pages that a process may ask for, or 0 if the system has none.
#ifdef __linux__
inline constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;
#else
inline constexpr std::size_t kHugePageBytes = 0;
#endif

/// Asks for huge pages under as much of the memory as fills them. It starts on such a page.
void prefer_huge_pages(void* start, std::size_t bytes);

}  // namespace recurra::os
