#include "kernels/recurrence/layout.h"

#include <algorithm>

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

void CellLayout::share_among(int threads) {
  const auto weights = static_cast<double>(gates() * hidden);
  // A product of few rows waits on its weights, and takes about as long as one of four rows.
  const auto rows = static_cast<double>(std::max<int64_t>(batch, 4));
  const double step_work = weights * static_cast<double>(state) * rows;
  const double total_work = weights * static_cast<double>(inputs + state + 32) * rows *
                            static_cast<double>(steps * directions);
  threads = useful_threads(threads, total_work);

  // A slice reads all the weights for itself, so it needs rows enough to be worth that.
  constexpr double kCacheWeights = 64 << 10;
  const int64_t least_rows = weights * static_cast<double>(state) <= kCacheWeights ? 2 : 8;
  slices = static_cast<int>(
      std::clamp<int64_t>(batch / least_rows, 1, std::max(threads / directions, 1)));
  part_threads = std::min(threads, parts());
  // Sharing the units costs a hand-over on every step.
  unit_threads = useful_threads(threads, step_work);
  if (unit_threads > part_threads) {
    slices = part_threads = 1;
  } else {
    unit_threads = 1;
  }
}

}  // namespace recurra
