#include "kernels/recurrence/gate_weights.h"

#include <algorithm>

#include "kernels/pack_on_threads.h"

namespace recurra {

template <class T>
int64_t GateWeights<T>::packed_elements() const {
  return form == Form::kForForward ? gemm->packed_elements(features, gates * padded)
                                   : gemm->packed_elements(gates * units, features);
}

template <class T>
void GateWeights<T>::pack(const T* plain, T* packed, int threads) const {
  if (form == Form::kForBackward) {
    pack_on_threads(*gemm, {plain, features, 1}, gates * units, features, packed, threads);
    return;
  }
  if (threads > 1 && units == padded) {
    pack_on_threads(*gemm, {plain, 1, features}, features, gates * units, packed, threads);
    return;
  }
  const int64_t filled = gemm->packed_elements(features, units);
  const int64_t per_gate = gemm->packed_elements(features, padded);
  for (int64_t gate = 0; gate < gates; ++gate, packed += per_gate) {
    pack_on_threads(*gemm, {plain + gate * units * features, 1, features}, features, units, packed,
                    threads);
    std::fill(packed + filled, packed + per_gate, T{0});
  }
}

template <class T>
void GateWeights<T>::apply(Matrix<T> x, int64_t rows, GateBlock block, const T* bias, T* out,
                           int64_t out_stride, bool backwards) const {
  // Whole gates of packed weights lie side by side, and go as one product.
  const bool joined = form != Form::kPlain && block.begin == 0 && block.end == units;
  const int64_t products = joined ? 1 : block.gates;
  for (int64_t index = 0; index < products; ++index) {
    const int64_t gate = block.first_gate + (backwards ? products - 1 - index : index);
    const int64_t column = gate * padded + block.begin;
    Product<T> p{
        rows, block.end - block.begin, features, x, {}, out + column, out_stride, {}, backwards,
        grid};
    if (bias != nullptr) p.start = {bias + column, 0, 1};
    if (form == Form::kPlain) {
      gemm->multiply_unpacked(p, {data + (gate * units + block.begin) * features, 1, features});
      continue;
    }
    p.columns = joined ? block.gates * padded : round_up(p.columns, gemm->lanes);
    p.b = gemm->panels(data, features);
    p.chain = chain;
    if (column != 0) p.b.data += column / gemm->lanes * p.b.group_stride;
    gemm->multiply(p);
  }
}

template <class T>
void GateWeights<T>::apply_transposed(Matrix<T> d, int64_t rows, GateBlock block, T* dx,
                                      int64_t dx_stride, bool accumulate, bool backwards) const {
  const Panels<T> all = form == Form::kPlain ? Panels<T>{data, features, gemm->lanes}
                                             : gemm->panels(data, gates * units);
  const int64_t run = units == padded ? block.gates : 1;  // gates with no padding between them
  for (int64_t gate = block.first_gate; gate < block.first_gate + block.gates; gate += run) {
    Product<T> p{rows,     block.end - block.begin, run * units, d,
                 all,      dx + block.begin,        dx_stride,   {},
                 backwards};
    p.a.data += gate * padded;
    p.b.data += gate * units * all.row_stride + block.begin / gemm->lanes * all.group_stride;
    if (accumulate || gate != block.first_gate) p.start = {p.c, dx_stride, 1};
    gemm->multiply(p);
  }
}

template struct GateWeights<float>;
template struct GateWeights<double>;

}  // namespace recurra
