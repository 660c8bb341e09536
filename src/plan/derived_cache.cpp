#include "plan/derived_cache.h"

#include <utility>

namespace recurra {
namespace {

int64_t cost_bytes(const DerivedCache::Entry& entry) {
  constexpr int64_t kBookkeepingBytes = 1024;
  return entry.storage.bytes() + kBookkeepingBytes;
}

}  // namespace

DerivedCache::Handle DerivedCache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second;
}

DerivedCache::Handle DerivedCache::insert(const std::string& key, Entry entry) {
  const std::scoped_lock lock(mutex_);
  // Some keys follow the input's shape (a table cut to the sequence's length), so entries that no
  // plan holds any more are dropped whenever the cache has doubled.
  if (bytes_ > sweep_at_bytes_) {
    constexpr int64_t kSlackBytes = 1 << 20;
    std::erase_if(entries_, [](const auto& item) { return item.second.use_count() == 1; });
    bytes_ = 0;
    for (const auto& item : entries_) bytes_ += cost_bytes(*item.second);
    sweep_at_bytes_ = 2 * bytes_ + kSlackBytes;
  }
  bytes_ += cost_bytes(entry);
  return entries_.try_emplace(key, std::make_shared<const Entry>(std::move(entry))).first->second;
}

}  // namespace recurra
