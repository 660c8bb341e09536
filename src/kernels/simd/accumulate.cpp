#include "kernels/accumulate.h"

#include "kernels/simd/accumulate.h"

namespace recurra {
RECURRA_KERNEL_TABLE(AccumulateKernels<float>, {simd::add_scaled})
RECURRA_KERNEL_TABLE(AccumulateKernels<double>, {simd::add_scaled})
}  // namespace recurra
