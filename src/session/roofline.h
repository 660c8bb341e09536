#pragma once

#include <cstdint>

namespace recurra {

// The measured ceilings of this machine, with the active instruction set. Each is the best of
// several short runs.

/// float32 multiply-adds per second, on all of `threads` together.
double measure_multiply_add_rate(int threads);

/// Bytes per second at which `threads` read, again and again, their shares of `bytes` bytes.
double measure_read_rate(std::int64_t bytes, int threads);

}  // namespace recurra
