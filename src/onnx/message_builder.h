#pragma once

#include <list>
#include <string>
#include <vector>

#include "onnx/wire.h"

namespace recurra::onnx {

/// A protocol buffer message as a list of pieces, so that nesting it never copies a tensor.
class MessageBuilder {
 public:
  /// Appends bytes as they are. They must outlive the builder.
  void borrow(Bytes bytes);
  void add_integer(int number, int64_t value);
  /// Copies the text.
  void add_text(int number, Bytes text);
  /// Shares the tensor's elements.
  void add_elements(int number, const Tensor& tensor);
  void add_message(int number, MessageBuilder message);

  int64_t size_bytes() const { return size_bytes_; }
  std::string joined() const;
  const std::vector<Bytes>& pieces() const { return pieces_; }

 private:
  void add_header(int number, WireType type, std::uint64_t value);

  std::vector<Bytes> pieces_;
  int64_t size_bytes_ = 0;
  std::list<std::string> texts_;
  std::list<Tensor> tensors_;
};

}  // namespace recurra::onnx
