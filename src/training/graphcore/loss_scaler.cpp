#include "training/graphcore/loss_scaler.h"

#include <cmath>

#include "base/error.h"

namespace recurra {
namespace {

constexpr double kLargestHalf = 65504;
/// The largest power of two that a float16 loss can take as its gradient.
constexpr double kLargestScale = 32768;
/// An overflow among the activations' gradients gives no warning, and costs an update.
constexpr std::int64_t kRestAfterOverflow = 1000;

}  // namespace

LossScaler::LossScaler(const LossScaling& settings) : settings_(settings) {
  if (!(settings.edge >= 0 && settings.edge <= 1) || !(settings.share >= 0) ||
      settings.period < 1) {
    fail("automatic loss scaling has the bin edge ", settings.edge, ", the threshold ",
         settings.share, " and the period ", settings.period,
         ". Give two numbers from 0 to 1, and a period of at least 1.");
  }
}

bool LossScaler::observe(std::span<const Tensor> gradients, double gain, double base) {
  const double edge = settings_.edge * kLargestHalf / gain;
  bool finite = true;
  for (const Tensor& gradient : gradients) {
    elements_ += gradient.elements();
    dispatch_float(gradient.dtype(), [&]<class T>() {
      for (const T value : std::span(gradient.data<T>(), gradient.elements())) {
        large_ += std::abs(value) >= edge ? 1 : 0;
        finite &= std::isfinite(value);
      }
    });
  }
  rest_ = finite ? rest_ - 1 : kRestAfterOverflow;
  if (finite && ++updates_ < settings_.period) return true;
  if (!finite || static_cast<double>(large_) > settings_.share * static_cast<double>(elements_)) {
    if (base * factor_ > 1 / kLargestScale) factor_ /= 2;
  } else if (rest_ <= 0 && 2 * base * factor_ <= kLargestScale) {
    factor_ *= 2;
  }
  updates_ = elements_ = large_ = 0;
  return finite;
}

}  // namespace recurra
