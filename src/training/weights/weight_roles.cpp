#include "training/weights/weight_roles.h"

#include <algorithm>

#include "ops/math/batch_norm.h"
#include "training/weights/tensor_names.h"
#include "training/weights/tensor_values.h"

namespace recurra {
namespace {

constexpr Verdict kSurelyFixed = {Role::kFixed};
constexpr Verdict kSurelyVector = {Role::kVector};
constexpr Verdict kPerhapsFixed = {Role::kFixed, true};
constexpr Verdict kPerhapsVector = {Role::kVector, true};

Verdict judge_one_number(const ConstantRead& read, bool is_state, Place place) {
  if (!is_state && is_named_as_variable(read.name)) {
    return is_initial_value(read.value.constant) ? kPerhapsFixed : kSurelyVector;
  }
  if (!is_state || is_named_as_fixed(read.name)) return kSurelyFixed;
  if (is_named_as_weight(read.name)) return kSurelyVector;
  return place.follows_layer ? kPerhapsVector : kPerhapsFixed;
}

/// Of a constant that no layer's op takes as its own: it shifts, scales or joins data.
Verdict judge_free(const ConstantRead& read, bool is_state, Place place) {
  const Tensor& tensor = read.value.constant;
  const bool adds = read.role == InputRole::kShift;
  const bool scales = read.role == InputRole::kGain;
  const bool joins = read.role == InputRole::kSource;
  const bool is_bias = adds && place.stage == Stage::kWeighted;
  const bool is_gain = scales && place.stage == Stage::kNormalised;
  const bool is_named_fixed = is_state && is_named_as_fixed(read.name);
  // A layer of one output has a bias of one element, but never a scalar.
  if (tensor.shape().rank() == 0 || (tensor.elements() == 1 && !is_bias)) {
    return judge_one_number(read, is_state, place);
  }
  // A bias has one axis that matters; a mask or a table of positions has more.
  const bool is_vector = std::ranges::max(tensor.shape()) == tensor.elements();
  if ((is_bias || is_gain) && is_vector && !is_named_fixed) return kSurelyVector;
  const bool is_learned = looks_learned(tensor);
  if (is_named_as_weight(read.name) && (is_vector || is_learned) && (adds || scales || is_state)) {
    return kSurelyVector;
  }
  if (joins && is_named_as_variable(read.name)) {
    return read.is_uniform ? kPerhapsVector : kSurelyVector;
  }
  if (!is_learned || is_named_as_fixed(read.name) || is_sinusoid(tensor)) return kSurelyFixed;

  const bool is_hidden = place.follows_layer && place.precedes_layer;
  if (!is_state && read.is_uniform) {
    const bool is_fresh = (adds || scales) && to_doubles(tensor)[0] == (adds ? 0 : 1);
    return is_fresh && is_vector && is_hidden ? kPerhapsVector : kSurelyFixed;
  }
  if (joins) return kPerhapsVector;
  if (adds || scales) return is_hidden || (adds && !is_vector) ? kPerhapsVector : kPerhapsFixed;
  // Sub and Div standardise: the inputs, or anything in a file that names literals too.
  if (!is_state || !place.follows_layer) return kSurelyFixed;
  return is_hidden ? kPerhapsVector : kPerhapsFixed;
}

}  // namespace

Verdict judge_read(const ConstantRead& read, Standing standing, Place place) {
  using enum InputRole;
  const Tensor& tensor = read.value.constant;
  const bool is_state = standing == Standing::kState;
  if (read.role == kStatistic) {
    return gathers_statistics(read.consumer) ? Verdict{Role::kStatistic} : kSurelyFixed;
  }
  constexpr InputRoles kLearnable = {kData,      kSource, kTable, kFactor,
                                     kParameter, kShift,  kGain,  kFirstState};
  if (standing == Standing::kNoParameter || !kLearnable.has(read.role)) return kSurelyFixed;
  const bool is_matrix = read.role == kFactor || read.role == kTable;
  if (standing == Standing::kParameter) return {is_matrix ? Role::kMatrix : Role::kVector};

  // A zero initial state is gathered when a packed batch is sorted.
  if (read.role == kFirstState ||
      (read.role == kTable && read.is_uniform && tensor.shape().rank() > 2)) {
    if (read.is_uniform) return is_state ? kPerhapsVector : kSurelyFixed;
    return is_state ? kPerhapsVector : kSurelyVector;
  }
  if (is_matrix) {
    const bool is_basis = is_named_as_basis(read.name) || is_sinusoid(tensor);
    if (is_basis) return kPerhapsFixed;
    return {Role::kMatrix, is_state && !is_named_as_matrix(read.name)};
  }
  return read.role == kParameter ? kSurelyVector : judge_free(read, is_state, place);
}

}  // namespace recurra
