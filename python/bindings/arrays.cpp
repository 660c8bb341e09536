#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <memory>
#include <utility>

#include "base/error.h"
#include "text.h"

namespace recurra::python {
namespace {

struct NumpyType {
  DType dtype;
  char kind;
  int number;
};

constexpr NumpyType kNumpyTypes[] = {
    {DType::kFloat32, 'f', NPY_FLOAT32}, {DType::kInt64, 'i', NPY_INT64},
    {DType::kInt32, 'i', NPY_INT32},     {DType::kFloat64, 'f', NPY_FLOAT64},
    {DType::kFloat16, 'f', NPY_FLOAT16}, {DType::kBool, 'b', NPY_BOOL},
    {DType::kUint8, 'u', NPY_UINT8},     {DType::kInt8, 'i', NPY_INT8},
    {DType::kInt16, 'i', NPY_INT16},     {DType::kUint16, 'u', NPY_UINT16},
    {DType::kUint32, 'u', NPY_UINT32},   {DType::kUint64, 'u', NPY_UINT64}};

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

// A dense, aligned array in this machine's byte order.
nb::object plain_array(nb::handle object, std::string_view what) {
  if (PyArray_Check(object.ptr()) && PyArray_ISCARRAY_RO(as_array(object)))
    return nb::borrow(object);
  PyObject* array = PyArray_CheckFromAny(object.ptr(), nullptr, 0, 0,
                                         NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED, nullptr);
  if (array != nullptr) return nb::steal(array);
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  const nb::python_error error;
  fail("Input ", quote(what), " is not an array of numbers (", nb::str(error.value()).c_str(),
       "). Give a NumPy array.");
}

nb::dict as_dict(nb::handle mapping, std::string_view what) {
  if (PyDict_Check(mapping.ptr())) return nb::borrow<nb::dict>(mapping);
  if (!nb::hasattr(mapping, "keys")) {
    fail("The ", what, " are a ", Py_TYPE(mapping.ptr())->tp_name,
         ". Give a dict from names to arrays.");
  }
  nb::dict dict;
  if (PyDict_Update(dict.ptr(), mapping.ptr()) < 0) throw nb::python_error();
  return dict;
}

// The text lives as long as `key`.
std::string_view as_name(nb::handle key, std::string_view what) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
  if (text == nullptr) {
    PyErr_Clear();
    fail("The ", what, " have the key ", nb::repr(key).c_str(), ". Make each key a name.");
  }
  return {text, static_cast<std::size_t>(size)};
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

Tensor borrow_array(nb::handle object, std::string_view what, std::vector<nb::object>& keep) {
  PyArrayObject* array = as_array(keep.emplace_back(plain_array(object, what)));
  if (PyArray_NDIM(array) > Shape::kMaxRank) {
    fail("Input ", quote(what), " has ", PyArray_NDIM(array), " axes, and the most is ",
         Shape::kMaxRank, ". Merge some.");
  }
  Shape shape;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) shape.push_back(PyArray_DIM(array, axis));
  for (const NumpyType& type : kNumpyTypes) {
    if (type.kind == PyArray_DESCR(array)->kind && size_of(type.dtype) == PyArray_ITEMSIZE(array)) {
      return Tensor::borrow(type.dtype, shape, PyArray_DATA(array));
    }
  }
  fail("Input ", quote(what), " is a ", Py_TYPE(object.ptr())->tp_name, " with elements of type ",
       nb::str(nb::handle(reinterpret_cast<PyObject*>(PyArray_DESCR(array)))).c_str(),
       ". Give an array of floats, integers or booleans.");
}

std::vector<Tensor> borrow_list(const nb::list& arrays, std::vector<nb::object>& keep,
                                std::span<const std::string> names) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) {
    const std::string name = tensors.size() < names.size() ? names[tensors.size()] : "an array";
    tensors.push_back(array.is_none() ? Tensor() : borrow_array(array, name, keep));
  }
  return tensors;
}

Feeds borrow_named(nb::handle arrays, std::string_view what, std::vector<nb::object>& keep) {
  Feeds tensors;
  const nb::dict dict = as_dict(arrays, what);
  for (const auto [key, value] : dict) {
    const std::string_view name = as_name(key, what);
    tensors[std::string(name)] = borrow_array(value, name, keep);
  }
  return tensors;
}

Target borrow_target(const nb::tuple& parts, std::vector<nb::object>& keep) {
  Target target;
  const std::pair<Tensor OutputTarget::*, const char*> members[] = {
      {&OutputTarget::values, "target"},
      {&OutputTarget::mask, "mask"},
      {&OutputTarget::input_lengths, "input_lengths"},
      {&OutputTarget::target_lengths, "target_lengths"}};
  for (std::size_t index = 0; index < std::size(members); ++index) {
    const nb::object part = parts[index];
    const auto& [member, name] = members[index];
    if (nb::isinstance<nb::dict>(part)) {
      for (const auto& [output, own] : borrow_named(part, name, keep)) {
        target.outputs[output].*member = own;
      }
    } else if (!part.is_none()) {
      target.*member = borrow_array(part, name, keep);
    }
  }
  return target;
}

std::vector<Tensor> borrow_feeds(nb::handle feeds, std::span<const TensorInfo> declared,
                                 FunctionRef<int(std::string_view)> index_of,
                                 std::vector<nb::object>& keep) {
  const nb::dict dict = as_dict(feeds, "feeds");
  std::vector<Tensor> inputs(declared.size());
  keep.reserve(keep.size() + declared.size());
  for (const auto [key, value] : dict) {
    const std::string_view name = as_name(key, "feeds");
    const int index = index_of(name);
    if (!value.is_none() || !declared[index].is_optional)
      inputs[index] = borrow_array(value, name, keep);
  }
  return inputs;
}

nb::object to_array(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  int number = 0;
  for (const NumpyType& type : kNumpyTypes) {
    if (type.dtype == tensor.dtype()) number = type.number;
  }
  npy_intp dims[Shape::kMaxRank];
  const int rank = tensor.shape().rank();
  for (int axis = 0; axis < rank; ++axis) dims[axis] = tensor.shape()[axis];
  const auto array = nb::steal(PyArray_SimpleNewFromData(rank, dims, number, tensor.raw()));
  if (!array.is_valid()) throw nb::python_error();
  nb::capsule owner(new Tensor(std::move(tensor)),
                    [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

ArraysByName to_arrays(const Feeds& tensors) {
  ArraysByName arrays;
  for (const auto& [name, tensor] : tensors) arrays[to_text(name)] = to_array(tensor);
  return arrays;
}

}  // namespace recurra::python
