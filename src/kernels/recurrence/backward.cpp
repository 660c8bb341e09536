#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/recurrence/recurrence.h"

namespace recurra {
namespace {

// The gates' gradients are kept for a chunk of steps, and then turned into the weights' and the
// input's by a few large products while they are still in the cache.
int64_t chunk_tokens(const CellLayout& layout) {
  constexpr int64_t kTokens = 256;
  return std::max(std::min(kTokens, layout.tokens), layout.batch);
}

// Where a token's row of gradients holds that of h * R^T, and that of the projected h.
int64_t d_recurrent_at(const CellLayout& layout) {
  return layout.rules[0].linear_before_reset ? 3 * layout.padded : 0;
}
int64_t d_state_at(const CellLayout& layout) {
  return d_recurrent_at(layout) + layout.gates() * layout.padded;
}
int64_t d_stride(const CellLayout& layout) {
  // Read by columns, so kept off the powers of two.
  return (ceil_div(d_state_at(layout) + (layout.projects ? layout.padded : 0), 16) | 1) * 16;
}

template <class T>
int64_t gradient_elements(const CellLayout& layout, int index) {
  const int64_t rows = layout.gates() * layout.hidden;
  const int64_t sizes[] = {rows * layout.inputs,
                           rows * layout.state,
                           rows,
                           rows,
                           3 * layout.hidden,
                           layout.projects ? layout.state * layout.hidden : 0};
  return sizes[index];
}

// One thread's memory.
template <class T>
struct Scratch {
  T* d_gates;
  T* gathered;
  T* packed;
  T* dh;
  T* dc;
  T* d_unprojected;
  T* d_peepholes;

  Scratch(const CellLayout& layout, Workspace& memory)
      : d_gates(memory.take<T>(chunk_tokens(layout) * d_stride(layout))),
        gathered(memory.take<T>(chunk_tokens(layout) * std::max(layout.inputs, layout.padded))),
        packed(memory.take<T>(kernels<GemmKernels<T>>().packed_elements(
            chunk_tokens(layout), std::max(layout.inputs, layout.padded)))),
        dh(memory.take<T>(layout.batch * layout.padded)),
        dc(memory.take<T>(layout.batch * layout.padded)),
        d_unprojected(memory.take<T>(layout.projects ? layout.batch * layout.padded : 0)),
        d_peepholes(memory.take<T>(3 * layout.padded)) {}

  static int64_t bytes(const CellLayout& layout) {
    Workspace memory(nullptr);
    const Scratch scratch(layout, memory);
    return memory.used_bytes();
  }
};

// The weight gradients of the slices after the first, until they are added to its.
template <class T>
class SliceGradients {
 public:
  SliceGradients(const CellLayout& layout, Workspace& memory) : layout_(&layout) {
    for (int index = 0; index < CellWeightGradients<T>::kCount; ++index) {
      all_.of[index] = memory.take<T>(layout.directions * (layout.slices - 1) *
                                      gradient_elements<T>(layout, index));
    }
  }

  CellWeightGradients<T> of(const CellWeightGradients<T>& results, int direction, int slice) const {
    CellWeightGradients<T> own = results;
    for (int index = 0; slice != 0 && index < CellWeightGradients<T>::kCount; ++index) {
      const int64_t position = direction * (layout_->slices - 1) + slice - 1;
      if (own.of[index] != nullptr)
        own.of[index] = all_.of[index] + position * gradient_elements<T>(*layout_, index);
    }
    return own;
  }

  void add_to(const CellWeightGradients<T>& results, int direction) const {
    for (int index = 0; layout_->slices > 1 && index < CellWeightGradients<T>::kCount; ++index) {
      T* const sum = results.of[index];
      if (sum == nullptr) continue;
      parallel_ranges(layout_->part_threads, gradient_elements<T>(*layout_, index), 4096,
                      [&](int64_t begin, int64_t end) {
                        for (int slice = 1; slice < layout_->slices; ++slice) {
                          const T* const more = of(results, direction, slice).of[index];
                          for (int64_t at = begin; at < end; ++at) sum[at] += more[at];
                        }
                      });
    }
  }

 private:
  const CellLayout* layout_;
  CellWeightGradients<T> all_;
};

template <class T>
class Sweep {
  using Gradients = CellWeightGradients<T>;
  using Rows = Part::Rows<const T>;

 public:
  Sweep(const CellBackward<T>& call, const CellLayout& layout, const Part& part,
        const Scratch<T>& scratch, const Gradients& gradients)
      : call_(call),
        layout_(layout),
        part_(part),
        scratch_(scratch),
        gradients_(gradients),
        weights_(call.weights[part.direction]),
        gemm_(kernels<GemmKernels<T>>()),
        cell_(kernels<CellBackKernels<T>>()),
        saved_(call.saved + part.direction * layout.tokens * layout.saved_stride()),
        gates_(layout.gates()),
        stride_(d_stride(layout)) {}

  void run() {
    const bool descending = !layout_.runs_backwards(part_.direction);
    part_.load(call_.d_final_h, layout_.state, scratch_.dh);
    part_.load(call_.d_final_c, layout_.hidden, scratch_.dc);
    std::fill_n(scratch_.d_peepholes, 3 * layout_.padded, T{0});
    steps_left_ = part_.steps();

    part_.for_each_chunk(descending, chunk_tokens(layout_), [&](const Chunk& chunk) {
      part_.for_each_step(chunk, descending, [&](int64_t t, int64_t rows, int64_t token) {
        retreat(t, rows, scratch_.d_gates + token * stride_);
      });
      finish_inputs(chunk);
      finish_weights(chunk);
      started_ = true;
    });

    part_.clear_padding(call_.dx[part_.direction], layout_.inputs);
    part_.store(scratch_.dh, layout_.state, call_.d_initial_h);
    part_.store(scratch_.dc, layout_.hidden, call_.d_initial_c);
    for (int index = 0; !started_ && index < Gradients::kCount; ++index) {
      if (gradients_.of[index] != nullptr)
        std::fill_n(gradients_.of[index], gradient_elements<T>(layout_, index), T{0});
    }
    for (int64_t gate = 0; gradients_.of[Gradients::kPeepholes] != nullptr && gate < 3; ++gate) {
      std::copy_n(scratch_.d_peepholes + gate * layout_.padded, layout_.hidden,
                  gradients_.of[Gradients::kPeepholes] + gate * layout_.hidden);
    }
  }

 private:
  // to = d * weights, or to += that, over some gates.
  void pull_back(const GateWeights<T>& weights, const T* d, int64_t rows, int64_t first_gate,
                 int64_t gates, Part::Rows<T> to, bool accumulate) const {
    const auto run = [&](int64_t begin, int64_t end) {
      weights.apply_transposed({d, stride_, 1}, rows, {first_gate, gates, begin, end}, to.data,
                               to.stride, accumulate, steps_left_ % 2 != 0);
    };
    if (layout_.unit_threads == 1) {
      run(0, weights.features);
    } else {
      parallel_ranges(layout_.unit_threads, weights.features, 4 * gemm_.lanes, run);
    }
  }

  void retreat(int64_t t, int64_t rows, T* d_gates) {
    const Sequence<const T>& dy = call_.dy[part_.direction];
    const int64_t padded = layout_.padded;
    CellBackStep<T> step{
        .rule = &layout_.rules[part_.direction],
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
        .d_gates = d_gates,
        .d_stride = stride_};
    if (layout_.projects) unproject(step);
    cell_.advance(step);
    if (layout_.resets_first()) {
      pull_back(weights_.r, d_gates, rows, 2, 1, {scratch_.dc, padded}, false);
      cell_.reset(step);
    }
    if (--steps_left_ == 0 && call_.d_initial_h.data == nullptr) return;
    pull_back(weights_.r, d_gates + d_recurrent_at(layout_), rows, 0,
              layout_.resets_first() ? 2 : gates_, {scratch_.dh, padded},
              layout_.kind() == CellKind::kGru);
  }

  // Takes the step's gradient back through the projection of h.
  void unproject(CellBackStep<T>& step) const {
    T* const d_state = step.d_gates + d_state_at(layout_);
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

  // One field of what the forward pass saved for a chunk's tokens.
  Rows saved_rows(const Chunk& chunk, int64_t at) const {
    const int64_t stride = layout_.saved_stride();
    if (part_.rows == layout_.batch)
      return {saved_ + part_.token(chunk.begin) * stride + at, stride};
    part_.for_each_step(chunk, false, [&](int64_t t, int64_t rows, int64_t token) {
      for (int64_t row = 0; row < rows; ++row) {
        std::copy_n(saved_ + (part_.token(t) + row) * stride + at, layout_.padded,
                    scratch_.gathered + (token + row) * layout_.padded);
      }
    });
    return {scratch_.gathered, layout_.padded};
  }

  // Adds d^T * x to the gradient of some gates of `weights`.
  void add_outer(const GateWeights<T>& weights, T* gradient, const T* d, int64_t first_gate,
                 int64_t gates, Rows x, int64_t tokens) const {
    const int64_t width = weights.features;
    gemm_.pack({x.data, x.stride, 1}, tokens, width, scratch_.packed);
    const int64_t run = weights.units == weights.padded ? gates : 1;
    for (int64_t gate = first_gate; gate < first_gate + gates; gate += run) {
      parallel_ranges(layout_.unit_threads, run * weights.units, 48,
                      [&](int64_t begin, int64_t end) {
                        T* const c = gradient + (gate * weights.units + begin) * width;
                        gemm_.multiply({end - begin,
                                        width,
                                        tokens,
                                        {d + gate * weights.padded + begin, 1, stride_},
                                        gemm_.panels(scratch_.packed, tokens),
                                        c,
                                        width,
                                        {started_ ? c : nullptr, width, 1}});
                      });
    }
  }

  // Adds the sum of a chunk's rows of d to a bias's gradient.
  void add_rows(T* gradient, const T* d, int64_t tokens) const {
    static constexpr T kOne = 1;
    for (int64_t gate = 0; gradient != nullptr && gate < gates_; ++gate) {
      T* const c = gradient + gate * layout_.hidden;
      gemm_.multiply({1,
                      layout_.hidden,
                      tokens,
                      {&kOne, 0, 0},
                      {d + gate * layout_.padded, stride_, gemm_.lanes},
                      c,
                      0,
                      {started_ ? c : nullptr, 0, 1}});
    }
  }

  void finish_weights(const Chunk& chunk) const {
    const T* const d = scratch_.d_gates;
    const T* const d_recurrent = d + d_recurrent_at(layout_);
    const auto [dw, dr, dw_bias, dr_bias, d_peepholes, d_projection] = gradients_.of;
    add_rows(dw_bias, d, chunk.tokens);
    if (dw_bias != nullptr && dr_bias != nullptr && d_recurrent == d) {
      std::copy_n(dw_bias, gates_ * layout_.hidden, dr_bias);
    } else {
      add_rows(dr_bias, d_recurrent, chunk.tokens);
    }
    if (dw != nullptr) {
      add_outer(weights_.w, dw, d, 0, gates_,
                part_.gather(call_.x, chunk, layout_.inputs, scratch_.gathered), chunk.tokens);
    }
    if (dr != nullptr) {
      const bool split = layout_.resets_first();
      add_outer(weights_.r, dr, d_recurrent, 0, split ? 2 : gates_,
                saved_rows(chunk, layout_.saved_h_at()), chunk.tokens);
      if (split)
        add_outer(weights_.r, dr, d, 2, 1, saved_rows(chunk, layout_.saved_extra_at()),
                  chunk.tokens);
    }
    if (d_projection != nullptr) {
      add_outer(weights_.projection, d_projection, d + d_state_at(layout_), 0, 1,
                saved_rows(chunk, layout_.saved_unprojected_at()), chunk.tokens);
    }
  }

  const CellBackward<T>& call_;
  const CellLayout& layout_;
  const Part& part_;
  const Scratch<T>& scratch_;
  Gradients gradients_;
  const CellWeights<T>& weights_;
  const GemmKernels<T>& gemm_;
  const CellBackKernels<T>& cell_;
  const T* saved_;
  int64_t gates_;
  int64_t stride_;
  int64_t steps_left_ = 0;
  // Whether the weight gradients hold an earlier chunk's sums.
  bool started_ = false;
};

}  // namespace

template <class T>
int64_t CellBackward<T>::workspace_bytes(const CellLayout& layout) {
  Workspace memory(nullptr);
  const Schedule schedule(layout, memory);
  const SliceGradients<T> slices(layout, memory);
  return memory.used_bytes() + layout.part_threads * Scratch<T>::bytes(layout);
}

template <class T>
void CellBackward<T>::run(const CellLayout& layout, void* workspace) const {
  Workspace shared(workspace);
  Schedule schedule(layout, shared);
  const SliceGradients<T> slices(layout, shared);
  schedule.fill(layout, lengths);
  run_parts(layout, schedule, [&](const Part& part, int thread) {
    Workspace memory = shared;
    memory.take<char>(thread * Scratch<T>::bytes(layout));
    const Scratch<T> scratch(layout, memory);
    Sweep<T>(*this, layout, part, scratch,
             slices.of(gradients[part.direction], part.direction, part.slice))
        .run();
  });
  for (int direction = 0; direction < layout.directions; ++direction)
    slices.add_to(gradients[direction], direction);
}

template struct CellBackward<float>;
template struct CellBackward<double>;

}  // namespace recurra
