#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "passes/loops/forms/editor.h"

namespace recurra::forms {

/// Exporters write "no end" as the largest 32-bit or 64-bit number, or as a billion.
inline constexpr int64_t kNoEnd = 1'000'000'000;

/// A number as a sum of multiples of unknown ones, such as "the trip's number + the length - 1".
struct Count {
  /// A value's one element, or with an axis other than kItself, its size along that axis.
  using Unknown = std::pair<ValueId, int64_t>;
  static constexpr int64_t kItself = INT64_MAX;

  int64_t constant = 0;
  std::map<Unknown, int64_t> factors = {};
  /// Of the tensor that holds it, where that is known. Without a rank, it may hold many elements.
  DType dtype = DType::kUndefined;
  int rank = -1;
  /// It is sure to have no fraction.
  bool is_whole = true;

  int64_t factor_of(ValueId value) const;
  Count without(ValueId value) const;
  /// Nothing if the numbers grow too large to be counts.
  std::optional<Count> plus(const Count& other, int64_t times = 1) const;
  /// By how much it exceeds `other`, if that is a constant.
  std::optional<int64_t> excess_over(const Count& other) const;
};

/// The value of which this one is a plain copy, as exporters write those; or itself.
ValueId original_of(const Editor& editor, ValueId value);

/// Reads the arithmetic on counters and sizes.
class Counting {
 public:
  explicit Counting(Editor& editor) : editor_(&editor) {}

  Editor& editor() const { return *editor_; }
  /// States what a value without a producer is. Earlier conclusions are dropped.
  void assume(ValueId value, const Count& count);
  /// Drops the conclusions, for when values have new producers.
  void forget() { found_.clear(); }
  /// What cannot be taken apart is an unknown of its own.
  Count of(ValueId value) { return of(value, 0); }
  Count size_of(ValueId tensor, int64_t axis) { return size_of(tensor, axis, 0); }
  /// The elements of a list, such as a Slice's starts. Empty if they cannot be told apart.
  std::vector<Count> elements(ValueId value) { return elements(value, 0); }
  /// Counts that are all positive exactly when the condition holds. Nothing if there are no such.
  std::optional<std::vector<Count>> conditions(ValueId value);

  /// Computes a count, as an int64 of rank 0.
  ValueId emit(const Count& count);

 private:
  Count of(ValueId value, int depth);
  Count size_of(ValueId tensor, int64_t axis, int depth);
  std::vector<Count> elements(ValueId value, int depth);
  std::optional<Count> take_apart(const Node& node, int depth);
  std::optional<Count> picked_size(const Node& node, int depth);
  Count unknown(ValueId value) const;

  Editor* editor_;
  std::unordered_map<ValueId, Count> assumed_;
  std::unordered_map<ValueId, Count> found_;
};

}  // namespace recurra::forms
