#include "passes/loops/forms/trips.h"

#include <algorithm>

namespace recurra::forms {
namespace {

// Adds a bound, unless a known one is as low, in place of those that are higher.
void add_bound(std::vector<Count>& bounds, const Count& bound) {
  const auto is_as_low = [&](const Count& known) { return bound.excess_over(known) >= 0; };
  if (std::ranges::any_of(bounds, is_as_low)) return;
  std::erase_if(bounds, [&](const Count& known) { return known.excess_over(bound) > 0; });
  bounds.push_back(bound);
}

// Whether `count` is positive where all those of `positive` are.
bool follows_from(const Count& count, const std::vector<Count>& positive) {
  return (count.factors.empty() && count.constant > 0) ||
         std::ranges::any_of(positive,
                             [&](const Count& other) { return count.excess_over(other) >= 0; });
}

// For `counter != end`: what the counter lacks, if it moves towards the end by one.
std::optional<Count> find_gap(const OpenLoop& loop) {
  const Editor& editor = loop.editor();
  const Node* differs = editor.made_by(original_of(editor, loop.condition), "Not");
  const Node* equal = differs != nullptr ? editor.made_by(differs->input(0), "Equal") : nullptr;
  for (int side = 0; equal != nullptr && side < 2; ++side) {
    std::optional<Count> gap =
        loop.counting.of(equal->input(side)).plus(loop.counting.of(equal->input(1 - side)), -1);
    if (gap && gap->factor_of(loop.trip) == -1) return gap;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Trips> count_trips(const OpenLoop& loop, const Node& node) {
  Counting& counting = loop.counting;
  Editor& editor = loop.editor();
  const std::optional<Count> gap = find_gap(loop);
  const std::optional<std::vector<Count>> conditions =
      gap ? std::vector{*gap} : counting.conditions(loop.condition);
  if (!conditions) return std::nullopt;
  const ValueId starts = node.input(1);
  const std::optional<std::vector<Count>> to_start =
      starts == kNoValue ? std::vector<Count>{} : counting.conditions(starts);

  Trips trips;
  std::vector<Count> sure = to_start.value_or(std::vector<Count>{});
  if (node.input(0) != kNoValue) {
    const Count most = counting.of(node.input(0));
    if (most.dtype != DType::kUndefined && !is_integer(most.dtype)) return std::nullopt;
    if (!most.factors.empty() || most.constant < kNoEnd)
      add_bound(trips.bounds, sure.emplace_back(most));
  }
  // The condition comes after a trip, so it allows one whatever it says.
  Values limits;
  const auto at_least_one = [&](ValueId most) {
    limits.push_back(editor.add("Max", {most, editor.add_number(1)}));
  };
  std::vector<Count> loose;
  bool is_fixed = true;
  for (const Count& condition : *conditions) {
    if (follows_from(condition, {})) continue;
    const int64_t step = -condition.factor_of(loop.trip);
    if (step <= 0 || !loop.moves_steadily(condition)) return std::nullopt;
    Count room = condition.without(loop.trip);
    if (room.factors.empty() && room.constant / step >= kNoEnd) continue;
    is_fixed = is_fixed && room.factors.empty();
    // The trip on which `room - step * trip` is no longer positive is the last.
    room.constant += 2 * step - 1;
    if (step != 1) {
      at_least_one(editor.add("Div", {counting.emit(room), editor.add_number(step)}));
    } else if (follows_from(room, sure)) {
      add_bound(trips.bounds, room);
    } else if (gap) {
      // A counter that starts past its end never meets it.
      const ValueId most = counting.emit(room);
      const ValueId meets = editor.add("Greater", {most, editor.add_number(0)});
      limits.push_back(editor.add("Where", {meets, most, editor.add_number(INT64_MAX)}));
    } else {
      at_least_one(counting.emit(loose.emplace_back(room)));
    }
  }
  // A loop that does not start has no trips, which a bound may say already.
  const bool always_starts = to_start && std::ranges::all_of(*to_start, [&](const Count& count) {
                               return follows_from(count, trips.bounds);
                             });
  if (limits.empty() && trips.bounds.size() == 1 && always_starts) trips.count = trips.bounds[0];
  for (const Count& bound : trips.bounds) {
    is_fixed = is_fixed && bound.factors.empty();
    limits.push_back(counting.emit(bound));
  }
  if (limits.empty()) return std::nullopt;
  trips.value = editor.add("Max", {editor.add("Min", limits), editor.add_number(0)});
  if (!always_starts) {
    const ValueId scalar = editor.add("Reshape", {starts, editor.add_ints({})});
    trips.value = editor.add("Where", {scalar, trips.value, editor.add_number(0)});
  }
  trips.bounds.insert(trips.bounds.end(), loose.begin(), loose.end());
  trips.is_fixed = is_fixed;
  return trips;
}

}  // namespace recurra::forms
