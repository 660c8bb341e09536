#pragma once

#include <cstdint>
#include <vector>

namespace recurra {

/// Some of a tensor's elements, rounded out to whole blocks: those that may not be zero.
class BlockSet {
 public:
  static constexpr int64_t kBlockElements = 64;

  BlockSet() = default;
  /// It starts empty.
  explicit BlockSet(int64_t elements);

  void clear();
  void add_all();
  void add(int64_t begin, int64_t end);
  /// `other` is of a tensor of the same size.
  void add(const BlockSet& other);

  /// Calls body(first, last) for each unbroken run of its elements from `begin` to `end`.
  template <class Body>
  void for_each_run(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t first = find(true, begin, end); first < end;) {
      const int64_t last = find(false, first, end);
      body(first, last);
      first = find(true, last, end);
    }
  }

 private:
  /// The first element from `begin` on that is in the set, or is not; or else `end`.
  int64_t find(bool is_in, int64_t begin, int64_t end) const;

  std::vector<std::uint64_t> words_;
};

}  // namespace recurra
