#pragma once

// Sessions against which the passes and the ops' gradients are tested.

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "recurra/session.h"

namespace recurra {

/// Runs a serialized model as it is written: no pass touches it, but `outline` if that is asked
/// for.
Session unoptimized_session(std::span<const std::byte> model, const SessionOptions& options);

/// From the model's inputs and its float outputs' gradients, named "d:" and the output, to the
/// gradients of the inputs in `wanted`. With `optimize` its graph has a Trainer's passes.
Session gradient_session(std::span<const std::byte> model, const Options& options,
                         const std::vector<std::string>& wanted, bool optimize);

}  // namespace recurra
