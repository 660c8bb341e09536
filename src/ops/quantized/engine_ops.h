#pragma once

// The ops that the passes of passes/quantization make.

#include <cstdint>
#include <utility>

#include "base/dtype.h"

namespace recurra {

/// DequantizeLinear, under a name that keeps it from being folded.
inline constexpr const char* kIntegerWeightsOp = "IntegerWeights";

/// DynamicQuantizeLinear, with its first output dequantised again. With the attribute `per_row`,
/// that output is the input, and a product that reads it may round each row to a grid of its own.
inline constexpr const char* kDynamicRoundOp = "DynamicRound";

/// The inputs of IntegerMatMul and IntegerConv, which compute product(x, w) + addend in float32.
/// They round x to its scale and zero point, or without those, as IntegerMatMul may be, row by row.
/// w holds bytes. Its scale and zero point broadcast to it, and vary only with the output channel.
/// The attribute `narrow` is as `rarely_saturate` says. IntegerMatMul takes a matrix w, and
/// Gemm's `transB`; IntegerConv takes the attributes of Conv, with one group.
enum IntegerInput : std::uint8_t {
  kIntegerX,
  kIntegerW,
  kIntegerAddend,
  kIntegerXScale,
  kIntegerXZero,
  kIntegerWScale,
  kIntegerWZero,
  kIntegerInputs,
};

/// IntegerLSTM, IntegerGRU and IntegerRNN take all kCellInputs of their cell, with bytes for W and
/// R, and then a scale and a zero point for each of X, W and R. They round the state row by row.
inline constexpr int kIntegerCellParameters = 6;

constexpr bool is_byte(DType dtype) { return dtype == DType::kUint8 || dtype == DType::kInt8; }

/// The least and the greatest value of an integer type of 8 or 16 bits.
inline std::pair<double, double> range_of(DType dtype) {
  const double count = size_of(dtype) == 1 ? 256 : 65536;
  const double least = dtype == DType::kInt8 || dtype == DType::kInt16 ? -count / 2 : 0;
  return {least, least + count - 1};
}

}  // namespace recurra
