#pragma once

#include <memory>
#include <span>
#include <utility>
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
    /// Sorted by the hashes of their keys.
    std::vector<std::pair<std::uint64_t, Entry*>> children;
    Entry* latest_child = nullptr;
    std::uint64_t last_call = 0;
    bool is_pinned = false;
  };

  /// More than the usual number of plans stay, as long as they fit in `allowance_bytes`.
  explicit PlanCache(int64_t allowance_bytes) : allowance_bytes_(allowance_bytes) {}

  /// Starts a call, and gives the parent of all first plans.
  Entry& begin_call() {
    ++call_;
    return root_;
  }
  /// Null if there is none. Allocates nothing.
  Entry* find(Entry& parent, std::span<const Tensor> key) const;
  Entry& insert(Entry& parent, std::span<const Tensor> key, std::unique_ptr<Plan> plan);
  /// Keeps an entry, and so its parents, for good, and outside the bounds.
  void pin(Entry& entry);

 private:
  /// Adds an entry to the totals below, or with a sign of -1 takes it out.
  void count(const Entry& entry, int sign);
  bool is_full() const;
  bool evict_one();

  Entry root_;
  std::vector<std::unique_ptr<Entry>> entries_;
  std::uint64_t call_ = 0;
  int64_t allowance_bytes_;
  int64_t plans_ = 0;
  int64_t plan_bytes_ = 0;
  int64_t constant_bytes_ = 0;
};

}  // namespace recurra
