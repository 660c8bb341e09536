#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace recurra::onnx {

/// A part of a serialized model.
using Bytes = std::string_view;

enum class WireType : std::uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kBytes = 2,
  /// ONNX has no groups, but a field that it does not know may be one.
  kGroup = 3,
  kGroupEnd = 4,
  kFixed32 = 5,
};

/// Thrown for bytes that are not a protocol buffer, as opposed to a buffer that is a bad model.
class WireError : public Error {
 public:
  using Error::Error;
};

/// One field of a protocol buffer message. The accessors throw if it has another wire type.
struct Field {
  int number = 0;
  WireType type = WireType::kVarint;
  /// The value without its tag and length.
  Bytes payload;
  /// The field with its tag.
  Bytes whole;

  int64_t integer() const;
  float real() const;
  Bytes bytes() const;
  /// The elements of a repeated field, whether it is packed or this is one of them.
  Bytes packed(WireType element) const;
  void append_integers(std::vector<int64_t>& values) const;
};

/// Removes a varint from the front of `bytes`.
std::uint64_t take_varint(Bytes& bytes);
/// Removes a field from the front of `message`.
Field take_field(Bytes& message);

/// The fields of a message, for a range-based loop.
class Fields {
 public:
  explicit Fields(Bytes message) : rest_(message) { ++*this; }

  Fields begin() const { return *this; }
  static std::nullptr_t end() { return nullptr; }
  bool operator==(std::nullptr_t) const { return field_.number == 0; }
  const Field& operator*() const { return field_; }
  void operator++() { field_ = rest_.empty() ? Field{} : take_field(rest_); }

 private:
  Bytes rest_;
  Field field_;
};

/// The last field of this number; empty if there is none.
Bytes find_bytes(Bytes message, int number);

}  // namespace recurra::onnx
