#include "training/graphcore/anchor.h"

#include <utility>

namespace recurra {
namespace {

// Integers wrap around, as they do in the tensor's own type.
template <class T>
void add_to(void* totals, int64_t offset, const Tensor& addend) {
  T* total = static_cast<T*>(totals) + offset;
  const T* term = static_cast<const T*>(addend.raw());
  for (int64_t index = 0, count = addend.elements(); index < count; ++index) {
    total[index] += term[index];
  }
}

}  // namespace

Anchor::Anchor(AnchorSpec spec, const TensorType& type, const StepLoops& loops)
    : spec_(std::move(spec)), type_(type), loops_(loops), array_type_(type) {
  if (spec_.kind != AnchorKind::kEveryN) spec_.period = 1;
  if (spec_.period < 1 || loops.batches % spec_.period != 0) {
    fail("the anchor ", quote(spec_.tensor), " has a period of ", spec_.period,
         ". Give a factor of the ", loops.batches, " batches in a step.");
  }
  const bool per_run = spec_.kind == AnchorKind::kAll || spec_.kind == AnchorKind::kEveryN;
  for (const int64_t trips : {loops.replicas, per_run ? loops.accumulation : 1,
                              per_run ? loops.batches / spec_.period : 1}) {
    if (trips != 1) array_type_.shape.insert(0, trips);
  }
}

void Anchor::begin_step(const Tensor& array) {
  array_ = array;
  if (!array.defined()) return;
  if (array.dtype() != array_type_.dtype || array.elements() != array_type_.shape.elements()) {
    fail("the array for the anchor of ", quote(spec_.tensor), " is ", array.dtype(), " of shape ",
         array.shape(), ". Give ", array_type_.dtype, " of shape ", array_type_.shape, ".");
  }
  if (spec_.kind == AnchorKind::kSum) {
    totals_ = Tensor::zeros(is_float(type_.dtype) ? DType::kFloat64 : DType::kInt64, array.shape());
  }
}

int64_t Anchor::slot(int64_t run) const {
  if (!array_.defined() || spec_.kind == AnchorKind::kSum) return -1;
  const int64_t per_batch = loops_.accumulation * loops_.replicas;
  if (spec_.kind == AnchorKind::kFinal) {
    const int64_t first = loops_.batches * per_batch - loops_.replicas;
    return run >= first ? run - first : -1;
  }
  const int64_t turn = run / loops_.replicas;
  if ((turn + 1) % spec_.period != 0) return -1;
  return turn / spec_.period * loops_.replicas + run % loops_.replicas;
}

void* Anchor::place(int64_t run, const TensorType& type) {
  if (type != type_) {
    fail("the anchor ", quote(spec_.tensor), " has shape ", type.shape, " where it had ",
         type_.shape, ". Anchor only tensors whose shapes do not depend on data.");
  }
  const int64_t bytes = type.shape.elements() * size_of(type.dtype);
  const int64_t position = slot(run);
  if (position < 0) return scratch_.reserve(bytes);
  return static_cast<char*>(array_.raw()) + position * bytes;
}

void Anchor::end_run(int64_t run) {
  if (!array_.defined() || spec_.kind != AnchorKind::kSum) return;
  const Tensor addend =
      convert(Tensor::borrow(type_.dtype, type_.shape, scratch_.data()), totals_.dtype());
  const auto add = is_float(type_.dtype) ? add_to<double> : add_to<std::uint64_t>;
  add(totals_.raw(), run % loops_.replicas * addend.elements(), addend);
  if (run + 1 == loops_.batches * loops_.accumulation * loops_.replicas) {
    convert(totals_.raw(), totals_.dtype(), array_.raw(), array_.dtype(), array_.elements());
  }
}

}  // namespace recurra
