#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "recurra/options.h"

namespace recurra {

/// A serialized model that gives the named tensors of `model`, and holds nothing that they do not
/// need. Throws if one is not a tensor of its main graph.
std::string keep_outputs(std::string_view model, const std::vector<std::string>& outputs,
                         const Options& options);

}  // namespace recurra
