#include "plan/plan_cache.h"

#include <algorithm>
#include <utility>

namespace recurra {
namespace {

constexpr std::size_t kMostPlans = 64;
constexpr int64_t kMostConstantBytes = 32 << 20;

bool matches(const Tensor& stored, const Tensor& seen) {
  if (stored.raw() != nullptr) return same_tensor(stored, seen);
  return stored.dtype() == seen.dtype() && stored.shape() == seen.shape();
}

}  // namespace

PlanCache::Entry* PlanCache::find(Entry& parent, std::span<const Tensor> key) const {
  std::vector<Entry*>& children = parent.children;
  const auto found = std::ranges::find_if(
      children, [&](const Entry* child) { return std::ranges::equal(child->key, key, matches); });
  if (found == children.end()) return nullptr;
  std::rotate(children.begin(), found, found + 1);
  children[0]->last_call = call_;
  return children[0];
}

PlanCache::Entry& PlanCache::insert(Entry& parent, std::vector<Tensor> key,
                                    std::unique_ptr<Plan> plan) {
  while ((entries_.size() >= kMostPlans || constant_bytes_ > kMostConstantBytes) && evict_one()) {
  }
  parent.children.reserve(parent.children.size() + 1);
  Entry& entry = *entries_.emplace_back(
      std::make_unique<Entry>(Entry{std::move(plan), std::move(key), &parent, {}, call_}));
  parent.children.insert(parent.children.begin(), &entry);
  constant_bytes_ += entry.plan->constant_bytes;
  return entry;
}

// Drops the oldest leaf that this call has not used.
bool PlanCache::evict_one() {
  const auto age = [&](const std::unique_ptr<Entry>& entry) {
    return entry->children.empty() ? call_ - entry->last_call : 0;
  };
  const auto oldest = std::ranges::max_element(entries_, {}, age);
  if (oldest == entries_.end() || age(*oldest) == 0) return false;
  constant_bytes_ -= (*oldest)->plan->constant_bytes;
  std::erase((*oldest)->parent->children, oldest->get());
  entries_.erase(oldest);
  return true;
}

}  // namespace recurra
