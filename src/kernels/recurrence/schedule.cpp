#include "kernels/recurrence/schedule.h"

#include <numeric>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/parallel.h"

namespace recurra {
namespace {

void check_batch_sizes(const CellLayout& layout, const int64_t* sizes) {
  int64_t total = 0;
  for (int64_t t = 0, most = layout.batch; t < layout.steps; most = sizes[t++]) {
    if (sizes[t] < 0 || sizes[t] > most) {
      fail("batch_sizes[", t, "] is ", sizes[t], ", after ", most,
           " rows. Pack the sequences from the longest down.");
    }
    total += sizes[t];
  }
  if (total != layout.tokens) {
    fail("batch_sizes adds up to ", total, " but the packed input has ", layout.tokens,
         " rows. Pack the sequences again.");
  }
}

// The first sorted row of a slice, such that the slices hold about as many tokens each.
int64_t slice_start(const CellLayout& layout, const Schedule& schedule, int slice) {
  if (!schedule.is_ragged || slice == layout.slices) return layout.batch * slice / layout.slices;
  const int64_t share = schedule.offsets[layout.steps] * slice / layout.slices;
  int64_t row = 0;
  for (int64_t tokens = 0; row < layout.batch && tokens + schedule.lengths[row] / 2 < share;
       ++row) {
    tokens += schedule.lengths[row];
  }
  return row;
}

}  // namespace

Schedule::Schedule(const CellLayout& layout, Workspace& workspace)
    : order(workspace.take<int32_t>(layout.batch)),
      lengths(workspace.take<int64_t>(layout.batch)),
      offsets(workspace.take<int64_t>(layout.steps + 1)) {}

void Schedule::fill(const CellLayout& layout, Lengths given) {
  std::iota(order, order + layout.batch, 0);
  if (const int64_t* of = given.of_rows) {
    for (int64_t row = 0; row < layout.batch; ++row) {
      if (of[row] >= 0 && of[row] <= layout.steps) continue;
      fail("sequence_lens[", row, "] is ", of[row], " but X has ", layout.steps,
           " steps. Give lengths from 0 to ", layout.steps, ".");
    }
    std::sort(order, order + layout.batch,
              [of](int32_t a, int32_t b) { return of[a] != of[b] ? of[a] > of[b] : a < b; });
    std::transform(order, order + layout.batch, lengths, [of](int32_t row) { return of[row]; });
  } else if (given.batch_sizes != nullptr) {
    check_batch_sizes(layout, given.batch_sizes);
    for (int64_t row = 0, length = layout.steps; row < layout.batch; ++row) {
      while (length > 0 && given.batch_sizes[length - 1] <= row) --length;
      lengths[row] = length;
    }
  } else {
    std::fill_n(lengths, layout.batch, layout.steps);
  }
  offsets[0] = 0;
  for (int64_t t = 0, rows = layout.batch; t < layout.steps; ++t) {
    while (rows > 0 && lengths[rows - 1] <= t) --rows;
    offsets[t + 1] = offsets[t] + rows;
  }
  is_ragged = offsets[layout.steps] != layout.steps * layout.batch;
}

Part::Part(const CellLayout& layout, const Schedule& schedule, int index)
    : direction(index / layout.slices),
      slice(index % layout.slices),
      first(slice_start(layout, schedule, slice)),
      rows(slice_start(layout, schedule, slice + 1) - first),
      layout_(&layout),
      schedule_(&schedule) {}

void Part::for_each_chunk(bool descending, int64_t capacity,
                          FunctionRef<void(const Chunk&)> visit) const {
  const int64_t count = steps();
  for (int64_t done = 0; done < count;) {
    if (done != 0) check_interrupt();
    const int64_t start = done;
    int64_t tokens = 0;
    for (; done < count; ++done) {
      const int64_t more = rows_at(descending ? count - 1 - done : done);
      if (tokens + more > capacity) break;
      tokens += more;
    }
    visit(descending ? Chunk{count - done, count - start, tokens} : Chunk{start, done, tokens});
  }
}

void run_parts(const CellLayout& layout, const Schedule& schedule,
               FunctionRef<void(const Part&, int thread)> run) {
  parallel_teams(layout.part_threads, layout.unit_threads, [&](int thread) {
    for (int index = thread; index < layout.parts(); index += layout.part_threads) {
      Part block(layout, schedule, index);
      const int64_t end = block.first + block.rows;
      while (true) {
        block.rows = std::min(layout.block_rows(), end - block.first);
        run(block, thread);
        block.first += block.rows;
        if (block.first == end) break;
        block.continues = true;
        check_interrupt();
      }
    }
  });
}

}  // namespace recurra
