#pragma once

#include <optional>
#include <span>
#include <vector>

#include "training/bands/row_follower.h"

namespace recurra {

/// How the rows of a batch are cut into bands, and which nodes work on those.
struct BandChoice {
  int64_t rows = 0;
  /// It divides the threads, so that each band has as many.
  int bands = 1;
  /// For each node; nothing if it works on whole values. A gradient node has its forward node's.
  std::vector<std::optional<RowPassage>> passages;

  int64_t first_row(int band) const { return rows * band / bands; }
  int64_t rows_of(int band) const { return first_row(band + 1) - first_row(band); }
};

/// A product of fewer rows takes about as long as one of these.
inline constexpr int64_t kLeastBandRows = 4;

/// Nothing unless bands pay. `types` are those of the forward values, and `is_data` marks the
/// inputs that may hold the rows. Which axis does is a guess, on which only the speed depends.
std::optional<BandChoice> choose_bands(const Program& program, std::span<const TensorType> types,
                                       const std::vector<bool>& is_data);

}  // namespace recurra
