#include "plan/arena.h"

#include <algorithm>
#include <vector>

#include "base/memory.h"

namespace recurra {
namespace {

using std::int64_t;

class FreeList {
 public:
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->bytes < bytes || (best != gaps_.end() && gap->bytes >= best->bytes)) continue;
      best = gap;
      if (gap->bytes == bytes) break;
    }
    if (best == gaps_.end()) {
      const int64_t offset = top_;
      top_ += bytes;
      peak_ = std::max(peak_, top_);
      return offset;
    }
    const int64_t offset = best->offset;
    *best = {offset + bytes, best->bytes - bytes};
    if (best->bytes == 0) gaps_.erase(best);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    auto next = std::ranges::lower_bound(gaps_, offset, {}, &Gap::offset);
    if (next != gaps_.end() && next->offset == offset + bytes) {
      bytes += next->bytes;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin() && (next - 1)->offset + (next - 1)->bytes == offset) {
      offset = (next - 1)->offset;
      bytes += (next - 1)->bytes;
      next = gaps_.erase(next - 1);
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      gaps_.insert(next, {offset, bytes});
    }
  }

  int64_t peak() const { return peak_; }

 private:
  struct Gap {
    int64_t offset;
    int64_t bytes;
  };
  std::vector<Gap> gaps_;  // by offset; all below top_
  int64_t top_ = 0;
  int64_t peak_ = 0;
};

// The lifetimes that start, or end, at each step, as linked lists.
struct Events {
  std::vector<int> head;
  std::vector<int> next;

  Events(std::span<const Lifetime> lifetimes, int step_count, int Lifetime::* step)
      : head(step_count + 1, -1), next(lifetimes.size()) {
    for (auto index = static_cast<int>(lifetimes.size()) - 1; index >= 0; --index) {
      next[index] = head[lifetimes[index].*step];
      head[lifetimes[index].*step] = index;
    }
  }
};

}  // namespace

int64_t assign_offsets(std::span<Lifetime> lifetimes, int step_count) {
  const Events starts(lifetimes, step_count, &Lifetime::first_step);
  const Events ends(lifetimes, step_count, &Lifetime::last_step);
  const auto padded = [&](int index) {
    return round_up(std::max<int64_t>(lifetimes[index].bytes, 1), kCacheLineBytes);
  };
  FreeList memory;
  std::vector<int> starting;
  for (int step = 0; step <= step_count; ++step) {
    starting.clear();
    for (int index = starts.head[step]; index >= 0; index = starts.next[index])
      starting.push_back(index);
    // The longest-lived go lowest, so that scratch memory leaves no hole beneath them.
    std::ranges::sort(starting, [&](int a, int b) {
      return lifetimes[a].last_step != lifetimes[b].last_step
                 ? lifetimes[a].last_step > lifetimes[b].last_step
                 : a < b;
    });
    for (const int index : starting) lifetimes[index].offset_bytes = memory.take(padded(index));
    for (int index = ends.head[step]; index >= 0; index = ends.next[index]) {
      memory.give_back(lifetimes[index].offset_bytes, padded(index));
    }
  }
  return memory.peak();
}

}  // namespace recurra
