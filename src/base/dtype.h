#pragma once

#include <cstdint>
#include <vector>

#include "base/error.h"
#include "recurra/tensor.h"

namespace recurra {

using std::int32_t;
using std::int64_t;

/// IEEE binary16, for storage only: arithmetic happens in float.
struct Half {
  std::uint16_t bits = 0;

  Half() = default;
  /// Rounds to nearest even.
  explicit Half(double value) noexcept;
  explicit operator float() const noexcept;
};
template <>
inline constexpr DType kDTypeOf<Half> = DType::kFloat16;

constexpr bool is_float(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kFloat16;
}
constexpr bool is_integer(DType dtype) {
  return !is_float(dtype) && dtype != DType::kBool && dtype != DType::kUndefined;
}

/// The type with this TensorProto number. Throws, naming the type, if the engine lacks it.
DType dtype_from_onnx(int64_t code);

/// Calls `body.template operator()<T>()` with the one of `Types` that stores `dtype`; throws if
/// none does. Each type compiles the body again, so list only those that the op takes.
template <class... Types, class Body>
void dispatch(DType dtype, const Body& body) {
  if (!((dtype == kDTypeOf<Types> && (body.template operator()<Types>(), true)) || ...)) {
    fail("element type ", dtype, " is not supported here. Cast it to one of: ",
         std::vector<std::string>{std::string(name_of(kDTypeOf<Types>))...}, ".");
  }
}
template <class Body>
void dispatch_float(DType dtype, const Body& body) {
  dispatch<float, double>(dtype, body);
}
template <class Body>
void dispatch_number(DType dtype, const Body& body) {
  dispatch<float, double, std::int8_t, std::int16_t, int32_t, int64_t, std::uint8_t, std::uint16_t,
           std::uint32_t, std::uint64_t>(dtype, body);
}

/// Converts `count` elements as ONNX's Cast does. Floats saturate on the way to an integer type,
/// and NaN becomes 0.
void convert(const void* from, DType from_type, void* to, DType to_type, int64_t count);
/// The tensor itself if it has this type, otherwise a converted copy.
Tensor convert(const Tensor& tensor, DType dtype);

std::vector<int64_t> to_ints(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);
/// A one-dimensional int64 tensor.
Tensor ints_tensor(const std::vector<int64_t>& values);
/// A tensor of rank 0.
Tensor scalar_tensor(double value, DType dtype);

}  // namespace recurra
