#pragma once

#include "kernels/gemm.h"
#include "recurra/options.h"

namespace recurra {

/// Products whose b is packed to fewer bits; a, c and the sums' last stage stay float32. They have
/// only `multiply`, and their panels are opaque but for `group_stride`.
struct NarrowGemmKernels {
  GemmKernels<float> bf16;
  GemmKernels<float> int8;
  /// The same on dot-product instructions, which not every CPU with this instruction set has.
  GemmKernels<float> bf16_dot;
  GemmKernels<float> int8_dot;
};

/// Element (k, j) is scales[j] * (bytes(k, j) - zeros[j]).
struct IntegerMatrix {
  Matrix<std::uint8_t> bytes;
  bool is_signed;
  const float* scales;
  const std::int32_t* zeros;
};

/// The rows of a convolution's product, each in pieces: element k of row i is
/// bytes[starts[i] + runs[k / run_length] + k % run_length].
struct ByteWindows {
  const std::uint8_t* bytes;
  const std::int64_t* starts;
  const std::int64_t* runs;
  std::int64_t run_length;
};

/// Int8 products whose b a model has quantised. Its integers are kept, and their sums are exact.
struct IntegerGemm {
  GemmKernels<float> gemm;
  /// In place of `gemm.pack`.
  void (*pack)(const IntegerMatrix& b, std::int64_t depth, std::int64_t columns, float* packed);
  /// `a`, which lies on `product.grid`, replaces `product.a`.
  void (*multiply_windows)(const Product<float>& product, const ByteWindows& a);
};

struct IntegerKernels {
  /// The faster of the two for weights that `rarely_saturate`.
  IntegerGemm narrow;
  IntegerGemm widened;
  /// On dot-product instructions.
  IntegerGemm dot;
  /// The grid that spans the numbers and zero, as ONNX's DynamicQuantizeLinear has it. The scale is
  /// NaN unless they are all finite.
  ByteGrid (*span)(const float* from, std::int64_t count);
  /// The bytes of the grid's nearest points.
  void (*round)(const float* from, std::int64_t count, ByteGrid grid, std::uint8_t* to);
};

/// Whether the products of two neighbouring weights nearly always sum within 16 bits, as those of
/// seven bits always do. Such weights have faster kernels on x86 without VNNI.
bool rarely_saturate(const std::uint8_t* bytes, std::int64_t count, bool is_signed);
const IntegerGemm& integer_gemm(bool narrow);

/// Shallower products stay float32: there is too little of them to pay for converting activations.
inline constexpr std::int64_t kLeastNarrowDepth = 32;

/// Whether the active instruction set can run the `_dot` kernels of this precision on this CPU.
/// Defined in isa.cpp, the one file that asks the CPU anything.
bool has_dot_product(Precision precision);
/// Whether the CPU can run the int8 `_dot` kernels of AVX2.
bool has_avx_vnni();

/// The kernels for a model's constant weights of this depth.
template <class T>
const GemmKernels<T>& gemm_for_weights(Precision precision, std::int64_t depth);

}  // namespace recurra
