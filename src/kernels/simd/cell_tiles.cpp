// A step whose gates never leave the registers: see CellTileKernels.

#include "kernels/simd/cell_rows.h"
#include "kernels/simd/gemm_tiles.h"
#include "kernels/simd/strided.h"

namespace recurra::RECURRA_ISA {
namespace {

// The sums that one tile may hold.
constexpr int kTileSums = kRegisters > 16 ? 24 : 12;

template <int kGates>
struct HeldSums {
  Floats from_x[kGates];
  Floats from_h[kGates];

  Floats projected(int gate) const { return from_x[gate]; }
  Floats recurrent(int gate) const { return from_h[gate]; }
  void set_recurrent(int gate, Floats value) { from_h[gate] = value; }
};

template <int... kLane>
[[gnu::always_inline]] inline Floats upper_half(Floats value) {
  if constexpr (sizeof...(kLane) < kLanes) {
    return upper_half<kLane..., sizeof...(kLane)>(value);
  } else {
    return __builtin_shufflevector(value, value, (kLane | kLanes / 2)...);
  }
}

// Some rows, and the weights of one vector of units.
template <int kGates>
struct GateFactors {
  Matrix<float> a;
  const float* b;
  // From b to each gate.
  int64_t gate_at[kGates];

  [[gnu::always_inline]] GateFactors(Matrix<float> rows, const Panels<float>& weights,
                                     const GateOffsets& offsets, int64_t unit)
      : a(rows), b(weights.data + unit / kLanes * weights.group_stride) {
    for_each_index<kGates>([&](int gate) RECURRA_INLINE_LAMBDA {
      gate_at[gate] = offsets.at[gate] / kLanes * weights.group_stride;
    });
  }
};

// kRows rows of one vector of units. If kHalved, the units fill at most half of it, and two gates
// share each vector of sums.
template <CellKind kKind, int kRows, bool kHalved>
struct CellTile {
  static constexpr int kGates = kGatesOf<kKind>;
  static constexpr int kColumns = kHalved ? (kGates + 1) / 2 : kGates;

  // Sums `depth` features from `first` on, and calls take(row, gate, sum).
  template <class Take>
  [[gnu::always_inline]] static void multiply(const GateFactors<kGates>& f, int64_t top,
                                              int64_t first, int64_t depth, const Take& take) {
    const float* a = f.a.data + top * f.a.row_stride + first;
    const float* b = f.b + first * kLanes;
    const auto row_at = [&](int row)
                            RECURRA_INLINE_LAMBDA { return splat(a[row * f.a.row_stride]); };
    const auto column_at = [&](int j) RECURRA_INLINE_LAMBDA {
      if constexpr (kHalved) {
        return load_halves(b + f.gate_at[2 * j], b + f.gate_at[at_most(2 * j + 1, kGates - 1)]);
      } else {
        return load_once(b + f.gate_at[j]);
      }
    };
    Floats sums[kRows][kColumns];
    for_each_index<kRows * kColumns>(
        [&](int i) RECURRA_INLINE_LAMBDA { sums[i / kColumns][i % kColumns] = Floats{}; });
    if (depth < 1) __builtin_unreachable();
#pragma GCC unroll 4
    for (int64_t left = depth; left > 0; --left, ++a, b += kLanes) {
      add_outer_product<float>(sums, row_at, column_at);
    }
    for_each_index<kRows * kGates>([&](int i) RECURRA_INLINE_LAMBDA {
      const int gate = i % kGates;
      const Floats sum = sums[i / kGates][kHalved ? gate / 2 : gate];
      take(i / kGates, gate, kHalved && gate % 2 != 0 ? upper_half(sum) : sum);
    });
  }

  // The rows [top, end), while these units' weights stay in the cache.
  [[gnu::noinline, gnu::flatten]] static void run(const CellStep<float>& given,
                                                  const CellProducts& p, int64_t top, int64_t end,
                                                  int64_t unit) {
    // A copy, which the stores cannot alias. It saves nothing, and so has no branch.
    const CellStep<float> step{.rule = given.rule,
                               .padded = given.padded,
                               .projected = given.projected,
                               .recurrent = given.recurrent,
                               .extra = given.extra,
                               .h = given.h,
                               .h_next = given.h_next,
                               .c = given.c};
    const CellEquations<kKind, float, PlainGates<kKind, false>> equations(step, {});
    const GateFactors<kGates> of_x(p.x, p.w, equations.offsets, unit);
    const GateFactors<kGates> of_h({step.h, step.padded, 1}, p.r, equations.offsets, unit);
    const float* const biases = p.biases + unit;
    for (; top < end; top += kRows) {
      HeldSums<kGates> held[kRows];
      multiply(of_x, top, 0, p.inputs, [&](int row, int gate, Floats sum) RECURRA_INLINE_LAMBDA {
        held[row].from_x[gate] = sum + load(biases + equations.offsets.at[gate]);
      });
      // In memory, they leave the registers to the next product.
      asm("" : "+m"(held));
      if (p.chain != 0) {
        multiply(of_h, top, 0, p.chain, [&](int row, int gate, Floats sum) RECURRA_INLINE_LAMBDA {
          held[row].from_h[gate] = sum;
        });
        asm("" : "+m"(held));
      }
      multiply(of_h, top, p.chain, p.state - p.chain,
               [&](int row, int gate, Floats sum) RECURRA_INLINE_LAMBDA {
                 held[row].from_h[gate] = p.chain == 0 ? sum : sum + held[row].from_h[gate];
               });
      for_each_index<kRows>([&](int row) RECURRA_INLINE_LAMBDA {
        equations.first_half({step, top + row, 0}, unit, held[row]);
      });
      for_each_index<kRows>([&](int row) RECURRA_INLINE_LAMBDA {
        equations.second_half({step, top + row, 0}, unit, held[row]);
      });
    }
  }
};

// Whole tiles, and for the rows that are left, tiles of two and of one.
template <CellKind kKind, bool kHalved>
void run_cell_strip(const CellStep<float>& step, const CellProducts& p, int64_t unit) {
  constexpr int kFit = kTileSums / CellTile<kKind, 1, kHalved>::kColumns;
  constexpr int kRows = kFit < kTileRows ? kFit : kTileRows;
  int64_t whole = step.rows / kRows * kRows;
  // One row would wait on its own sums.
  if (kRows % 2 != 0 && step.rows - whole == 1 && whole > 0) whole -= kRows;
  const int64_t paired = step.rows - (step.rows - whole) % 2;
  if (whole > 0) CellTile<kKind, kRows, kHalved>::run(step, p, 0, whole, unit);
  if (paired > whole) CellTile<kKind, 2, false>::run(step, p, whole, paired, unit);
  if (step.rows > paired) CellTile<kKind, 1, false>::run(step, p, paired, step.rows, unit);
}

template <CellKind kKind>
void run_cell_tiles(const CellStep<float>& step, const CellProducts& p) {
  const int64_t vectors = ceil_div(step.end - step.begin, kLanes);
  for (int64_t done = 0; done < vectors; ++done) {
    const int64_t unit = step.begin + (p.backwards ? vectors - 1 - done : done) * kLanes;
    if (step.end - unit <= kLanes / 2) {
      run_cell_strip<kKind, true>(step, p, unit);
    } else {
      run_cell_strip<kKind, false>(step, p, unit);
    }
  }
}

void advance_tiles(const CellStep<float>& step, const CellProducts& p) {
  if (step.rule->kind == CellKind::kLstm) {
    run_cell_tiles<CellKind::kLstm>(step, p);
  } else {
    run_cell_tiles<CellKind::kGru>(step, p);
  }
  for (int64_t row = 0; step.y != nullptr && row < step.rows; ++row) {
    __builtin_memcpy(step.y + step.order[row] * step.y_stride + step.begin,
                     step.h_next + row * step.padded + step.begin,
                     (step.end - step.begin) * sizeof(float));
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(CellTileKernels, {simd::kSavesRoom ? nullptr : simd::advance_tiles})
}  // namespace recurra
