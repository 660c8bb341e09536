#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace recurra {

/// One executor's plans, as a tree: a first plan is found by the inputs' types, and each later one
/// by what its parent's suspension met. The least recently used go when there are too many.
class PlanCache {
 public:
  struct Entry {
    std::unique_ptr<Plan> plan;
    /// Without elements, unless the plan was made for a value.
    std::vector<Tensor> key;
    Entry* parent = nullptr;
    /// The most recently used first.
    std::vector<Entry*> children;
    std::uint64_t last_call = 0;
  };

  /// Starts a call, and gives the parent of all first plans.
  Entry& begin_call() {
    ++call_;
    return root_;
  }
  /// Null if there is none. Allocates nothing.
  Entry* find(Entry& parent, std::span<const Tensor> key) const;
  Entry& insert(Entry& parent, std::vector<Tensor> key, std::unique_ptr<Plan> plan);

 private:
  bool evict_one();

  Entry root_;
  std::vector<std::unique_ptr<Entry>> entries_;
  std::uint64_t call_ = 0;
  int64_t constant_bytes_ = 0;
};

}  // namespace recurra
