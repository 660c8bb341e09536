#include "ops/reach.h"

#include <algorithm>

namespace recurra {
namespace {

int64_t divide_up(int64_t value, int64_t by) { return value / by + (value % by > 0 ? 1 : 0); }

}  // namespace

int64_t Reach::final_frames(int64_t given) const {
  return given < fewest_first ? 0 : std::max<int64_t>(divide_up(given * up - ahead, down), 0);
}

int64_t Reach::first_read(int64_t frame) const { return divide_up(frame * down - back, up); }

int64_t Reach::window_start(int64_t done, int64_t given) const {
  const int64_t latest = std::min({first_read(done), done * down / up, given - fewest_last});
  return std::max<int64_t>(latest, 0) / down * down;
}

int64_t Reach::window_end(int64_t start, int64_t count) const {
  return std::max(
      {divide_up((count - 1) * down + ahead + 1, up), fewest_first, start + fewest_last});
}

}  // namespace recurra
