#include "kernels/simd/cell_gates.h"

namespace recurra::RECURRA_ISA {
namespace {

// One row of a step.
template <class T>
struct CellRow {
  const T* projected;
  T* recurrent;
  const T* h;
  T* h_next;
  T* c;
  T* saved;
  T* y;
  int64_t end;
  int64_t saved_stride;

  CellRow(const CellStep<T>& step, int64_t row, int64_t gates)
      : projected(step.projected + row * gates * step.padded),
        recurrent(step.recurrent + row * gates * step.padded),
        h(step.h + row * step.padded),
        h_next(step.h_next + row * step.padded),
        c(step.c + row * step.padded),
        saved(step.saved == nullptr ? nullptr : step.saved + row * step.saved_stride),
        y(step.y == nullptr ? nullptr : step.y + step.order[row] * step.y_stride),
        end(step.end),
        saved_stride(step.saved_stride) {}

  Vec<T> sum(int64_t at) const { return load(projected + at) + load(recurrent + at); }

  void save(int64_t at, Vec<T> value) const {
    if (saved == nullptr) return;
    __builtin_prefetch(saved + saved_stride + at);
    store(saved + at, value);
  }

  template <Slot kSlot, class Gates>
  [[gnu::always_inline]] auto begin_gate(const Gates& gates, int64_t at, Vec<T> x) const {
    const auto begun = gates.template begin<kSlot>(x);
    if (saved != nullptr) save(at, gates.keep(x, begun.value()));
    return begun;
  }

  template <Slot kSlot, class Gates>
  [[gnu::always_inline]] Vec<T> gate(const Gates& gates, int64_t at, Vec<T> x) const {
    const Vec<T> value = gates.template apply<kSlot>(x);
    save(at, gates.keep(x, value));
    return value;
  }

  [[gnu::always_inline]] void emit(int64_t unit, Vec<T> value) const {
    store(h_next + unit, value);
    if (y != nullptr) store_up_to(y + unit, value, end - unit);
  }
};

template <CellKind kKind>
struct Advance;

template <>
struct Advance<CellKind::kRnn> {
  template <class T, class Gates>
  static void run(const CellStep<T>& step, const Gates gates) {
    for (int64_t index = 0; index < step.rows; ++index) {
      const CellRow<T> row(step, index, 1);
      for (int64_t unit = step.begin; unit < row.end; unit += kLanesOf<T>) {
        row.emit(unit, row.template gate<kF>(gates, unit, row.sum(unit)));
      }
    }
  }
};

// An activation is a long chain of dependent instructions, and the CPU overlaps only what fits its
// registers. So the GRU and the LSTM take two sweeps, each with independent chains.
template <>
struct Advance<CellKind::kGru> {
  template <class T, class Gates>
  static void run(const CellStep<T>& step, const Gates gates) {
    const GateOffsets offsets(*step.rule, step.padded);
    const auto [z_at, r_at, h_at, extra_at] = offsets.at;
    for (int64_t index = 0; step.rule->linear_before_reset && index < step.rows; ++index) {
      const CellRow<T> row(step, index, 3);
      for (int64_t unit = step.begin; unit < row.end; unit += kLanesOf<T>) {
        const Vec<T> r = row.template gate<kF>(gates, r_at + unit, row.sum(r_at + unit));
        const Vec<T> linear = load(row.recurrent + h_at + unit) + load(step.extra + unit);
        row.save(extra_at + unit, linear);
        store(row.recurrent + h_at + unit, r * linear);
      }
    }
    for (int64_t index = 0; index < step.rows; ++index) {
      const CellRow<T> row(step, index, 3);
      for (int64_t unit = step.begin; unit < row.end; unit += kLanesOf<T>) {
        const Vec<T> fresh = row.template gate<kG>(gates, h_at + unit, row.sum(h_at + unit));
        const Vec<T> z = row.template gate<kF>(gates, z_at + unit, row.sum(z_at + unit));
        row.emit(unit, (load(row.h + unit) - fresh) * z + fresh);
      }
    }
  }
};

template <>
struct Advance<CellKind::kLstm> {
  template <class T, class Gates>
  static void run(const CellStep<T>& step, const Gates gates) {
    const GateOffsets offsets(*step.rule, step.padded);
    const auto [i_at, o_at, f_at, c_at] = offsets.at;
    const bool peepholes = !Gates::kPlain && step.rule->peepholes;
    const bool coupled = !Gates::kPlain && step.rule->input_forget;
    const auto gate = [&](const CellRow<T>& row, int64_t unit, int64_t at, int64_t peephole,
                          Vec<T> c) RECURRA_INLINE_LAMBDA {
      Vec<T> x = row.sum(at + unit);
      if (peepholes) x += load(step.extra + peephole * step.padded + unit) * c;
      return row.template begin_gate<kF>(gates, at + unit, x);
    };
    for (int64_t index = 0; index < step.rows; ++index) {
      const CellRow<T> row(step, index, 4);
      for (int64_t unit = step.begin; unit < row.end; unit += kLanesOf<T>) {
        const Vec<T> old = load(row.c + unit);
        const auto i = gate(row, unit, i_at, 0, old);
        const Vec<T> added =
            (i * row.template begin_gate<kG>(gates, c_at + unit, row.sum(c_at + unit))).value();
        const Vec<T> f = coupled ? T{1} - i.value() : gate(row, unit, f_at, 2, old).value();
        row.save(4 * step.padded + unit, old);
        store(row.c + unit, f * old + added);
      }
    }
    for (int64_t index = 0; index < step.rows; ++index) {
      const CellRow<T> row(step, index, 4);
      for (int64_t unit = step.begin; unit < row.end; unit += kLanesOf<T>) {
        const Vec<T> c = load(row.c + unit);
        row.emit(unit, (gate(row, unit, o_at, 1, c) * gates.template begin<kH>(c)).value());
      }
    }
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
