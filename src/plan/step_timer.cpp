#include "plan/step_timer.h"

#include <algorithm>
#include <chrono>

namespace recurra {

void StepTimer::time(const void* step, const StepLabel& label, FunctionRef<void()> run) {
  const auto now = [] {
    const auto since_epoch = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(since_epoch).count();
  };
  const double called = now();
  const double before = accounted_seconds_;
  const Node* node = label.origin.node;
  const auto [entry, is_new] = row_of_.try_emplace({step, node}, rows_.size());
  if (is_new) {
    rows_.push_back({node != nullptr ? node->display_type() : "Output",
                     node != nullptr ? node->name : "", label.is_copy, label.output_shape});
  }
  const double start = now();
  run();
  const double end = now();
  rows_[entry->second].seconds += std::max(end - start - (accounted_seconds_ - before), 0.0);
  accounted_seconds_ = before + (end - called);
}

}  // namespace recurra
