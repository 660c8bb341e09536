// Plans a convolution whose vectors run along the rows of the output.

#include <array>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/isa.h"
#include "ops/linear/convolution.h"

namespace recurra {
namespace {

constexpr int64_t kMaxSpots = 192;
// Staged elements that stay in the first cache level, and in the second.
constexpr int64_t kNearElements = 4096;
constexpr int64_t kFarElements = 32768;

// The size of the fewest equal blocks that are no larger than `largest`.
int64_t even_block(int64_t size, int64_t largest) {
  return ceil_div(size, ceil_div(size, std::clamp<int64_t>(largest, 1, size)));
}

// Work is cut into blocks of groups, rows and columns of one batch item. Where rows are padded,
// strided or narrow, a block's inputs are first staged as [pieces][channels][rows][pitch]; piece j
// holds every stride-th column from j * piece_step on. Rows of padding are never stored: each
// output row takes only the taps that meet the input.
template <class T>
class PositionsStep {
 public:
  PositionsStep(const Convolution& conv, const Operand& y, int threads)
      : kernels_(&kernels<ConvPositionKernels<T>>()),
        rows_(conv.window[0]),
        columns_(conv.window[1]),
        batch_(y.shape[0]),
        groups_(conv.groups),
        inputs_(conv.w.shape[1]),
        outputs_(conv.group_outputs()),
        depth_(conv.w.elements() / conv.w.shape[0]),
        x_{conv.x.strides[0], conv.x.strides[1], conv.x.strides[2]},
        y_{y.strides[0], y.strides[1], y.strides[2]},
        activation_(conv.activation),
        staged_(columns_.meets_padding() || columns_.stride > 1 ||
                columns_.output < kernels_->lanes),
        threads_(useful_threads(threads,
                                static_cast<double>(y.elements()) * static_cast<double>(depth_))) {
    twins_ = kernels_->twin_rows != nullptr && outputs_ == 1 && rows_.output > 1 &&
             rows_.dilation == 1 && rows_.kernel > rows_.stride &&
             columns_.output >= kernels_->lanes;
    choose_blocks();
    threads_ = static_cast<int>(std::min<int64_t>(threads_, blocks()));
    if (outputs_ >= 16) panel_elements_ = depth_ * kernels_->tile_vectors * kernels_->lanes;
  }

  Shape scratch_shape() const {
    return {threads_, round_up(panel_elements_ + staged_elements(), kCacheLineBytes / sizeof(T))};
  }

  void find_taps(const Convolution& conv) {
    scratch_stride_ = scratch_shape()[1];
    taps_ = tap_offsets(
        conv, twins_ ? twin_rows().kernel : rows_.kernel,
        staged_ ? staged_rows_ * pitch_ : x_.channel, staged_ ? pitch_ : x_.row, [&](int64_t tap) {
          const int64_t column = tap * columns_.dilation;
          if (!staged_) return column;
          if (piece_per_tap_) return tap * piece_stride();
          return column % columns_.stride * piece_stride() + column / columns_.stride;
        });
  }

  void operator()(const StepArgs& args) const {
    const auto task = [&](int thread) {
      const int64_t begin = blocks() * thread / threads_;
      const int64_t end = blocks() * (thread + 1) / threads_;
      for (int64_t index = begin; index < end; ++index) {
        if (index % 16 == 15) check_interrupt();
        run_block(args, index, args.out<T>(1) + thread * scratch_stride_);
      }
    };
    if (threads_ == 1) {
      task(0);
    } else {
      parallel_run(threads_, task);
    }
  }

 private:
  struct Strides {
    int64_t batch;
    int64_t channel;
    int64_t row;
  };

  // The window of an output row and the next together.
  WindowAxis twin_rows() const {
    WindowAxis both = rows_;
    both.kernel += rows_.stride;
    return both;
  }

  int64_t blocks() const { return batch_ * group_blocks_ * row_blocks_ * column_blocks_; }
  // A vector of slack follows each piece.
  int64_t piece_stride() const {
    return Shape{block_groups_ * inputs_, staged_rows_, pitch_}.elements() + kernels_->lanes;
  }
  int64_t staged_elements() const {
    return staged_ ? Shape{pieces_, piece_stride()}.elements() : 0;
  }

  void choose_blocks() {
    const int64_t lanes = kernels_->lanes;
    const int64_t budget = inputs_ * outputs_ <= 8 ? kNearElements : kFarElements;
    const int64_t parts = threads_ == 1 ? 1 : ceil_div(2 * threads_, batch_ * groups_);
    const int64_t vectors = ceil_div(columns_.output, lanes);
    int64_t widest = std::min(kMaxSpots - 1, ceil_div(vectors, ceil_div(parts, rows_.output)));
    if (staged_) {
      const int64_t column = inputs_ * std::min(rows_.extent(), rows_.input) * lanes;
      widest = std::min(widest, std::max<int64_t>(budget / column / columns_.stride, 24));
    }
    block_columns_ = even_block(vectors, widest) * lanes;
    // The last block takes a remainder of less than a vector.
    column_blocks_ = std::max<int64_t>(ceil_div(columns_.output - lanes + 1, block_columns_), 1);
    const int64_t width = std::min(block_columns_ + lanes, vectors * lanes);

    int64_t tallest = std::min(kMaxSpots * lanes / width, ceil_div(rows_.output, parts));
    if (staged_) {
      choose_pieces(width);
      const int64_t fitting = budget / inputs_ / pieces_ / pitch_;
      if (fitting < rows_.input) {
        tallest = std::min(tallest, std::max<int64_t>((fitting - rows_.extent()) / rows_.stride + 1,
                                                      std::min<int64_t>(rows_.extent(), 8)));
      }
    }
    block_rows_ = round_up(even_block(rows_.output, tallest), twins_ ? 2 : 1);
    row_blocks_ = ceil_div(rows_.output, block_rows_);
    staged_rows_ = std::min(rows_.span(block_rows_), rows_.input);
    const int64_t fitting_groups =
        budget / inputs_ / staged_rows_ / pieces_ / std::max(pitch_, width);
    block_groups_ = even_block(groups_, std::min(fitting_groups, ceil_div(groups_, threads_)));
    group_blocks_ = ceil_div(groups_, block_groups_);
  }

  // One piece per phase of the stride, unless a wide dilation makes one per tap smaller.
  void choose_pieces(int64_t width) {
    const int64_t lanes = kernels_->lanes;
    const int64_t phases = std::min(columns_.stride, columns_.extent());
    // The first column of the input starts a vector.
    if (columns_.stride == 1 && columns_.pad > 0)
      lead_ = round_up(columns_.pad, lanes) - columns_.pad;
    const int64_t used = std::clamp(columns_.output, lanes, width);
    pitch_ = round_up(lead_ + used + (columns_.extent() - 1) / columns_.stride, lanes);
    pieces_ = phases;
    piece_per_tap_ = columns_.dilation > 1 && columns_.kernel * width / phases < pitch_;
    if (piece_per_tap_) {
      pieces_ = columns_.kernel;
      pitch_ = width;
      lead_ = 0;
    }
  }

  void run_block(const StepArgs& args, int64_t index, T* scratch) const {
    const auto next = [&](int64_t count) {
      if (count == 1) return int64_t{0};
      const int64_t position = index % count;
      index /= count;
      return position;
    };
    const int64_t column_block = next(column_blocks_);
    const int64_t first_row = next(row_blocks_) * block_rows_;
    const int64_t group = next(group_blocks_) * block_groups_;
    const int64_t end_row = std::min(first_row + block_rows_, rows_.output);
    const int64_t column = column_block * block_columns_;
    const int64_t width =
        column_block + 1 == column_blocks_ ? columns_.output - column : block_columns_;
    const int64_t channel = group * outputs_;

    ConvBlock<T> block =
        block_at<T>(args, activation_, channel, index * y_.batch + channel * y_.channel + column);
    block.x = args.in<T>(0) + index * x_.batch + group * inputs_ * x_.channel;
    block.weight_stride = depth_;
    block.outputs = outputs_;
    block.groups = std::min(block_groups_, groups_ - group);
    block.x_group_stride = inputs_ * (staged_ ? staged_rows_ * pitch_ : x_.channel);
    block.y_channel_stride = y_.channel;
    block.lanes = std::min(width, kernels_->lanes);
    block.panel = panel_elements_ > 0 ? scratch : nullptr;
    int64_t origin = columns_.first_input(column);
    if (staged_) {
      const int64_t top = std::clamp<int64_t>(rows_.first_input(first_row), 0, rows_.input);
      stage(block, top, origin, scratch + panel_elements_);
      block.x = scratch + panel_elements_;
      origin = lead_ - top * pitch_;
    }

    block.weights = args.in<T>(1) + channel * depth_;
    const int64_t paired_end = twins_ ? end_row - (end_row - first_row) % 2 : first_row;
    run_rows(block, origin, width, first_row, paired_end, true);
    run_rows(block, origin, width, paired_end, end_row, false);
  }

  // Rows that take the same taps go to the kernel together.
  void run_rows(ConvBlock<T>& block, int64_t origin, int64_t width, int64_t row, int64_t end_row,
                bool twins) const {
    std::array<Spot, kMaxSpots> spots;
    block.spots = spots.data();
    const T* weights = block.weights;
    const WindowAxis rows = twins ? twin_rows() : rows_;
    const int64_t row_depth = inputs_ * columns_.kernel;
    const int64_t last = width - block.lanes;
    while (row < end_row) {
      const TapRange taps = rows.taps(row);
      Spot* spot = spots.data();
      do {
        const int64_t x = origin + rows.first_input(row) * (staged_ ? pitch_ : x_.row);
        const int64_t y = row * y_.row;
        for (int64_t i = 0; i < last; i += block.lanes) *spot++ = {x + i, y + i};
        *spot++ = {x + last, y + last};
        row += twins ? 2 : 1;
      } while (row < end_row && rows.taps(row) == taps);
      block.spot_count = spot - spots.data();
      block.taps = taps_.data() + taps.begin * row_depth;
      block.weights = weights + taps.begin * row_depth;
      block.depth = taps.size() * row_depth;
      if (twins) {
        const auto taps_before = [&](int64_t tap) {
          return (std::clamp(tap, taps.begin, taps.end) - taps.begin) * row_depth;
        };
        kernels_->twin_rows(block, {taps_before(rows_.stride), taps_before(rows_.kernel),
                                    rows_.stride * row_depth, y_.row});
      } else {
        kernels_->across_positions(block);
      }
    }
    block.weights = weights;
  }

  void stage(const ConvBlock<T>& block, int64_t top, int64_t left, T* to) const {
    const int64_t channel_stride = staged_rows_ * pitch_;
    for (int64_t piece = 0; piece < pieces_; ++piece) {
      kernels_->stage({.from = block.x + top * x_.row,
                       .channels = block.groups * inputs_,
                       .channel_stride = x_.channel,
                       .rows = std::min(staged_rows_, rows_.input - top),
                       .row_stride = x_.row,
                       .width = columns_.input,
                       .start = left - lead_ + piece * (piece_per_tap_ ? columns_.dilation : 1),
                       .stride = columns_.stride,
                       .to = to,
                       .to_channel_stride = channel_stride,
                       .pitch = pitch_});
      to += block_groups_ * inputs_ * channel_stride + kernels_->lanes;
    }
  }

  const ConvPositionKernels<T>* kernels_;
  WindowAxis rows_;
  WindowAxis columns_;
  int64_t batch_;
  int64_t groups_;
  // The channels of one group.
  int64_t inputs_;
  int64_t outputs_;
  int64_t depth_;
  Strides x_;
  Strides y_;
  ConvActivation activation_;
  bool staged_;
  int threads_;
  bool twins_ = false;

  int64_t block_groups_ = 1;
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
  int64_t group_blocks_ = 1;
  int64_t row_blocks_ = 1;
  int64_t column_blocks_ = 1;

  bool piece_per_tap_ = false;
  int64_t pieces_ = 1;
  int64_t staged_rows_ = 1;
  int64_t pitch_ = 0;
  int64_t lead_ = 0;
  int64_t panel_elements_ = 0;
  int64_t scratch_stride_ = 0;
  std::vector<int64_t> taps_;
};

// A window that only moves down the rows sees them as one long row. Wide rows with padding above
// or below stay apart, which spares staging them.
bool merge_rows(PlanContext& ctx, Convolution& conv) {
  const WindowAxis rows = conv.window[0];
  const int64_t width = conv.window[1].output;
  if (!conv.window[1].is_pointwise()) return false;
  if (width > 1 && (rows.stride > 1 || (rows.meets_padding() && width >= 16))) return false;
  // Keeps the products below small; a window this wide is nearly all padding.
  if (width > 1 && std::max(rows.extent(), rows.pad) > (int64_t{1} << 30) / width) return false;
  conv.x = ctx.reshape(conv.x, {conv.x.shape[0], conv.x.shape[1], 1, rows.input * width});
  conv.w = conv.w.swapped(2, 3);
  conv.window[0] = {};
  conv.window[1] = {.input = rows.input * width,
                    .output = rows.output * width,
                    .kernel = rows.kernel,
                    .stride = rows.stride,
                    .dilation = rows.kernel > 1 ? rows.dilation * width : 1,
                    .pad = rows.pad * width};
  return true;
}

}  // namespace

Operand plan_across_positions(PlanContext& ctx, Convolution conv) {
  const Operand result = ctx.allocate(conv.x.dtype, conv.result_shape());
  Operand y = merge_rows(ctx, conv) ? ctx.reshape(result, conv.result_shape()) : result;
  if (conv.x.strides[3] != 1 && conv.x.shape[3] > 1) conv.x = ctx.dense(conv.x);
  if (conv.window[0].is_pointwise() && y.shape[2] == 1) {
    // The batch serves as rows, so that one tile can span several short ones.
    conv.window[0] = {.input = y.shape[0], .output = y.shape[0]};
    conv.x = conv.x.swapped(0, 2);
    y = y.swapped(0, 2);
  }
  const Operand weights = ctx.dense(conv.w.transposed({0, 2, 3, 1}));
  const Operand residual = ctx.dense(conv.residual);
  dispatch_float(y.dtype, [&]<class T>() {
    PositionsStep<T> step(conv, y, ctx.settings().threads);
    const Operand scratch = ctx.allocate(y.dtype, step.scratch_shape());
    step.find_taps(conv);
    ctx.step({conv.x, weights, conv.bias, conv.slopes, residual}, {result, scratch},
             std::move(step));
  });
  return result;
}

}  // namespace recurra
