#include "plan/plan_cache.h"

#include <algorithm>
#include <functional>
#include <string_view>

namespace recurra {
namespace {

using Child = std::pair<std::uint64_t, PlanCache::Entry*>;

bool has_keys_of_values(const PlanCache::Entry& parent) {
  return parent.plan && !parent.plan->suspension->dynamic;
}

bool matches(const Tensor& stored, const Tensor& seen) {
  if (stored.raw() != nullptr) return same_tensor(stored, seen);
  return stored.dtype() == seen.dtype() && stored.shape() == seen.shape();
}

std::uint64_t hash_key(const PlanCache::Entry& parent, std::span<const Tensor> key) {
  if (has_keys_of_values(parent)) {
    return std::hash<std::string_view>()(
        {static_cast<const char*>(key[0].raw()), static_cast<std::size_t>(key[0].bytes())});
  }
  std::uint64_t hash = 0;
  for (const Tensor& tensor : key) {
    for (const int64_t size : tensor.shape()) hash = hash * 1000003 + size;
  }
  return hash;
}

}  // namespace

PlanCache::Entry* PlanCache::find(Entry& parent, std::span<const Tensor> key) const {
  const auto has_key = [&](const Entry* child) {
    return child != nullptr && std::ranges::equal(child->key, key, matches);
  };
  if (!has_key(parent.latest_child)) {
    const auto alike =
        std::ranges::equal_range(parent.children, hash_key(parent, key), {}, &Child::first);
    const auto found = std::ranges::find_if(alike, has_key, &Child::second);
    if (found == alike.end()) return nullptr;
    parent.latest_child = found->second;
  }
  parent.latest_child->last_call = call_;
  return parent.latest_child;
}

PlanCache::Entry& PlanCache::insert(Entry& parent, std::span<const Tensor> key,
                                    std::unique_ptr<Plan> plan) {
  while (is_full() && evict_one()) continue;
  std::vector<Tensor> kept;
  for (const Tensor& tensor : key) {
    kept.push_back(has_keys_of_values(parent)
                       ? tensor.clone()
                       : Tensor::borrow(tensor.dtype(), tensor.shape(), nullptr));
  }
  Entry& entry = *entries_.emplace_back(std::make_unique<Entry>(Entry{
      .plan = std::move(plan), .key = std::move(kept), .parent = &parent, .last_call = call_}));
  count(entry, 1);
  const std::uint64_t hash = hash_key(parent, key);
  parent.children.insert(std::ranges::lower_bound(parent.children, hash, {}, &Child::first),
                         {hash, &entry});
  return *(parent.latest_child = &entry);
}

void PlanCache::pin(Entry& entry) {
  if (!std::exchange(entry.is_pinned, true)) count(entry, -1);
}

void PlanCache::count(const Entry& entry, int sign) {
  // The least keeps the number of plans, which an eviction walks, in the thousands.
  constexpr int64_t kLeastPlanBytes = 16 << 10;
  plans_ += sign;
  plan_bytes_ += sign * std::max(entry.plan->own_bytes(), kLeastPlanBytes);
  constant_bytes_ += sign * entry.plan->constant_bytes;
}

bool PlanCache::is_full() const {
  constexpr int64_t kUsualPlans = 64;
  constexpr int64_t kMostConstantBytes = 32 << 20;
  return (plans_ >= kUsualPlans && plan_bytes_ >= allowance_bytes_) ||
         constant_bytes_ > kMostConstantBytes;
}

// Drops the oldest leaf that this call has not used.
bool PlanCache::evict_one() {
  const auto age = [&](const std::unique_ptr<Entry>& entry) {
    return entry->children.empty() && !entry->is_pinned ? call_ - entry->last_call : 0;
  };
  const auto oldest = std::ranges::max_element(entries_, {}, age);
  if (oldest == entries_.end() || age(*oldest) == 0) return false;
  count(**oldest, -1);
  Entry& parent = *(*oldest)->parent;
  parent.latest_child = nullptr;
  std::erase_if(parent.children, [&](const Child& child) { return child.second == oldest->get(); });
  entries_.erase(oldest);
  return true;
}

}  // namespace recurra
