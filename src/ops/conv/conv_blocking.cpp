#include "ops/conv/conv_blocking.h"

#include "base/parallel.h"

namespace recurra {
namespace {

// Staged elements that stay in the first cache level, and in the second.
constexpr int64_t kNearElements = 4096;
constexpr int64_t kFarElements = 32768;
// Rows that lie a multiple of this many elements apart crowd into a few sets of the cache.
constexpr int64_t kCrowdedStride = 512;

// The size of the fewest equal blocks that are no larger than `largest`.
int64_t even_block(int64_t size, int64_t largest) {
  return largest >= size ? size : ceil_div(size, ceil_div(size, std::max<int64_t>(largest, 1)));
}

}  // namespace

ConvBlocking::ConvBlocking(const Convolution& conv, int64_t vector_lanes, int most_threads)
    : lanes(vector_lanes),
      rows(conv.window[0]),
      columns(conv.window[1]),
      batch(conv.x.shape[0]),
      groups(conv.groups),
      inputs(conv.w.shape[1]),
      outputs(conv.group_outputs()),
      threads(useful_threads(most_threads, static_cast<double>(batch) *
                                               static_cast<double>(rows.output * columns.output) *
                                               static_cast<double>(conv.w.elements()))),
      twins(conv.x.dtype == DType::kFloat32 && outputs == 1 && rows.output > 1 &&
            rows.dilation == 1 && rows.kernel > rows.stride && columns.output >= lanes),
      staged(columns.meets_padding() || columns.stride > 1 || columns.output < lanes ||
             (conv.x.strides[1] % kCrowdedStride == 0 && inputs > 8 && outputs < 16 &&
              rows.kernel * columns.kernel > 2)) {
  const int64_t budget = inputs * outputs <= 8 ? kNearElements : kFarElements;
  const int64_t parts = threads == 1 ? 1 : ceil_div(int64_t{2} * threads, batch * groups);
  const int64_t width = choose_columns(budget, parts);

  int64_t tallest = std::min(kMaxSpots * lanes / width, ceil_div(rows.output, parts));
  if (staged) {
    choose_pieces(width);
    const int64_t fitting = budget / inputs / pieces / pitch;
    // Neighbouring blocks both stage the rows between them, so none is much lower than the window.
    if (fitting < rows.input) {
      tallest = std::min(tallest, std::max((fitting - rows.extent()) / rows.stride + 1,
                                           std::min<int64_t>(rows.extent(), 8)));
    }
  }
  block_rows = even_block(rows.output, tallest);
  if (twins) block_rows += block_rows % 2;
  row_blocks = ceil_div(rows.output, block_rows);
  staged_rows = std::min(rows.span(block_rows), rows.input);
  if (groups > 1) {
    const int64_t fitting = budget / inputs / staged_rows / pieces / std::max(pitch, width);
    block_groups = even_block(groups, std::min(fitting, ceil_div(groups, threads)));
    group_blocks = ceil_div(groups, block_groups);
  }
  threads = static_cast<int>(std::min<int64_t>(threads, blocks()));
  if (!staged) return;
  // Throws if the sizes below could overflow.
  Shape{pieces, block_groups * inputs, staged_rows, pitch + 32, 8}.elements();
  channel_stride = staged_rows * pitch;
  if (channel_stride % (kCrowdedStride / 4) == 0) channel_stride += 16;
  piece_stride = block_groups * inputs * channel_stride + lanes;
}

int64_t ConvBlocking::choose_columns(int64_t budget, int64_t parts) {
  const int64_t vectors = ceil_div(columns.output, lanes);
  int64_t widest = kMaxSpots - 1;
  if (parts > rows.output)
    widest = std::min(widest, ceil_div(vectors, ceil_div(parts, rows.output)));
  if (staged) {
    const int64_t column = inputs * std::min(rows.extent(), rows.input) * lanes;
    widest = std::min(widest, std::max<int64_t>(budget / column / columns.stride, 24));
  }
  block_columns = even_block(vectors, widest) * lanes;
  column_blocks = std::max<int64_t>(ceil_div(columns.output - lanes + 1, block_columns), 1);
  return std::min(block_columns + lanes, vectors * lanes);
}

// One piece per phase of the stride, unless a wide dilation makes one per tap smaller.
void ConvBlocking::choose_pieces(int64_t width) {
  if (columns.stride == 1 && columns.pad > 0) lead = round_up(columns.pad, lanes) - columns.pad;
  const int64_t used = std::clamp(columns.output, lanes, width);
  pitch = round_up(lead + used + (columns.extent() - 1) / columns.stride, lanes);
  pieces = std::min(columns.stride, columns.extent());
  piece_per_tap = columns.dilation > 1 && columns.kernel * width / pieces < pitch;
  if (piece_per_tap) {
    pieces = columns.kernel;
    pitch = width;
    lead = 0;
  }
}

}  // namespace recurra
