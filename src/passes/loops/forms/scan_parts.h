#pragma once

#include <unordered_set>
#include <vector>

#include "passes/loops/forms/examples.h"

namespace recurra::forms {

struct State {
  ValueId initial = kNoValue;
  /// In the body: at the start of a trip, and at its end.
  ValueId current = kNoValue;
  ValueId next = kNoValue;
  ValueId last = kNoValue;
};

/// A tensor outside the loop, of which each trip takes or gives one frame.
struct Framed {
  ValueId sequence = kNoValue;
  ValueId frame = kNoValue;
  int64_t axis = 0;
  bool reversed = false;
};

/// A loop whose body lies open among the nodes of an editor, so that patterns can cross its border.
struct ScanParts {
  /// The nodes before this one are outside the loop.
  int first_node = 0;
  std::vector<State> states;
  std::vector<Framed> inputs;
  std::vector<Framed> outputs;

  /// The states' next values, then the frames that it gives.
  Values results() const;
};

/// The inputs and outputs of a subgraph, as values of the editor.
struct OpenBody {
  Values inputs;
  Values outputs;
};
/// Copies the body of a well-formed node into the editor. It reads its captures where they are.
OpenBody open_body(Editor& editor, const Node& node, std::string_view name = "body");
/// For a well-formed Scan of opset 9 or later.
ScanParts open_scan(Editor& editor, const Node& scan);

/// What differs from trip to trip.
struct Varying {
  /// Those that the roots need, in an order in which they can run.
  std::vector<int> nodes;
  std::unordered_set<ValueId> values;
};
/// `seeds` are what the trips take besides the states and the frames.
Varying find_varying(const Editor& editor, const ScanParts& parts, const Values& roots,
                     const Values& seeds = {});

/// Gives the states and the frames the types that they have on an example's first trip. False if
/// those are not found, or if a state's changes.
bool assume_steady_types(const Editor& editor, const ScanParts& parts, Examples& examples);

/// Gives `node` the body that makes `results` of `inputs`, and appends the captures to its inputs.
/// What is the same on every trip stays outside.
void close_body(const Editor& editor, const ScanParts& parts, Values inputs, const Values& results,
                Node& node);
/// Adds the Scan, named as `origin`. Frames that the body only hands on go round it.
void add_scan(Editor& editor, ScanParts parts, const Node& origin);

/// An input that only counts the trips, for a Scan that has no other.
Framed empty_frames(Editor& editor, ValueId trips);
/// The frames in the order of the trips, along the first axis.
ValueId in_trip_order(Editor& editor, const Framed& input);
/// Makes the sequence of an output from its frames, which lie so.
void set_from_trip_order(Editor& editor, const Framed& output, ValueId frames);

}  // namespace recurra::forms
