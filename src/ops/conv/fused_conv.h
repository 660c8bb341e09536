#pragma once

#include <cstdint>

namespace recurra {

/// The inputs of FusedConv and FusedConvTranspose, which compute
/// activation(convolution(input * gate) + residual). They take the attributes of the plain ops,
/// and `activation`, `a` and `b` as in ConvActivation. The gate and the residual broadcast.
enum FusedConvInput : std::uint8_t {
  kConvInput,
  kConvWeights,
  kConvBias,
  kConvSlopes,
  kConvResidual,
  kConvGate,
  kConvInputCount,
};

}  // namespace recurra
