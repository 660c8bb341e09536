#pragma once

// One row through a cell is bound by reading R. But a step can finish its units a round at a time,
// and then the weights of a later round may also multiply the units finished before it, for the
// next step. One read serves two steps.
//
// The units are cut into chains, as in Product::chain, and steps take those from either end in
// turn. So the weights between two chains are read on every other step. Within a chain, a sum can
// only be begun ahead, not ended: one step leads, by summing over the rounds before each, and the
// next resumes. Two chains thus read about 5/8 of R, and one 3/4, for the very same sums.

#include "base/function_ref.h"
#include "kernels/paired_product.h"
#include "kernels/recurrence/gate_weights.h"

namespace recurra {

/// Whether cells of this type can. A build for inference alone saves the room.
template <class T>
inline constexpr bool kPairsSteps = false;
#ifndef RECURRA_INFERENCE_ONLY
template <>
inline constexpr bool kPairsSteps<float> = true;
#endif

class PairedSteps {
 public:
  /// Whether a part of one row gains by it, given float32 weights that are packed whole.
  static bool suit(const CellLayout& layout);
  /// The chain of the forward product with such weights. It holds for any number of rows, steps and
  /// threads, so that a row comes out the same alone and in a batch.
  static int64_t forward_chain(const CellLayout& layout);
  /// The size of `scratch`, for either pass.
  static int64_t scratch_elements(const CellLayout& layout);

  /// `r` is packed for the pass. The first step takes the chains from the last if `descends`.
  PairedSteps(const CellLayout& layout, const GateWeights<float>& r, float* scratch, bool descends);

  /// c = a * r, or c += that. Whenever some units of c are ready, `finish` makes them of `next`.
  /// That must be the next call's `a`, or null if no call follows on.
  void step(const float* a, const float* next, float* c, bool accumulates,
            FunctionRef<void(int64_t begin, int64_t end)> finish);

 private:
  /// The chains that a step takes last lead, as the next finds the rest of them in the cache.
  bool leads_within(int64_t chain) const { return (2 * chain >= chains_) != descends_; }
  /// For the units [begin, end), of the round that starts at `round` in the chain `own`.
  void multiply(int64_t own, int64_t round, int64_t begin, int64_t end) const;

  void (*kernel_)(const PairedProduct&) = kernels<PairedKernels>().multiply;
  PairedProduct whole_;
  /// For each chain, the sums that a pair has begun: this step's, and the next one's.
  float* begun_;
  int64_t grain_;
  int64_t chain_units_;
  int64_t chains_;
  int64_t round_units_;
  int threads_;
  bool descends_;
  bool follows_on_ = false;
};

}  // namespace recurra
