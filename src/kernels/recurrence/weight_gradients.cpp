#include "kernels/recurrence/weight_gradients.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/accumulate.h"
#include "kernels/isa.h"
#include "kernels/pack_on_threads.h"

namespace recurra {
namespace {

// By CellWeightGradients::Index.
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

}  // namespace

template <class T>
WeightGradientSums<T>::WeightGradientSums(const CellBackward<T>& call, const CellLayout& layout,
                                          const Part& part, const CellWeightGradients<T>& gradients,
                                          Buffers buffers)
    : call_(call),
      layout_(layout),
      part_(part),
      gradients_(gradients),
      buffers_(buffers),
      gemm_(kernels<GemmKernels<T>>()),
      started_(part.continues) {}

template <class T>
void WeightGradientSums<T>::add(const Chunk& chunk, const T* d_gates) {
  const CellWeights<T>& weights = call_.weights[part_.direction];
  const int64_t gates = layout_.gates();
  const T* const d_recurrent = d_gates + layout_.d_recurrent_at();
  const auto [dw, dr, dw_bias, dr_bias, d_peepholes, d_projection] = gradients_.of;
  add_rows(dw_bias, d_gates, chunk.tokens);
  if (dw_bias != nullptr && dr_bias != nullptr && d_recurrent == d_gates) {
    std::copy_n(dw_bias, gates * layout_.hidden, dr_bias);
  } else {
    add_rows(dr_bias, d_recurrent, chunk.tokens);
  }
  if (dw != nullptr) {
    add_outer(weights.w, dw, d_gates, 0, gates,
              part_.gather(call_.x, chunk, layout_.inputs, buffers_.gathered), chunk.tokens);
  }
  if (dr != nullptr) {
    const bool split = layout_.resets_first();
    add_outer(weights.r, dr, d_recurrent, 0, split ? 2 : gates,
              saved_rows(chunk, layout_.saved_h_at()), chunk.tokens);
    if (split) {
      add_outer(weights.r, dr, d_gates, 2, 1, saved_rows(chunk, layout_.saved_extra_at()),
                chunk.tokens);
    }
  }
  if (d_projection != nullptr) {
    add_outer(weights.projection, d_projection, d_gates + layout_.d_state_at(), 0, 1,
              saved_rows(chunk, layout_.saved_unprojected_at()), chunk.tokens);
  }
  started_ = true;
}

template <class T>
void WeightGradientSums<T>::finish(const T* d_peepholes) const {
  for (int index = 0; !started_ && index < CellWeightGradients<T>::kCount; ++index) {
    if (gradients_.of[index] != nullptr)
      std::fill_n(gradients_.of[index], gradient_elements(layout_, index), T{0});
  }
  T* const to = gradients_.of[CellWeightGradients<T>::kPeepholes];
  for (int64_t gate = 0; to != nullptr && gate < 3; ++gate) {
    std::copy_n(d_peepholes + gate * layout_.padded, layout_.hidden, to + gate * layout_.hidden);
  }
}

template <class T>
auto WeightGradientSums<T>::saved_rows(const Chunk& chunk, int64_t at) const -> Rows {
  const int64_t stride = layout_.saved_stride();
  const T* const field = call_.saved + part_.direction * layout_.tokens * stride + at;
  if (part_.rows == layout_.batch) return {field + part_.token(chunk.begin) * stride, stride};
  part_.for_each_step(chunk, false, [&](int64_t t, int64_t rows, int64_t token) {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(field + (part_.token(t) + row) * stride, layout_.padded,
                  buffers_.gathered + (token + row) * layout_.padded);
    }
  });
  return {buffers_.gathered, layout_.padded};
}

template <class T>
void WeightGradientSums<T>::add_outer(const GateWeights<T>& weights, T* gradient, const T* d,
                                      int64_t first_gate, int64_t gates, Rows x,
                                      int64_t tokens) const {
  const int64_t width = weights.features;
  pack_on_threads(gemm_, {x.data, x.stride, 1}, tokens, width, buffers_.packed,
                  layout_.unit_threads);
  const int64_t run = weights.units == weights.padded ? gates : 1;
  for (int64_t gate = first_gate; gate < first_gate + gates; gate += run) {
    parallel_ranges(layout_.unit_threads, run * weights.units, 48, [&](int64_t begin, int64_t end) {
      T* const c = gradient + (gate * weights.units + begin) * width;
      gemm_.multiply({.rows = end - begin,
                      .columns = width,
                      .depth = tokens,
                      .a = {d + gate * weights.padded + begin, 1, layout_.d_stride()},
                      .b = gemm_.panels(buffers_.packed, tokens),
                      .c = c,
                      .c_row_stride = width,
                      .start = {started_ ? c : nullptr, width, 1}});
    });
  }
}

template <class T>
void WeightGradientSums<T>::add_rows(T* gradient, const T* d, int64_t tokens) const {
  static constexpr T kOne = 1;
  if (gradient == nullptr) return;
  const auto add_units = [&](int64_t begin, int64_t end) {
    for (int64_t gate = 0; gate < layout_.gates(); ++gate) {
      T* const c = gradient + gate * layout_.hidden + begin;
      gemm_.multiply({.rows = 1,
                      .columns = end - begin,
                      .depth = tokens,
                      .a = {&kOne, 0, 0},
                      .b = {d + gate * layout_.padded + begin, layout_.d_stride(), gemm_.lanes},
                      .c = c,
                      .start = {started_ ? c : nullptr, 0, 1}});
    }
  };
  parallel_ranges(layout_.unit_threads, layout_.hidden, CellLayout::kVectorsPerShare * gemm_.lanes,
                  add_units);
}

template <class T>
SliceGradients<T>::SliceGradients(const CellLayout& layout, Workspace& memory) : layout_(layout) {
  for (int index = 0; index < CellWeightGradients<T>::kCount; ++index) {
    all_.of[index] =
        memory.take<T>(layout.directions * (layout.slices - 1) * gradient_elements(layout, index));
  }
}

template <class T>
CellWeightGradients<T> SliceGradients<T>::of(const CellWeightGradients<T>& results, int direction,
                                             int slice) const {
  CellWeightGradients<T> own = results;
  const int64_t position = direction * (layout_.slices - 1) + slice - 1;
  for (int index = 0; slice != 0 && index < CellWeightGradients<T>::kCount; ++index) {
    if (own.of[index] != nullptr)
      own.of[index] = all_.of[index] + position * gradient_elements(layout_, index);
  }
  return own;
}

template <class T>
void SliceGradients<T>::add_to(const CellWeightGradients<T>& results, int direction) const {
  for (int index = 0; layout_.slices > 1 && index < CellWeightGradients<T>::kCount; ++index) {
    T* const sum = results.of[index];
    if (sum == nullptr) continue;
    const auto add_slices = [&](int64_t begin, int64_t end) {
      for (int slice = 1; slice < layout_.slices; ++slice) {
        const T* const more = of(results, direction, slice).of[index];
        kernels<AccumulateKernels<T>>().add_scaled(more + begin, 1, end - begin, sum + begin);
      }
    };
    parallel_ranges(layout_.working_threads(), gradient_elements(layout_, index), 4096, add_slices);
  }
}

template class WeightGradientSums<float>;
template class WeightGradientSums<double>;
template class SliceGradients<float>;
template class SliceGradients<double>;

}  // namespace recurra
