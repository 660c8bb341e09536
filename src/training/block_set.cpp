#include "training/block_set.h"

#include <algorithm>
#include <bit>

#include "base/memory.h"

namespace recurra {
namespace {

constexpr int64_t kBlocksInWord = 64;

}  // namespace

BlockSet::BlockSet(int64_t elements) : words_(ceil_div(elements, kBlocksInWord * kBlockElements)) {}

void BlockSet::clear() { std::ranges::fill(words_, 0); }

void BlockSet::add_all() { std::ranges::fill(words_, ~std::uint64_t{0}); }

void BlockSet::add(int64_t begin, int64_t end) {
  for (int64_t block = begin / kBlockElements; block * kBlockElements < end; ++block) {
    words_[block / kBlocksInWord] |= std::uint64_t{1} << (block % kBlocksInWord);
  }
}

void BlockSet::add(const BlockSet& other) {
  for (std::size_t word = 0; word < words_.size(); ++word) words_[word] |= other.words_[word];
}

int64_t BlockSet::find(bool is_in, int64_t begin, int64_t end) const {
  for (int64_t block = begin / kBlockElements; block * kBlockElements < end;) {
    const std::uint64_t word = words_[block / kBlocksInWord];
    const std::uint64_t ahead = (is_in ? word : ~word) >> (block % kBlocksInWord);
    if (ahead != 0) {
      return std::clamp((block + std::countr_zero(ahead)) * kBlockElements, begin, end);
    }
    block = round_up(block + 1, kBlocksInWord);
  }
  return end;
}

}  // namespace recurra
