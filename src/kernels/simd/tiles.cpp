#include "kernels/simd/double_math.h"
#include "kernels/simd/fold.h"
#include "kernels/tile.h"

namespace recurra::RECURRA_ISA {
namespace {

using math::ElementTile;
using math::Primitive;
using math::TileKernel;

constexpr bool kHasMaskedStores = kVectorBytes == 64;
/// Whether functions of this many arguments have one loop for all shapes.
template <int kArity>
constexpr bool kIsPlain = kIsCompact || (kSavesRoom && kArity != 2);

/// One argument's current row.
template <bool kRepeated>
struct Row {
  const float* data;
  int64_t stride;
  /// From the end of a plane to the start of the next.
  int64_t gap;
  Floats held = {};

  Row(const ElementTile& tile, int index, const void* first)
      : data(static_cast<const float*>(first)),
        stride(tile.row_stride[index]),
        gap(tile.plane_stride[index] - tile.rows * stride) {}
  [[gnu::always_inline]] void open() {
    if constexpr (kRepeated) held = splat(*data);
  }
  [[gnu::always_inline]] Floats at(int64_t column) const {
    return kRepeated ? held : load(data + column);
  }
  [[gnu::always_inline]] Floats first(int64_t count) const {
    return kRepeated ? held : load_first(data, count);
  }
  [[gnu::always_inline]] Floats up_to(int64_t column, int64_t count) const {
    return kRepeated ? held : load_up_to(data + column, count);
  }
  /// This row and the next, of half a vector each.
  [[gnu::always_inline]] Floats pair() const {
    if constexpr (!kRepeated) return load_halves(data, data + stride);
    return lane_numbers<int32_t>() < kLanes / 2 ? splat(*data) : splat(data[stride]);
  }
};

/// For at least one vector's worth of columns.
template <class Function, class... Rows>
[[gnu::always_inline]] inline void map_long_row(float* out, int64_t columns, const Rows&... in) {
  constexpr Function kFunction;
  const auto map = [&](int64_t i) RECURRA_INLINE_LAMBDA { store(out + i, kFunction(in.at(i)...)); };
  // The last vector overlaps the one before it, which is cheaper than a partial store.
  const int64_t last = columns - kLanes;
  const Floats tail = kFunction(in.at(last)...);
  int64_t i = 0;
  // Functions of several arguments are so short that the loop's own instructions count.
  for (; sizeof...(in) > 1 && i + 2 * kLanes < last; i += 3 * kLanes) {
    // Loads first: one that the CPU takes for a store's reader waits for that store's value.
    Floats y[3];
    for_each_index<3>([&](int64_t k)
                          RECURRA_INLINE_LAMBDA { y[k] = kFunction(in.at(i + k * kLanes)...); });
    for_each_index<3>([&](int64_t k) RECURRA_INLINE_LAMBDA { store(out + i + k * kLanes, y[k]); });
  }
  for (; i < last; i += kLanes) map(i);
  store(out + last, tail);
}

/// `may_spill`: the result is apart from all the arguments.
template <class Function, class... Rows>
[[gnu::always_inline]] inline void map_rows(const ElementTile& tile, float* out, bool may_spill,
                                            Rows... in) {
  constexpr Function kFunction;
  const int64_t columns = tile.columns;
  const int64_t rows = tile.rows;
  const int64_t out_stride = tile.row_stride[ElementTile::kResult];
  // Calls body(rows left in the plane) on every `step`th row.
  const auto for_each_row = [&](int64_t step, const auto& body) RECURRA_INLINE_LAMBDA {
    for (int64_t planes = tile.planes;;) {
      for (int64_t left = rows; left > 0; left -= step, out += step * out_stride) {
        (in.open(), ...);
        body(left);
        ((in.data += step * in.stride), ...);
      }
      if (--planes == 0) return;
      out += tile.plane_stride[ElementTile::kResult] - rows * out_stride;
      ((in.data += in.gap), ...);
    }
  };
  const auto map = [&](int64_t column)
                       RECURRA_INLINE_LAMBDA { store(out + column, kFunction(in.at(column)...)); };
  constexpr bool kIsShort = sizeof...(in) > 1;
  if constexpr (kIsPlain<sizeof...(in)>) {
    for_each_row(1, [&](int64_t /*left*/) RECURRA_INLINE_LAMBDA {
      for (int64_t i = 0; i < columns; i += kLanes) {
        store_up_to(out + i, kFunction(in.up_to(i, columns - i)...), columns - i);
      }
    });
  } else if (kIsShort && columns == kLanes) {
    for_each_row(1, [&](int64_t /*left*/) RECURRA_INLINE_LAMBDA { map(0); });
  } else if (kIsShort && columns == 2 * kLanes) {
    for_each_row(1, [&](int64_t /*left*/) RECURRA_INLINE_LAMBDA {
      map(0);
      map(kLanes);
    });
  } else if (kIsShort && columns == kLanes / 2 && out_stride == columns && rows % 2 == 0) {
    for_each_row(
        2, [&](int64_t /*left*/) RECURRA_INLINE_LAMBDA { store(out, kFunction(in.pair()...)); });
  } else if (columns >= kLanes) {
    for_each_row(1, [&](int64_t /*left*/)
                        RECURRA_INLINE_LAMBDA { map_long_row<Function>(out, columns, in...); });
  } else {
    // A whole vector may spill into rows that are still to be written, unless that is no quicker.
    const bool spills = !kHasMaskedStores && may_spill && out_stride == columns;
    for_each_row(1, [&](int64_t left) RECURRA_INLINE_LAMBDA {
      const Floats y = kFunction(in.first(columns)...);
      if (spills && left * columns >= kLanes) {
        store(out, y);
      } else {
        store_first(out, y, columns);
      }
    });
  }
}

/// Calls use(rows...) with the first row of each argument.
template <bool... kRepeated, class Use>
[[gnu::always_inline]] inline void with_rows(const ElementTile& tile, const void* a, const void* b,
                                             const void* c, const Use& use) {
  constexpr bool kFlags[] = {kRepeated...};
  if constexpr (sizeof...(kRepeated) == 1) {
    use(Row<false>(tile, 0, a));
  } else if constexpr (sizeof...(kRepeated) == 2) {
    use(Row<kFlags[0]>(tile, 0, a), Row<kFlags[1]>(tile, 1, b));
  } else {
    use(Row<kFlags[0]>(tile, 0, a), Row<kFlags[1]>(tile, 1, b), Row<kFlags[2]>(tile, 2, c));
  }
}

template <class Function, bool... kRepeated>
[[gnu::flatten, gnu::noinline]] void map_any_tile(const ElementTile& tile, const void* a,
                                                  const void* b, const void* c, void* out) {
  with_rows<kRepeated...>(tile, a, b, c, [&](auto... in) {
    map_rows<Function>(tile, static_cast<float*>(out), out != a && out != c, in...);
  });
}

/// A small cell's tile is one row, which is over before the loops around it could be set up.
template <class Function, bool... kRepeated>
[[gnu::flatten]] void map_tile(const ElementTile& tile, const void* a, const void* b, const void* c,
                               void* out) {
  if (kIsPlain<sizeof...(kRepeated)> || sizeof...(kRepeated) == 1 ||
      (tile.planes | tile.rows) != 1 || tile.columns < kLanes) {
    return map_any_tile<Function, kRepeated...>(tile, a, b, c, out);
  }
  with_rows<kRepeated...>(tile, a, b, c, [&](auto... in) {
    (in.open(), ...);
    map_long_row<Function>(static_cast<float*>(out), tile.columns, in...);
  });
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
    case kSoftplus: return pick<1>(r, [](V a) { return softplus(a); });
    case kTanh: return pick<1>(r, [](V a) { return tanh(a); });
    case kErf: return pick<1>(r, [](V a) { return erf(a); });
    case kSin: return pick<1>(r, [](V a) { return sine<false>(a); });
    case kCos: return pick<1>(r, [](V a) { return sine<true>(a); });
    case kAdd: return pick<2>(r, [](V a, V b) { return a + b; });
    case kSub: return pick<2>(r, [](V a, V b) { return a - b; });
    case kMul: return pick<2>(r, [](V a, V b) { return a * b; });
    case kDiv: return pick<2>(r, [](V a, V b) { return a / b; });
    case kPow: return kSavesRoom ? nullptr : pick<2>(r, [](V a, V b) { return power(a, b); });
    case kMax: return pick<2>(r, [](V a, V b) { return larger(a, b); });
    case kMin: return pick<2>(r, [](V a, V b) { return smaller(a, b); });
    case kEqual: return pick<2>(r, [](V a, V b) { return truth(a == b); });
    case kLess: return pick<2>(r, [](V a, V b) { return truth(a < b); });
    case kLessOrEqual: return pick<2>(r, [](V a, V b) { return truth(a <= b); });
    case kLeakyRelu: return pick<2>(r, [](V a, V b) { return a > 0.0F ? a : a * b; });
    case kSelect: return pick<3>(r, [](V a, V b, V c) { return a != 0.0F ? b : c; });
    case kClip: return pick<3>(r, [](V a, V b, V c) { return at_most(at_least(a, b), c); });
    case kMulAdd: return pick<3>(r, [](V a, V b, V c) { return unfused(a * b) + c; });
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(math::TileKernels, {.find = simd::find_tile_kernel})
}  // namespace recurra
