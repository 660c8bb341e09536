#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "recurra/error.h"
#include "recurra/tensor.h"

namespace recurra {

/// A name taken from a model, in quotes, with control characters and invalid UTF-8 escaped, so
/// that it stays text in a terminal.
std::string quote(std::string_view name);

namespace detail {
void append(std::string& text, std::string_view part);
void append(std::string& text, double number);
void append(std::string& text, DType dtype);
void append(std::string& text, const Shape& shape);
void append(std::string& text, const std::vector<std::int64_t>& numbers);
void append(std::string& text, const std::vector<std::string>& parts);
void append_integer(std::string& text, std::int64_t number);
template <std::integral T>
void append(std::string& text, T number) {
  append_integer(text, static_cast<std::int64_t>(number));
}
}  // namespace detail

/// Joins text, numbers, element types, shapes ("[2, 3]") and lists of text ("a, b").
template <class... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  (detail::append(text, parts), ...);
  return text;
}

/// Throws Error. Give the cause with the values seen, then the mend; the planner and the executor
/// put the node in front.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(message(parts...));
}

}  // namespace recurra
