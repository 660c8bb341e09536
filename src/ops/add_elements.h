#pragma once

#include <cstdint>

namespace recurra {

/// sum += from, in pieces of a fixed length, which the compiler makes vectors of.
template <class From, class Sum>
void add_elements(const From* __restrict from, Sum* __restrict sum, std::int64_t count) {
  constexpr int kPiece = 8;
  std::int64_t i = 0;
  for (; i + kPiece <= count; i += kPiece) {
    for (int lane = 0; lane < kPiece; ++lane) sum[i + lane] += static_cast<Sum>(from[i + lane]);
  }
  for (; i < count; ++i) sum[i] += static_cast<Sum>(from[i]);
}

}  // namespace recurra
