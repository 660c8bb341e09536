#pragma once

#include "kernels/gemm.h"

namespace recurra {

/// Part of one row's product with a cell's R, and optionally of the next step's, from one read of
/// the weights. Sums have the order of GemmKernels::multiply.
struct PairedProduct {
  /// Packed by the float32 GemmKernels.
  Panels<float> b;
  /// One side of b has several gates. Along its depth each has `units`, and along its columns and
  /// in all the rows, they lie `padded` apart.
  std::int64_t depth_gates;
  std::int64_t column_gates;
  std::int64_t units;
  std::int64_t padded;
  /// The units of each gate that take part. Columns go in whole vectors.
  std::int64_t depth_begin;
  std::int64_t depth_end;
  std::int64_t begin;
  std::int64_t end;
  /// As in Product.
  bool backwards;

  /// c = addend + (resumed + a * b), where null means zero. Both may be c.
  const float* a;
  const float* resumed;
  const float* addend;
  float* c;
  /// With a `next_c`, that becomes next_a * b, and c just a * b.
  const float* next_a;
  float* next_c;
};

struct PairedKernels {
  /// Null in a build for inference alone.
  void (*multiply)(const PairedProduct& product);
};

}  // namespace recurra
