#include "training/graphcore/replica_state.h"

#include <algorithm>
#include <span>
#include <utility>

namespace recurra {
namespace {

std::span<char> memory_of(const Tensor& tensor) {
  return {static_cast<char*>(tensor.raw()), static_cast<std::size_t>(tensor.bytes())};
}

void overwrite(const Tensor& from, const Tensor& to) {
  std::ranges::copy(memory_of(from), memory_of(to).begin());
}

}  // namespace

ReplicaState::ReplicaState(std::vector<Tensor> carried, std::int64_t replicas)
    : carried_(std::move(carried)), copies_(replicas > 1 && !carried_.empty() ? replicas : 0) {
  for (std::vector<Tensor>& copies : copies_) {
    for (const Tensor& tensor : carried_) copies.push_back(tensor.clone());
  }
}

void ReplicaState::begin_step() {
  for (std::size_t index = 0; index < carried_.size() && !copies_.empty(); ++index) {
    if (std::ranges::equal(memory_of(carried_[index]), memory_of(copies_[0][index]))) continue;
    for (const std::vector<Tensor>& copies : copies_) overwrite(carried_[index], copies[index]);
  }
}

void ReplicaState::turn_to(std::int64_t replica) {
  if (copies_.empty() || replica == current_) return;
  for (std::size_t index = 0; index < carried_.size(); ++index) {
    overwrite(carried_[index], copies_[current_][index]);
    overwrite(copies_[replica][index], carried_[index]);
  }
  current_ = replica;
}

}  // namespace recurra
