#pragma once

#include "ops/conv/convolution.h"

namespace recurra {

/// How the kernel across positions cuts its work: into blocks of groups, rows and columns of one
/// batch item. Where rows are padded, strided or narrow, a block's inputs are first staged as
/// [pieces][channels][rows][pitch], each piece holding every stride-th column from another start.
/// Rows of padding are never stored: each output row takes only the taps that meet the input.
struct ConvBlocking {
  /// The most vectors of positions in a block.
  static constexpr int64_t kMaxSpots = 192;

  ConvBlocking(const Convolution& conv, int64_t vector_lanes, int most_threads);

  int64_t blocks() const { return batch * group_blocks * row_blocks * column_blocks; }
  int64_t staged_elements() const { return staged ? pieces * piece_stride : 0; }
  /// The offset of a column of taps from the first, in a row of x or of the staged copy.
  int64_t column_offset(int64_t tap) const {
    const int64_t column = tap * columns.dilation;
    if (piece_per_tap) return tap * piece_stride;
    if (columns.stride == 1) return column;
    return column % columns.stride * piece_stride + column / columns.stride;
  }

  int64_t lanes;
  WindowAxis rows;
  WindowAxis columns;
  int64_t batch;
  int64_t groups;
  /// The channels of one group.
  int64_t inputs;
  int64_t outputs;
  int threads;
  /// Whether rows go to the kernel in pairs.
  bool twins;

  int64_t block_groups = 1;
  int64_t block_rows = 1;
  /// The last block also takes a remainder of less than a vector.
  int64_t block_columns = 1;
  int64_t group_blocks = 1;
  int64_t row_blocks = 1;
  int64_t column_blocks = 1;

  bool staged;
  /// Otherwise there is one piece per phase of the stride.
  bool piece_per_tap = false;
  int64_t pieces = 1;
  int64_t staged_rows = 1;
  int64_t pitch = 0;
  /// Spare columns in front of a staged row, so that the input's first one starts a vector.
  int64_t lead = 0;
  int64_t channel_stride = 0;
  int64_t piece_stride = 0;

 private:
  /// Gives the widest block, in whole vectors.
  int64_t choose_columns(int64_t budget, int64_t parts);
  void choose_pieces(int64_t width);
};

}  // namespace recurra
