#pragma once

#include <cstdint>

#include "recurra/session.h"
#include "session/count_products.h"

namespace recurra {

/// The work that a call with these inputs, in the order of the session's, must do.
std::optional<std::vector<ProductWork>> count_products(const Session& session,
                                                       std::span<const Tensor> inputs);

// The measured ceilings of this machine, with the active instruction set. Each is the best of
// several short runs.

/// float32 multiply-adds per second, on all of the threads together.
double measure_multiply_add_rate(const Options& options);

/// Bytes per second at which the threads read, again and again, their shares of `bytes` bytes.
double measure_read_rate(std::int64_t bytes, const Options& options);

}  // namespace recurra
