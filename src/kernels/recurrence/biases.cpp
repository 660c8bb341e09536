#include <algorithm>

#include "kernels/recurrence/recurrence.h"

namespace recurra {

int64_t joined_bias_elements(const CellLayout& layout) {
  return (layout.gates() + 3) * layout.padded;
}

template <class T>
void join_biases(const CellLayout& layout, const T* w_bias, const T* r_bias, const T* peepholes,
                 T* joined) {
  std::fill_n(joined, joined_bias_elements(layout), T{0});
  const auto add = [&](const T* source, int64_t from, int64_t to) {
    for (int64_t unit = 0; source != nullptr && unit < layout.hidden; ++unit) {
      joined[to * layout.padded + unit] += source[from * layout.hidden + unit];
    }
  };
  for (int64_t gate = 0; gate < layout.gates(); ++gate) {
    add(w_bias, gate, gate);
    add(r_bias, gate, gate == 2 && layout.rules[0].linear_before_reset ? 3 : gate);
  }
  for (int64_t peephole = 0; peephole < 3; ++peephole) add(peepholes, peephole, 4 + peephole);
}

template void join_biases(const CellLayout&, const float*, const float*, const float*, float*);
template void join_biases(const CellLayout&, const double*, const double*, const double*, double*);

}  // namespace recurra
