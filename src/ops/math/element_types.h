#pragma once

#include <cstdint>

#include "ops/arguments.h"
#include "ops/math/formula.h"

namespace recurra::math {

/// The element types that an input may have.
enum class Types : std::uint8_t { kFloats, kIntegers, kNumbers, kBool, kAll };

/// Gives the term back, or throws if its type is not among `types`.
inline Term require(Types types, Term term) {
  const DType dtype = term.dtype();
  const auto check = [&](bool allowed, const char* wanted) {
    if (!allowed) fail("an input has element type ", dtype, ". Cast it to ", wanted, ".");
  };
  if (types == Types::kFloats) check(is_float(dtype), "a float type");
  if (types == Types::kIntegers) check(is_integer(dtype), "an integer type");
  if (types == Types::kNumbers) check(dtype != DType::kBool, "an integer or float type");
  if (types == Types::kBool) check(dtype == DType::kBool, "bool");
  return term;
}

/// Gives `other` back, or throws if it is present and its type is not that of `first`.
inline Term require_like(Term first, Term other) {
  if (other.present()) require_same_dtype(first.dtype(), other.dtype());
  return other;
}

}  // namespace recurra::math
