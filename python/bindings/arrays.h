#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string_view>
#include <vector>

#include "recurra/session.h"

namespace recurra::python {

namespace nb = nanobind;

/// Loads NumPy's C API.
void import_numpy();

/// Anything that NumPy can make an array of, in its own element type. A dense, aligned array is
/// borrowed, not copied. The tensor holds no reference: `keep` takes one, and must outlive it.
/// Errors name `what`, such as an input's name.
Tensor borrow_array(nb::handle object, std::string_view what, std::vector<nb::object>& keep);
/// The same, as a copy that the tensor owns.
Tensor copy_array(nb::handle object, std::string_view what);
/// A mapping of names to arrays, borrowed and conformed, in the order of `declared`.
std::vector<Tensor> borrow_feeds(nb::handle feeds, std::span<const TensorInfo> declared,
                                 std::vector<nb::object>& keep);
/// An array that shares the tensor's elements and keeps them alive. None for an undefined tensor.
nb::object to_array(Tensor tensor);

}  // namespace recurra::python
