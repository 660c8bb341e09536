#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/step.h"
#include "plan/program.h"
#include "recurra/profile.h"

namespace recurra {

/// Runs a program, for one thread at a time. It keeps a bounded cache of plans, and the arena. A
/// call with shapes that it has seen makes no allocation, lock or system call of its own on one
/// thread. The program must outlive it.
class Executor final : public Runnable {
 public:
  explicit Executor(const Program& program);
  ~Executor() override;

  /// `inputs` follow the graph's. Sets the engine's floating-point mode for the length of the
  /// call, and holds it to the limits on memory and time.
  void run(std::span<const Tensor> inputs, OutputSink sink, CallState& call) override;
  /// The same, into new tensors.
  std::vector<Tensor> run(std::span<const Tensor> inputs, CallState call = {});

  /// Runs once, timing each step.
  std::vector<StepTime> profile(std::span<const Tensor> inputs);
  /// The bytes of arena that the last call's plan needs.
  int64_t arena_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace recurra
