#include "ops/tensor/selection.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "ops/add_elements.h"
#include "ops/shapes.h"
#include "ops/task.h"

namespace recurra {
namespace {

/// The sizes behind Selection::Runs.
struct Walk {
  int64_t blocks;
  int64_t block;
  int64_t count;
  int64_t run;

  Walk(const Shape& whole, const Selection::Runs& runs)
      : blocks(sub_shape(whole, 0, runs.first_axis).elements()),
        block(sub_shape(whole, runs.first_axis, whole.rank()).elements()),
        count(runs.offsets.elements()),
        run(sub_shape(whole, runs.run_axis, whole.rank()).elements()) {}

  /// Calls visit(position in the whole, position among the picked) at the start of each run.
  template <class Visit>
  void operator()(const int64_t* offsets, const Visit& visit) const {
    const Walk own = *this;  // Stores through `visit` cannot alias a local.
    for (int64_t outer = 0, picked = 0; outer < own.blocks; ++outer) {
#pragma GCC unroll 2
      for (int64_t i = 0; i < own.count; ++i, picked += own.run) {
        visit(outer * own.block + offsets[i], picked);
      }
    }
  }
};

/// Reads the offsets and the source. A size that the compiler knows makes memcpy one move.
template <bool kGather>
StepFunction move_runs(const Walk& walk, int64_t element_bytes) {
  return [=](const StepArgs& args) {
    const auto move = [&](auto run_bytes) {
      walk(args.in<int64_t>(0),
           [=, from = args.in<char>(1), to = args.out<char>(0)](int64_t whole, int64_t picked) {
             std::memcpy(to + (kGather ? picked : whole) * element_bytes,
                         from + (kGather ? whole : picked) * element_bytes, run_bytes);
           });
    };
    const int64_t run_bytes = walk.run * element_bytes;
    if (run_bytes == 4) return move(std::integral_constant<int, 4>{});
    if (run_bytes == 8) return move(std::integral_constant<int, 8>{});
    move(run_bytes);
  };
}

template <class T>
StepFunction reduce_runs(const Walk& walk, Reduction reduction) {
  // Signed sums and products wrap as unsigned ones do.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  return [=](const StepArgs& args) {
    if (reduction == Reduction::kAdd && walk.run == 1) {
      return walk(args.in<int64_t>(0),
                  [from = args.in<Wrapping>(1), to = args.out<Wrapping>(0)](
                      int64_t whole, int64_t picked) { to[whole] += from[picked]; });
    }
    walk(args.in<int64_t>(0), [&](int64_t whole, int64_t picked) {
      if (reduction == Reduction::kAdd) {
        return add_elements(args.in<Wrapping>(1) + picked, args.out<Wrapping>(0) + whole, walk.run);
      }
      for (int64_t i = 0; i < walk.run; ++i) {
        const T update = args.in<T>(1)[picked + i];
        T& element = args.out<T>(0)[whole + i];
        if (reduction == Reduction::kMul) {
          element = static_cast<T>(static_cast<Wrapping>(element) * static_cast<Wrapping>(update));
        } else if (std::isnan(update) ||
                   (reduction == Reduction::kMax ? update > element : update < element)) {
          element = update;
        }
      }
    });
  };
}

/// What a mean has gathered of one element, in a type too wide to overflow.
template <class T>
struct [[gnu::packed]] Tally {
  std::conditional_t<std::is_integral_v<T>, __int128_t, long double> sum;
  int64_t count;
};

/// Writes the target, and a Tally per element.
template <class T>
StepFunction average_runs(const Walk& walk) {
  return [=](const StepArgs& args) {
    T* elements = args.out<T>(0);
    auto* tallies = args.out<Tally<T>>(1);
    using Sum = decltype(tallies->sum);
    const int64_t size = walk.blocks * walk.block;
    for (int64_t i = 0; i < size; ++i) tallies[i] = {static_cast<Sum>(elements[i]), 1};
    walk(args.in<int64_t>(0), [&](int64_t whole, int64_t picked) {
      for (int64_t i = 0; i < walk.run; ++i) {
        tallies[whole + i].sum += args.in<T>(1)[picked + i];
        ++tallies[whole + i].count;
      }
    });
    for (int64_t i = 0; i < size; ++i) {
      Sum sum = tallies[i].sum;
      const int64_t count = tallies[i].count;
      if (std::is_integral_v<T> && sum < 0) sum -= count - 1;  // Rounds down.
      elements[i] = static_cast<T>(sum / count);
    }
  };
}

/// The type in which elements of `dtype` are combined.
DType reducing_type(DType dtype) {
  if (dtype == DType::kFloat16) return DType::kFloat32;
  return is_float(dtype) || dtype == DType::kUint64 ? dtype : DType::kInt64;
}

}  // namespace

Selection::Selection(PlanContext& ctx, const Shape& whole, const Shape& picked, const Runs& runs)
    : ctx_(&ctx), whole_(whole), picked_(picked), runs_(runs) {}

std::optional<Operand> Selection::view_of(const Operand& data) const {
  return lattice_ ? lattice_->select(data, runs_.first_axis) : std::nullopt;
}

Operand Selection::gather(const Operand& data) const {
  if (const auto view = view_of(data)) return ctx_->reshape(*view, picked_);
  const Operand result = ctx_->allocate(data.dtype, picked_);
  if (picked_.elements() == 0) return result;
  ctx_->step({runs_.offsets, ctx_->dense(data)}, {result},
             move_runs<true>(Walk(whole_, runs_), size_of(data.dtype)));
  return result;
}

Operand Selection::scatter(const Operand& data, const Operand& updates, Reduction reduction) const {
  if (picked_.elements() == 0) return data;
  // No step would run, and so none would check the indices.
  if (whole_.elements() == 0)
    fail("every index is out of range for shape ", whole_, ". Give no updates.");
  const DType dtype = reduction == Reduction::kNone ? data.dtype : reducing_type(data.dtype);
  if (data.dtype == DType::kBool && reduction == Reduction::kMean) {
    fail("booleans have no mean. Cast them to a number type.");
  }
  const Operand target = ctx_->mutable_copy(ctx_->cast(data, dtype));
  update(target, ctx_->cast(updates, dtype), reduction);
  return ctx_->cast(target, data.dtype);
}

Operand Selection::spread(const Operand& picked, const Operand& base) const {
  const Operand start = base ? base : ctx_->full(0, picked.dtype, whole_);
  if (!lattice_) return scatter(start, picked, Reduction::kAdd);
  return scatter(start, base ? ctx_->apply("Add", {gather(base), picked}) : picked,
                 Reduction::kNone);
}

void Selection::update(const Operand& target, const Operand& updates, Reduction reduction) const {
  if (const auto view = view_of(target))
    return ctx_->copy(ctx_->reshape(updates, view->shape), *view);
  const std::vector<Operand> reads{runs_.offsets, ctx_->dense(updates)};
  const Walk walk(whole_, runs_);
  if (reduction == Reduction::kNone) {
    return ctx_->step(reads, {target}, move_runs<false>(walk, size_of(target.dtype)));
  }
  dispatch<float, double, int64_t, std::uint64_t>(target.dtype, [&]<class T>() {
    if (reduction != Reduction::kMean) {
      const Task::Opaque work{reduce_runs<T>(walk, reduction), reduction == Reduction::kAdd};
      return ctx_->add({work, reads, {target}});
    }
    const Operand tallies = ctx_->allocate(DType::kUint8, {target.elements(), sizeof(Tally<T>)});
    ctx_->step(reads, {target, tallies}, average_runs<T>(walk));
  });
}

}  // namespace recurra
