#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <memory>
#include <utility>

#include "base/error.h"
#include "runtime/feeds.h"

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

Tensor copy_array(nb::handle object, std::string_view what) {
  std::vector<nb::object> keep;
  return borrow_array(object, what, keep).clone();
}

std::vector<Tensor> borrow_feeds(nb::handle feeds, std::span<const TensorInfo> declared,
                                 std::vector<nb::object>& keep) {
  const bool is_dict = PyDict_Check(feeds.ptr());
  if (!is_dict && !nb::hasattr(feeds, "keys")) {
    fail("The feeds are a ", Py_TYPE(feeds.ptr())->tp_name,
         ". Give a dict from input names to arrays.");
  }
  const auto dict = is_dict ? nb::borrow<nb::dict>(feeds) : nb::dict();
  if (!is_dict && PyDict_Update(dict.ptr(), feeds.ptr()) < 0) throw nb::python_error();
  std::vector<Tensor> inputs(declared.size());
  keep.reserve(keep.size() + declared.size());
  for (const auto [key, value] : dict) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
    if (text == nullptr) {
      PyErr_Clear();
      fail("The feeds have the key ", nb::repr(key).c_str(), ". Make each key an input's name.");
    }
    const std::string_view name(text, size);
    const int index = find_declared(declared, name, "input");
    inputs[index] = borrow_array(value, name, keep);
  }
  for (std::size_t index = 0; index < inputs.size(); ++index)
    inputs[index] = conform_feed(declared[index], inputs[index]);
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

}  // namespace recurra::python
