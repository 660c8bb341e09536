#include <cmath>
#include <type_traits>

#include "base/error.h"
#include "kernels/tile.h"

namespace recurra::math {
namespace {

using std::int64_t;
using std::uint64_t;
using enum Primitive;

template <class T, class Function>
void map_tile(const ElementTile& given, const void* a, const void* b, const void* c, void* result) {
  // A copy, which the compiler knows that the stores leave alone.
  const ElementTile tile = given;
  const void* const in[] = {a, b, c};
  for (int64_t line = 0, plane = 0, row = 0; line < tile.planes * tile.rows; ++line, ++row) {
    if (row == tile.rows) {
      row = 0;
      ++plane;
    }
    const auto start = [&](unsigned i) {
      return plane * tile.plane_stride[i] + row * tile.row_stride[i];
    };
    T* out = static_cast<T*>(result) + start(ElementTile::kResult);
    for (int64_t column = 0; column < tile.columns; ++column) {
      const auto arg = [&](unsigned i) {
        const int64_t step = ~tile.repeated >> i & 1U;
        return static_cast<const T*>(in[i])[start(i) + column * step];
      };
      if constexpr (std::is_invocable_v<Function, T>) {
        out[column] = static_cast<T>(Function{}(arg(0)));
      } else if constexpr (std::is_invocable_v<Function, T, T>) {
        out[column] = static_cast<T>(Function{}(arg(0), arg(1)));
      } else {
        out[column] = static_cast<T>(Function{}(arg(0), arg(1), arg(2)));
      }
    }
  }
}

template <class T, class Function>
TileKernel loop(Function /*function*/) {
  return map_tile<T, Function>;
}

/// T is double, or uint64 for both integer types: it gives the same bits, and wraps around.
template <class T>
TileKernel find_arithmetic(Primitive primitive) {
  // clang-format off
  switch (primitive) {
    case kCopy: return loop<T>([](T a) { return a; });
    case kNeg: return loop<T>([](T a) { return -a; });
    case kAdd: return loop<T>([](T a, T b) { return a + b; });
    case kSub: return loop<T>([](T a, T b) { return a - b; });
    case kMul: return loop<T>([](T a, T b) { return a * b; });
    case kMulAdd: return loop<T>([](T a, T b, T c) { return a * b + c; });
    case kEqual: return loop<T>([](T a, T b) { return a == b; });
    case kSelect: return loop<T>([](T a, T b, T c) { return a != 0 ? b : c; });
    default: return nullptr;
  }
  // clang-format on
}

template <class T>
T clip(T x, T low, T high) {
  const T raised = low > x ? low : x;
  return high < raised ? high : raised;
}

/// Apart from the comparison, which then needs no branch.
template <class T>
T unless_nan(T first, T extreme) {
  return std::isnan(first) ? first : extreme;
}

template <class T>
TileKernel find_ordering(Primitive primitive) {
  // clang-format off
  switch (primitive) {
    case kMax: return loop<T>([](T a, T b) { return unless_nan(a, a > b ? a : b); });
    case kMin: return loop<T>([](T a, T b) { return unless_nan(a, a < b ? a : b); });
    case kLess: return loop<T>([](T a, T b) { return a < b; });
    case kLessOrEqual: return loop<T>([](T a, T b) { return a <= b; });
    case kClip: return loop<T>([](T a, T b, T c) { return clip(a, b, c); });
    default: return nullptr;
  }
  // clang-format on
}

double floor_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T sigmoid(T x) {
  return 1 / (1 + static_cast<T>(std::exp(-static_cast<double>(x))));
}

template <class T>
T softplus(T x) {
  const double small = static_cast<T>(std::exp(-std::fabs(static_cast<double>(x))));
  return (x < 0 ? 0 : x) + static_cast<T>(std::log1p(small));
}

template <class T>
TileKernel find_libm(Primitive primitive) {
  // clang-format off
  switch (primitive) {
    case kExp: return loop<T>([](double a) { return std::exp(a); });
    case kExpm1: return loop<T>([](double a) { return std::expm1(a); });
    case kLog: return loop<T>([](double a) { return std::log(a); });
    case kLog1p: return loop<T>([](double a) { return std::log1p(a); });
    case kSigmoid: return loop<T>([](T a) { return sigmoid(a); });
    case kSoftplus: return loop<T>([](T a) { return softplus(a); });
    case kTanh: return loop<T>([](double a) { return std::tanh(a); });
    case kErf: return loop<T>([](double a) { return std::erf(a); });
    case kSin: return loop<T>([](double a) { return std::sin(a); });
    case kCos: return loop<T>([](double a) { return std::cos(a); });
    case kTan: return loop<T>([](double a) { return std::tan(a); });
    case kAsin: return loop<T>([](double a) { return std::asin(a); });
    case kAcos: return loop<T>([](double a) { return std::acos(a); });
    case kAtan: return loop<T>([](double a) { return std::atan(a); });
    case kSinh: return loop<T>([](double a) { return std::sinh(a); });
    case kCosh: return loop<T>([](double a) { return std::cosh(a); });
    case kAsinh: return loop<T>([](double a) { return std::asinh(a); });
    case kAcosh: return loop<T>([](double a) { return std::acosh(a); });
    case kAtanh: return loop<T>([](double a) { return std::atanh(a); });
    case kPow: return loop<T>([](T a, T b) { return std::pow(a, b); });
    case kFloorMod: return loop<T>([](double a, double b) { return floor_mod(a, b); });
    case kTruncatedMod: return loop<T>([](double a, double b) { return std::fmod(a, b); });
    default: return nullptr;
  }
  // clang-format on
}

TileKernel find_double(Primitive primitive) {
  using T = double;
  if (const TileKernel kernel = find_arithmetic<T>(primitive)) return kernel;
  if (const TileKernel kernel = find_ordering<T>(primitive)) return kernel;
  // clang-format off
  switch (primitive) {
    case kAbs: return loop<T>([](T a) { return std::fabs(a); });
    case kSqrt: return loop<T>([](T a) { return std::sqrt(a); });
    case kFloor: return loop<T>([](T a) { return std::floor(a); });
    case kCeil: return loop<T>([](T a) { return std::ceil(a); });
    case kRound: return loop<T>([](T a) { return std::nearbyint(a); });
    case kDiv: return loop<T>([](T a, T b) { return a / b; });
    case kLeakyRelu: return loop<T>([](T a, T b) { return a > 0 ? a : a * b; });
    default: return find_libm<T>(primitive);
  }
  // clang-format on
}

template <class T>
struct Integer {
  static uint64_t bits(T a) { return static_cast<uint64_t>(a); }
  static bool negative(T a) { return std::is_signed_v<T> && bits(a) >> 63 != 0; }
  static uint64_t abs(T a) { return negative(a) ? -bits(a) : bits(a); }

  static uint64_t divide(T a, T b) {
    if (b == 0) fail("an integer is divided by zero. Check the divisor, or cast both to a float.");
    const uint64_t quotient = abs(a) / abs(b);
    return negative(a) != negative(b) ? -quotient : quotient;
  }
  static uint64_t truncated_mod(T a, T b) { return bits(a) - divide(a, b) * bits(b); }
  static uint64_t floor_mod(T a, T b) {
    const uint64_t rest = truncated_mod(a, b);
    return rest != 0 && negative(a) != negative(b) ? rest + bits(b) : rest;
  }
  /// A negative power is a fraction, which truncates to 0, unless the base is 1 or -1.
  static uint64_t power(T base, T exponent) {
    if (negative(exponent) && abs(base) != 1) return 0;
    uint64_t result = 1;
    uint64_t square = bits(base);
    for (uint64_t left = abs(exponent); left != 0; left >>= 1, square *= square) {
      if ((left & 1) != 0) result *= square;
    }
    return result;
  }
  static uint64_t shift_right(T a, T count) {
    if (bits(count) < 64) return bits(a >> count);
    return negative(a) ? ~uint64_t{0} : 0;
  }
};

template <class T>
TileKernel find_integer(Primitive primitive) {
  using U = uint64_t;
  using I = Integer<T>;
  if (const TileKernel kernel = find_arithmetic<U>(primitive)) return kernel;
  // clang-format off
  switch (primitive) {
    case kAbs: return loop<T>([](T a) { return I::abs(a); });
    case kDiv: return loop<T>([](T a, T b) { return I::divide(a, b); });
    case kPow: return loop<T>([](T a, T b) { return I::power(a, b); });
    case kFloorMod: return loop<T>([](T a, T b) { return I::floor_mod(a, b); });
    case kTruncatedMod: return loop<T>([](T a, T b) { return I::truncated_mod(a, b); });
    case kLeakyRelu: return loop<T>([](T a, T b) { return I::bits(a) * I::bits(a > 0 ? 1 : b); });
    case kBitAnd: return loop<T>([](T a, T b) { return a & b; });
    case kBitOr: return loop<T>([](T a, T b) { return a | b; });
    case kBitXor: return loop<T>([](T a, T b) { return a ^ b; });
    case kShiftLeft: return loop<T>([](T a, T b) { return I::bits(b) < 64 ? I::bits(a) << b : 0; });
    case kShiftRight: return loop<T>([](T a, T b) { return I::shift_right(a, b); });
    default: return find_ordering<T>(primitive);
  }
  // clang-format on
}

}  // namespace

TileKernel find_scalar_kernel(Primitive primitive, DType dtype) {
  if (dtype == DType::kFloat32) return find_libm<float>(primitive);
  if (dtype == DType::kFloat64) return find_double(primitive);
  return dtype == DType::kInt64 ? find_integer<int64_t>(primitive)
                                : find_integer<uint64_t>(primitive);
}

}  // namespace recurra::math
