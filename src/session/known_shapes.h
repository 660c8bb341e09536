#pragma once

// What a session knows of shapes before any call.

#include <map>
#include <string>

#include "recurra/session.h"

namespace recurra {

/// The shapes of the outputs, by name, if the inputs' are all fixed. Those that data decides are
/// left out.
std::map<std::string, Shape> fixed_output_shapes(const Session& session);

/// The model's short constants by name, with those that loading has computed: sizes, pads, axes.
Feeds short_constants(const Session& session);

}  // namespace recurra
