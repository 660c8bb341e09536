#pragma once

// The narrow formats that multiply bytes; see narrow_formats.h.

#include "kernels/narrow_gemm.h"
#include "kernels/simd/byte_grid.h"
#include "kernels/simd/narrow_formats.h"

namespace recurra::RECURRA_ISA {

/// Weights are signed bytes; float ones are scaled per column to ±kWeightRange. A row of a is
/// stored as `Element`s: its bytes, less 128 if that type is int8_t.
template <int kWeightRange, class Element>
struct Int8Base {
  using Sum = Ints;
  static constexpr int kPerWord = 4;
  static constexpr int kRowWords = sizeof(Element);
  /// The column's scale, the sum of its integers, and its zero point.
  static constexpr int kTrailer = 3;
  static constexpr int kRowShift = sizeof(Element) == 1 && static_cast<Element>(-1) < 0 ? 128 : 0;

  /// Fills a column from `integer(k)`.
  template <class Integer>
  static void pack_words(const Integer& integer, int64_t depth, float scale, int32_t zero,
                         Word* to) {
    // Two phases take a word's even bytes, and then its odd ones.
    constexpr int kShifts[] = {0, 8 * kRowWords, 24 - 8 * kRowWords, 24};
    int32_t sum = 0;
    for (int64_t k = 0; k < depth; k += 4, to += kLanes) {
      std::uint32_t word = 0;
      for (int64_t byte = 0; byte < 4 && k + byte < depth; ++byte) {
        const int32_t value = integer(k + byte);
        sum += value;
        word |= (static_cast<std::uint32_t>(value) & 0xffU) << kShifts[byte];
      }
      *to = static_cast<int32_t>(word);
    }
    to[0] = __builtin_bit_cast(int32_t, scale);
    to[kLanes] = sum;
    to[2 * int64_t{kLanes}] = zero;
  }

  static void pack_column(const float* from, int64_t stride, int64_t depth, Word* to) {
    float largest = 0;
    float poison = 0;  // NaN if anything is not finite
    for (int64_t k = 0; k < depth; ++k) {
      largest = at_least(largest, __builtin_fabsf(from[k * stride]));
      poison += from[k * stride] * 0.0F;
    }
    const bool usable = largest + poison > 0;
    const double inverse = usable ? kWeightRange / static_cast<double>(largest) : 0;
    const auto integer = [&](int64_t k) {
      return usable ? static_cast<int32_t>(__builtin_rint(from[k * stride] * inverse)) : 0;
    };
    pack_words(integer, depth, largest / kWeightRange + poison, 0, to);
  }

  /// Unsigned bytes are centred on `middle`.
  static void pack_integers(const IntegerMatrix& b, int64_t column, int64_t first, int64_t depth,
                            Word* to, int32_t middle = 128) {
    const int64_t stride = b.bytes.row_stride;
    const std::uint8_t* const from = b.bytes.data + first * stride + column * b.bytes.column_stride;
    const int32_t shift = b.is_signed ? 0 : middle;
    const auto integer = [&](int64_t k) -> int32_t {
      return static_cast<std::int8_t>(from[k * stride] - shift);
    };
    pack_words(integer, depth, b.scales[column], b.zeros[column] - shift, to);
  }

  static RowScale scale_row(const Product<float>& p, int64_t row) {
    const ByteGrid grid =
        p.grid != nullptr ? *p.grid
                          : span_grid(p.a.data + row * p.a.row_stride, p.a.column_stride, p.depth);
    return {grid.scale, static_cast<int32_t>(grid.zero), 0};
  }

  static void convert_row(const float* row, int64_t depth, RowScale& scale, Word* to) {
    const ByteGrid grid{scale.step, static_cast<float>(scale.zero)};
    const int32_t offset = scale.zero - kRowShift;
    Ints sum = {};
    for (int64_t k = 0; k < depth; k += kLanes) {
      const Ints steps = steps_on_grid(load_up_to(row + k, depth - k), grid);
      sum += steps;
      store_low_bits<Element>(to + k / 4 * kRowWords, steps + offset);
    }
    scale.sum = add_lanes(sum);
  }

  /// Stores bytes of a row as its elements from `at` on, and touches no others.
  template <int kCount = kVectorBytes / kRowWords>
  [[gnu::always_inline]] static void copy_bytes(const std::uint8_t* from, int64_t count, Word* row,
                                                int64_t at) {
    using Bytes [[gnu::vector_size(kCount)]] = std::uint8_t;
    using Elements [[gnu::vector_size(kCount * sizeof(Element))]] = Element;
    if constexpr (kCount > 1) {
      if (count < kCount) return copy_bytes<(kCount + 3) / 4>(from, count, row, at);
    }
    const auto copy = [&](int64_t k) RECURRA_INLINE_LAMBDA {
      Bytes bytes;
      __builtin_memcpy(&bytes, from + k, sizeof bytes);
      const auto elements = __builtin_convertvector(bytes ^ std::uint8_t{kRowShift}, Elements);
      __builtin_memcpy(reinterpret_cast<char*>(row) + (at + k) * kRowWords, &elements,
                       sizeof elements);
    };
    for (int64_t k = 0; k + kCount < count; k += kCount) copy(k);
    copy(count - kCount);
  }

  static Ints prepare(Ints weights, int /*phase*/) { return weights; }

  /// The dot product of four bytes, spelled out.
  static Sum multiply(Sum sum, Ints x, Ints weights) {
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8) {
      const Unsigned top = Unsigned(x) << shift;
      sum += (kRowShift == 0 ? Ints(top >> 24) : Ints(top) >> 24) *
             (Ints(Unsigned(weights) << shift) >> 24);
    }
    return sum;
  }

  static Floats finish(Sum sum, RowScale row, const Ints* trailer) {
    const Ints total = sum - trailer[1] * (row.zero - kRowShift) - trailer[2] * row.sum;
    return __builtin_convertvector(total, Floats) * (Floats(trailer[0]) * row.step);
  }
};

#if defined(__AVX512F__) || (defined(__AVX2__) && RECURRA_VECTOR_BYTES == 32) || \
    (defined(__SSE2__) && RECURRA_VECTOR_BYTES == 16)
/// Adds the products of each lane's two halves.
[[gnu::always_inline]] inline Ints add_pair_products(Ints sum, Ints a, Ints b) {
  // Left to itself, the compiler regroups the additions, and runs out of registers.
#if RECURRA_VECTOR_BYTES > 16
  Ints products;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sum), "=&v"(products)
               : "v"(a), "v"(b));
#else
  sum += Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
  asm("" : "+v"(sum));
#endif
  return sum;
}

/// Without VNNI, x86 sums pairs of byte products in 16 bits, which saturate. So both sides are
/// widened first: the rows as they are stored, and the weights in registers.
struct Int8 : Int8Base<127, std::int16_t> {
  static constexpr int kRows = kLanes > 4 ? 6 : 4;

  static Ints prepare(Ints weights, int phase) {
    const auto halves = Vec<std::uint16_t>(weights);
    return Ints(Vec<std::int16_t>(phase == 0 ? halves << 8 : halves) >> 8);
  }
  static Sum multiply(Sum sum, Ints x, Ints weights) { return add_pair_products(sum, x, weights); }
};
#else
struct Int8 : Int8Base<127, std::int8_t> {
  static constexpr int kRows = 2;
};
#endif

#if defined(__AVX512F__) || (defined(__AVX2__) && RECURRA_VECTOR_BYTES == 32)
/// Multiplies bytes as they are. Weights within ±64 cannot saturate, and few pairs of a trained
/// matrix's 8 bits can. A bit marks each word of a group with such a pair, for `mend`.
struct Int7 : Int8Base<63, std::uint8_t> {
  static constexpr int kRows = Int8::kRows;
  /// The marks come last: four words of them, for a block of 128.
  static constexpr int kTrailer = Int8Base::kTrailer + 1;
  static constexpr int64_t kMarksAt = int64_t{Int8Base::kTrailer} * kLanes;

  static void pack_integers(const IntegerMatrix& b, int64_t column, int64_t first, int64_t depth,
                            Word* to) {
    const std::uint8_t* const from = b.bytes.data + column * b.bytes.column_stride;
    int64_t low = 0;
    while (low < depth && from[(first + low) * b.bytes.row_stride] <= 128) ++low;
    Int8Base::pack_integers(b, column, first, depth, to, low == depth ? 64 : 128);
    const int64_t words = ceil_div(depth, 4);
    Word* const marks = to - column % kLanes + words * kLanes + kMarksAt;
    for (int64_t word = 0; word < words; ++word) {
      const auto* const bytes = reinterpret_cast<const std::int8_t*>(to + word * kLanes);
      const auto is_large = [&](int at) { return __builtin_abs(bytes[at] + bytes[at + 1]) > 128; };
      if (is_large(0) || is_large(2)) marks[word / 32] |= static_cast<int32_t>(1U << word % 32);
    }
  }

  /// Adds what `multiply` has lost to saturation to the sums of one group, whose weights are `b`.
  static void mend(const Word* a, int64_t a_stride, const Word* b, int64_t words, int64_t rows,
                   Sum* sums, int64_t sums_stride) {
    const auto pair_sums = [](Ints x, Ints weights) RECURRA_INLINE_LAMBDA {
      Vec<std::uint16_t> pairs;
      asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(x), "v"(weights));
      return pairs;
    };
    const Word* const marks = b + words * kLanes + kMarksAt;
    if ((marks[0] | marks[1] | marks[2] | marks[3]) == 0) return;
    for (int64_t first = 0; first < words; first += 32) {
      for (auto left = static_cast<std::uint32_t>(marks[first / 32]); left != 0; left &= left - 1) {
        const int64_t word = first + __builtin_ctz(left);
        const Ints weights = load<int32_t>(b + word * kLanes);
        const Ints even = weights & 0x00ff00ff;
        for (int64_t row = 0; row < rows; ++row) {
          const Ints x = splat<int32_t>(a[row * a_stride + word]);
          // One product cannot saturate, and the loss fits 16 bits.
          const auto lost =
              pair_sums(x, even) + pair_sums(x, weights ^ even) - pair_sums(x, weights);
          Sum& sum = sums[row * sums_stride];
          sum = add_pair_products(sum, Ints(lost), splat<int32_t>(0x10001));
        }
      }
    }
  }

  static Sum multiply(Sum sum, Ints x, Ints weights) {
    Ints pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(pairs)
                 : "v"(x), "v"(weights), "v"(splat<int32_t>(0x10001)));
    return sum;
  }

  /// The same for weights that are used once, and so need no instruction to load them.
  static Sum multiply_stored(Sum sum, Ints x, const Word* weights) {
    Ints pairs;
    asm("vpmaddubsw %2, %1, %0"
        : "=v"(pairs)
        : "v"(x), "m"(*reinterpret_cast<const Word(*)[kLanes]>(weights)));
    return add_pair_products(sum, pairs, splat<int32_t>(0x10001));
  }
};
#else
using Int7 = Int8;
#endif

#if defined(__aarch64__)
struct Int8Dot : Int8Base<127, std::int8_t> {
  static constexpr int kRows = 6;

  static Sum multiply(Sum sum, Ints x, Ints weights) {
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(weights));
    return sum;
  }
};
#else
struct Int8Dot : Int8Base<127, std::uint8_t> {
  static constexpr int kRows = 6;

#if defined(__AVX512F__)
  static Sum multiply(Sum sum, Ints x, Ints weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));  // x is the unsigned side
    return sum;
  }
#elif defined(__AVX2__) && RECURRA_VECTOR_BYTES == 32
  static Sum multiply(Sum sum, Ints x, Ints weights) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
    return sum;
  }
#endif
};
#endif

}  // namespace recurra::RECURRA_ISA
