#pragma once

#include <nanobind/nanobind.h>

#include <iterator>
#include <string_view>

namespace recurra::python {

/// A name from a model, which need not be UTF-8, as a Python string.
inline nanobind::str to_text(std::string_view name) {
  auto text = nanobind::steal<nanobind::str>(
      PyUnicode_DecodeUTF8(name.data(), std::ssize(name), "backslashreplace"));
  if (!text.is_valid()) throw nanobind::python_error();
  return text;
}

}  // namespace recurra::python
