#include "training/pieces.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/dtype.h"
#include "kernels/accumulate.h"
#include "kernels/isa.h"
#include "training/trainer_impl.h"

namespace recurra {
namespace {

void set_to_zero(const Tensor& tensor) {
  if (tensor.bytes() != 0) std::memset(tensor.raw(), 0, tensor.bytes());
}

void start_sums(std::vector<Tensor>& sums, std::span<const Tensor> like) {
  // They are kept from batch to batch, whose weights and statistics are the same.
  for (std::size_t index = 0; index < like.size(); ++index) {
    if (index == sums.size()) sums.emplace_back(like[index].dtype(), like[index].shape());
    set_to_zero(sums[index]);
  }
}

void add_each(std::span<const Tensor> from, double factor, std::span<const Tensor> to) {
  for (std::size_t index = 0; index < std::min(from.size(), to.size()); ++index) {
    dispatch_float(to[index].dtype(), [&]<class T>() {
      kernels<AccumulateKernels<T>>().add_scaled(from[index].data<T>(), static_cast<T>(factor),
                                                 to[index].elements(), to[index].data<T>());
    });
  }
}

void replace_each(std::span<const Tensor> from, double factor, std::span<const Tensor> to) {
  for (const Tensor& tensor : to) set_to_zero(tensor);
  add_each(from, factor, to);
}

}  // namespace

StepResult run_pieces(Trainer& trainer, std::span<const Piece> pieces, bool trains,
                      std::vector<Tensor>* outputs) {
  Trainer::Impl& impl = trainer.impl();
  const std::lock_guard lock(impl.mutex);
  return trains ? impl.step(pieces, outputs) : StepResult{impl.evaluate(pieces, true, outputs)};
}

void PieceSum::add(Place place, bool sums, LossValue& loss, std::span<const Tensor> gradients,
                   std::span<const Tensor> statistics) {
  if (place.is_first) {
    total_ = {};
    start_sums(gradients_, gradients);
    start_sums(statistics_, statistics);
  }
  // A mean over no terms is NaN.
  if (loss.terms != 0) {
    const double weight = sums ? 1 : loss.terms;
    total_.loss += weight * loss.loss;
    total_.terms += loss.terms;
    add_each(gradients, weight, gradients_);
    add_each(statistics, loss.terms, statistics_);
  }
  if (!place.is_last || total_.terms == 0) return;
  const double factor = sums ? 1 : 1 / total_.terms;
  loss = {factor * total_.loss, total_.terms};
  replace_each(gradients_, factor, gradients);
  replace_each(statistics_, 1 / total_.terms, statistics);
}

}  // namespace recurra
