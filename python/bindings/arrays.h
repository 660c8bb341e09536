#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "recurra/session.h"
#include "recurra/trainer.h"

namespace recurra::python {

namespace nb = nanobind;

using ArrayList = nb::typed<nb::list, nb::any>;
using ArraysByName = nb::typed<nb::dict, nb::str, nb::any>;

/// Loads NumPy's C API.
void import_numpy();

/// Anything that NumPy can make an array of, in its own element type. A dense, aligned array is
/// borrowed, not copied. The tensor holds no reference: `keep` takes one, and must outlive it.
/// Errors name `what`, such as an input's name.
Tensor borrow_array(nb::handle object, std::string_view what, std::vector<nb::object>& keep);
/// The same for each of a list, in which None gives an undefined tensor. Errors use `names`.
std::vector<Tensor> borrow_list(const nb::list& arrays, std::vector<nb::object>& keep,
                                std::span<const std::string> names = {});
/// The same for a mapping of names to arrays. Errors call them `what`, such as "weights".
Feeds borrow_named(nb::handle arrays, std::string_view what, std::vector<nb::object>& keep);
/// The same for a tuple of Target's members, each None, an array or a dict of those by output.
Target borrow_target(const nb::tuple& parts, std::vector<nb::object>& keep);
/// The same in the order of a session's or a stream's inputs. One that is missing is undefined, as
/// is None for one that `declared` has as optional.
std::vector<Tensor> borrow_feeds(nb::handle feeds, std::span<const TensorInfo> declared,
                                 FunctionRef<int(std::string_view)> index_of,
                                 std::vector<nb::object>& keep);
template <class Runner>
std::vector<Tensor> borrow_feeds(nb::handle feeds, const Runner& runner,
                                 std::vector<nb::object>& keep) {
  const auto index_of = [&](std::string_view name) { return runner.input_index(name); };
  return borrow_feeds(feeds, runner.inputs(), index_of, keep);
}
/// An array that shares the tensor's elements and keeps them alive. None for an undefined tensor.
nb::object to_array(Tensor tensor);
ArraysByName to_arrays(const Feeds& tensors);

}  // namespace recurra::python
