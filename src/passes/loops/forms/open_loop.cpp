#include "passes/loops/forms/open_loop.h"

#include <algorithm>

namespace recurra::forms {

Values OpenLoop::roots() const {
  Values values = parts.results();
  values.push_back(condition);
  return values;
}

bool OpenLoop::moves_steadily(const Count& count) const {
  const int64_t step = count.factor_of(trip);
  if (step == 0 || std::abs(step) >= kNoEnd || !count.is_whole) return false;
  Values unknowns;
  for (const auto& [unknown, factor] : count.without(trip).factors)
    unknowns.push_back(unknown.first);
  const Varying found = find_varying(editor(), parts, unknowns, {trip});
  return std::ranges::none_of(
      unknowns, [&](ValueId value) { return value == kNoValue || found.values.contains(value); });
}

ValueId OpenLoop::stack(ValueId frame, int64_t axis, bool reversed) {
  Graph& graph = editor().graph();
  const ValueId sequence = graph.add_value(message(graph.values[frame].name, ":stacked"));
  parts.outputs.push_back({sequence, frame, axis, reversed});
  return sequence;
}

ValueId OpenLoop::add_state(ValueId initial, std::string_view role) {
  const ValueId current = editor().graph().add_value(message(name, ":", role));
  parts.states.push_back({initial, current});
  return current;
}

}  // namespace recurra::forms
