#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace recurra {

/// Scrambles a key with a number, to make independent keys (SplitMix64's output function).
constexpr std::uint64_t mix_key(std::uint64_t key, std::uint64_t number) {
  key += 0x9E3779B97F4A7C15 * (number + 1);
  key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9;
  key = (key ^ (key >> 27)) * 0x94D049BB133111EB;
  return key ^ (key >> 31);
}

/// For training: turns on each Dropout that has no `training_mode` input, in subgraphs too, and
/// gives each a seed of its own. A mask then depends only on that and on CallState::random_key.
void activate_dropout(Graph& graph);

}  // namespace recurra
