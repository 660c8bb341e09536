#include "kernels/simd/cell_gates.h"

namespace recurra::RECURRA_ISA {
namespace {

// A gate as the forward pass left it.
template <class T, Slot kSlot, class Gates>
struct Gate {
  const Gates* gates;
  Vec<T> kept;
  Vec<T> value;

  Vec<T> chain(Vec<T> gradient) const {
    return gates->template chain<kSlot>(kept, value, gradient);
  }
};

// One row of a step.
template <class T>
struct BackRow {
  const T* saved;
  const T* dy;
  T* dh;
  T* dc;
  T* d_gates;
  int64_t hidden;
  int64_t saved_stride;
  int64_t d_stride;

  BackRow(const CellBackStep<T>& step, int64_t row)
      : saved(step.saved + row * step.saved_stride),
        dy(step.dy == nullptr ? nullptr : step.dy + step.order[row] * step.dy_stride),
        dh(step.dh + row * step.padded),
        dc(step.dc + row * step.padded),
        d_gates(step.d_gates + row * step.d_stride),
        hidden(step.hidden),
        saved_stride(step.saved_stride),
        d_stride(step.d_stride) {}

  // What was saved has left the cache, and a row's gates are too short for the CPU to fetch ahead.
  [[gnu::always_inline]] Vec<T> recall(int64_t at) const {
    __builtin_prefetch(saved + saved_stride + at);
    __builtin_prefetch(d_gates + d_stride + at);
    return load(saved + at);
  }

  [[gnu::always_inline]] Vec<T> output_gradient(int64_t unit) const {
    return dy == nullptr ? load(dh + unit) : load(dh + unit) + load_up_to(dy + unit, hidden - unit);
  }

  template <Slot kSlot, class Gates>
  [[gnu::always_inline]] Gate<T, kSlot, Gates> gate(const Gates& gates, int64_t at) const {
    const Vec<T> kept = recall(at);
    return {&gates, kept, gates.template value<kSlot>(kept)};
  }
};

template <CellKind kKind>
struct Retreat;

template <>
struct Retreat<CellKind::kRnn> {
  template <class T, class Gates>
  static void run(const CellBackStep<T>& step, const Gates gates) {
    for (int64_t index = 0; index < step.rows; ++index) {
      const BackRow<T> row(step, index);
      for (int64_t unit = 0; unit < row.hidden; unit += kLanesOf<T>) {
        store(row.d_gates + unit,
              row.template gate<kF>(gates, unit).chain(row.output_gradient(unit)));
      }
    }
  }
};

template <>
struct Retreat<CellKind::kGru> {
  template <class T, class Gates>
  static void run(const CellBackStep<T>& step, const Gates gates) {
    const GateOffsets offsets(*step.rule, step.padded);
    const auto [z_at, r_at, h_at, extra_at] = offsets.at;
    const bool linear_first = step.rule->linear_before_reset;
    for (int64_t index = 0; index < step.rows; ++index) {
      const BackRow<T> row(step, index);
      for (int64_t unit = 0; unit < row.hidden; unit += kLanesOf<T>) {
        const auto z = row.template gate<kF>(gates, z_at + unit);
        const auto fresh = row.template gate<kG>(gates, h_at + unit);
        const Vec<T> gradient = row.output_gradient(unit);
        const Vec<T> carried = gradient * z.value;
        const Vec<T> dz = z.chain(gradient * (row.recall(4 * step.padded + unit) - fresh.value));
        const Vec<T> d_fresh = fresh.chain(gradient - carried);
        store(row.dh + unit, carried);
        store(row.d_gates + z_at + unit, dz);
        store(row.d_gates + h_at + unit, d_fresh);
        if (!linear_first) continue;
        const auto r = row.template gate<kF>(gates, r_at + unit);
        const Vec<T> dr = r.chain(d_fresh * load(row.saved + extra_at + unit));
        T* const d_recurrent = row.d_gates + 3 * step.padded + unit;
        store(row.d_gates + r_at + unit, dr);
        store(d_recurrent + z_at, dz);
        store(d_recurrent + r_at, dr);
        store(d_recurrent + h_at, d_fresh * r.value);
      }
    }
  }
};

template <>
struct Retreat<CellKind::kLstm> {
  template <class T, class Gates>
  static void run(const CellBackStep<T>& step, const Gates gates) {
    const GateOffsets offsets(*step.rule, step.padded);
    const auto [i_at, o_at, f_at, c_at] = offsets.at;
    const bool peepholes = !Gates::kPlain && step.rule->peepholes;
    const bool coupled = !Gates::kPlain && step.rule->input_forget;
    for (int64_t index = 0; index < step.rows; ++index) {
      const BackRow<T> row(step, index);
      for (int64_t unit = 0; unit < row.hidden; unit += kLanesOf<T>) {
        // Adds to a peephole's gradient, and gives what the cell state that it saw gets.
        const auto peep = [&](int64_t peephole, Vec<T> d_gate, Vec<T> seen) {
          const int64_t at = peephole * step.padded + unit;
          store(step.d_peepholes + at, load(step.d_peepholes + at) + d_gate * seen);
          return d_gate * load(step.peepholes + at);
        };
        const auto i = row.template gate<kF>(gates, i_at + unit);
        const auto o = row.template gate<kF>(gates, o_at + unit);
        const auto f = row.template gate<kF>(gates, (coupled ? i_at : f_at) + unit);
        const auto fresh = row.template gate<kG>(gates, c_at + unit);
        const Vec<T> forget = coupled ? T{1} - i.value : f.value;
        const Vec<T> old = row.recall(4 * step.padded + unit);
        const Vec<T> c = forget * old + i.value * fresh.value;
        const Vec<T> squashed = gates.template apply<kH>(c);

        const Vec<T> gradient = row.output_gradient(unit);
        const Vec<T> d_o = o.chain(gradient * squashed);
        Vec<T> dc = load(row.dc + unit) + gates.template chain<kH>(c, squashed, gradient * o.value);
        if (peepholes) dc += peep(1, d_o, c);
        const Vec<T> di = i.chain(dc * (coupled ? fresh.value - old : fresh.value));
        const Vec<T> df = coupled ? Vec<T>{} : f.chain(dc * old);
        store(row.d_gates + i_at + unit, di);
        store(row.d_gates + o_at + unit, d_o);
        store(row.d_gates + f_at + unit, df);
        store(row.d_gates + c_at + unit, fresh.chain(dc * i.value));
        dc *= forget;
        if (peepholes) dc += peep(0, di, old) + peep(2, df, old);
        store(row.dc + unit, dc);
      }
    }
  }
};

template <CellKind kKind>
struct ResetBack {
  template <class T, class Gates>
  static void run(const CellBackStep<T>& step, const Gates gates) {
    if constexpr (kKind == CellKind::kGru) {
      const int64_t r_at = step.rule->gate_at[1] * step.padded;
      for (int64_t index = 0; index < step.rows; ++index) {
        const BackRow<T> row(step, index);
        for (int64_t unit = 0; unit < row.hidden; unit += kLanesOf<T>) {
          const auto r = row.template gate<kF>(gates, r_at + unit);
          const Vec<T> d_reset = load(row.dc + unit);
          store(row.d_gates + r_at + unit,
                r.chain(d_reset * load(row.saved + 4 * step.padded + unit)));
          store(row.dh + unit, load(row.dh + unit) + d_reset * r.value);
        }
      }
    }
  }
};

template <class T>
constexpr CellBackKernels<T> kCellBack = {&run_by_rule<Retreat, CellBackStep, T>,
                                          &run_by_rule<ResetBack, CellBackStep, T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(CellBackKernels<float>, simd::kCellBack<float>)
RECURRA_KERNEL_TABLE(CellBackKernels<double>, simd::kCellBack<double>)
}  // namespace recurra
