#pragma once

#include "base/float_mode.h"
#include "plan/plan.h"

namespace recurra {

/// An executor's last call, to be made again on tensors of the same types, with nothing checked or
/// looked up. It lasts until the executor is next used.
class Replay {
 public:
  /// Of no call.
  Replay() = default;
  Replay(const Plan& plan, std::uintptr_t* regions, std::size_t inputs)
      : plan_(&plan), regions_(regions), output_regions_(regions + kFirstInputRegion + inputs) {}

  explicit operator bool() const { return plan_ != nullptr; }
  const TensorType& output_type(int index) const { return plan_->outputs[index]; }

  /// What is not moved stays where it was.
  void move_input(int index, const void* data) const {
    regions_[kFirstInputRegion + index] = reinterpret_cast<std::uintptr_t>(data);
  }
  void move_output(int index, void* data) const {
    output_regions_[index] = reinterpret_cast<std::uintptr_t>(data);
  }
  void run(CallState& call) const {
    const FloatMode mode;
    plan_->run(regions_, call);
  }

 private:
  const Plan* plan_ = nullptr;
  std::uintptr_t* regions_ = nullptr;
  std::uintptr_t* output_regions_ = nullptr;
};

}  // namespace recurra
