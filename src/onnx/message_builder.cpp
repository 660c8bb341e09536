#include "onnx/message_builder.h"

namespace recurra::onnx {
namespace {

void append_varint(std::string& text, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  text += static_cast<char>(value);
}

}  // namespace

void MessageBuilder::borrow(Bytes bytes) {
  if (bytes.empty()) return;
  pieces_.push_back(bytes);
  size_bytes_ += std::ssize(bytes);
}

void MessageBuilder::add_header(int number, WireType type, std::uint64_t value) {
  std::string& header = texts_.emplace_back();
  append_varint(header, static_cast<std::uint64_t>(number) << 3 | static_cast<unsigned>(type));
  append_varint(header, value);
  borrow(header);
}

std::string MessageBuilder::joined() const {
  std::string bytes;
  bytes.reserve(size_bytes_);
  for (const Bytes piece : pieces_) bytes += piece;
  return bytes;
}

void MessageBuilder::add_integer(int number, int64_t value) {
  add_header(number, WireType::kVarint, value);
}

void MessageBuilder::add_text(int number, Bytes text) {
  add_header(number, WireType::kBytes, text.size());
  borrow(texts_.emplace_back(text));
}

void MessageBuilder::add_elements(int number, const Tensor& tensor) {
  add_header(number, WireType::kBytes, tensor.bytes());
  borrow(Bytes(static_cast<const char*>(tensor.raw()), tensor.bytes()));
  tensors_.push_back(tensor);
}

void MessageBuilder::add_message(int number, MessageBuilder message) {
  add_header(number, WireType::kBytes, message.size_bytes_);
  pieces_.insert(pieces_.end(), message.pieces_.begin(), message.pieces_.end());
  size_bytes_ += message.size_bytes_;
  texts_.splice(texts_.end(), message.texts_);
  tensors_.splice(tensors_.end(), message.tensors_);
}

}  // namespace recurra::onnx
