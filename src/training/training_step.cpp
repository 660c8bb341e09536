#include "training/training_step.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/interrupt.h"
#include "training/bands/band_planner.h"
#include "training/table_gradients.h"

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

void* memory_for_update(const Tensor& buffer, const TensorType& type) {
  if (type != TensorType{buffer.dtype(), buffer.shape()}) {
    fail("a weight or statistic is ", buffer.dtype(), " of shape ", buffer.shape(),
         ", but its update is ", type.dtype, " of shape ", type.shape,
         ". Keep its shape independent of the data, and check the model with onnx.checker.");
  }
  return buffer.raw();
}

}  // namespace

TrainingStep::TrainingStep(Graph graph, std::vector<Tensor> carried,
                           std::span<const Tensor> weights, const Settings& settings,
                           std::vector<int> slots)
    : lookups_(split_table_gradients(graph, weights)),
      program_(std::move(graph), settings),
      executor_(program_),
      carried_(std::move(carried)),
      is_fed_(program_.graph().inputs.size()),
      copies_(is_fed_.size()) {
  executor_.prefer([this](std::span<const TensorType> inputs) {
    return plan_in_bands(program_, inputs, is_fed_);
  });
  for (const Tensor& tensor : carried_) next_.push_back(tensor.clone());
  for (int index = 0; index < std::ssize(weights); ++index) {
    for (int output = 0; output < std::max(1, 2 * lookups_[index]); ++output) {
      destinations_.push_back({slots.empty() ? index : slots[index], lookups_[index] > 0});
    }
  }
}

void TrainingStep::run(std::span<const Tensor> inputs, OutputSink results, Optimizer* optimizer,
                       CallState call) {
  const auto first_result = static_cast<int>(next_.size());
  const int first_gradient =
      static_cast<int>(program_.graph().outputs.size() - destinations_.size());
  const auto sink = [&](int index, const TensorType& type) {
    if (index < first_result) return memory_for_update(next_[index], type);
    if (index < first_gradient) return results(index - first_result, type);
    Destination& to = destinations_[index - first_gradient];
    return to.is_of_lookup ? to.part.reset(type)
                           : memory_for_update(optimizer->writable_inbox(to.slot), type);
  };
  inputs_.assign(inputs.begin(), inputs.end());
  for (std::size_t index = 0; index < std::min(inputs.size(), copies_.size()); ++index) {
    const Tensor& given = inputs[index];
    if (given.defined() && (is_fed_[index] || !is_float(given.dtype())))
      inputs_[index] = copy_into(copies_[index], given);
  }
  executor_.run(inputs_, sink, call);
  inputs_.clear();
  auto next = destinations_.begin();
  for (const int count : lookups_) {
    if (count > 0) optimizer->clear_inbox(next->slot);
    for (int lookup = 0; lookup < count; ++lookup, next += 2) {
      optimizer->add_rows(next->slot, next[0].part.view(), next[1].part.view());
    }
    if (count == 0) ++next;
  }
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
