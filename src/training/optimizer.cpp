#include "training/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/denormals.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/accumulate.h"
#include "kernels/isa.h"
#include "kernels/optimizer.h"

namespace recurra {
namespace {

/// Gradients and threads' shares start on multiples of this many elements: whole cache lines.
constexpr int64_t kGrain = 16;
/// About how many multiply-adds of a matrix product take as long as one element's update.
constexpr double kUpdateCost = 16;

DType arithmetic_type(DType dtype) { return dtype == DType::kFloat16 ? DType::kFloat32 : dtype; }

void require_below(const char* name, double value, double limit) {
  if (value >= 0 && value < limit) return;
  fail("the optimizer's ", name, " is ", value, ". Give a number that is at least 0",
       std::isinf(limit) ? "" : message(" and below ", limit), ".");
}

int moments_needed(const UpdateRule& rule) {
  if (rule.kind != OptimizerKind::kSgd) return rule.amsgrad ? 3 : 2;
  return rule.momentum != 0 || (rule.dampen_first_step && rule.dampening != 0) ? 1 : 0;
}

}  // namespace

void check_optimizer(const OptimizerOptions& options) {
  constexpr double kAny = std::numeric_limits<double>::infinity();
  require_below("learning rate", options.learning_rate, kAny);
  require_below("weight_decay", options.weight_decay, kAny);
  require_below("momentum", options.momentum, kAny);
  require_below("dampening", options.dampening, kAny);
  require_below("beta1", options.beta1, 1);
  require_below("beta2", options.beta2, 1);
  require_below("eps", options.eps, kAny);
  if (options.kind != OptimizerKind::kSgd) {
    if (options.momentum != 0 || options.dampening != 0 || options.nesterov) {
      fail("Adam has no momentum, dampening or nesterov. Set beta1 instead, or use SGD.");
    }
  } else if (options.amsgrad) {
    fail("SGD has no amsgrad. Turn it off, or use Adam.");
  } else if (options.nesterov && options.momentum == 0) {
    fail("nesterov needs momentum, which is 0. Give a momentum such as 0.9.");
  }
}

Optimizer::Optimizer(std::vector<Tensor> weights, const UpdateRule& rule, int threads)
    : threads_(threads) {
  check_optimizer(rule);
  for (Tensor& weight : weights) {
    if (!is_float(weight.dtype())) {
      fail("a tensor of ", weight.dtype(), " cannot be trained. Train float tensors only.");
    }
    elements_ += weight.elements();
    slots_.push_back({.weight = std::move(weight), .rule = rule});
  }
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    std::vector<std::pair<Slot*, int64_t>> offsets;
    int64_t total = 0;
    for (Slot& slot : slots_) {
      if (arithmetic_type(slot.weight.dtype()) != dtype) continue;
      offsets.emplace_back(&slot, total);
      total += round_up(slot.weight.elements(), kGrain);
    }
    if (offsets.empty()) continue;
    const Tensor& flat = flat_gradients_.emplace_back(Tensor::zeros(dtype, {total}));
    const auto owner = std::make_shared<Tensor>(flat);
    for (const auto& [slot, offset] : offsets) {
      const char* data = static_cast<char*>(flat.raw()) + offset * size_of(dtype);
      slot->gradient = Tensor::borrow(dtype, slot->weight.shape(), data, owner);
    }
  }
  weights_changed();
}

void Optimizer::weights_changed() {
  for (Slot& slot : slots_) {
    if (slot.weight.dtype() == DType::kFloat16) {
      slot.state.master = convert(slot.weight, DType::kFloat32);
    }
  }
}

void Optimizer::set_rule(int index, const UpdateRule& rule) {
  check_optimizer(rule);
  Slot& slot = slots_[index];
  if ((rule.kind == OptimizerKind::kSgd) != (slot.rule.kind == OptimizerKind::kSgd)) {
    slot.state = {.master = slot.state.master};
  }
  slot.rule = rule;
}

void Optimizer::zero_gradients() {
  for (const Tensor& flat : flat_gradients_) std::memset(flat.raw(), 0, flat.bytes());
}

void Optimizer::accumulate(int index, const Tensor& gradient) {
  const Tensor& sum = slots_[index].gradient;
  if (gradient.elements() != sum.elements()) {
    fail("a gradient of shape ", gradient.shape(), " does not fit a weight of shape ", sum.shape(),
         ". Give it the weight's shape.");
  }
  const Tensor addend = convert(gradient, sum.dtype());
  dispatch_float(sum.dtype(), [&]<class T>() {
    kernels<AccumulateKernels<T>>().add_scaled(addend.data<T>(), 1, sum.elements(), sum.data<T>());
  });
}

double Optimizer::gradient_norm() const {
  constexpr int kMostParts = 64;
  double total = 0;
  for (const Tensor& flat : flat_gradients_) {
    const int64_t count = flat.elements();
    const int parts =
        std::min(kMostParts, useful_threads(threads_, 4 * static_cast<double>(count)));
    const int64_t share = round_up(ceil_div(count, parts), kGrain);
    std::array<double, kMostParts> sums;
    parallel_run(parts, [&](int part) {
      const FlushDenormals flush;
      const int64_t begin = std::min(part * share, count);
      dispatch_float(flat.dtype(), [&]<class T>() {
        sums[part] = kernels<OptimizerKernels<T>>().sum_squares(flat.data<T>() + begin,
                                                                std::min(share, count - begin));
      });
    });
    for (int part = 0; part < parts; ++part) total += sums[part];
  }
  return std::sqrt(total);
}

template <class T>
void Optimizer::update(const Slot& slot, double gradient_scale, int64_t begin, int64_t end) {
  const UpdateRule& rule = slot.rule;
  const State& state = slot.state;
  const auto moment = [&](int index) {
    return index < moments_needed(rule) ? state.moments[index].data<T>() : nullptr;
  };
  T* weights = (state.master.defined() ? state.master : slot.weight).template data<T>();
  if (rule.kind == OptimizerKind::kSgd) {
    const bool undampened = state.steps == 1 && !rule.dampen_first_step;
    kernels<OptimizerKernels<T>>().sgd({.weights = weights,
                                        .gradients = slot.gradient.data<T>(),
                                        .velocity = moment(0),
                                        .gradient_scale = T(gradient_scale),
                                        .decay = T(rule.weight_decay),
                                        .rate = T(rule.learning_rate),
                                        .momentum = T(rule.momentum),
                                        .intake = T(undampened ? 1 : 1 - rule.dampening),
                                        .nesterov = rule.nesterov},
                                       begin, end);
  } else {
    const auto correction = [&](double beta) {
      return rule.bias_correction ? 1 - std::pow(beta, static_cast<double>(state.steps)) : 1;
    };
    const bool decoupled = rule.kind == OptimizerKind::kAdamW;
    kernels<OptimizerKernels<T>>().adam(
        {.weights = weights,
         .gradients = slot.gradient.data<T>(),
         .mean = moment(0),
         .square = moment(1),
         .peak_square = moment(2),
         .gradient_scale = T(gradient_scale),
         .decay = T(decoupled ? 0 : rule.weight_decay),
         .shrink = T(decoupled ? 1 - rule.learning_rate * rule.weight_decay : 1),
         .rate = T(rule.learning_rate / correction(rule.beta1)),
         .mean_intake = T(1 - rule.beta1),
         .beta2 = T(rule.beta2),
         .square_intake = T(1 - rule.beta2),
         .root_scale = T(1 / std::sqrt(correction(rule.beta2))),
         .eps = T(rule.eps)},
        begin, end);
  }
  if (state.master.defined()) {
    convert(weights + begin, kDTypeOf<T>, slot.weight.data<Half>() + begin, DType::kFloat16,
            end - begin);
  }
}

void Optimizer::step(double gradient_scale) {
  // All that can fail comes before the first change.
  for (Slot& slot : slots_) {
    for (int index = 0; index < moments_needed(slot.rule); ++index) {
      Tensor& moment = slot.state.moments[index];
      if (moment.defined()) continue;
      moment = Tensor::zeros(slot.gradient.dtype(), slot.weight.shape());
      // A velocity's first step is its own, however late momentum is turned on.
      if (slot.rule.kind == OptimizerKind::kSgd) slot.state.steps = 0;
    }
  }
  for (Slot& slot : slots_) ++slot.state.steps;

  const int parts = useful_threads(threads_, kUpdateCost * static_cast<double>(elements_));
  parallel_run(parts, [&](int part) {
    const FlushDenormals flush;
    for (const Slot& slot : slots_) {
      const int64_t count = slot.weight.elements();
      const int64_t share = round_up(ceil_div(count, parts), kGrain);
      const int64_t begin = part * share;
      if (begin >= count) continue;
      dispatch_float(slot.gradient.dtype(), [&]<class T>() {
        update<T>(slot, gradient_scale, begin, std::min(begin + share, count));
      });
    }
  });
}

}  // namespace recurra
