#include "training/training_step.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/interrupt.h"

namespace recurra {
namespace {

const Tensor& copy_into(ReusedTensor& copy, const Tensor& given) {
  constexpr int64_t kBytesBetweenChecks = 16 << 20;
  auto* const to = static_cast<char*>(copy.reset({given.dtype(), given.shape()}));
  for (int64_t done = 0; done < given.bytes(); done += kBytesBetweenChecks) {
    if (done != 0) check_interrupt();
    std::memcpy(to + done, static_cast<const char*>(given.raw()) + done,
                std::min<int64_t>(given.bytes() - done, kBytesBetweenChecks));
  }
  return copy.view();
}

}  // namespace

void* memory_for_update(const Tensor& buffer, const TensorType& type) {
  if (type != TensorType{buffer.dtype(), buffer.shape()}) {
    fail("a weight or statistic is ", buffer.dtype(), " of shape ", buffer.shape(),
         ", but its update is ", type.dtype, " of shape ", type.shape,
         ". Keep its shape independent of the data, and check the model with onnx.checker.");
  }
  return buffer.raw();
}

TrainingStep::TrainingStep(Graph graph, std::vector<Tensor> carried, const Settings& settings)
    : program_(std::move(graph), settings),
      executor_(program_),
      carried_(std::move(carried)),
      is_fed_(program_.graph().inputs.size()),
      copies_(is_fed_.size()) {
  for (const Tensor& tensor : carried_) next_.push_back(tensor.clone());
}

void TrainingStep::run(std::span<const Tensor> inputs, OutputSink results, Optimizer* optimizer,
                       CallState call) {
  const auto first_result = static_cast<int>(next_.size());
  const int first_gradient = static_cast<int>(program_.graph().outputs.size()) -
                             (optimizer != nullptr ? optimizer->size() : 0);
  const auto sink = [&](int index, const TensorType& type) {
    if (index < first_result) return memory_for_update(next_[index], type);
    if (index < first_gradient) return results(index - first_result, type);
    return memory_for_update(optimizer->inbox(index - first_gradient), type);
  };
  inputs_.assign(inputs.begin(), inputs.end());
  for (std::size_t index = 0; index < std::min(inputs.size(), copies_.size()); ++index) {
    const Tensor& given = inputs[index];
    if (given.defined() && (is_fed_[index] || !is_float(given.dtype())))
      inputs_[index] = copy_into(copies_[index], given);
  }
  executor_.run(inputs_, sink, call);
  inputs_.clear();
}

Optimizer::Outcome TrainingStep::finish(Optimizer* optimizer, const Optimizer::Share& share) {
  const auto outcome = optimizer != nullptr ? optimizer->step(share) : Optimizer::Outcome{};
  for (std::size_t index = 0; index < next_.size() && !outcome.skipped; ++index) {
    const Tensor& next = next_[index];
    if (next.bytes() != 0) std::memcpy(carried_[index].raw(), next.raw(), next.bytes());
  }
  return outcome;
}

}  // namespace recurra
