#include "session/stream_cache.h"

#include <algorithm>

namespace recurra {

StreamCache::Entry StreamCache::get(const std::string& key, const std::function<Entry()>& make) {
  constexpr std::size_t kMostEntries = 8;
  const auto promote = [&]() -> Entry {
    const auto found = std::ranges::find(entries_, key, &std::pair<std::string, Entry>::first);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->second;
  };
  std::unique_lock lock(mutex_);
  if (Entry entry = promote()) return entry;
  // Making one is slow, and polls for interrupts, which may take other locks.
  lock.unlock();
  Entry made = make();
  lock.lock();
  if (Entry entry = promote()) return entry;
  entries_.emplace_front(key, made);
  if (entries_.size() > kMostEntries) entries_.pop_back();
  return made;
}

}  // namespace recurra
