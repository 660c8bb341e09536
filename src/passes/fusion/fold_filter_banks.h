#pragma once

#include "ir/graph.h"

namespace recurra {

/// Halves the work and the weights of a Conv over one channel whose filters are each their own
/// mirror image, or its negative, as those of a short-time Fourier transform are. The samples that
/// share a weight are added or subtracted first, and a pointwise Conv does the rest.
void fold_filter_banks(Graph& graph);

}  // namespace recurra
