#include "kernels/recurrence/paired_steps.h"

#include <algorithm>

#include "base/parallel.h"

namespace recurra {
namespace {

// The weights that one thread should read between two hand-overs.
constexpr int64_t kWeightsPerShare = 128 << 10;

int64_t recurrent_weights(const CellLayout& layout) {
  return layout.gates() * layout.hidden * layout.state;
}

bool can_pair(const CellLayout& layout) {
  // Much of a smaller R stays in the nearest cache anyway.
  constexpr int64_t kLeastWeights = 32 << 10;
  // A second product in the step needs all of the first, so no unit is finished early.
  return kPairsSteps<float> && recurrent_weights(layout) >= kLeastWeights && !layout.projects &&
         !layout.resets_first();
}

// The least units of a round. With one gate of columns, it takes more to fill a tile.
int64_t round_grain(int64_t column_gates) {
  return (column_gates == 1 ? 8 : 4) * kernels<GemmKernels<float>>().lanes;
}

}  // namespace

bool PairedSteps::suit(const CellLayout& layout) {
  return can_pair(layout) && (layout.unit_threads == 1 ||
                              recurrent_weights(layout) >= layout.unit_threads * kWeightsPerShare);
}

int64_t PairedSteps::forward_chain(const CellLayout& layout) {
  // A second chain costs a batch a hundredth or two from here on, and more in a smaller cell.
  constexpr int64_t kLeastHalved = 192 << 10;
  const int64_t chains = std::max<int64_t>(ceil_div(layout.state, kLongestChain<float>),
                                           recurrent_weights(layout) >= kLeastHalved ? 2 : 1);
  if (chains == 1 || !can_pair(layout)) return 0;
  return round_up(ceil_div(layout.state, chains), round_grain(layout.gates()));
}

int64_t PairedSteps::scratch_elements(const CellLayout& layout) {
  if (!suit(layout)) return 0;
  const int64_t chains = std::max<int64_t>(ceil_div(layout.state, kLongestChain<float>), 2);
  return chains * 2 * layout.gates() * layout.padded;
}

PairedSteps::PairedSteps(const CellLayout& layout, const GateWeights<float>& r, float* scratch,
                         bool descends)
    : begun_(scratch), threads_(layout.unit_threads), descends_(descends) {
  const bool is_forward = r.form == GateWeights<float>::Form::kForForward;
  const int64_t depth_gates = is_forward ? 1 : r.gates;
  whole_ = {.b = r.gemm->panels(r.data, depth_gates * r.units),
            .depth_gates = depth_gates,
            .column_gates = is_forward ? r.gates : 1,
            .units = r.units,
            .padded = r.padded};
  grain_ = round_grain(whole_.column_gates);
  chain_units_ = !is_forward    ? round_up(ceil_div(r.units, 2), grain_)
                 : r.chain != 0 ? r.chain
                                : r.units;
  chains_ = ceil_div(r.units, chain_units_);
  const int64_t share = threads_ == 1 ? 1 : ceil_div(kWeightsPerShare, r.gates * r.units);
  round_units_ = threads_ * round_up(share, grain_);
}

void PairedSteps::step(const float* a, const float* next, float* c, bool accumulates,
                       FunctionRef<void(int64_t, int64_t)> finish) {
  whole_.a = a;
  whole_.next_a = next;
  whole_.c = c;
  whole_.addend = accumulates ? c : nullptr;
  for (int64_t chains_done = 0; chains_done < chains_; ++chains_done) {
    const int64_t chain = descends_ ? chains_ - 1 - chains_done : chains_done;
    const int64_t first = chain * chain_units_;
    const int64_t last = std::min(first + chain_units_, whole_.units);
    const bool leads = leads_within(chain);
    // Activations overlap best in a long run, and only a chain that leads needs them sooner.
    const bool finishes_rounds = leads || threads_ > 1;
    const int64_t rounds = ceil_div(last - first, round_units_);
    for (int64_t done = 0; done < rounds; ++done) {
      const int64_t round = first + (leads ? done : rounds - 1 - done) * round_units_;
      const int64_t units = std::min(round_units_, last - round);
      const auto run = [&](int64_t begin, int64_t end) {
        multiply(chain, round, round + begin, round + end);
        if (finishes_rounds) finish(round + begin, round + end);
      };
      threads_ == 1 ? run(0, units) : parallel_ranges(threads_, units, grain_, run);
    }
    if (!finishes_rounds) finish(first, last);
  }
  descends_ = !descends_;
  follows_on_ = next != nullptr;
}

void PairedSteps::multiply(int64_t own, int64_t round, int64_t begin, int64_t end) const {
  const int64_t row = whole_.column_gates * whole_.padded;
  PairedProduct p = whole_;
  p.begin = begin;
  p.end = end;
  p.backwards = !leads_within(own);
  for (int64_t done = 0; done < chains_; ++done) {
    // Two sums may be added in either order, and the own chain's weights should stay in the cache.
    const int64_t chain = chains_ == 2 && own == 0 ? 1 - done : done;
    const int64_t first = chain * chain_units_;
    const int64_t last = std::min(first + chain_units_, p.units);
    const bool leads = chain == own ? leads_within(own) : (chain > own) == descends_;
    const bool is_paired = leads ? p.next_a != nullptr : follows_on_;
    const int64_t paired_end = !is_paired ? first : chain == own ? round : last;
    float* const begun = begun_ + 2 * chain * row;
    p.resumed = paired_end == first ? nullptr : leads ? begun : begun + row;
    if (leads && paired_end != first) {
      PairedProduct pair = p;
      pair.depth_begin = first;
      pair.depth_end = paired_end;
      pair.c = begun;
      pair.next_c = begun + row;
      kernel_(pair);
    }
    if (paired_end == last && p.addend == nullptr) {
      p.addend = p.resumed;
      continue;
    }
    p.depth_begin = paired_end;
    p.depth_end = last;
    kernel_(p);
    p.addend = p.c;
  }
}

}  // namespace recurra
