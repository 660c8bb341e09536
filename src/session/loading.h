#pragma once

#include <memory>

#include "base/function_ref.h"
#include "base/memory_account.h"
#include "onnx/model.h"

namespace recurra {

/// Holds the loading of one model to its limits. While it lives, what this thread allocates counts
/// in a new account, which the programs made meanwhile go on using.
class Loading {
 public:
  explicit Loading(const Limits& limits);

  /// Runs the passes over a model that has been read, in the engine's floating-point mode. Throws
  /// if they pass Limits::max_load_seconds.
  void compile(const Model& model, FunctionRef<void()> passes) const;

 private:
  double max_seconds_;
  std::shared_ptr<MemoryAccount> account_;
  MemoryScope scope_;
};

}  // namespace recurra
