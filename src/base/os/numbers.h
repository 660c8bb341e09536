#pragma once

#include <charconv>
#include <string>
#include <type_traits>

#ifdef __APPLE__
#include <stdlib.h>
// After stdlib.h, for which it then declares more.
#include <xlocale.h>
#endif

namespace recurra::os {

/// std::from_chars, which for floats Apple's C++ library lacks.
template <class T>
std::from_chars_result from_chars(const char* first, const char* last, T& number) {
#ifdef __APPLE__
  if constexpr (std::is_floating_point_v<T>) {
    const std::string text(first, last);
    char* end = nullptr;
    number = static_cast<T>(strtod_l(text.c_str(), &end, LC_C_LOCALE));
    const auto length = end - text.c_str();
    return {first + length, length == 0 ? std::errc::invalid_argument : std::errc{}};
  } else
#endif
    return std::from_chars(first, last, number);
}

}  // namespace recurra::os
