#include "session/output_places.h"

#include <algorithm>

#include "session/feeds.h"

namespace recurra {

OutputPlaces::OutputPlaces(std::span<const TensorInfo> declared, std::span<Tensor> outputs,
                           std::span<const Tensor> inputs)
    : declared_(declared), outputs_(outputs) {
  if (outputs.size() != declared.size()) {
    fail("The call has ", outputs.size(), " outputs and the model gives ", declared.size(),
         ". Give a tensor for each of outputs(), undefined if the engine is to make it.");
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    if (!output.defined()) continue;
    any_given_ = true;
    if (output.raw() == nullptr && output.elements() != 0) {
      fail("Output ", quote(declared[index].name),
           " has no elements behind it. Borrow memory that is not null.");
    }
    const auto shares = [&](const Tensor& other) { return share_memory(output, other); };
    if (std::ranges::any_of(inputs, shares) || std::ranges::any_of(outputs.first(index), shares)) {
      fail("Output ", quote(declared[index].name),
           " shares memory with an input or another output. Give it its own.");
    }
  }
  if (!any_given_ || std::ranges::all_of(outputs, &Tensor::defined)) return;
  for (const Tensor& output : outputs) given_.push_back(output.defined());
}

OutputPlaces::~OutputPlaces() {
  for (std::size_t index = 0; index < outputs_.size() && !is_kept_; ++index) {
    if (!is_given(index)) outputs_[index] = {};
  }
}

void* OutputPlaces::operator()(int index, const TensorType& type) const {
  Tensor& output = outputs_[index];
  if (!is_given(index)) {
    if (type.dtype == DType::kUndefined) return nullptr;
    charge_.add(type.shape.elements() * size_of(type.dtype));
    const MemoryScope charged(kNoAccount);
    output = Tensor(type.dtype, type.shape);
  } else if (output.dtype() != type.dtype || output.shape() != type.shape) {
    fail("Output ", quote(declared_[index].name), " is ", type.dtype, " of shape ", type.shape,
         ", but the tensor given for it is ", output.dtype(), " of shape ", output.shape(),
         ". Give one that fits, or an undefined one for the engine to make.");
  }
  return output.raw();
}

}  // namespace recurra
