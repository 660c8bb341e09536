#include "kernels/simd/cell_rows.h"

namespace recurra::RECURRA_ISA {
namespace {

// The sums that products have left in memory.
template <class T>
struct StoredSums {
  const CellRow<T>& row;
  const GateOffsets& offsets;
  int64_t unit;

  Vec<T> projected(int gate) const { return load(row.projected + offsets.at[gate] + unit); }
  Vec<T> recurrent(int gate) const { return load(row.recurrent + offsets.at[gate] + unit); }
  void set_recurrent(int gate, Vec<T> value) {
    store(row.recurrent + offsets.at[gate] + unit, value);
  }
};

template <CellKind kKind>
struct Advance {
  template <class T, class Gates>
  static void run(const CellStep<T>& step, const Gates gates) {
    const CellEquations<kKind, T, Gates> equations(step, gates);
    const auto sweep = [&]<bool kFirst>() RECURRA_INLINE_LAMBDA {
      for (int64_t index = 0; index < step.rows; ++index) {
        const CellRow<T> row(step, index, kGatesOf<kKind>);
        for (int64_t unit = step.begin; unit < row.end; unit += kLanesOf<T>) {
          StoredSums<T> sums{row, equations.offsets, unit};
          kFirst ? equations.first_half(row, unit, sums) : equations.second_half(row, unit, sums);
        }
      }
    };
    if (kKind == CellKind::kLstm || (kKind == CellKind::kGru && step.rule->linear_before_reset))
      sweep.template operator()<true>();
    sweep.template operator()<false>();
  }
};

template <CellKind kKind>
struct Reset {
  template <class T, class Gates>
  static void run(const CellStep<T>& step, const Gates gates) {
    if constexpr (kKind == CellKind::kGru) {
      const int64_t r_at = step.rule->gate_at[1] * step.padded;
      for (int64_t index = 0; index < step.rows; ++index) {
        const CellRow<T> row(step, index, 3);
        for (int64_t unit = step.begin; unit < row.end; unit += kLanesOf<T>) {
          const Vec<T> reset =
              row.template gate<kF>(gates, r_at + unit, row.sum(r_at + unit)) * load(row.h + unit);
          row.save(3 * step.padded + unit, reset);
          store(row.c + unit, reset);
        }
      }
    }
  }
};

template <class T>
constexpr CellKernels<T> kCell = {&run_by_rule<Reset, CellStep, T>,
                                  &run_by_rule<Advance, CellStep, T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(CellKernels<float>, simd::kCell<float>)
RECURRA_KERNEL_TABLE(CellKernels<double>, simd::kCell<double>)
}  // namespace recurra
