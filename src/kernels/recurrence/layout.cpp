#include "kernels/recurrence/layout.h"

#include <algorithm>
#include <utility>

#include "base/parallel.h"

namespace recurra {

int64_t CellLayout::block_rows() const {
  // With fewer rows, reading the weights again for each block would show.
  constexpr int64_t kLeastRows = 256;
  if (batch <= kLeastRows) return batch;
  constexpr int64_t kMultiplyAdds = int64_t{1} << 30;
  // The elementwise work on a unit, and its fresh memory, cost about this many more.
  constexpr int64_t kPerUnit = 256;
  const int64_t per_row = gates() * std::max<int64_t>(hidden, 1) * (inputs + state + kPerUnit);
  return std::clamp(kMultiplyAdds / per_row, kLeastRows, batch);
}

void CellLayout::share_among(int threads, int64_t lanes) {
  const auto weights = static_cast<double>(gates() * hidden);
  // A product of few rows waits on its weights, and takes about as long as one of four rows.
  const auto step_work = [&](int64_t rows) {
    return weights * static_cast<double>(state) * static_cast<double>(std::max<int64_t>(rows, 4));
  };
  const double total_work = weights * static_cast<double>(inputs + state + 32) *
                            static_cast<double>(std::max<int64_t>(batch, 4)) *
                            static_cast<double>(steps * directions);
  threads = useful_threads(threads, total_work);

  // A slice reads all the weights for itself, so it needs rows enough to be worth that.
  constexpr double kCacheWeights = 64 << 10;
  const double recurrent = weights * static_cast<double>(state);
  const int64_t least_rows = recurrent <= kCacheWeights ? 2 : 8;
  const int64_t ample_rows = recurrent <= 8 * kCacheWeights ? least_rows : 24;
  const int64_t most_slices = std::max<int64_t>(batch / least_rows, 1);
  const int64_t unit_blocks = std::max<int64_t>(ceil_div(hidden, kVectorsPerShare * lanes), 1);

  // Of the grids that fit, the one with the most threads. More threads only add grids to choose
  // from. Sharing the units costs a hand-over on every step, so it loses a tie, but not to slices
  // that lack ample rows.
  slices = part_threads = unit_threads = 1;
  std::pair best(1, 1);
  for (int abreast = directions; abreast >= 1; --abreast) {
    for (int count = 1; count <= most_slices && count * abreast <= threads; ++count) {
      const int teams = count * abreast;
      const int64_t largest = teams == 1 ? threads : teams <= kMostTeams ? kLargestTeam : 1;
      const int units = useful_threads(
          static_cast<int>(std::min({int64_t{threads / teams}, largest, unit_blocks})),
          step_work(batch / count));
      const int liking = count == 1 || batch / count >= ample_rows ? teams : -teams;
      if (std::pair(teams * units, liking) <= best) continue;
      best = {teams * units, liking};
      slices = count;
      part_threads = teams;
      unit_threads = units;
    }
  }
}

}  // namespace recurra
