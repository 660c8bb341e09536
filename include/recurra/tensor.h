#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>

namespace recurra {

/// Element types, numbered as in ONNX's TensorProto.
enum class DType : std::uint8_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
};

/// Bytes in one element.
std::int64_t size_of(DType dtype) noexcept;
/// NumPy's name for the type, such as "float32".
std::string_view name_of(DType dtype) noexcept;

/// The element type that stores a C++ type.
template <class T>
inline constexpr DType kDTypeOf = DType::kUndefined;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr DType kDTypeOf<double> = DType::kFloat64;
template <>
inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <>
inline constexpr DType kDTypeOf<std::int8_t> = DType::kInt8;
template <>
inline constexpr DType kDTypeOf<std::int16_t> = DType::kInt16;
template <>
inline constexpr DType kDTypeOf<std::int32_t> = DType::kInt32;
template <>
inline constexpr DType kDTypeOf<std::int64_t> = DType::kInt64;
template <>
inline constexpr DType kDTypeOf<std::uint8_t> = DType::kUint8;
template <>
inline constexpr DType kDTypeOf<std::uint16_t> = DType::kUint16;
template <>
inline constexpr DType kDTypeOf<std::uint32_t> = DType::kUint32;
template <>
inline constexpr DType kDTypeOf<std::uint64_t> = DType::kUint64;

/// One number per axis, stored in place so that copies never allocate.
class Shape {
 public:
  static constexpr int kMaxRank = 12;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  explicit Shape(std::span<const std::int64_t> dims);

  int rank() const noexcept { return rank_; }
  /// The product of the dimensions. Throws if one is negative or the product overflows.
  std::int64_t elements() const;

  std::int64_t operator[](std::int64_t axis) const noexcept { return dims_[axis]; }
  std::int64_t& operator[](std::int64_t axis) noexcept { return dims_[axis]; }
  std::int64_t back() const noexcept { return dims_[rank_ - 1]; }
  const std::int64_t* begin() const noexcept { return dims_; }
  const std::int64_t* end() const noexcept { return dims_ + rank_; }
  std::int64_t* begin() noexcept { return dims_; }
  std::int64_t* end() noexcept { return dims_ + rank_; }

  void push_back(std::int64_t dim) { insert(rank_, dim); }
  /// Throws if the rank would pass kMaxRank.
  void insert(std::int64_t axis, std::int64_t dim);
  void erase(std::int64_t axis) noexcept;

  bool operator==(const Shape& other) const noexcept;

 private:
  std::int64_t dims_[kMaxRank] = {};
  int rank_ = 0;
};

/// A dense row-major array. Copies share the elements; `clone` makes new ones.
class Tensor {
 public:
  /// No tensor at all: `defined()` is false.
  Tensor() = default;
  /// Allocates uninitialised elements.
  Tensor(DType dtype, const Shape& shape);
  static Tensor zeros(DType dtype, const Shape& shape);
  /// Refers to the caller's memory, which `owner` or the caller keeps alive. The engine never
  /// writes to a tensor that it is fed.
  static Tensor borrow(DType dtype, const Shape& shape, const void* data,
                       std::shared_ptr<void> owner = nullptr) noexcept;
  template <class T>
  static Tensor borrow(const Shape& shape, const T* data) noexcept {
    return borrow(kDTypeOf<T>, shape, data);
  }

  bool defined() const noexcept { return dtype_ != DType::kUndefined; }
  DType dtype() const noexcept { return dtype_; }
  const Shape& shape() const noexcept { return shape_; }
  std::int64_t elements() const { return shape_.elements(); }
  std::int64_t bytes() const { return elements() * size_of(dtype_); }
  void* raw() const noexcept { return data_; }
  /// Throws unless T is the element type.
  template <class T>
  T* data() const {
    require(kDTypeOf<T>);
    return static_cast<T*>(data_);
  }

  Tensor clone() const;
  /// The same elements under another shape of equal size.
  Tensor reshaped(const Shape& shape) const;

 private:
  void require(DType dtype) const;

  DType dtype_ = DType::kUndefined;
  Shape shape_;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace recurra
