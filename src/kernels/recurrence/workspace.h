#pragma once

#include <cstdint>

#include "base/memory.h"
#include "kernels/recurrence/layout.h"

namespace recurra {

/// Hands out consecutive, cache-line-aligned arrays. From a null base it only measures.
class Workspace {
 public:
  explicit Workspace(void* base) : base_(reinterpret_cast<std::uintptr_t>(base)) {}

  template <class T>
  T* take(int64_t count) {
    const std::uintptr_t start = base_ + used_bytes_;
    used_bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kCacheLineBytes);
    return reinterpret_cast<T*>(start);
  }
  int64_t used_bytes() const { return used_bytes_; }

 private:
  std::uintptr_t base_;
  int64_t used_bytes_ = 0;
};

/// The size of one thread's memory. A `Scratch` takes its arrays in Scratch(layout, workspace).
template <class Scratch>
int64_t scratch_bytes(const CellLayout& layout) {
  Workspace memory(nullptr);
  const Scratch scratch(layout, memory);
  return memory.used_bytes();
}

/// That memory, where `rest` holds one for each thread.
template <class Scratch>
Scratch scratch_of(int thread, const CellLayout& layout, Workspace rest) {
  if (thread != 0) rest.take<char>(thread * scratch_bytes<Scratch>(layout));
  return Scratch(layout, rest);
}

}  // namespace recurra
