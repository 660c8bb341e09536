#pragma once

// What the name of a tensor says of it.

#include <string_view>

namespace recurra {

/// "bias" of "head.bias".
std::string_view leaf_of(std::string_view name);

/// "b" of "b~2", a part that was split from it. Any other name stays whole.
std::string_view merged_name(std::string_view name);

/// "linear" of "linear_2".
std::string_view without_count(std::string_view name);

/// Exporters keep a parameter's name, and make these up for what they fold.
bool is_made_up(std::string_view name);

/// TensorFlow names a variable's value for its read. A literal that is equal may share the tensor.
bool is_named_as_variable(std::string_view name);

/// As a layer's own parameters are named.
bool is_named_as_weight(std::string_view name);

/// As the matrices of layers and cells are named: "in_proj_weight", "W_ih", "Uz".
bool is_named_as_matrix(std::string_view name);

/// As the buffers are named that scale or mask data: "y_mean", "causal_mask".
bool is_named_as_fixed(std::string_view name);

/// As the matrices are named that hold a transform: "forward_basis", "mel_filters".
bool is_named_as_basis(std::string_view name);

}  // namespace recurra
