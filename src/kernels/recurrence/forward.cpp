#include <optional>
#include <type_traits>
#include <utility>

#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/recurrence/paired_steps.h"
#include "kernels/recurrence/recurrence.h"

namespace recurra {
namespace {

// The input is projected a chunk of steps at a time: few enough tokens for the result to stay in
// the cache until its steps run, and enough to be worth one sweep of W.
int64_t forward_tokens(const CellLayout& layout) {
  constexpr int64_t kCachedElements = 32 << 10;
  constexpr int64_t kLeastTokens = 96;
  const int64_t wanted = std::max(kCachedElements / (layout.gates() * layout.padded), kLeastTokens);
  return std::max(std::min(wanted, layout.tokens), layout.block_rows());
}

// One thread's memory.
template <class T>
struct ForwardScratch {
  T* gathered;
  T* projected;
  T* recurrent;
  // h of even and of odd steps: every unit's product reads all of the old h.
  T* h[2];
  T* c;
  T* unprojected;
  T* paired;

  ForwardScratch(const CellLayout& layout, Workspace& memory)
      : gathered(memory.take<T>(forward_tokens(layout) * layout.inputs)),
        projected(memory.take<T>(forward_tokens(layout) * layout.gates() * layout.padded)),
        recurrent(memory.take<T>(layout.block_rows() * layout.gates() * layout.padded)),
        h{memory.take<T>(layout.block_rows() * layout.padded),
          memory.take<T>(layout.block_rows() * layout.padded)},
        c(memory.take<T>(layout.block_rows() * layout.padded)),
        unprojected(memory.take<T>(layout.projects ? layout.block_rows() * layout.padded : 0)),
        paired(memory.take<T>(PairedSteps::scratch_elements(layout))) {}
};

// Whether a step takes its inputs' product too, in tiles that finish their gates. That reads W on
// every step, which pays only for enough rows, and for units whose weights stay in the cache.
template <class T>
bool runs_in_tiles(const CellForward<T>& call, const CellLayout& layout, const Part& part) {
  constexpr int64_t kLeastRows = 10;
  constexpr int64_t kMostVectors = 1200;
  const CellRule& rule = layout.rules[part.direction];
  const CellWeights<T>& weights = call.weights[part.direction];
  return part.rows >= kLeastRows && rule.plain && !rule.accurate && call.saved == nullptr &&
         rule.kind != CellKind::kRnn && !layout.resets_first() && layout.inputs > 0 &&
         layout.state > 0 && layout.gates() * (layout.inputs + layout.state) <= kMostVectors &&
         weights.w.is_packed_whole() && weights.r.is_packed_whole() &&
         kernels<CellTileKernels>().advance != nullptr;
}

template <class T>
class ForwardSweep {
 public:
  ForwardSweep(const CellForward<T>& call, const CellLayout& layout, const Part& part,
               const ForwardScratch<T>& scratch)
      : call_(call),
        layout_(layout),
        part_(part),
        scratch_(scratch),
        weights_(call.weights[part.direction]),
        y_(call.y[part.direction]),
        cell_(kernels<CellKernels<T>>()),
        gates_(layout.gates()),
        in_tiles_(runs_in_tiles(call, layout, part)),
        h_(scratch.h[0]),
        h_next_(scratch.h[1]),
        step_{.rule = &layout.rules[part.direction],
              .padded = layout.padded,
              .recurrent = scratch.recurrent,
              .extra = weights_.biases + gates_ * layout.padded,
              .c = scratch.c,
              .saved_stride = layout.saved_stride(),
              .y_stride = y_.row_stride,
              .order = part.order()} {
    if constexpr (kPairsSteps<T>) {
      if (part.rows == 1 && part.steps() > 1 && weights_.r.is_packed_whole() &&
          PairedSteps::suit(layout))
        pairs_.emplace(layout, weights_.r, scratch.paired, call.starts_at_end);
    }
  }

  void run() {
    const bool backwards = layout_.runs_backwards(part_.direction);
    part_.load(call_.initial_h, layout_.state, h_);
    // Rows that join a backward run late find their initial state on either side.
    if (backwards) part_.load(call_.initial_h, layout_.state, h_next_);
    if (layout_.kind() == CellKind::kLstm) part_.load(call_.initial_c, layout_.hidden, scratch_.c);

    part_.for_each_chunk(backwards, forward_tokens(layout_), [&](const Chunk& chunk) {
      const auto x = part_.gather(call_.x, chunk, layout_.inputs, scratch_.gathered);
      x_ = {x.data, x.stride, 1};
      if (!in_tiles_) project(chunk);
      part_.for_each_step(chunk, backwards,
                          [&](int64_t t, int64_t rows, int64_t token) { advance(t, rows, token); });
    });

    part_.clear_padding(y_, layout_.state);
    part_.store(scratch_.c, layout_.hidden, call_.final_c);
    for (int64_t row = 0; call_.final_h.data != nullptr && row < part_.rows; ++row) {
      const T* const last = backwards ? h_ : scratch_.h[part_.length(row) % 2];
      std::copy_n(last + row * layout_.padded, layout_.state, part_.at(call_.final_h, row));
    }
  }

 private:
  template <class Body>
  void share_units(int64_t units, const Body& body) const {
    if (layout_.unit_threads == 1) {
      body(0, units);
    } else {
      parallel_ranges(layout_.unit_threads, units, 4 * weights_.r.gemm->lanes, body);
    }
  }

  void project(const Chunk& chunk) const {
    share_units(layout_.hidden, [&](int64_t begin, int64_t end) {
      weights_.w.apply(x_, chunk.tokens, {0, gates_, begin, end}, weights_.biases,
                       scratch_.projected, gates_ * layout_.padded, sweeps_back());
    });
  }

  // Multiplies `h` by some gates of R, then has `finish` do the elementwise work on the same units.
  void recur(const T* h, int64_t first_gate, int64_t gates, void (*finish)(const CellStep<T>&)) {
    share_step([&](const CellStep<T>& step) {
      weights_.r.apply({h, layout_.padded, 1}, step.rows, {first_gate, gates, step.begin, step.end},
                       nullptr, scratch_.recurrent, gates_ * layout_.padded, sweeps_back());
      finish(step);
    });
  }

  void recur_in_tiles(int64_t token) {
    if constexpr (std::is_same_v<T, float>) {
      const GemmKernels<T>& gemm = *weights_.r.gemm;
      const CellProducts products{.x = {x_.data + token * x_.row_stride, x_.row_stride, 1},
                                  .inputs = layout_.inputs,
                                  .w = gemm.panels(weights_.w.data, layout_.inputs),
                                  .biases = weights_.biases,
                                  .state = layout_.state,
                                  .r = gemm.panels(weights_.r.data, layout_.state),
                                  .chain = weights_.r.chain,
                                  .backwards = sweeps_back()};
      share_step(
          [&](const CellStep<T>& step) { kernels<CellTileKernels>().advance(step, products); });
    }
  }

  void recur_in_pairs(int64_t t) {
    if constexpr (kPairsSteps<T>) {
      const int64_t last = layout_.runs_backwards(part_.direction) ? 0 : part_.steps() - 1;
      pairs_->step(h_, t == last ? nullptr : h_next_, scratch_.recurrent, false,
                   [&](int64_t begin, int64_t end) { cell_.advance(share_of_step(begin, end)); });
    }
  }

  CellStep<T> share_of_step(int64_t begin, int64_t end) const {
    CellStep<T> share = step_;
    share.begin = begin;
    share.end = end;
    return share;
  }

  // Every other step sweeps the weights from their end, which the last step left in the cache.
  bool sweeps_back() const { return (h_ == scratch_.h[1]) != call_.starts_at_end; }

  template <class Run>
  void share_step(const Run& run) {
    step_.end = layout_.hidden;
    if (layout_.unit_threads == 1) {
      run(step_);
      return;
    }
    share_units(layout_.hidden,
                [&](int64_t begin, int64_t end) { run(share_of_step(begin, end)); });
  }

  void advance(int64_t t, int64_t rows, int64_t token) {
    T* const y = y_.data == nullptr ? nullptr : part_.at(y_, t);
    step_.rows = rows;
    step_.projected = scratch_.projected + token * gates_ * layout_.padded;
    step_.h = h_;
    step_.h_next = layout_.projects ? scratch_.unprojected : h_next_;
    step_.y = layout_.projects ? nullptr : y;
    if (call_.saved != nullptr) {
      step_.saved =
          call_.saved + (part_.direction * layout_.tokens + part_.token(t)) * step_.saved_stride;
      save(h_, layout_.saved_h_at());
    }
    if (in_tiles_) {
      recur_in_tiles(token);
    } else if (pairs_) {
      recur_in_pairs(t);
    } else if (layout_.resets_first()) {
      recur(h_, 0, 2, cell_.reset);
      recur(scratch_.c, 2, 1, cell_.advance);
    } else {
      recur(h_, 0, gates_, cell_.advance);
    }
    if (layout_.projects) project_state(y);
    std::swap(h_, h_next_);
  }

  void save(const T* state, int64_t at) const {
    for (int64_t row = 0; row < step_.rows; ++row) {
      std::copy_n(state + row * layout_.padded, layout_.padded,
                  step_.saved + row * step_.saved_stride + at);
    }
  }

  void project_state(T* y) const {
    if (step_.saved != nullptr) save(scratch_.unprojected, layout_.saved_unprojected_at());
    share_units(layout_.state, [&](int64_t begin, int64_t end) {
      weights_.projection.apply({scratch_.unprojected, layout_.padded, 1}, step_.rows,
                                {0, 1, begin, end}, nullptr, h_next_, layout_.padded);
    });
    for (int64_t row = 0; y != nullptr && row < step_.rows; ++row) {
      std::copy_n(h_next_ + row * layout_.padded, layout_.state,
                  y + step_.order[row] * y_.row_stride);
    }
  }

  const CellForward<T>& call_;
  const CellLayout& layout_;
  const Part& part_;
  const ForwardScratch<T>& scratch_;
  const CellWeights<T>& weights_;
  const Sequence<T>& y_;
  const CellKernels<T>& cell_;
  int64_t gates_;
  bool in_tiles_;
  std::optional<PairedSteps> pairs_;
  // The inputs of the chunk at hand.
  Matrix<T> x_ = {};
  T* h_;
  T* h_next_;
  CellStep<T> step_;
};

}  // namespace

template <class T>
int64_t CellForward<T>::workspace_bytes(const CellLayout& layout) {
  Workspace memory(nullptr);
  const Schedule schedule(layout, memory);
  return memory.used_bytes() + layout.part_threads * scratch_bytes<ForwardScratch<T>>(layout);
}

template <class T>
void CellForward<T>::run(const CellLayout& layout, void* workspace) const {
  Workspace shared(workspace);
  Schedule schedule(layout, shared);
  schedule.fill(layout, lengths);
  run_parts(layout, schedule, [&](const Part& part, int thread) {
    const auto scratch = scratch_of<ForwardScratch<T>>(thread, layout, shared);
    ForwardSweep<T>(*this, layout, part, scratch).run();
  });
}

template struct CellForward<float>;
template struct CellForward<double>;

}  // namespace recurra
