// A step is one stage, or two for a GRU that resets h before its product. A stage takes the units a
// group of vectors at a time, whose sums and gates stay in registers. Its weights are read once, in
// order, and are scaled for short_math.h. For each group they are:
//   the biases    [blocks][gates][kLanes]
//   W             [inputs][blocks][gates][kLanes]
//   R's bias      [blocks][kLanes], for the candidate of a linear_before_reset GRU alone
//   R             [hidden][blocks][gates][kLanes]
// Lanes past the last unit hold garbage that nothing reads.

#include "kernels/small_cell.h"

#include "kernels/simd/short_math.h"

namespace recurra::RECURRA_ISA {
namespace {

enum class Stage : std::uint8_t { kRnn, kReluRnn, kLstm, kGru, kGruGates, kGruCandidate };

constexpr int gates_of(Stage stage) {
  return stage == Stage::kLstm ? 4 : stage == Stage::kGru ? 3 : stage == Stage::kGruGates ? 2 : 1;
}

constexpr Stage first_stage(const CellRule& rule) {
  if (rule.kind == CellKind::kLstm) return Stage::kLstm;
  if (rule.kind == CellKind::kRnn) return rule.plain ? Stage::kRnn : Stage::kReluRnn;
  return rule.linear_before_reset ? Stage::kGru : Stage::kGruGates;
}

// The vectors of the next group, when this many units are left. None is left to go alone.
constexpr int group_blocks(int units) {
  return units <= kLanes ? 1 : units <= 2 * kLanes || (units - 1) / kLanes == 3 ? 2 : 3;
}

// Packs one stage, unless `to` is null. Gives its elements.
[[gnu::cold]] int64_t pack_stage(const SmallCellWeights& cell, Stage stage, float* to) {
  const int gates = gates_of(stage);
  const int first_gate = stage == Stage::kGruCandidate ? 2 : 0;
  const double last_scale = stage == Stage::kReluRnn    ? 1
                            : stage == Stage::kGruGates ? kSigmoidScale
                                                        : kTanhScale;
  const auto at = [](const float* bias, int row) { return bias == nullptr ? 0.0 : bias[row]; };
  int64_t count = 0;
  for (int first = 0, end = 0; first < cell.hidden; first = end) {
    end = first + group_blocks(cell.hidden - first) * kLanes;
    const auto put = [&](int from_gate, auto value) {
      for (int block = first; block < end; block += kLanes) {
        for (int gate = from_gate; gate < gates; ++gate) {
          const double scale = gate == gates - 1 ? last_scale : kSigmoidScale;
          const int row = cell.rule->gate_at[first_gate + gate] * cell.hidden;
          for (int unit = block; to != nullptr && unit < block + kLanes; ++unit) {
            *to++ = unit < cell.hidden ? static_cast<float>(scale * value(gate, row + unit)) : 0;
          }
          count += kLanes;
        }
      }
    };
    const int apart = stage == Stage::kGru ? 2 : gates;
    put(0, [&](int gate, int row) {
      return at(cell.w_bias, row) + (gate == apart ? 0 : at(cell.r_bias, row));
    });
    for (int k = 0; k < cell.inputs; ++k)
      put(0, [&](int /*gate*/, int row) { return cell.w[row * cell.inputs + k]; });
    put(apart, [&](int /*gate*/, int row) { return at(cell.r_bias, row); });
    for (int k = 0; k < cell.hidden; ++k)
      put(0, [&](int /*gate*/, int row) { return cell.r[row * cell.hidden + k]; });
  }
  return count;
}

int64_t pack_cell(const SmallCellWeights& cell, float* to) {
  const Stage stage = first_stage(*cell.rule);
  const int64_t count = pack_stage(cell, stage, to);
  if (stage != Stage::kGruGates) return count;
  return count + pack_stage(cell, Stage::kGruCandidate, to == nullptr ? nullptr : to + count);
}

// One row's state.
struct alignas(64) RowState {
  // Of even and of odd steps: every group's product reads all of the old h.
  float h[2][kMostSmallCellUnits];
  // An LSTM's cell state, or between a GRU's two stages, r * h.
  float c[kMostSmallCellUnits];
  float z[kMostSmallCellUnits];
};

struct RowStep {
  int inputs;
  int hidden;
  const float* x;
  const float* h;
  /// The same, perhaps unpadded: the first step's product need not wait for h to be copied.
  const float* h_factors;
  float* h_next;
  RowState* state;
  float* y;
};

// Adds v[k] times row k of the weights to the sums, and moves `weights` past those rows. Few sums
// would wait on each other, so each is then kept in parts.
template <int kParts, int kSums>
[[gnu::always_inline]] inline void add_rows(Floats (&sums)[kParts][kSums], const float*& weights,
                                            const float* v, int depth) {
  const auto add = [&](int part) RECURRA_INLINE_LAMBDA {
    const Floats factor = splat(*v++);
    for_each_index<kSums>([&](int sum) RECURRA_INLINE_LAMBDA {
      sums[part][sum] += factor * load(weights + sum * kLanes);
    });
    weights += kSums * kLanes;
  };
  for (; depth >= kParts; depth -= kParts) for_each_index<kParts>(add);
  if constexpr (kParts > 1) {
    for (; depth > 0; --depth) add(0);
  }
}

template <Stage kStage, int kBlocks>
[[gnu::always_inline]] inline void advance_group(const RowStep& step, int first,
                                                 const float*& weights) {
  constexpr int kGates = gates_of(kStage);
  constexpr int kSums = kGates * kBlocks;
  constexpr int kParts = kSums >= 8 ? 1 : kSums >= 3 ? 2 : 4;
  Floats sums[kParts][kSums] = {};
  const auto total = [&](int sum) RECURRA_INLINE_LAMBDA {
    if constexpr (kParts == 4) return (sums[0][sum] + sums[1][sum]) + (sums[2][sum] + sums[3][sum]);
    if constexpr (kParts == 2) return sums[0][sum] + sums[1][sum];
    return sums[0][sum];
  };
  for_each_index<kSums>([&](int sum)
                            RECURRA_INLINE_LAMBDA { sums[0][sum] = load(weights + sum * kLanes); });
  weights += kSums * kLanes;
  add_rows(sums, weights, step.x, step.inputs);
  [[maybe_unused]] Floats from_x[kBlocks];
  if constexpr (kStage == Stage::kGru) {
    for_each_index<kBlocks>([&](int block) RECURRA_INLINE_LAMBDA {
      from_x[block] = total(3 * block + 2);
      for_each_index<kParts>([&](int part) RECURRA_INLINE_LAMBDA {
        sums[part][3 * block + 2] = part == 0 ? load(weights + block * kLanes) : Floats{};
      });
    });
    weights += kBlocks * kLanes;
  }
  float* const c = step.state->c;
  add_rows(sums, weights, kStage == Stage::kGruCandidate ? c : step.h_factors, step.hidden);

  // The CPU overlaps only the chains that are near each other, so all blocks take their first
  // activations before any takes its last.
  Floats argument[kBlocks];
  Floats gate[kBlocks];
  for_each_index<kBlocks>([&](int block) RECURRA_INLINE_LAMBDA {
    const int unit = first + block * kLanes;
    const auto sum = [&](int index) RECURRA_INLINE_LAMBDA { return total(block * kGates + index); };
    if constexpr (kStage == Stage::kLstm) {
      const Floats i = sigmoid_of_scaled(sum(0));
      const Floats g = tanh_of_scaled(sum(3));
      const Floats next = i * g + sigmoid_of_scaled(sum(2)) * load(c + unit);
      store(c + unit, next);
      argument[block] = next * static_cast<float>(kTanhScale);
    } else if constexpr (kStage == Stage::kGru) {
      argument[block] = sigmoid_of_scaled(sum(1)) * sum(2) + from_x[block];
    } else if constexpr (kStage == Stage::kGruGates) {
      store(c + unit, sigmoid_of_scaled(sum(1)) * load(step.h + unit));
    } else {
      argument[block] = sum(0);
    }
  });
  for_each_index<kBlocks>([&](int block) RECURRA_INLINE_LAMBDA {
    if constexpr (kStage == Stage::kGruCandidate) {
      gate[block] = load(step.state->z + first + block * kLanes);
    } else if constexpr (kGates > 1) {
      gate[block] = sigmoid_of_scaled(total(block * kGates + (kStage == Stage::kLstm ? 1 : 0)));
    }
  });
  for_each_index<kBlocks>([&](int block) RECURRA_INLINE_LAMBDA {
    const int unit = first + block * kLanes;
    if constexpr (kStage == Stage::kGruGates) {
      store(step.state->z + unit, gate[block]);
    } else {
      Floats h;
      if constexpr (kStage == Stage::kRnn) {
        h = tanh_of_scaled(argument[block]);
      } else if constexpr (kStage == Stage::kReluRnn) {
        h = at_least(argument[block], Floats{});
      } else if constexpr (kStage == Stage::kLstm) {
        h = tanh_of_scaled(argument[block], gate[block]);
      } else {
        h = gate[block] * load(step.h + unit) + tanh_of_scaled(argument[block], 1.0F - gate[block]);
      }
      store(step.h_next + unit, h);
      if (step.y == nullptr) return;
      block + 1 < kBlocks ? store(step.y + unit, h)
                          : store_up_to(step.y + unit, h, step.hidden - unit);
    }
  });
}

// kOnlyBlocks is the size of the only group, or 0 if there are several.
template <Stage kStage, int kOnlyBlocks>
[[gnu::always_inline]] inline void advance_stage(const RowStep& step, const float*& weights) {
  if constexpr (kOnlyBlocks > 0) {
    advance_group<kStage, kOnlyBlocks>(step, 0, weights);
  } else {
    for (int first = 0; first < step.hidden;) {
      if (group_blocks(step.hidden - first) == 3) {
        advance_group<kStage, 3>(step, first, weights);
        first += 3 * kLanes;
      } else {
        advance_group<kStage, 2>(step, first, weights);
        first += 2 * kLanes;
      }
    }
  }
}

template <Stage kStage, int kOnlyBlocks>
void run_cell(const SmallCellCall& call) {
  constexpr bool kHasC = kStage == Stage::kLstm;
  const int hidden = call.hidden;
  RowState states[kMostSmallCellRows];
  for (int row = 0; row < call.rows; ++row) {
    for (int unit = 0; unit < hidden; unit += kLanes) {
      const auto initial = [&](const float* state, int64_t stride) RECURRA_INLINE_LAMBDA {
        return state == nullptr ? Floats{} : load_up_to(state + row * stride + unit, hidden - unit);
      };
      store(states[row].h[0] + unit, initial(call.initial_h, call.h_row_stride));
      if (kHasC) store(states[row].c + unit, initial(call.initial_c, call.c_row_stride));
    }
  }
  // Rows take turns, so that one's chain fills the gaps in another's.
  for (int64_t t = 0; t < call.steps; ++t) {
    for (int row = 0; row < call.rows; ++row) {
      const RowStep step{.inputs = call.inputs,
                         .hidden = hidden,
                         .x = call.x + t * call.x_time_stride + row * call.x_row_stride,
                         .h = states[row].h[t & 1],
                         .h_factors = t == 0 && call.initial_h != nullptr
                                          ? call.initial_h + row * call.h_row_stride
                                          : states[row].h[t & 1],
                         .h_next = states[row].h[~t & 1],
                         .state = &states[row],
                         .y = call.y == nullptr
                                  ? nullptr
                                  : call.y + t * call.y_time_stride + row * call.y_row_stride};
      const float* weights = call.weights;
      advance_stage<kStage, kOnlyBlocks>(step, weights);
      if constexpr (kStage == Stage::kGruGates)
        advance_stage<Stage::kGruCandidate, kOnlyBlocks>(step, weights);
    }
  }
  for (int row = 0; row < call.rows; ++row) {
    for (int unit = 0; unit < hidden; unit += kLanes) {
      const auto give = [&](const float* state, float* to) RECURRA_INLINE_LAMBDA {
        if (to != nullptr) store_up_to(to + row * hidden + unit, load(state + unit), hidden - unit);
      };
      give(states[row].h[call.steps & 1], call.final_h);
      if (kHasC) give(states[row].c, call.final_c);
    }
  }
}

template <Stage kStage>
SmallCellKernels::Run choose_size(int hidden) {
  return hidden <= kLanes ? &run_cell<kStage, 1> : &run_cell<kStage, 0>;
}

SmallCellKernels::Run choose_cell(const CellRule& rule, int hidden) {
  switch (first_stage(rule)) {
    case Stage::kLstm:
      return choose_size<Stage::kLstm>(hidden);
    case Stage::kGru:
      return choose_size<Stage::kGru>(hidden);
    case Stage::kRnn:
      return choose_size<Stage::kRnn>(hidden);
    case Stage::kReluRnn:
      return choose_size<Stage::kReluRnn>(hidden);
    default:
      return choose_size<Stage::kGruGates>(hidden);
  }
}

constexpr SmallCellKernels kSmallCell = {
    [](const SmallCellWeights& cell) { return pack_cell(cell, nullptr); },
    [](const SmallCellWeights& cell, float* packed) { pack_cell(cell, packed); }, &choose_cell};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(SmallCellKernels, simd::kSmallCell)
}  // namespace recurra
