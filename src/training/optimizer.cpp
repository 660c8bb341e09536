#include "training/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>

#include "base/float_mode.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/accumulate.h"
#include "kernels/isa.h"
#include "kernels/optimizer.h"
#include "training/tensor_update.h"

namespace recurra {
namespace {

/// Gradients and threads' shares start on multiples of this many elements: whole cache lines.
constexpr int64_t kShareGrain = 16;
/// About how many multiply-adds of a matrix product take as long as one element's update, and as
/// one element's part in a sum.
constexpr double kUpdateCost = 16;
constexpr double kSumCost = 4;

DType arithmetic_type(DType dtype) { return dtype == DType::kFloat16 ? DType::kFloat32 : dtype; }

/// The elements of a tensor that one of `parts` threads takes. There may be none.
std::pair<int64_t, int64_t> share_of(const Tensor& tensor, int part, int parts) {
  const int64_t count = tensor.elements();
  const int64_t share = round_up(ceil_div(count, parts), kShareGrain);
  return {std::min(part * share, count), std::min((part + 1) * share, count)};
}

/// Of one thread's share. It goes by fixed groups of elements, so that the rounding does not depend
/// on how many blocks of zeros are left out.
double sum_of_squares(const Tensor& flat, const BlockSet& blocks, int part, int parts) {
  const FloatMode mode;
  const auto range = share_of(flat, part, parts);
  double sum = 0;
  dispatch_float(flat.dtype(), [&]<class T>() {
    const auto sum_squares = kernels<OptimizerKernels<T>>().sum_squares;
    constexpr int64_t kGroup = 256;
    const T* values = flat.data<T>();
    int64_t at = range.first;
    blocks.for_each_run(range.first, range.second, [&](int64_t begin, int64_t end) {
      for (at = std::max(at, begin / kGroup * kGroup); at < end;) {
        const int64_t next = std::min(range.second, round_up(at + 1, kGroup));
        sum += sum_squares(values + at, next - at);
        at = next;
      }
    });
  });
  return sum;
}

void fill_with_zeros(const Tensor& tensor, const BlockSet& blocks, int64_t begin, int64_t end) {
  const int64_t size = size_of(tensor.dtype());
  blocks.for_each_run(begin, end, [&](int64_t first, int64_t last) {
    std::memset(static_cast<char*>(tensor.raw()) + first * size, 0, (last - first) * size);
  });
}

double norm_of(const std::vector<double>& squares) {
  return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
}

}  // namespace

Optimizer::Optimizer(std::vector<Tensor> weights, std::span<const int> clip_sets, int threads)
    : threads_(threads) {
  if (clip_sets.size() != weights.size() ||
      std::ranges::any_of(clip_sets, [](int set) { return set < 0; })) {
    fail("the weights' clip sets are wrong. Give each weight a number from 0 up.");
  }
  for (Tensor& weight : weights) {
    if (!is_float(weight.dtype())) {
      fail("a tensor of ", weight.dtype(), " cannot be trained. Train float tensors only.");
    }
    elements_ += weight.elements();
    const BlockSet none(weight.elements());
    slots_.push_back(
        {.weight = std::move(weight), .in_gradient = none, .in_sum = none, .in_moments = none});
  }
  sets_ = clip_sets.empty() ? 0 : std::ranges::max(clip_sets) + 1;
  for (int set = 0; set < sets_; ++set) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      std::optional<int64_t> total;
      for (int index = 0; index < size(); ++index) {
        Slot& slot = slots_[index];
        if (clip_sets[index] != set || arithmetic_type(slot.weight.dtype()) != dtype) continue;
        slot.flat = static_cast<int>(gradients_.size());
        slot.offset = total.value_or(0);
        total = slot.offset + round_up(slot.weight.elements(), kShareGrain);
      }
      if (!total) continue;
      gradients_.push_back(Tensor::zeros(dtype, {*total}));
      set_of_flat_.push_back(set);
    }
  }
  for (Slot& slot : slots_) {
    slot.inbox = slot.weight.dtype() == DType::kFloat16
                     ? Tensor::zeros(DType::kFloat16, slot.weight.shape())
                     : part_of(gradients_, slot);
  }
  plan_.rules.resize(slots_.size());
  plan_.max_norms.resize(sets_, std::numeric_limits<double>::infinity());
  weights_changed();
}

Tensor Optimizer::part_of(std::span<const Tensor> flats, const Slot& slot) {
  const Tensor& flat = flats[slot.flat];
  const char* data = static_cast<char*>(flat.raw()) + slot.offset * size_of(flat.dtype());
  return Tensor::borrow(flat.dtype(), slot.weight.shape(), data);
}

void Optimizer::configure(Plan plan) {
  if (plan.rules.size() != slots_.size() || std::ssize(plan.max_norms) < sets_) {
    fail("the optimizer's settings are incomplete. Give a rule per weight, and a norm per set.");
  }
  for (const UpdateRule& rule : plan.rules) check_rule(rule);
  for (const double norm : plan.max_norms) {
    if (!(norm > 0)) fail("the largest gradient norm is ", norm, ". Give a number above 0.");
  }
  if (!(plan.loss_scale > 0 && std::isfinite(plan.loss_scale))) {
    fail("the loss scaling is ", plan.loss_scale, ". Give a finite number above 0.");
  }
  for (int index = 0; index < size(); ++index) {
    if (family_of(plan.rules[index].kind) == family_of(plan_.rules[index].kind)) continue;
    slots_[index].state = {.master = slots_[index].state.master};
  }
  plan_ = std::move(plan);
}

void Optimizer::weights_changed() {
  for (Slot& slot : slots_) {
    if (slot.weight.dtype() == DType::kFloat16) {
      slot.state.master = convert(slot.weight, DType::kFloat32);
    }
  }
}

void Optimizer::set_state(int index, int64_t steps, std::span<const Tensor> moments) {
  Slot& slot = slots_.at(index);
  State state{.steps = steps, .master = slot.state.master};
  const auto fits = [&](const Tensor& moment) { return moment.shape() == slot.weight.shape(); };
  if (steps < 0 || steps == std::numeric_limits<int64_t>::max() ||
      moments.size() > state.moments.size() || !std::ranges::all_of(moments, fits)) {
    fail("the optimizer's saved state does not fit a weight of shape ", slot.weight.shape(),
         ". Load the state that was saved with this model.");
  }
  for (std::size_t moment = 0; moment < moments.size(); ++moment) {
    state.moments[moment] = convert(moments[moment], arithmetic_type(slot.weight.dtype())).clone();
  }
  slot.state = std::move(state);
  slot.in_moments.add_all();
}

const Tensor& Optimizer::writable_inbox(int index) {
  slots_[index].in_gradient.add_all();
  return slots_[index].inbox;
}

void Optimizer::clear_inbox(int index) {
  Slot& slot = slots_[index];
  fill_with_zeros(slot.inbox, slot.in_gradient, 0, slot.inbox.elements());
  if (slot.inbox.dtype() != DType::kFloat16) slot.in_gradient.clear();
}

void Optimizer::add_rows(int index, const Tensor& indices, const Tensor& rows) {
  Slot& slot = slots_[index];
  const int64_t count = slot.inbox.shape()[0];
  const int64_t width = slot.inbox.elements() / count;
  const Tensor places = convert(indices, DType::kInt64);
  const FloatMode mode;
  dispatch_float(slot.inbox.dtype(), [&]<class T>() {
    const auto add_scaled = kernels<AccumulateKernels<T>>().add_scaled;
    const T* row = rows.data<T>();
    for (const int64_t place : std::span(places.data<int64_t>(), places.elements())) {
      if (place < -count || place >= count) {
        fail("index ", place, " is outside a table of ", count, " rows. Give indices below that.");
      }
      const int64_t begin = (place < 0 ? place + count : place) * width;
      slot.in_gradient.add(begin, begin + width);
      add_scaled(row, T{1}, width, slot.inbox.data<T>() + begin);
      row += width;
    }
  });
}

std::span<const Tensor> Optimizer::flat_gradients() {
  for (Slot& slot : slots_) {
    if (slot.is_reached) slot.in_gradient.add_all();
  }
  return gradients_;
}

Tensor Optimizer::writable_sum(int index) {
  slots_[index].in_sum.add_all();
  return pending_sum(index);
}

void Optimizer::set_reached(const std::vector<bool>& reached) {
  for (int index = 0; index < size(); ++index) {
    Slot& slot = slots_[index];
    if (slot.is_reached && !reached.at(index)) clear_inbox(index);
    slot.is_reached = reached.at(index);
  }
}

const BlockSet& Optimizer::blocks_in(std::span<const Tensor> flats, const Slot& slot) const {
  return flats.data() == gradients_.data() ? slot.in_gradient : slot.in_sum;
}

bool Optimizer::passes_by(std::span<const Tensor> flats, const Slot& slot) const {
  // An earlier run of the same update may have reached it.
  return !slot.is_reached && (flats.data() == gradients_.data() ||
                              sum_of_squares(part_of(flats, slot), slot.in_sum, 0, 1) == 0);
}

int Optimizer::update_threads() const {
  return useful_threads(threads_, kUpdateCost * static_cast<double>(elements_));
}

std::vector<double> Optimizer::measure(std::span<const Tensor> flats) const {
  // Each thread reads what it is about to update.
  const int parts = update_threads();
  std::vector<double> sums(slots_.size() * parts);
  parallel_run(parts, [&](int part) {
    double* sum = sums.data() + slots_.size() * part;
    for (const Slot& slot : slots_)
      *sum++ = sum_of_squares(part_of(flats, slot), blocks_in(flats, slot), part, parts);
  });
  std::vector<double> squares(sets_);
  for (std::size_t index = 0; index < sums.size(); ++index)
    squares[set_of_flat_[slots_[index % slots_.size()].flat]] += sums[index];
  return squares;
}

double Optimizer::gradient_norm() const { return norm_of(measure(gradients_)); }

void Optimizer::make_sums() {
  while (sums_.size() < gradients_.size()) {
    const Tensor& like = gradients_[sums_.size()];
    sums_.push_back(Tensor::zeros(like.dtype(), like.shape()));
  }
}

void Optimizer::resume(const Pending& pending) {
  make_sums();
  pending_ = pending;
}

void Optimizer::add_to_sums(double factor) {
  make_sums();
  const bool is_first = pending_.runs == 0;
  const int parts = useful_threads(threads_, kSumCost * static_cast<double>(elements_));
  parallel_run(parts, [&](int part) {
    const FloatMode mode;
    for (const Slot& slot : slots_) {
      const Tensor addend = part_of(gradients_, slot);
      const Tensor sum = part_of(sums_, slot);
      const auto range = share_of(sum, part, parts);
      if (is_first) fill_with_zeros(sum, slot.in_sum, range.first, range.second);
      dispatch_float(sum.dtype(), [&]<class T>() {
        slot.in_gradient.for_each_run(range.first, range.second, [&](int64_t begin, int64_t end) {
          kernels<AccumulateKernels<T>>().add_scaled(addend.data<T>() + begin, T(factor),
                                                     end - begin, sum.data<T>() + begin);
        });
      });
    }
  });
  for (Slot& slot : slots_) {
    if (is_first) slot.in_sum.clear();
    slot.in_sum.add(slot.in_gradient);
  }
}

Optimizer::Outcome Optimizer::step(const Share& share) {
  for (const Slot& slot : slots_) {
    if (slot.inbox.dtype() != DType::kFloat16) continue;
    convert(slot.inbox.raw(), DType::kFloat16, part_of(gradients_, slot).raw(), DType::kFloat32,
            slot.inbox.elements());
  }
  if (share.is_last && pending_.runs == 0) return update(gradients_, share.scale);

  Outcome outcome;
  if (plan_.skips_non_finite) {
    outcome.gradient_norm = gradient_norm() * share.scale / plan_.loss_scale;
    outcome.skipped = !std::isfinite(outcome.gradient_norm);
    if (outcome.skipped) return outcome;
  }
  add_to_sums(share.scale * share.terms.value_or(1));
  ++pending_.runs;
  pending_.terms += share.terms.value_or(0);
  return share.is_last ? flush() : outcome;
}

Optimizer::Outcome Optimizer::flush() {
  if (pending_.runs == 0) return {};
  const Outcome outcome = update(sums_, pending_.terms == 0 ? 1 : 1 / pending_.terms);
  discard();
  return outcome;
}

Optimizer::Outcome Optimizer::update(std::span<const Tensor> flats, double scale) {
  scale /= plan_.loss_scale;
  std::vector<double> scales(sets_, scale);
  Outcome outcome;
  const auto clips = [](double max_norm) { return std::isfinite(max_norm); };
  if (plan_.skips_non_finite || std::ranges::any_of(plan_.max_norms, clips)) {
    const std::vector<double> squares = measure(flats);
    outcome.gradient_norm = norm_of(squares) * scale;
    outcome.skipped = plan_.skips_non_finite && !std::isfinite(outcome.gradient_norm);
    if (outcome.skipped) return outcome;
    for (int set = 0; set < sets_; ++set) {
      const double most = plan_.max_norms[set];
      const double norm = std::sqrt(squares[set]) * scale;
      if (clips(most)) scales[set] *= most / std::max(norm + plan_.norm_eps, most);
    }
  }
  apply_rules(flats, scales);
  outcome.updated = true;
  return outcome;
}

void Optimizer::apply_rules(std::span<const Tensor> flats, std::span<const double> scales) {
  // All that can fail comes before the first change.
  const int parts = update_threads();
  const bool has_lamb =
      std::ranges::count(plan_.rules, OptimizerKind::kLamb, &UpdateRule::kind) > 0;
  std::vector<TrustNorms> norms(has_lamb ? slots_.size() * parts : 0);
  for (int index = 0; index < size(); ++index) {
    Slot& slot = slots_[index];
    slot.is_due = !passes_by(flats, slot);
    if (!slot.is_due) continue;
    const UpdateRule& rule = plan_.rules[index];
    for (Tensor& moment : std::span(slot.state.moments).first(moments_needed(rule))) {
      if (moment.defined()) continue;
      moment = Tensor::zeros(arithmetic_type(slot.weight.dtype()), slot.weight.shape());
      if (rule.tensorflow && &moment == &slot.state.moments[1]) {
        dispatch_float(moment.dtype(),
                       [&]<class T>() { std::fill_n(moment.data<T>(), moment.elements(), T{1}); });
      }
      // A velocity's first step is its own, however late momentum is turned on.
      if (rule.kind == OptimizerKind::kSgd) slot.state.steps = 0;
    }
  }
  for (int index = 0; index < size(); ++index) {
    Slot& slot = slots_[index];
    if (!slot.is_due) continue;
    ++slot.state.steps;
    const UpdateRule& rule = plan_.rules[index];
    BlockSet& given = flats.data() == gradients_.data() ? slot.in_gradient : slot.in_sum;
    if (rule.kind == OptimizerKind::kLamb) given.add_all();  // It writes over the gradient.
    slot.swept = &slot.in_moments;
    if (!rests_at_zero(rule) || !std::isfinite(scales[set_of_flat_[slot.flat]])) {
      slot.in_moments.add_all();
    } else if (moments_needed(rule) > 0) {
      slot.in_moments.add(given);
    } else {
      slot.swept = &given;
    }
  }

  const auto for_each_share = [&](const auto& body) {
    parallel_run(parts, [&](int part) {
      const FloatMode mode;
      for (int index = 0; index < size(); ++index) {
        const Slot& slot = slots_[index];
        const auto [begin, end] = share_of(slot.weight, part, parts);
        if (begin == end || !slot.is_due) continue;
        const Tensor gradient = part_of(flats, slot);
        body(TensorUpdate{plan_.rules[index], slot.state, slot.weight, gradient, *slot.swept, begin,
                          end},
             index, part);
      }
    });
  };
  for_each_share([&](const TensorUpdate& share, int index, int part) {
    const TrustNorms found = begin_update(share, scales[set_of_flat_[slots_[index].flat]]);
    if (has_lamb) norms[index * parts + part] = found;
  });
  if (!has_lamb) return;
  for_each_share([&](const TensorUpdate& share, int index, int) {
    if (share.rule.kind != OptimizerKind::kLamb) return;
    finish_lamb(share, std::span(norms).subspan(std::size_t{1} * index * parts, parts));
  });
}

}  // namespace recurra
