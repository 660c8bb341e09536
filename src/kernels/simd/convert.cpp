#include "kernels/convert.h"

#include "base/dtype.h"
#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {
namespace {

using std::uint16_t;
using std::uint8_t;

template <class From, class To, class Function>
[[gnu::always_inline]] inline void map(const From* __restrict from, To* __restrict to,
                                       int64_t count, Function function) {
  // The compiler vectorises a loop of fixed length.
  int64_t done = 0;
  for (; done + kVectorBytes <= count; done += kVectorBytes) {
    for (int i = 0; i < kVectorBytes; ++i) to[done + i] = static_cast<To>(function(from[done + i]));
  }
  for (; done < count; ++done) to[done] = static_cast<To>(function(from[done]));
}

template <class From, class To>
void convert_numbers(const void* from, void* to, int64_t count) {
  map(static_cast<const From*>(from), static_cast<To*>(to), count, [](From x) { return x; });
}

template <class From, class To>
void convert_truths(const void* from, void* to, int64_t count) {
  map(static_cast<const From*>(from), static_cast<To*>(to), count, [](From x) { return x != 0; });
}

template <class Byte, int kLeast>
void saturate_to_bytes(const void* from, void* to, int64_t count) {
  map(static_cast<const float*>(from), static_cast<Byte*>(to), count, [](float x) {
    const float number = x == x ? x : 0;  // NOLINT(misc-redundant-expression): NaN becomes 0
    return static_cast<int32_t>(at_most<float>(at_least<float>(number, kLeast), kLeast + 255));
  });
}

/// Between float32 and wide integers, by way of int32 for each block of numbers that fit it.
template <class From, class To>
void convert_small_numbers(const void* source, void* target, int64_t count) {
  constexpr int64_t kBlock = 64;
  constexpr From kBound = 1 << 30;
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  for (; count >= kBlock; count -= kBlock, from += kBlock, to += kBlock) {
    auto fits = Vec<From>{} == 0;
    for (int64_t i = 0; i < kBlock; i += kLanesOf<From>) {
      fits &= (load(from + i) > -kBound) & (load(from + i) < kBound);
    }
    bool all = true;
    for (int lane = 0; lane < kLanesOf<From>; ++lane) all &= fits[lane] != 0;
    if (all) {
      map(from, to, kBlock, [](From x) { return static_cast<int32_t>(x); });
    } else {
      convert(from, kDTypeOf<From>, to, kDTypeOf<To>, kBlock);
    }
  }
  convert(from, kDTypeOf<From>, to, kDTypeOf<To>, count);
}

#if defined(__F16C__)
/// Runs `block` on eight elements at a time.
template <class From, class To, class Block>
void map_eights(const void* source, void* target, int64_t count, Block block) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  for (; count >= 8; count -= 8, from += 8, to += 8) block(from, to);
  From rest[8] = {};
  To results[8];
  for (int64_t i = 0; i < count; ++i) rest[i] = from[i];
  block(rest, results);
  for (int64_t i = 0; i < count; ++i) to[i] = results[i];
}

constexpr ConvertKernel kWidenHalves = [](const void* source, void* target, int64_t count) {
  map_eights<uint16_t, float>(source, target, count, [](const uint16_t* from, float* to) {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  });
};

constexpr ConvertKernel kNarrowToHalves = [](const void* source, void* target, int64_t count) {
  map_eights<float, uint16_t>(source, target, count, [](const float* from, uint16_t* to) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
  });
};
#elif defined(__aarch64__)
constexpr ConvertKernel kWidenHalves = convert_numbers<__fp16, float>;
constexpr ConvertKernel kNarrowToHalves = convert_numbers<float, __fp16>;
#else
constexpr ConvertKernel kWidenHalves = nullptr;
constexpr ConvertKernel kNarrowToHalves = nullptr;
#endif

ConvertKernel find_convert_kernel(DType from, DType to) {
  using enum DType;
  if (from == kBool && to == kFloat32) return convert_truths<uint8_t, float>;
  if (from == kFloat32 && to == kBool) return convert_truths<float, uint8_t>;
  if (from == kInt64 && to == kBool) return convert_truths<int64_t, uint8_t>;
  if (from == kInt32 && to == kInt64) return convert_numbers<int32_t, int64_t>;
  if (from == kInt64 && to == kInt32) return convert_numbers<int64_t, int32_t>;
  if (from == kUint8 && to == kFloat32) return convert_numbers<uint8_t, float>;
  if (from == kInt8 && to == kFloat32) return convert_numbers<std::int8_t, float>;
  if (from == kFloat32 && to == kUint8) return saturate_to_bytes<uint8_t, 0>;
  if (from == kFloat32 && to == kInt8) return saturate_to_bytes<std::int8_t, -128>;
  if (from == kFloat16 && to == kFloat32) return kWidenHalves;
  if (from == kFloat32 && to == kFloat16) return kNarrowToHalves;
  if (kSavesRoom) return nullptr;
  if (from == kInt32 && to == kFloat32) return convert_numbers<int32_t, float>;
  if (from == kFloat32 && to == kFloat64) return convert_numbers<float, double>;
  if (from == kFloat64 && to == kFloat32) return convert_numbers<double, float>;
  if (from == kFloat32 && to == kInt32) return convert_small_numbers<float, int32_t>;
  if (from == kFloat32 && to == kInt64) return convert_small_numbers<float, int64_t>;
  if (from == kInt64 && to == kFloat32) return convert_small_numbers<int64_t, float>;
  return nullptr;
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(ConvertKernels, {.find = simd::find_convert_kernel})
}  // namespace recurra
