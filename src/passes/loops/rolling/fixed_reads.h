#pragma once

#include <unordered_map>

#include "passes/loops/forms/counting.h"

namespace recurra::forms {

/// `x[:, 3]`, as a Gather, a Slice or one part of a Split gives it.
struct FixedRead {
  ValueId data = kNoValue;
  int64_t axis = 0;
  int64_t position = 0;
  bool keeps_axis = false;
  /// It gives a frame only if the data is long enough, and no error otherwise.
  bool needs_size = false;
  /// For a Split, its number of parts; otherwise 0.
  int64_t parts = 0;

  bool has_same_source(const FixedRead& other) const {
    return data == other.data && axis == other.axis && keeps_axis == other.keeps_axis;
  }
};

/// The fixed reads among some of an editor's nodes, by the values that they make.
class FixedReads {
 public:
  FixedReads(Editor& editor, std::span<const int> nodes);

  /// Null unless the value is one.
  const FixedRead* find(ValueId value) const;

 private:
  void add_parts(const Editor& editor, const Node& split);

  std::unordered_map<ValueId, FixedRead> reads_;
};

}  // namespace recurra::forms
