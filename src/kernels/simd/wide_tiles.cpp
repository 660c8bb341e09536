// Elementwise work on other types than float32. One loop serves every shape of a primitive.

#include "kernels/simd/double_math.h"
#include "kernels/simd/fold.h"
#include "kernels/tile.h"

namespace recurra::RECURRA_ISA {
namespace {

using math::ElementTile;
using math::Primitive;
using math::TileKernel;

template <class T, int kArity, class Function>
void map_wide_row(const T* const* in, unsigned repeated, T* out, int64_t columns) {
  constexpr int64_t kWidth = kLanesOf<T>;
  // A repeated argument is read from a vector of its own, which stays where it is.
  T held[kArity][kWidth];
  const T* from[kArity];
  int64_t step[kArity];
  for_each_index<kArity>([&](int k) RECURRA_INLINE_LAMBDA {
    step[k] = (repeated >> k & 1U) != 0 ? 0 : kWidth;
    store(held[k], splat(*in[k]));
    from[k] = step[k] == 0 ? held[k] : in[k];
  });
  const auto map = [&](auto read) RECURRA_INLINE_LAMBDA {
    if constexpr (kArity == 1) return Function{}(read(from[0]));
    if constexpr (kArity == 2) return Function{}(read(from[0]), read(from[1]));
    if constexpr (kArity == 3) return Function{}(read(from[0]), read(from[1]), read(from[2]));
  };
  for (; columns >= kWidth; columns -= kWidth, out += kWidth) {
    store(out, map([](const T* at) { return load(at); }));
    for_each_index<kArity>([&](int k) RECURRA_INLINE_LAMBDA { from[k] += step[k]; });
  }
  if (columns == 0) return;
  store_first(out, map([&](const T* at) { return load_first(at, columns); }), columns);
}

template <class T, int kArity, class Function>
TileKernel wide(Function /*function*/) {
  return [](const ElementTile& tile, const void* a, const void* b, const void* c, void* out) {
    const void* const arguments[] = {a, b, c};
    for (int64_t plane = 0; plane < tile.planes; ++plane) {
      for (int64_t row = 0; row < tile.rows; ++row) {
        const auto at = [&](int k) {
          return plane * tile.plane_stride[k] + row * tile.row_stride[k];
        };
        const T* in[kArity];
        for (int k = 0; k < kArity; ++k) in[k] = static_cast<const T*>(arguments[k]) + at(k);
        map_wide_row<T, kArity, Function>(
            in, tile.repeated, static_cast<T*>(out) + at(ElementTile::kResult), tile.columns);
      }
    }
  };
}

/// `Wrapping` adds and multiplies to the same bits as T, but has no overflow.
template <class T, class Wrapping = T>
TileKernel find_wide_arithmetic(Primitive primitive) {
  using enum Primitive;
  using V = Vec<T>;
  using W = Vec<Wrapping>;
  // clang-format off
  switch (primitive) {
    case kAdd: return wide<Wrapping, 2>([](W a, W b) { return a + b; });
    case kSub: return wide<Wrapping, 2>([](W a, W b) { return a - b; });
    case kMul: return wide<Wrapping, 2>([](W a, W b) { return a * b; });
    case kMax: return wide<T, 2>([](V a, V b) { return larger(a, b); });
    case kMin: return wide<T, 2>([](V a, V b) { return smaller(a, b); });
    default: return nullptr;
  }
  // clang-format on
}

TileKernel find_wide_double(Primitive primitive) {
  using enum Primitive;
  using V = Vec<double>;
  // clang-format off
  switch (primitive) {
    case kExp: return wide<double, 1>([](V a) { return double_exp(a); });
    case kSigmoid: return wide<double, 1>([](V a) { return 1 / (1 + double_exp(-a)); });
    case kTanh: return wide<double, 1>([](V a) { return double_tanh(a); });
    case kDiv: return wide<double, 2>([](V a, V b) { return a / b; });
    case kClip: return wide<double, 3>([](V a, V b, V c) { return at_most(at_least(a, b), c); });
    case kMulAdd: return wide<double, 3>([](V a, V b, V c) { return unfused(a * b) + c; });
    default: return find_wide_arithmetic<double>(primitive);
  }
  // clang-format on
}

TileKernel find_wide_kernel(Primitive primitive, DType dtype) {
  if (kSavesRoom) return nullptr;
  if (dtype == DType::kFloat64) return find_wide_double(primitive);
  if (dtype == DType::kInt64) return find_wide_arithmetic<int64_t, std::uint64_t>(primitive);
  return dtype == DType::kInt32 ? find_wide_arithmetic<int32_t, std::uint32_t>(primitive) : nullptr;
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(math::WideTileKernels, {.find = simd::find_wide_kernel})
}  // namespace recurra
