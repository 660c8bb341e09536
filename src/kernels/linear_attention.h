#pragma once

#include <cstdint>

namespace recurra {

/// One token of one head, whose state is a matrix S of [keys][values]:
///   D = decay * S;  u = beta * (value - key D), or the value itself;  S' = D + key^T u
///   output = scale * query S'
template <class T>
struct AttentionToken {
  std::int64_t keys = 0;
  std::int64_t values = 0;
  /// The query heads that read this state.
  std::int64_t queries = 0;
  /// [queries][keys]
  const T* query = nullptr;
  const T* key = nullptr;
  const T* value = nullptr;
  /// Factors, not their logarithms: one for each row of S, or one for all if the stride is 0.
  const T* decay = nullptr;
  std::int64_t decay_stride = 0;
  /// One number; null without the delta rule.
  const T* beta = nullptr;
  T scale = 1;
};

/// Laid out as the token's operands. The kernel adds onto them.
template <class T>
struct AttentionTokenGradients {
  const T* output = nullptr;
  T* query = nullptr;
  T* key = nullptr;
  T* value = nullptr;
  T* log_decay = nullptr;
  T* beta = nullptr;
};

template <class T>
struct LinearAttentionKernels {
  /// `after` may be `before`. `output` is [queries][values].
  void (*step)(const AttentionToken<T>& token, const T* before, T* after, T* output);
  /// Turns `state_gradient` from that of S' into that of S, which is `before`.
  void (*step_back)(const AttentionToken<T>& token, const T* before, T* state_gradient,
                    const AttentionTokenGradients<T>& gradients);
};

}  // namespace recurra
