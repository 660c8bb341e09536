#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "recurra/tensor.h"

namespace recurra {

/// A tensor of a model's main graph. Its type serves where the file declares none.
struct KeptOutput {
  std::string name;
  DType dtype = DType::kFloat32;
  std::optional<int> rank;
};

/// A serialized model with these outputs, and only the nodes, initializers and inputs that they
/// need. `model` has been read without an error, and has no external data.
std::string extract_model(std::string_view model, std::span<const KeptOutput> outputs);

}  // namespace recurra
