#pragma once

#include <span>
#include <vector>

#include "base/memory_account.h"
#include "ir/graph.h"
#include "recurra/session.h"

namespace recurra {

/// An OutputSink over a caller's tensors: those that are defined are written to, and the others are
/// made. If all are defined, it allocates nothing.
class OutputPlaces {
 public:
  /// Throws unless there is a tensor for each of `declared`, and those that are defined have memory
  /// which no input or other output shares.
  OutputPlaces(std::span<const TensorInfo> declared, std::span<Tensor> outputs,
               std::span<const Tensor> inputs);
  /// Unless `keep` was called, the tensors that were undefined are so again.
  ~OutputPlaces();
  OutputPlaces(const OutputPlaces&) = delete;
  OutputPlaces& operator=(const OutputPlaces&) = delete;

  /// Throws if the caller's tensor is not of this type.
  void* operator()(int index, const TensorType& type) const;
  void keep() { is_kept_ = true; }

 private:
  bool is_given(std::size_t index) const { return given_.empty() ? any_given_ : given_[index]; }

  std::span<const TensorInfo> declared_;
  std::span<Tensor> outputs_;
  bool any_given_ = false;
  /// Empty if all or none are.
  std::vector<bool> given_;
  bool is_kept_ = false;
  /// The tensors that it makes are the caller's once the call has ended.
  mutable MemoryCharge charge_;
};

}  // namespace recurra
