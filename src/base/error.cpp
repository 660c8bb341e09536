#include "base/error.h"

#include <cstdio>

namespace recurra {
namespace {

// The length of the printable UTF-8 character that starts `text`, or 0 if there is none.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const std::size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  std::uint32_t code = lead & (0xffU >> (length + 1));
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  // Below these lie the C1 controls and the overlong forms.
  constexpr std::uint32_t kLowest[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < kLowest[length] || code > 0x10ffff || surrogate || reorders ? 0 : length;
}

template <class Items>
void append_list(std::string& text, const Items& items) {
  const char* separator = "";
  for (const auto& item : items) {
    text += separator;
    detail::append(text, item);
    separator = ", ";
  }
}

}  // namespace

std::string quote(std::string_view name) {
  constexpr std::size_t kLongest = 300;
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string text = "\"";
  while (!name.empty() && text.size() < kLongest) {
    if (const std::size_t length = printable_length(name)) {
      text += name.substr(0, length);
      name.remove_prefix(length);
    } else {
      const auto byte = static_cast<unsigned char>(name[0]);
      text += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
      name.remove_prefix(1);
    }
  }
  return text + (name.empty() ? "\"" : "...\"");
}

namespace detail {

void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, DType dtype) { text += name_of(dtype); }
void append_integer(std::string& text, std::int64_t number) { text += std::to_string(number); }
void append(std::string& text, const std::vector<std::string>& parts) { append_list(text, parts); }

void append(std::string& text, double number) {
  char digits[32];
  text.append(digits, std::snprintf(digits, sizeof digits, "%.9g", number));
}

void append(std::string& text, const Shape& shape) {
  append(text, std::vector<std::int64_t>(shape.begin(), shape.end()));
}

void append(std::string& text, const std::vector<std::int64_t>& numbers) {
  text += '[';
  append_list(text, numbers);
  text += ']';
}

}  // namespace detail
}  // namespace recurra
