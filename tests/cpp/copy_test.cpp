#include "kernels/copy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "base/error.h"

namespace recurra {
namespace {

using std::int64_t;

/// A view that reaches both ends of its memory, so that a sanitizer sees any overrun.
struct Layout {
  Shape strides;
  int64_t offset = 0;
  int64_t span = 1;
};

/// Axes in any order; some have gaps, some run backwards, and in a source some repeat.
Layout draw_layout(std::mt19937& random, const Shape& shape, bool is_source) {
  std::vector<int> order(shape.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random() % 2 == 0) std::ranges::shuffle(order, random);
  Layout layout{.strides = shape};
  int64_t stride = random() % 4 == 0 ? 2 : 1;
  for (const int axis : order) {
    const int64_t kind = random() % 8;
    const int64_t own = is_source && kind == 0 ? 0 : stride;
    layout.strides[axis] = kind == 1 ? -own : own;
    if (kind == 1) layout.offset += own * (shape[axis] - 1);
    layout.span += own * (shape[axis] - 1);
    if (own != 0) stride = stride * shape[axis] + (kind == 2 ? 3 : 0);
  }
  return layout;
}

Shape draw_shape(std::mt19937& random) {
  constexpr int64_t kSizes[] = {1, 2, 2, 2, 3, 4, 5, 7, 8, 9, 16, 33, 131, 256, 600};
  Shape shape;
  for (auto rank = random() % 6; rank > 0; --rank) {
    const int64_t size = kSizes[random() % std::size(kSizes)];
    if (shape.elements() * size <= 9000) shape.push_back(size);
  }
  return shape;
}

TEST(StridedCopy, MovesTheViewedElementsAndNoOthers) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 3000; ++trial) {
    constexpr int64_t kElementBytes[] = {4, 4, 4, 4, 4, 1, 2, 8};
    const int64_t bytes = kElementBytes[trial % std::size(kElementBytes)];
    const Shape shape = draw_shape(random);
    const Layout from = draw_layout(random, shape, true);
    const Layout to = draw_layout(random, shape, false);
    std::vector<unsigned char> source(from.span * bytes);
    std::ranges::generate(source, [&] { return static_cast<unsigned char>(random()); });
    std::vector<unsigned char> wanted(to.span * bytes, 0xee);
    std::vector<unsigned char> got = wanted;

    for (int64_t element = 0; element < shape.elements(); ++element) {
      int64_t from_at = from.offset;
      int64_t to_at = to.offset;
      for (int64_t axis = 0, rest = element; axis < shape.rank(); rest /= shape[axis++]) {
        from_at += rest % shape[axis] * from.strides[axis];
        to_at += rest % shape[axis] * to.strides[axis];
      }
      std::memcpy(&wanted[to_at * bytes], &source[from_at * bytes], bytes);
    }
    StridedCopy(shape, from.strides, to.strides, bytes)(&source[from.offset * bytes],
                                                        &got[to.offset * bytes]);
    ASSERT_TRUE(got == wanted) << message(shape, " from ", from.strides, " to ", to.strides, " by ",
                                          bytes);
  }
}

TEST(StridedCopy, OfAnEmptyViewTouchesNothing) {
  const float source[] = {1, 2, 3, 4};
  float target[] = {0, 0, 0, 0};
  StridedCopy({0, 4}, {4, 1}, {4, 1}, sizeof(float))(source, target);
  EXPECT_EQ(std::ranges::count(target, 0.0F), 4);
}

}  // namespace
}  // namespace recurra
