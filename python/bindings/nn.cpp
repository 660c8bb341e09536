// What recurra.nn runs: one pass over a stack of layers, on PyTorch's memory, lent through DLPack.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "engine_call.h"
#include "openmp_pool.h"
#include "training/torch_stack.h"

namespace recurra::python {
namespace {

using Lent = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

Tensor borrow(const Lent& lent) {
  const auto dtype = [&] {
    if (lent.dtype() == nb::dtype<float>()) return DType::kFloat32;
    if (lent.dtype() == nb::dtype<double>()) return DType::kFloat64;
    if (lent.dtype() == nb::dtype<int64_t>()) return DType::kInt64;
    if (lent.dtype() == nb::dtype<std::uint8_t>()) return DType::kUint8;
    fail("A tensor has an element type that the cells do not take. Convert it to float32.");
  }();
  return Tensor::borrow(dtype, Shape(std::span(lent.shape_ptr(), lent.ndim())), lent.data());
}

std::vector<Tensor> borrow_all(const nb::list& capsules, std::vector<Lent>& keep) {
  std::vector<Tensor> tensors;
  tensors.reserve(capsules.size());
  for (const nb::handle capsule : capsules) {
    tensors.push_back(
        capsule.is_none() ? Tensor() : borrow(keep.emplace_back(nb::cast<Lent>(capsule, false))));
  }
  return tensors;
}

nb::list run_pass(const StackPass& pass, const nb::list& inputs, const nb::list& outputs) {
  std::vector<Lent> keep;
  const std::vector<Tensor> read = borrow_all(inputs, keep);
  const std::vector<Tensor> written = borrow_all(outputs, keep);
  std::vector<Tensor> made;
  {
    const EngineCall call;
    const OpenMpPool pool;
    made = pass.run(read, written);
  }
  nb::list arrays;
  for (Tensor& tensor : made) arrays.append(to_array(std::move(tensor)));
  return arrays;
}

}  // namespace

void bind_nn(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<StackPass>(module, "StackPass")
      .def("run", &run_pass, "inputs"_a, "outputs"_a,
           "Takes DLPack capsules, or None for an absent input. Gives the outputs that come after "
           "`outputs` as new arrays.",
           nb::sig("def run(self, inputs: list[typing.Any], outputs: list[typing.Any]) -> "
                   "list[typing.Any]"));
  nb::class_<TorchStack>(module, "Stack")
      .def(nb::init<std::string, int, int, bool, bool, bool>(), "mode"_a, "layers"_a,
           "directions"_a, "bias"_a, "projects"_a, "batch_first"_a)
      .def("forward", &StackPass::forward, "saves"_a, "options"_a)
      .def("backward", &StackPass::backward, "wanted"_a, "options"_a);
  module.def("find_openmp", &find_openmp, "library"_a);
}

}  // namespace recurra::python
