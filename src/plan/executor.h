#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ops/step.h"
#include "plan/program.h"
#include "recurra/profile.h"

namespace recurra {

class Replay;
struct Plan;

/// Runs a program, for one thread at a time. It keeps a bounded cache of plans, and the arena. A
/// call with shapes that it has seen makes no allocation, lock or system call of its own on one
/// thread. The program must outlive it.
class Executor final : public Runnable {
 public:
  enum class Planning : std::uint8_t {
    kOnDemand,
    /// For a caller with deadlines: both sides of a branch on data are planned when either is, and
    /// many more plans are kept.
    kAhead,
  };

  explicit Executor(const Program& program, Planning planning = Planning::kOnDemand);
  ~Executor() override;

  /// Has `planner` asked first for each new plan. It gives one that never suspends, or null.
  void prefer(std::function<std::unique_ptr<Plan>(std::span<const TensorType>)> planner);

  /// `inputs` follow the graph's. Sets the engine's floating-point mode for the length of the
  /// call, and holds it to the limits on memory and time.
  void run(std::span<const Tensor> inputs, OutputSink sink, CallState& call) override;
  /// The same, into new tensors.
  std::vector<Tensor> run(std::span<const Tensor> inputs, CallState call = {});

  /// The last call, which must have returned. Of no call if data decided a shape or a branch, or if
  /// calls have a deadline.
  Replay replay();

  /// What `prepare` has found.
  struct Prepared {
    /// Of the outputs, for each way through the branches.
    std::vector<std::vector<TensorType>> output_types;
    /// Why a call may plan or allocate all the same.
    std::set<std::string> gaps;
    /// See Plan::own_bytes.
    int64_t plan_bytes = 0;
  };
  /// Makes the plans and the memory for inputs of these types, and keeps them for good. Runs
  /// nothing.
  Prepared prepare(std::span<const Tensor> inputs);

  /// Runs once, timing each step.
  std::vector<StepTime> profile(std::span<const Tensor> inputs);
  /// The bytes of arena that the last call's plan needs.
  int64_t arena_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace recurra
