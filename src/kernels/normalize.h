#pragma once

#include <cstdint>

namespace recurra::math {

/// Dense float32 rows, none of them empty. `out` does not overlap `in`.
struct Rows {
  const float* in;
  float* out;
  std::int64_t count;
  std::int64_t length;
};

/// out = (in - mean) / sqrt(variance + epsilon) * scale + bias
struct Standardization {
  float epsilon;
  /// Whether to subtract the mean. If not, the mean square takes the place of the variance.
  bool centered;
  /// One per column. Either may be null.
  const float* scale;
  const float* bias;
  /// One per row, to be written. Both or neither are null.
  float* mean;
  float* inverse_deviation;
};

/// From `in`, the gradient of a Standardization's result, gives that of its input.
struct StandardizationGradient {
  bool centered;
  /// The result without its scale and bias.
  const float* unit;
  /// One per row.
  const float* inverse_deviation;
  /// One per column, or null.
  const float* scale;
};

struct NormalizeKernels {
  void (*softmax)(const Rows& rows);
  void (*log_softmax)(const Rows& rows);
  void (*standardize)(const Rows& rows, const Standardization& how);
  /// Null in a build for inference alone.
  void (*standardize_gradient)(const Rows& rows, const StandardizationGradient& how);
};

}  // namespace recurra::math
