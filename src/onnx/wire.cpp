#include "onnx/wire.h"

#include <bit>
#include <cstring>

namespace recurra::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read as they are stored");

template <class... Parts>
[[noreturn]] void fail_wire(const Parts&... parts) {
  throw WireError(message(parts...));
}

void require_type(const Field& field, WireType type) {
  if (field.type != type) {
    fail_wire("field ", field.number, " has wire type ", static_cast<int>(field.type), ", not ",
              static_cast<int>(type));
  }
}

Bytes take_bytes(Bytes& bytes, std::uint64_t count) {
  if (count > bytes.size()) {
    fail_wire("a field needs ", std::to_string(count), " bytes and ", bytes.size(), " are left");
  }
  const Bytes taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

// A group's start and its end count as fields, with no payload.
Field take_tagged(Bytes& message) {
  const Bytes start = message;
  const std::uint64_t tag = take_varint(message);
  if (tag >> 3 == 0 || tag >> 32 != 0) fail_wire("a field has no valid number");
  Field field{.number = static_cast<int>(tag >> 3), .type = static_cast<WireType>(tag & 7)};
  switch (field.type) {
    case WireType::kVarint:
      field.payload = message;
      take_varint(message);
      field.payload.remove_suffix(message.size());
      break;
    case WireType::kFixed64:
      field.payload = take_bytes(message, 8);
      break;
    case WireType::kFixed32:
      field.payload = take_bytes(message, 4);
      break;
    case WireType::kBytes:
      field.payload = take_bytes(message, take_varint(message));
      break;
    case WireType::kGroup:
    case WireType::kGroupEnd:
      break;
    default:
      fail_wire("field ", field.number, " has the unknown wire type ", tag & 7);
  }
  field.whole = start.substr(0, start.size() - message.size());
  return field;
}

}  // namespace

std::uint64_t take_varint(Bytes& bytes) {
  constexpr std::size_t kLongest = 10;
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < kLongest; ++i) {
    if (i == bytes.size()) fail_wire("the data ends inside a number");
    const auto byte = static_cast<unsigned char>(bytes[i]);
    value |= std::uint64_t{byte & 0x7fU} << (7 * i);
    if (byte < 0x80) {
      bytes.remove_prefix(i + 1);
      return value;
    }
  }
  fail_wire("a number is longer than ", kLongest, " bytes");
}

Field take_field(Bytes& message) {
  const Bytes start = message;
  Field field = take_tagged(message);
  if (field.type != WireType::kGroup && field.type != WireType::kGroupEnd) return field;
  std::vector<int> open;
  for (Field inner = field;; inner = take_tagged(message)) {
    if (inner.type == WireType::kGroup) open.push_back(inner.number);
    if (inner.type != WireType::kGroupEnd) continue;
    if (open.empty() || open.back() != inner.number)
      fail_wire("field ", inner.number, " ends a group that has not begun");
    open.pop_back();
    if (open.empty()) break;
  }
  field.whole = start.substr(0, start.size() - message.size());
  return field;
}

int64_t Field::integer() const {
  require_type(*this, WireType::kVarint);
  Bytes rest = payload;
  return static_cast<int64_t>(take_varint(rest));
}

float Field::real() const {
  require_type(*this, WireType::kFixed32);
  float value = 0;
  std::memcpy(&value, payload.data(), sizeof value);
  return value;
}

Bytes Field::bytes() const {
  require_type(*this, WireType::kBytes);
  return payload;
}

Bytes Field::packed(WireType element) const {
  if (type != WireType::kBytes) require_type(*this, element);
  if (element != WireType::kVarint &&
      payload.size() % (element == WireType::kFixed32 ? 4 : 8) != 0) {
    fail_wire("field ", number, " ends inside a number");
  }
  return payload;
}

void Field::append_integers(std::vector<int64_t>& values) const {
  for (Bytes rest = packed(WireType::kVarint); !rest.empty();) {
    values.push_back(static_cast<int64_t>(take_varint(rest)));
  }
}

Bytes find_bytes(Bytes message, int number) {
  Bytes found;
  for (const Field& field : Fields(message)) {
    if (field.number == number) found = field.bytes();
  }
  return found;
}

}  // namespace recurra::onnx
