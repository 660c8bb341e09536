// The columns of a state never meet, so a token works through them in panels. A panel's part of
// the value and of each sum stays in registers, and its rows stay in the cache between the passes.

#include "kernels/linear_attention.h"

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {
namespace {

/// Neighbouring columns of a row.
template <class T, int kVectors>
struct Columns {
  Vec<T> part[kVectors];

  template <class Make>
  [[gnu::always_inline]] static Columns of(const Make& make) {
    Columns result;
    for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA { result.part[v] = make(v); });
    return result;
  }
  [[gnu::always_inline]] Columns operator+(const Columns& other) const {
    return of([&](int v) RECURRA_INLINE_LAMBDA { return part[v] + other.part[v]; });
  }
  [[gnu::always_inline]] Columns operator-(const Columns& other) const {
    return of([&](int v) RECURRA_INLINE_LAMBDA { return part[v] - other.part[v]; });
  }
  [[gnu::always_inline]] Columns operator*(T factor) const {
    return of([&](int v) RECURRA_INLINE_LAMBDA { return part[v] * factor; });
  }
  /// A dot product, before its lanes are summed.
  [[gnu::always_inline]] Vec<T> times(const Columns& other) const {
    Vec<T> sum = {};
    for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA { sum += part[v] * other.part[v]; });
    return sum;
  }
};

/// Whole vectors of columns from `first` on or, if `kTail`, the `width` that fill no vector.
template <class T, int kVectors, bool kTail>
struct StatePanel {
  using Row = Columns<T, kVectors>;

  int64_t first;
  int64_t width;

  [[gnu::always_inline]] Row read(const T* row) const {
    return Row::of([&](int v) RECURRA_INLINE_LAMBDA {
      return kTail ? load_first(row + first, width) : load(row + first + v * kLanesOf<T>);
    });
  }
  [[gnu::always_inline]] void write(T* row, const Row& columns) const {
    if constexpr (kTail) {
      store_first(row + first, columns.part[0], width);
    } else {
      for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA {
        store(row + first + v * kLanesOf<T>, columns.part[v]);
      });
    }
  }

  /// The value, less what the decayed state already gives for the key under the delta rule.
  [[gnu::always_inline]] Row news(const AttentionToken<T>& t, const T* state) const {
    Row rest = read(t.value);
    if (t.beta == nullptr) return rest;
    for (int64_t i = 0; i < t.keys; ++i) {
      rest = rest - read(state + i * t.values) * (t.key[i] * t.decay[i * t.decay_stride]);
    }
    return rest;
  }

  void step(const AttentionToken<T> t, const T* before, T* after, T* output) const {
    const Row update = news(t, before) * (t.beta != nullptr ? *t.beta : T{1});
    Row sum = {};
    for (int64_t i = 0; i < t.keys; ++i) {
      const Row row = read(before + i * t.values) * t.decay[i * t.decay_stride] + update * t.key[i];
      write(after + i * t.values, row);
      sum = sum + row * t.query[i];
    }
    write(output, sum * t.scale);
    for (int64_t head = 1; head < t.queries; ++head) {
      sum = {};
      for (int64_t i = 0; i < t.keys; ++i) {
        sum = sum + read(after + i * t.values) * t.query[head * t.keys + i];
      }
      write(output + head * t.values, sum * t.scale);
    }
  }

  void step_back(const AttentionToken<T> t, const T* before, T* d_state,
                 const AttentionTokenGradients<T> d) const {
    const auto decayed = [&](int64_t i) RECURRA_INLINE_LAMBDA {
      return read(before + i * t.values) * t.decay[i * t.decay_stride];
    };
    const T beta = t.beta != nullptr ? *t.beta : T{1};
    const Row rest = news(t, before);
    const Row update = rest * beta;

    Row d_update = {};
    for (int64_t head = 0; head < t.queries; ++head) {
      const Row d_sum = read(d.output + head * t.values) * t.scale;
      d_update = {};  // Only the last head sees the whole gradient of the state.
      for (int64_t i = 0; i < t.keys; ++i) {
        const int64_t at = head * t.keys + i;
        d.query[at] += sum_lanes<T>(d_sum.times(decayed(i) + update * t.key[i]));
        const Row d_row = read(d_state + i * t.values) + d_sum * t.query[at];
        write(d_state + i * t.values, d_row);
        d_update = d_update + d_row * t.key[i];
      }
    }
    const Row d_rest = d_update * beta;
    write(d.value, read(d.value) + d_rest);
    Row d_recalled = {};
    if (t.beta != nullptr) {
      *d.beta += sum_lanes<T>(d_update.times(rest));
      d_recalled = d_recalled - d_rest;
    }

    Vec<T> d_shared_decay = {};
    for (int64_t i = 0; i < t.keys; ++i) {
      const Row row = decayed(i);
      const Row d_row = read(d_state + i * t.values);
      d.key[i] += sum_lanes<T>(d_row.times(update) + d_recalled.times(row));
      const Row d_decayed = d_row + d_recalled * t.key[i];
      write(d_state + i * t.values, d_decayed * t.decay[i * t.decay_stride]);
      if (t.decay_stride == 0) {
        d_shared_decay += d_decayed.times(row);
      } else {
        d.log_decay[i] += sum_lanes<T>(d_decayed.times(row));
      }
    }
    *d.log_decay += sum_lanes<T>(d_shared_decay);
  }
};

template <class T, int kVectors, class Body>
[[gnu::always_inline]] inline void for_each_state_panel(int64_t first, int64_t end,
                                                        const Body& body) {
  constexpr int64_t kWidth = int64_t{kVectors} * kLanesOf<T>;
  for (; first + kWidth <= end; first += kWidth) {
    body(StatePanel<T, kVectors, false>{first, kWidth});
  }
  if constexpr (kVectors > 1) {
    for_each_state_panel<T, kVectors / 2>(first, end, body);
  } else if (first < end) {
    body(StatePanel<T, 1, true>{first, end - first});
  }
}

template <class T>
void attend(const AttentionToken<T>& token, const T* before, T* after, T* output) {
  for_each_state_panel<T, kRegisters / 4>(
      0, token.values, [&](const auto& panel) { panel.step(token, before, after, output); });
}

template <class T>
void attend_back(const AttentionToken<T>& token, const T* before, T* state_gradient,
                 const AttentionTokenGradients<T>& gradients) {
  for_each_state_panel<T, 4>(0, token.values, [&](const auto& panel) {
    panel.step_back(token, before, state_gradient, gradients);
  });
}

template <class T>
constexpr LinearAttentionKernels<T> kLinearAttentionKernels{attend<T>, attend_back<T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(LinearAttentionKernels<float>, simd::kLinearAttentionKernels<float>)
RECURRA_KERNEL_TABLE(LinearAttentionKernels<double>, simd::kLinearAttentionKernels<double>)
}  // namespace recurra
