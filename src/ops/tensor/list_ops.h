#pragma once

#include <cstddef>
#include <string_view>

#include "ops/op.h"

namespace recurra {

/// One of ONNX's Sequence ops. Reading a model takes these away, so the op table lacks them.
struct ListOp {
  std::string_view type;
  std::size_t min_inputs;
  std::size_t max_inputs;
};

inline constexpr ListOp kListOps[] = {{"ConcatFromSequence", 1, 1},
                                      {"SequenceAt", 2, 2},
                                      {"SequenceConstruct", 1, kAnyCount},
                                      {"SequenceEmpty", 0, 0},
                                      {"SequenceErase", 1, 2},
                                      {"SequenceInsert", 2, 3},
                                      {"SequenceLength", 1, 1},
                                      {"SequenceMap", 1, kAnyCount},
                                      {"SplitToSequence", 1, 2}};

}  // namespace recurra
