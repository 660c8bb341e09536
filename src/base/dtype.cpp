#include "base/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace recurra {
namespace {

struct TypeFacts {
  std::string_view name;
  int64_t bytes;  // 0: the engine lacks the type
};

constexpr TypeFacts kTypes[] = {{"undefined", 0},      {"float32", 4},    {"uint8", 1},
                                {"int8", 1},           {"uint16", 2},     {"int16", 2},
                                {"int32", 4},          {"int64", 8},      {"string", 0},
                                {"bool", 1},           {"float16", 2},    {"float64", 8},
                                {"uint32", 4},         {"uint64", 8},     {"complex64", 0},
                                {"complex128", 0},     {"bfloat16", 0},   {"float8e4m3fn", 0},
                                {"float8e4m3fnuz", 0}, {"float8e5m2", 0}, {"float8e5m2fnuz", 0},
                                {"uint4", 0},          {"int4", 0},       {"float4e2m1", 0},
                                {"float8e8m0", 0},     {"uint2", 0},      {"int2", 0}};

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return Half(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Range = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Range::min())) return Range::min();
    return value >= static_cast<From>(Range::max()) ? Range::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class Body>
void dispatch_any(DType dtype, const Body& body) {
  if (dtype == DType::kBool || dtype == DType::kFloat16) {
    dispatch<bool, Half>(dtype, body);
  } else {
    dispatch_number(dtype, body);
  }
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  std::vector<T> values(tensor.elements());
  convert(tensor.raw(), tensor.dtype(), values.data(), kDTypeOf<T>, tensor.elements());
  return values;
}

}  // namespace

int64_t size_of(DType dtype) noexcept { return kTypes[static_cast<int>(dtype)].bytes; }
std::string_view name_of(DType dtype) noexcept { return kTypes[static_cast<int>(dtype)].name; }

DType dtype_from_onnx(int64_t code) {
  const bool named = code >= 0 && code < std::ssize(kTypes);
  if (named && kTypes[code].bytes != 0) return static_cast<DType>(code);
  fail("element type ", named ? std::string(kTypes[code].name) : message("number ", code),
       " is not supported. Export the model with float16, float32, float64, bool or 8- to 64-bit "
       "integer tensors.");
}

Half::Half(double value) noexcept {
  const double size = std::fabs(value);
  int magnitude = 0x7c00;
  if (std::isnan(value)) {
    magnitude = 0x7e00;
  } else if (size < 65520) {
    // Adding a number whose last place is the half's last place rounds; the sum's low bits then
    // count those places, and a carry moves into the exponent by itself.
    const auto biased = static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52);
    const int exponent = std::max(biased - 1023, -14);
    const auto rounder = std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1065) << 52);
    const auto places = static_cast<int>(std::bit_cast<std::uint64_t>(size + rounder) & 0xfff);
    magnitude = ((exponent + 14) << 10) + places;
  }
  bits = static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
}

Half::operator float() const noexcept {
  const std::uint32_t exponent = bits >> 10 & 31U;
  const std::uint32_t fraction = bits & 1023U;
  const float size =
      exponent == 0
          ? static_cast<float>(fraction) * 0x1p-24F
          : std::bit_cast<float>((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -size : size;
}

void convert(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  dispatch_any(from_type, [&]<class From>() {
    dispatch_any(to_type, [&]<class To>() {
      const auto* source = static_cast<const From*>(from);
      std::transform(source, source + count, static_cast<To*>(to),
                     [](From x) { return cast<To>(x); });
    });
  });
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  convert(tensor.raw(), tensor.dtype(), result.raw(), dtype, tensor.elements());
  return result;
}

std::vector<int64_t> to_ints(const Tensor& tensor) { return to_vector<int64_t>(tensor); }
std::vector<double> to_doubles(const Tensor& tensor) { return to_vector<double>(tensor); }

Tensor ints_tensor(const std::vector<int64_t>& values) {
  return Tensor::borrow({std::ssize(values)}, values.data()).clone();
}

Tensor scalar_tensor(double value, DType dtype) {
  Tensor result(dtype, {});
  convert(&value, DType::kFloat64, result.raw(), dtype, 1);
  return result;
}

}  // namespace recurra
