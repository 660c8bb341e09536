#pragma once

#include <cstdint>

#include "recurra/tensor.h"

namespace recurra::math {

/// What elementwise ops are made of. The arguments and the result have one type: float32, float64,
/// int64 or uint64, or int32 for a few. A truth is 1 or 0 of that type.
enum class Primitive : std::uint8_t {
  // Of one argument.
  kCopy,
  kNeg,
  kAbs,
  kSqrt,
  kFloor,
  kCeil,
  kRound,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSigmoid,
  kSoftplus,
  kTanh,
  kErf,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  // Of two.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kFloorMod,
  kTruncatedMod,
  kMax,
  kMin,
  kEqual,
  kLess,
  kLessOrEqual,
  kLeakyRelu,  // a > 0 ? a : a * b
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,
  kShiftRight,
  // Of three.
  kSelect,  // a != 0 ? b : c
  kClip,    // min(max(a, b), c)
  kMulAdd,  // a * b + c, rounded twice, so that fusing it changes no result
};

inline constexpr int kMaxArity = 3;

/// The shape of one primitive's work: planes of rows. Strides count elements, and are those of the
/// arguments and then of the result.
struct ElementTile {
  static constexpr int kResult = kMaxArity;

  std::int64_t planes;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t plane_stride[kMaxArity + 1];
  std::int64_t row_stride[kMaxArity + 1];
  /// Bit i: argument i holds one element per row.
  unsigned repeated;
};

/// `out` overlaps no argument, unless it is the first or the third.
using TileKernel = void (*)(const ElementTile& tile, const void* a, const void* b, const void* c,
                            void* out);

/// A plain loop, which calls libm in double and rounds once. Null if the type lacks the primitive.
/// Integers wrap around, and their division by zero throws.
TileKernel find_scalar_kernel(Primitive primitive, DType dtype);

struct TileKernels {
  /// For float32. Null if the primitive has no vector form.
  TileKernel (*find)(Primitive primitive, unsigned repeated);
};

struct WideTileKernels {
  /// The commonest primitives of float64, int64 and int32, which has no scalar kernels. Null for
  /// the others, and for all in a build for inference alone.
  TileKernel (*find)(Primitive primitive, DType dtype);
};

}  // namespace recurra::math
