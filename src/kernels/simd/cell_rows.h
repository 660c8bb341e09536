#pragma once

// A cell's forward equations for one vector of units in one row, wherever its sums come from.

#include "kernels/simd/cell_gates.h"

namespace recurra::RECURRA_ISA {

/// One row of a step.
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
inline constexpr int kGatesOf = kKind == CellKind::kLstm  ? 4
                                : kKind == CellKind::kGru ? 3
                                                          : 1;

/// An activation is a long chain of dependent instructions, and the CPU overlaps only what fits its
/// registers. So the equations come in two halves, and each is run over several vectors at a time.
/// `Sums` gives a gate's `projected` and `recurrent` by its place in CellRule::gate_at, and lets
/// the first half `set_recurrent`.
template <CellKind kKind, class T, class Gates>
class CellEquations {
 public:
  CellEquations(const CellStep<T>& step, Gates gates)
      : offsets(*step.rule, step.padded),
        gates_(gates),
        extra_(step.extra),
        padded_(step.padded),
        peepholes_(step.rule->peepholes),
        coupled_(step.rule->input_forget) {}

  const GateOffsets offsets;

  /// Only for an LSTM, and a GRU with linear_before_reset.
  template <class Sums>
  [[gnu::always_inline]] void first_half(const CellRow<T>& row, int64_t unit, Sums& sums) const {
    if constexpr (kKind == CellKind::kGru) {
      const Vec<T> r = gate<kF>(row, unit, sums, kReset);
      const Vec<T> linear = sums.recurrent(kFresh) + load(extra_ + unit);
      row.save(3 * padded_ + unit, linear);
      sums.set_recurrent(kFresh, r * linear);
    } else if constexpr (kKind == CellKind::kLstm) {
      const Vec<T> old = load(row.c + unit);
      const auto i = peeping(row, unit, sums, kInput, old);
      const auto fresh =
          row.template begin_gate<kG>(gates_, offsets.at[kCell] + unit, total(sums, kCell));
      const Vec<T> f = !Gates::kPlain && coupled_ ? T{1} - i.value()
                                                  : peeping(row, unit, sums, kForget, old).value();
      row.save(4 * padded_ + unit, old);
      store(row.c + unit, f * old + (i * fresh).value());
    }
  }

  template <class Sums>
  [[gnu::always_inline]] void second_half(const CellRow<T>& row, int64_t unit,
                                          const Sums& sums) const {
    if constexpr (kKind == CellKind::kRnn) {
      row.emit(unit, gate<kF>(row, unit, sums, 0));
    } else if constexpr (kKind == CellKind::kGru) {
      const Vec<T> fresh = gate<kG>(row, unit, sums, kFresh);
      const Vec<T> z = gate<kF>(row, unit, sums, kUpdate);
      row.emit(unit, (load(row.h + unit) - fresh) * z + fresh);
    } else {
      const Vec<T> c = load(row.c + unit);
      row.emit(unit, (peeping(row, unit, sums, kOutput, c) * gates_.template begin<kH>(c)).value());
    }
  }

 private:
  enum LstmGate : std::uint8_t { kInput, kOutput, kForget, kCell };
  enum GruGate : std::uint8_t { kUpdate, kReset, kFresh };

  template <class Sums>
  [[gnu::always_inline]] static Vec<T> total(const Sums& sums, int index) {
    return sums.projected(index) + sums.recurrent(index);
  }

  template <Slot kSlot, class Sums>
  [[gnu::always_inline]] Vec<T> gate(const CellRow<T>& row, int64_t unit, const Sums& sums,
                                     int index) const {
    return row.template gate<kSlot>(gates_, offsets.at[index] + unit, total(sums, index));
  }

  template <class Sums>
  [[gnu::always_inline]] auto peeping(const CellRow<T>& row, int64_t unit, const Sums& sums,
                                      int index, Vec<T> c) const {
    Vec<T> x = total(sums, index);
    if (!Gates::kPlain && peepholes_) x += load(extra_ + index * padded_ + unit) * c;
    return row.template begin_gate<kF>(gates_, offsets.at[index] + unit, x);
  }

  Gates gates_;
  const T* extra_;
  int64_t padded_;
  bool peepholes_;
  bool coupled_;
};

}  // namespace recurra::RECURRA_ISA
