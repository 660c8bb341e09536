#pragma once

// The number formats of the narrow products. Each lane of packed weights is a 32-bit word that
// holds kPerWord consecutive depths of one column. A format says how to:
//   pack_column  fill one column's words, and its kTrailer further words
//   scale_row    find what all the blocks of a row of a share
//   convert_row  turn a block of that row into kRowWords words for each word of weights
//   multiply     add one word of weights times the row's words to a sum, in kRowWords phases
//   mend         optional: correct the sums of a tile
//   finish       turn a sum into float32

#include "kernels/gemm.h"
#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

using Word [[gnu::may_alias]] = int32_t;
using Unsigned = Vec<std::uint32_t>;

/// A row of a is step * (its bytes - zero).
struct RowScale {
  float step;
  int32_t zero;
  /// Of bytes - zero, over the block at hand.
  int32_t sum;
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
  static RowScale scale_row(const Product<float>& /*product*/, int64_t /*row*/) { return {}; }
  static void convert_row(const float* row, int64_t depth, RowScale& /*scale*/, Word* to) {
    to[(depth - 1) | 1] = 0;
    __builtin_memcpy(to, row, depth * sizeof(float));
  }
  static Ints prepare(Ints weights, int phase) {
    return phase == 0 ? Ints(Unsigned(weights) << 16) : weights & ~0xffff;
  }
  static Sum multiply(Sum sum, Ints x, Ints weights) { return sum + Floats(x) * Floats(weights); }
  static Floats finish(Sum sum, RowScale /*row*/, const Ints* /*trailer*/) { return sum; }
};

/// bf16 on both sides, as AVX-512's dot product takes them.
struct Bf16Dot : Bf16 {
  static constexpr int kRowWords = 1;

  static void convert_row(const float* row, int64_t depth, RowScale& /*scale*/, Word* to) {
    using Halves [[gnu::vector_size(kVectorBytes / 2)]] = std::uint16_t;
    for (int64_t k = 0; k < depth; k += kLanes) {
      const Floats x = load_up_to(row + k, depth - k);
      const Unsigned rounded = (Unsigned(x) + 0x7fff + (Unsigned(x) >> 16 & 1)) >> 16;
      const Halves halves = __builtin_convertvector(
          (Ints(x) & INT32_MAX) > 0x7f800000 ? splat(0x7fc0U) : rounded, Halves);
      __builtin_memcpy(to + k / 2, &halves, sizeof halves);
    }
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

}  // namespace recurra::RECURRA_ISA
