#include "training/training_step.h"

#include <cstring>
#include <utility>

namespace recurra {

void* memory_for_update(const Tensor& buffer, const TensorType& type) {
  if (type != TensorType{buffer.dtype(), buffer.shape()}) {
    fail("a weight or statistic is ", buffer.dtype(), " of shape ", buffer.shape(),
         ", but its update is ", type.dtype, " of shape ", type.shape,
         ". Keep its shape independent of the data, and check the model with onnx.checker.");
  }
  return buffer.raw();
}

TrainingStep::TrainingStep(Graph graph, std::vector<Tensor> carried, const Settings& settings)
    : program_(std::move(graph), settings), executor_(program_), carried_(std::move(carried)) {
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
  executor_.run(inputs, sink, call);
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
