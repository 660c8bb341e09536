#include "kernels/simd/functions.h"
#include "kernels/tile.h"

namespace recurra::RECURRA_ISA {
namespace {

using math::ElementTile;
using math::Primitive;
using math::TileKernel;

/// One argument's current row.
template <bool kRepeated>
struct Row {
  const float* data;
  int64_t stride;
  Floats held = {};

  Row(const ElementTile& tile, int index)
      : data(static_cast<const float*>(tile.in[index])), stride(tile.in_row_stride[index]) {}
  [[gnu::always_inline]] void open() {
    if constexpr (kRepeated) held = splat(*data);
  }
  [[gnu::always_inline]] Floats at(int64_t column) const {
    return kRepeated ? held : load(data + column);
  }
  [[gnu::always_inline]] Floats first(int64_t count) const {
    return kRepeated ? held : load_first(data, count);
  }
};

template <class Function, class... Rows>
[[gnu::always_inline]] inline void map_rows(const ElementTile& tile, Rows... in) {
  constexpr Function kFunction;
  const int64_t columns = tile.columns;
  const int64_t out_stride = tile.out_row_stride;
  auto* out = static_cast<float*>(tile.out);
  if (columns >= kLanes) {
    // The last vector overlaps the one before it, which is cheaper than a partial store.
    const int64_t last = columns - kLanes;
    for (int64_t left = tile.rows; left > 0; --left, out += out_stride) {
      (in.open(), ...);
      const Floats tail = kFunction(in.at(last)...);
      for (int64_t i = 0; i < last; i += kLanes) store(out + i, kFunction(in.at(i)...));
      store(out + last, tail);
      ((in.data += in.stride), ...);
    }
    return;
  }
  // A whole vector may spill into rows that are still to be written.
  const bool spills = out_stride == columns && tile.out != tile.in[0] && tile.out != tile.in[2];
  for (int64_t left = tile.rows; left > 0; --left, out += out_stride) {
    (in.open(), ...);
    store_up_to(out, kFunction(in.first(columns)...),
                spills && left * columns >= kLanes ? kLanes : columns);
    ((in.data += in.stride), ...);
  }
}

template <class Function, bool... kRepeated>
[[gnu::flatten]] void map_tile(const ElementTile& tile) {
  constexpr bool kFlags[] = {kRepeated...};
  if constexpr (sizeof...(kRepeated) == 1) {
    map_rows<Function>(tile, Row<false>(tile, 0));
  } else if constexpr (sizeof...(kRepeated) == 2) {
    map_rows<Function>(tile, Row<kFlags[0]>(tile, 0), Row<kFlags[1]>(tile, 1));
  } else {
    map_rows<Function>(tile, Row<kFlags[0]>(tile, 0), Row<kFlags[1]>(tile, 1),
                       Row<kFlags[2]>(tile, 2));
  }
}

/// The kernel whose flags are the low `kArity` bits of `repeated`.
template <int kArity, class Function, bool... kRepeated>
TileKernel pick(unsigned repeated, Function function) {
  if constexpr (sizeof...(kRepeated) < kArity) {
    return (repeated & 1U) != 0
               ? pick<kArity, Function, kRepeated..., true>(repeated >> 1U, function)
               : pick<kArity, Function, kRepeated..., false>(repeated >> 1U, function);
  } else if constexpr ((kRepeated && ...)) {
    return nullptr;
  } else {
    return map_tile<Function, kRepeated...>;
  }
}

Floats truth(Ints mask) { return Floats(mask & Ints(splat(1.0F))); }

/// Keeps the compiler from fusing a product with the sum that follows it.
Floats rounded(Floats product) {
#if defined(__AVX512F__) || (defined(__SSE2__) && RECURRA_VECTOR_BYTES < 64)
  asm("" : "+v"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

TileKernel find_tile_kernel(Primitive primitive, unsigned r) {
  using enum Primitive;
  using V = Floats;
  // clang-format off
  switch (primitive) {
    case kCopy: return pick<1>(r, [](V a) { return a; });
    case kNeg: return pick<1>(r, [](V a) { return -a; });
    case kAbs: return pick<1>(r, [](V a) { return magnitude(a); });
    case kSqrt: return pick<1>(r, [](V a) { return square_root(a); });
    case kFloor: return pick<1>(r, [](V a) { return round_down(a); });
    case kCeil: return pick<1>(r, [](V a) { return with_sign_of(round_down(-a), a); });
    case kRound: return pick<1>(r, [](V a) { return round_to_even(a); });
    case kExp: return pick<1>(r, [](V a) { return exp(a); });
    case kExpm1: return pick<1>(r, [](V a) { return expm1(a); });
    case kLog: return pick<1>(r, [](V a) { return log(a); });
    case kLog1p: return pick<1>(r, [](V a) { return log1p(a); });
    case kSigmoid: return pick<1>(r, [](V a) { return sigmoid(a); });
    case kTanh: return pick<1>(r, [](V a) { return tanh(a); });
    case kErf: return pick<1>(r, [](V a) { return erf(a); });
    case kSin: return pick<1>(r, [](V a) { return sine<false>(a); });
    case kCos: return pick<1>(r, [](V a) { return sine<true>(a); });
    case kAdd: return pick<2>(r, [](V a, V b) { return a + b; });
    case kSub: return pick<2>(r, [](V a, V b) { return a - b; });
    case kMul: return pick<2>(r, [](V a, V b) { return a * b; });
    case kDiv: return pick<2>(r, [](V a, V b) { return a / b; });
    case kMax: return pick<2>(r, [](V a, V b) { return larger(a, b); });
    case kMin: return pick<2>(r, [](V a, V b) { return smaller(a, b); });
    case kEqual: return pick<2>(r, [](V a, V b) { return truth(a == b); });
    case kLess: return pick<2>(r, [](V a, V b) { return truth(a < b); });
    case kLessOrEqual: return pick<2>(r, [](V a, V b) { return truth(a <= b); });
    case kLeakyRelu: return pick<2>(r, [](V a, V b) { return a > 0.0F ? a : a * b; });
    case kSelect: return pick<3>(r, [](V a, V b, V c) { return a != 0.0F ? b : c; });
    case kClip: return pick<3>(r, [](V a, V b, V c) { return at_most(at_least(a, b), c); });
    case kMulAdd: return pick<3>(r, [](V a, V b, V c) { return rounded(a * b) + c; });
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(math::TileKernels, {.find = simd::find_tile_kernel})
}  // namespace recurra
