#pragma once

// The number formats of the narrow products. Each lane of packed weights is a 32-bit word that
// holds kPerWord consecutive depths of one column. A format says how to:
//   pack_column  fill one column's words, and its kTrailer further words
//   convert_row  turn a row of a into kRowWords words for each word of weights
//   multiply     add one word of weights times the row's words to a sum, in kRowWords phases
//   finish       turn a sum into float32

#include "kernels/gemm.h"
#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

using Word [[gnu::may_alias]] = int32_t;
using Unsigned = Vec<std::uint32_t>;

/// A row of a is centre + step * its integers.
struct RowScale {
  float step;
  float centre;
};

inline std::uint32_t round_to_bf16(float value) {
  const auto bits = __builtin_bit_cast(std::uint32_t, value);
  return __builtin_isnan(value) != 0 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline int32_t bf16_pair(const float* from, int64_t stride, int64_t left) {
  return static_cast<int32_t>(round_to_bf16(from[0]) |
                              (left > 1 ? round_to_bf16(from[stride]) << 16 : 0));
}

/// bf16 weights, widened in registers, times float32 activations.
struct Bf16 {
  using Sum = Floats;
  static constexpr int kPerWord = 2;
  static constexpr int kRowWords = 2;
  static constexpr int kTrailer = 0;
  static constexpr int kRows = 6;

  static void pack_column(const float* from, int64_t stride, int64_t depth, Word* to) {
    for (int64_t k = 0; k < depth; k += 2, to += kLanes)
      *to = bf16_pair(from + k * stride, stride, depth - k);
  }
  static RowScale convert_row(const float* row, int64_t depth, Word* to) {
    to[(depth - 1) | 1] = 0;
    __builtin_memcpy(to, row, depth * sizeof(float));
    return {};
  }
  static Ints prepare(Ints weights, int phase) {
    return phase == 0 ? Ints(Unsigned(weights) << 16) : weights & ~0xffff;
  }
  static Sum multiply(Sum sum, Ints x, Ints weights) { return sum + Floats(x) * Floats(weights); }
  static Floats finish(Sum sum, RowScale /*row*/, const Word* /*trailer*/) { return sum; }
};

/// bf16 on both sides, as AVX-512's dot product takes them.
struct Bf16Dot : Bf16 {
  static constexpr int kRowWords = 1;

  static RowScale convert_row(const float* row, int64_t depth, Word* to) {
    using Halves [[gnu::vector_size(kVectorBytes / 2)]] = std::uint16_t;
    for (int64_t k = 0; k < depth; k += kLanes) {
      const Floats x = load_up_to(row + k, depth - k);
      const Unsigned rounded = (Unsigned(x) + 0x7fff + (Unsigned(x) >> 16 & 1)) >> 16;
      const Halves halves = __builtin_convertvector(
          (Ints(x) & INT32_MAX) > 0x7f800000 ? splat(0x7fc0U) : rounded, Halves);
      __builtin_memcpy(to + k / 2, &halves, sizeof halves);
    }
    return {};
  }
  static Ints prepare(Ints weights, int /*phase*/) { return weights; }
  static Sum multiply(Sum sum, Ints x, Ints weights) {
#if defined(__AVX512F__)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
#else
    sum = Bf16::multiply(sum, Bf16::prepare(x, 1), Bf16::prepare(weights, 1));
    return Bf16::multiply(sum, Bf16::prepare(x, 0), Bf16::prepare(weights, 0));
#endif
  }
};

/// Weights scaled per column to ±kWeightRange; activations scaled per row to ±127, and stored plus
/// kOffset, since x86 multiplies unsigned bytes by signed ones.
template <int kWeightRange, int kOffset>
struct Int8Base {
  using Sum = Ints;
  static constexpr int kPerWord = 4;
  static constexpr int kRowWords = 1;
  /// The column's scale, and the sum of its integers.
  static constexpr int kTrailer = 2;

  static void pack_column(const float* from, int64_t stride, int64_t depth, Word* to) {
    float largest = 0;
    float poison = 0;  // NaN if anything is not finite
    for (int64_t k = 0; k < depth; ++k) {
      largest = at_least(largest, __builtin_fabsf(from[k * stride]));
      poison += from[k * stride] * 0.0F;
    }
    const bool usable = largest + poison > 0;
    const double inverse = usable ? kWeightRange / static_cast<double>(largest) : 0;
    int32_t integer_sum = 0;
    for (int64_t k = 0; k < depth; k += 4, to += kLanes) {
      std::uint32_t word = 0;
      for (int64_t byte = 0; usable && byte < 4 && k + byte < depth; ++byte) {
        const auto integer =
            static_cast<int32_t>(__builtin_rint(from[(k + byte) * stride] * inverse));
        integer_sum += integer;
        word |= (static_cast<std::uint32_t>(integer) & 0xffU) << 8 * byte;
      }
      *to = static_cast<int32_t>(word);
    }
    to[0] = __builtin_bit_cast(int32_t, largest / kWeightRange + poison);
    to[kLanes] = integer_sum;
  }

  static RowScale convert_row(const float* row, int64_t depth, Word* to) {
    using Bytes [[gnu::vector_size(kLanes)]] = std::uint8_t;
    Floats low = {};
    Floats high = {};
    Floats poison = {};  // NaN if anything is not finite
    for (int64_t k = 0; k < depth; k += kLanes) {
      const Floats x = load_up_to(row + k, depth - k);
      low = at_most(low, x);
      high = at_least(high, x);
      poison += x * 0.0F;
    }
    float least = low[0];
    float most = high[0];
    for (int lane = 1; lane < kLanes; ++lane) {
      least = at_most(least, low[lane]);
      most = at_least(most, high[lane]);
    }
    // The centre is a whole number of steps, so that zeros, of which a row may have many, are
    // exact.
    const float step = (most / 2 - least / 2) / 127;
    const float inverse = step > 1e-36F ? 1 / step : 0;
    const float middle = most / 2 + least / 2;
    const RowScale scale{step, step * __builtin_rintf(middle * inverse) + sum_lanes<float>(poison)};
    for (int64_t k = 0; k < depth; k += kLanes) {
      const Floats x = (load_up_to(row + k, depth - k) - scale.centre) * inverse;
      // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
      const Floats rounded = clamped(x, -127.0F, 127.0F) + (0x1.8p23F + kOffset);
      const Bytes bytes = __builtin_convertvector(Ints(rounded), Bytes);
      __builtin_memcpy(to + k / 4, &bytes, sizeof bytes);
    }
    return scale;
  }

  static Ints prepare(Ints weights, int /*phase*/) { return weights; }

  /// The dot product of four bytes, spelled out.
  static Sum multiply(Sum sum, Ints x, Ints weights) {
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8) {
      const Unsigned top = Unsigned(x) << shift;
      sum += (kOffset != 0 ? Ints(top >> 24) : Ints(top) >> 24) *
             (Ints(Unsigned(weights) << shift) >> 24);
    }
    return sum;
  }

  static Floats finish(Sum sum, RowScale row, const Word* trailer) {
    const Ints weights = load<int32_t>(trailer + kLanes);
    const Floats varying = __builtin_convertvector(sum - weights * kOffset, Floats) * row.step;
    return (varying + __builtin_convertvector(weights, Floats) * row.centre) *
           Floats(load<int32_t>(trailer));
  }
};

#if defined(__AVX512F__) || (defined(__AVX2__) && RECURRA_VECTOR_BYTES == 32)
/// Without VNNI, pairs of products are summed in 16 bits, which holds only if weights keep to 7.
struct Int8 : Int8Base<63, 128> {
  static constexpr int kRows = kRegisters > 16 ? 6 : 4;

  static Sum multiply(Sum sum, Ints x, Ints weights) {
#if defined(__AVX512F__)
    sum += Ints(_mm512_madd_epi16(_mm512_maddubs_epi16(__m512i(x), __m512i(weights)),
                                  _mm512_set1_epi16(1)));
#else
    sum += Ints(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(x), __m256i(weights)),
                                  _mm256_set1_epi16(1)));
#endif
    asm("" : "+v"(sum));  // or the compiler regroups the additions, and runs out of registers
    return sum;
  }
};
#else
struct Int8 : Int8Base<127, 0> {
  static constexpr int kRows = 2;
};
#endif

#if defined(__aarch64__)
struct Int8Dot : Int8Base<127, 0> {
  static constexpr int kRows = 6;

  static Sum multiply(Sum sum, Ints x, Ints weights) {
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(weights));
    return sum;
  }
};
#else
struct Int8Dot : Int8Base<127, 128> {
  static constexpr int kRows = 6;

#if defined(__AVX512F__)
  static Sum multiply(Sum sum, Ints x, Ints weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));  // x is the unsigned side
    return sum;
  }
#endif
};
#endif

}  // namespace recurra::RECURRA_ISA
