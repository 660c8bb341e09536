#pragma once

#include <algorithm>
#include <cstring>

#include "base/function_ref.h"
#include "kernels/recurrence/workspace.h"

namespace recurra {

/// Rows of features by step and batch row. In a packed one, as in PyTorch's PackedSequence, each
/// step's rows follow the last step's, and `time_stride` is unused.
template <class T>
struct Sequence {
  T* data = nullptr;
  int64_t time_stride = 0;
  int64_t row_stride = 0;
  bool packed = false;
};

/// One state per direction and batch row. Null data means zeros, or unwanted.
template <class T>
struct States {
  T* data = nullptr;
  int64_t direction_stride = 0;
  int64_t row_stride = 0;
};

/// What says which rows take part in each step; with neither, all do.
struct Lengths {
  /// [batch]
  const int64_t* of_rows = nullptr;
  /// [steps], never rising: the rows of each step of a packed sequence.
  const int64_t* batch_sizes = nullptr;
};

/// The batch sorted from the longest row down, so that each step works on a leading block of it,
/// and padding costs nothing. A backward-running row joins at its own last step.
struct Schedule {
  /// Per sorted row: its place in the batch, and its length.
  int32_t* order;
  int64_t* lengths;
  /// The tokens before each step, and after the last.
  int64_t* offsets;
  bool is_ragged = false;

  Schedule(const CellLayout& layout, Workspace& workspace);
  /// Throws if the lengths do not fit the layout.
  void fill(const CellLayout& layout, Lengths given);
};

/// Consecutive steps of a part, whose tokens lie together in ascending time.
struct Chunk {
  int64_t begin;
  int64_t end;
  int64_t tokens;
};

/// One direction of the sorted rows [first, first + rows).
class Part {
 public:
  Part(const CellLayout& layout, const Schedule& schedule, int index);

  int direction;
  int slice;
  int64_t first;
  int64_t rows;
  /// Whether the same thread has just run the rows of this slice before `first`.
  bool continues = false;

  int64_t steps() const { return rows == 0 ? 0 : schedule_->lengths[first]; }
  int64_t length(int64_t row) const { return schedule_->lengths[first + row]; }
  int64_t rows_at(int64_t t) const {
    return std::clamp<int64_t>(schedule_->offsets[t + 1] - schedule_->offsets[t] - first, 0, rows);
  }
  const int32_t* order() const { return schedule_->order + first; }
  /// The index, among the direction's tokens, of this part's first row at step t.
  int64_t token(int64_t t) const { return schedule_->offsets[t] + first; }

  /// Row i of step t is at this plus order()[i] * row_stride.
  template <class T>
  T* at(const Sequence<T>& x, int64_t t) const {
    return x.data + (x.packed ? schedule_->offsets[t] * x.row_stride : t * x.time_stride);
  }
  template <class T>
  T* at(const States<T>& states, int64_t row) const {
    return states.data + direction * states.direction_stride + order()[row] * states.row_stride;
  }

  /// Visits chunks of up to `capacity` tokens, which is at least `rows`, from either end. Polls
  /// for an interrupt.
  void for_each_chunk(bool descending, int64_t capacity,
                      FunctionRef<void(const Chunk&)> visit) const;

  /// Calls visit(t, rows, the step's first token in the chunk).
  template <class Visit>
  void for_each_step(const Chunk& chunk, bool descending, const Visit& visit) const {
    int64_t token = descending ? chunk.tokens : 0;
    for (int64_t done = 0; done < chunk.end - chunk.begin; ++done) {
      const int64_t t = descending ? chunk.end - 1 - done : chunk.begin + done;
      const int64_t count = rows_at(t);
      if (descending) token -= count;
      visit(t, count, token);
      if (!descending) token += count;
    }
  }

  /// Rows of a matrix.
  template <class T>
  struct Rows {
    T* data;
    int64_t stride;
  };

  /// A chunk's tokens in `x` itself if they are evenly spaced there; otherwise null.
  template <class T>
  Rows<T> in_place(const Sequence<T>& x, const Chunk& chunk) const {
    const bool whole = rows == layout_->batch;
    if (x.packed) return {whole ? at(x, chunk.begin) : nullptr, x.row_stride};
    T* const start = at(x, chunk.begin) + order()[0] * x.row_stride;
    if (rows == 1) return {start, x.time_stride};
    const bool even = chunk.end - chunk.begin == 1 || x.time_stride == rows * x.row_stride;
    return {even && !schedule_->is_ragged ? start : nullptr, x.row_stride};
  }

  /// Calls visit(the row in `x`, its token in the chunk).
  template <class T, class Visit>
  void for_each_token(const Sequence<T>& x, const Chunk& chunk, const Visit& visit) const {
    for_each_step(chunk, false, [&](int64_t t, int64_t count, int64_t token) {
      for (int64_t row = 0; row < count; ++row)
        visit(at(x, t) + order()[row] * x.row_stride, token + row);
    });
  }

  /// A chunk's tokens, copied to `buffer` if they must be.
  template <class T>
  Rows<const T> gather(const Sequence<const T>& x, const Chunk& chunk, int64_t width,
                       T* buffer) const {
    if (const Rows<const T> found = in_place(x, chunk); found.data != nullptr) return found;
    for_each_token(x, chunk, [&](const T* row, int64_t token) {
      std::memcpy(buffer + token * width, row, width * sizeof(T));
    });
    return {buffer, width};
  }

  /// Zeroes what lies past each row's length.
  template <class T>
  void clear_padding(const Sequence<T>& x, int64_t width) const {
    if (x.data == nullptr || x.packed || !schedule_->is_ragged) return;
    for (int64_t t = 0; t < layout_->steps; ++t) {
      for (int64_t row = rows_at(t); row < rows; ++row)
        std::fill_n(at(x, t) + order()[row] * x.row_stride, width, T{0});
    }
  }

  /// Between `states` and a matrix of sorted rows, `padded` apart.
  template <class T>
  void load(const States<const T>& states, int64_t width, T* matrix) const {
    for (int64_t row = 0; row < rows; ++row) {
      T* const to = matrix + row * layout_->padded;
      const int64_t copied = states.data == nullptr ? 0 : width;
      if (copied != 0) std::copy_n(at(states, row), copied, to);
      std::fill(to + copied, to + layout_->padded, T{0});
    }
  }
  template <class T>
  void store(const T* matrix, int64_t width, const States<T>& states) const {
    for (int64_t row = 0; states.data != nullptr && row < rows; ++row) {
      std::copy_n(matrix + row * layout_->padded, width, at(states, row));
    }
  }

 private:
  const CellLayout* layout_;
  const Schedule* schedule_;
};

/// Runs every part of a layout, on its threads, a block of rows at a time.
void run_parts(const CellLayout& layout, const Schedule& schedule,
               FunctionRef<void(const Part&, int thread)> run);

}  // namespace recurra
