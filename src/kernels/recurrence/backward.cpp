#include <optional>

#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/recurrence/paired_steps.h"
#include "kernels/recurrence/recurrence.h"
#include "kernels/recurrence/weight_gradients.h"

namespace recurra {
namespace {

// The gates' gradients are kept for a chunk of steps, and then turned into the weights' and the
// input's by a few large products while they are still in the cache.
int64_t backward_tokens(const CellLayout& layout) {
  constexpr int64_t kTokens = 256;
  return std::max(std::min(kTokens, layout.tokens), layout.block_rows());
}

// One thread's memory.
template <class T>
struct BackwardScratch {
  T* d_gates;
  T* gathered;
  T* packed;
  T* dh;
  T* dc;
  T* d_unprojected;
  T* d_peepholes;
  T* paired;

  BackwardScratch(const CellLayout& layout, Workspace& memory)
      : d_gates(memory.take<T>(backward_tokens(layout) * layout.d_stride())),
        gathered(memory.take<T>(backward_tokens(layout) * std::max(layout.inputs, layout.padded))),
        packed(memory.take<T>(kernels<GemmKernels<T>>().packed_elements(
            backward_tokens(layout), std::max(layout.inputs, layout.padded)))),
        dh(memory.take<T>(layout.block_rows() * layout.padded)),
        dc(memory.take<T>(layout.block_rows() * layout.padded)),
        d_unprojected(memory.take<T>(layout.projects ? layout.block_rows() * layout.padded : 0)),
        d_peepholes(memory.take<T>(3 * layout.padded)),
        paired(memory.take<T>(PairedSteps::scratch_elements(layout))) {}
};

template <class T>
class BackwardSweep {
 public:
  BackwardSweep(const CellBackward<T>& call, const CellLayout& layout, const Part& part,
                const BackwardScratch<T>& scratch, const CellWeightGradients<T>& gradients)
      : call_(call),
        layout_(layout),
        part_(part),
        scratch_(scratch),
        sums_(call, layout, part, gradients, {scratch.gathered, scratch.packed}),
        weights_(call.weights[part.direction]),
        cell_(kernels<CellBackKernels<T>>()),
        saved_(call.saved + part.direction * layout.tokens * layout.saved_stride()),
        gates_(layout.gates()),
        stride_(layout.d_stride()) {
    if constexpr (kPairsSteps<T>) {
      if (part.rows == 1 && weights_.r.is_packed_whole() && PairedSteps::suit(layout))
        pairs_.emplace(layout, weights_.r, scratch.paired, false);
    }
  }

  void run() {
    const bool descending = !layout_.runs_backwards(part_.direction);
    part_.load(call_.d_final_h, layout_.state, scratch_.dh);
    part_.load(call_.d_final_c, layout_.hidden, scratch_.dc);
    if (!part_.continues) std::fill_n(scratch_.d_peepholes, 3 * layout_.padded, T{0});
    steps_left_ = part_.steps();

    part_.for_each_chunk(descending, backward_tokens(layout_), [&](const Chunk& chunk) {
      if (pairs_) {
        retreat_in_pairs(chunk, descending);
      } else {
        part_.for_each_step(chunk, descending, [&](int64_t t, int64_t rows, int64_t token) {
          retreat(step_at(t, rows, token));
        });
      }
      finish_inputs(chunk);
      sums_.add(chunk, scratch_.d_gates);
    });

    part_.clear_padding(call_.dx[part_.direction], layout_.inputs);
    part_.store(scratch_.dh, layout_.state, call_.d_initial_h);
    part_.store(scratch_.dc, layout_.hidden, call_.d_initial_c);
    sums_.finish(scratch_.d_peepholes);
  }

 private:
  void share_units(int64_t units, FunctionRef<void(int64_t, int64_t)> body) const {
    if (layout_.unit_threads == 1) {
      body(0, units);
    } else {
      parallel_ranges(layout_.unit_threads, units,
                      CellLayout::kVectorsPerShare * weights_.r.gemm->lanes, body);
    }
  }

  // to = d * weights, or to += that, over some gates.
  void pull_back(const GateWeights<T>& weights, const T* d, int64_t rows, int64_t first_gate,
                 int64_t gates, Part::Rows<T> to, bool accumulate) const {
    share_units(weights.features, [&](int64_t begin, int64_t end) {
      weights.apply_transposed({d, stride_, 1}, rows, {first_gate, gates, begin, end}, to.data,
                               to.stride, accumulate, steps_left_ % 2 != 0);
    });
  }

  // Runs a kernel of elementwise work. Each thread takes the units whose dh it has just found.
  void sweep(void (*kernel)(const CellBackStep<T>&), const CellBackStep<T>& step) const {
    constexpr int64_t kLeastShared = 1024;
    if (layout_.unit_threads == 1 || step.rows * step.hidden < kLeastShared) return kernel(step);
    share_units(step.hidden,
                [&](int64_t begin, int64_t end) { kernel(share_of(step, begin, end)); });
  }

  static CellBackStep<T> share_of(CellBackStep<T> step, int64_t begin, int64_t end) {
    step.hidden = end - begin;
    for (const T** read : {&step.saved, &step.peepholes, &step.dy}) {
      if (*read != nullptr) *read += begin;
    }
    for (T** write : {&step.d_peepholes, &step.dh, &step.dc, &step.d_gates}) *write += begin;
    return step;
  }

  CellBackStep<T> step_at(int64_t t, int64_t rows, int64_t token) const {
    const Sequence<const T>& dy = call_.dy[part_.direction];
    const int64_t padded = layout_.padded;
    return {.rule = &layout_.rules[part_.direction],
            .rows = rows,
            .hidden = layout_.hidden,
            .padded = padded,
            .saved = saved_ + part_.token(t) * layout_.saved_stride(),
            .saved_stride = layout_.saved_stride(),
            .peepholes = weights_.biases == nullptr ? nullptr : weights_.biases + gates_ * padded,
            .d_peepholes = scratch_.d_peepholes,
            .dy = dy.data == nullptr ? nullptr : part_.at(dy, t),
            .dy_stride = dy.row_stride,
            .order = part_.order(),
            .dh = scratch_.dh,
            .dc = scratch_.dc,
            .d_gates = scratch_.d_gates + token * stride_,
            .d_stride = stride_};
  }

  void retreat(CellBackStep<T> step) {
    if (layout_.projects) unproject(step);
    sweep(cell_.advance, step);
    if (layout_.resets_first()) {
      pull_back(weights_.r, step.d_gates, step.rows, 2, 1, {scratch_.dc, step.padded}, false);
      sweep(cell_.reset, step);
    }
    pull_back_state(step);
  }

  void pull_back_state(const CellBackStep<T>& step) {
    if (--steps_left_ == 0 && call_.d_initial_h.data == nullptr) return;
    pull_back(weights_.r, step.d_gates + layout_.d_recurrent_at(), step.rows, 0,
              layout_.resets_first() ? 2 : gates_, {scratch_.dh, step.padded},
              layout_.kind() == CellKind::kGru);
  }

  // Here a step's product comes first, and each round of it gives some of the next step's gates.
  void retreat_in_pairs(const Chunk& chunk, bool descending) {
    if constexpr (kPairsSteps<T>) {
      const int64_t at = layout_.d_recurrent_at();
      int64_t left = chunk.tokens;
      CellBackStep<T> last{};
      part_.for_each_step(chunk, descending, [&](int64_t t, int64_t rows, int64_t token) {
        const CellBackStep<T> step = step_at(t, rows, token);
        if (left-- == chunk.tokens) {
          cell_.advance(step);
        } else {
          --steps_left_;
          pairs_->step(last.d_gates + at, left == 0 ? nullptr : step.d_gates + at, scratch_.dh,
                       layout_.kind() == CellKind::kGru, [&](int64_t begin, int64_t end) {
                         cell_.advance(share_of(step, begin, end));
                       });
        }
        last = step;
      });
      pull_back_state(last);
    }
  }

  // Takes the step's gradient back through the projection of h.
  void unproject(CellBackStep<T>& step) const {
    T* const d_state = step.d_gates + layout_.d_state_at();
    for (int64_t row = 0; row < step.rows; ++row) {
      for (int64_t unit = 0; unit < layout_.state; ++unit) {
        const T output =
            step.dy == nullptr ? T{0} : step.dy[step.order[row] * step.dy_stride + unit];
        d_state[row * stride_ + unit] = step.dh[row * step.padded + unit] + output;
      }
    }
    pull_back(weights_.projection, d_state, step.rows, 0, 1, {scratch_.d_unprojected, step.padded},
              false);
    step.dh = scratch_.d_unprojected;
    step.dy = nullptr;
  }

  void finish_inputs(const Chunk& chunk) const {
    const Sequence<T>& dx = call_.dx[part_.direction];
    if (dx.data == nullptr) return;
    const Part::Rows<T> direct = part_.in_place(dx, chunk);
    pull_back(weights_.w, scratch_.d_gates, chunk.tokens, 0, gates_,
              direct.data != nullptr ? direct : Part::Rows<T>{scratch_.gathered, layout_.inputs},
              false);
    if (direct.data != nullptr) return;
    part_.for_each_token(dx, chunk, [&](T* row, int64_t token) {
      std::copy_n(scratch_.gathered + token * layout_.inputs, layout_.inputs, row);
    });
  }

  const CellBackward<T>& call_;
  const CellLayout& layout_;
  const Part& part_;
  const BackwardScratch<T>& scratch_;
  WeightGradientSums<T> sums_;
  const CellWeights<T>& weights_;
  const CellBackKernels<T>& cell_;
  const T* saved_;
  int64_t gates_;
  int64_t stride_;
  int64_t steps_left_ = 0;
  std::optional<PairedSteps> pairs_;
};

}  // namespace

template <class T>
int64_t CellBackward<T>::workspace_bytes(const CellLayout& layout) {
  Workspace memory(nullptr);
  const Schedule schedule(layout, memory);
  const SliceGradients<T> slices(layout, memory);
  return memory.used_bytes() + layout.part_threads * scratch_bytes<BackwardScratch<T>>(layout);
}

template <class T>
void CellBackward<T>::run(const CellLayout& layout, void* workspace) const {
  Workspace shared(workspace);
  Schedule schedule(layout, shared);
  const SliceGradients<T> slices(layout, shared);
  schedule.fill(layout, lengths);
  run_parts(layout, schedule, [&](const Part& part, int thread) {
    const auto scratch = scratch_of<BackwardScratch<T>>(thread, layout, shared);
    BackwardSweep<T>(*this, layout, part, scratch,
                     slices.of(gradients[part.direction], part.direction, part.slice))
        .run();
  });
  for (int direction = 0; direction < layout.directions; ++direction)
    slices.add_to(gradients[direction], direction);
}

template struct CellBackward<float>;
template struct CellBackward<double>;

}  // namespace recurra
