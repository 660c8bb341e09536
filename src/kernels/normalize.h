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

struct NormalizeKernels {
  void (*softmax)(const Rows& rows);
  void (*log_softmax)(const Rows& rows);
  void (*standardize)(const Rows& rows, const Standardization& how);
};

}  // namespace recurra::math
