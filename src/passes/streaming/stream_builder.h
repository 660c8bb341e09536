#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "passes/streaming/axis_flow.h"
#include "passes/streaming/streaming.h"

namespace recurra {

/// How a value depends on time.
struct Timing {
  enum class Kind : std::uint8_t {
    kFixed,   ///< Not at all.
    kLength,  ///< Through the sequence's length alone, like a shape.
    kFrames,  ///< It has a time axis.
    kLatest,  ///< It follows from the frames so far and has no time axis, like a final state.
  };

  Kind kind = Kind::kFixed;
  /// It follows from state that the model itself carries.
  bool from_state = false;
  /// kLength: it came through arithmetic and is equal in all probes, which proves nothing.
  bool is_opaque = false;

  // For kFrames. A chunk of `u` units, after `s` units, holds the whole sequence's frames from
  // `s * rate`: first `u * rate + lead` right ones, then `trail` that lack their future.
  AxisPosition at = {};
  int64_t rate = 0;
  int64_t lead = 0;
  int64_t trail = 0;
  /// All its frames are equal, so it fits any other value whose axis has its size.
  bool is_uniform = false;

  bool has_frames() const { return kind == Kind::kFrames; }
  int64_t frames(const Probe& probe) const { return rate * probe.units + lead + trail; }
};

/// Exporters write "no end" as the largest 32-bit or 64-bit number, or as a billion.
inline constexpr int64_t kEndOfAnySequence = 1'000'000'000;

/// Thrown when a stride does not divide the probes' lengths.
struct NeedsLongerUnit {
  int64_t factor;
};

/// A state while it is being added.
struct Carried {
  /// Its value at the start of a chunk.
  ValueId value;
  std::size_t output;
};

/// What the rules of the streaming pass share: the facts about the values seen so far, and the
/// graph that takes a chunk. Every value keeps its id, and the shape that it has for a whole
/// sequence as long as the chunk.
class StreamBuilder {
 public:
  StreamBuilder(const Graph& graph, std::vector<Probe> probes, int64_t unit_frames);

  const Graph& graph() const { return result_.whole; }
  std::span<const Probe> probes() const { return probes_; }
  int64_t unit_frames() const { return unit_frames_; }
  /// In the first probe.
  const TensorType& type(ValueId value) const { return probes_[0].types[value]; }
  /// kFixed for an omitted value.
  const Timing& timing(ValueId value) const;
  void set_timing(ValueId value, const Timing& timing);
  /// Sets a value's frames, of which at most `lead` extra ones are right; the rest trail.
  void set_frames(const Node& node, ValueId value, Timing timing);
  /// The elements of an input that must not depend on time or data.
  std::vector<int64_t> fixed_ints(const Node& node, int input);
  /// Throws unless the inputs from `first` on are kFixed.
  void require_fixed(const Node& node, int first) const;
  /// The timing of an input whose time axis is not merged with another.
  Timing plain_frames(const Node& node, int input) const;
  /// The same for a recurrence, which must see each frame once: none that the next chunk repeats.
  Timing exact_frames(const Node& node, int input) const;
  bool is_zero(ValueId value) const;

  std::string refusal(const Node& node, std::string_view cause) const;
  template <class... Parts>
  [[noreturn]] void refuse(const Node& node, const Parts&... cause) const {
    throw Error(refusal(node, message(cause...)));
  }

  void emit(Node node) { result_.step.nodes.push_back(std::move(node)); }
  Graph& step() { return result_.step; }
  ValueId ints(const std::vector<int64_t>& values);
  ValueId scalar(double number, DType dtype);
  ValueId slice(ValueId value, int axis, int64_t start, int64_t end = INT64_MAX);

  /// Adds a state, which starts as `initial`, broadcast, or as zeros for kNoValue.
  Carried carry(AddedState state, ValueId initial);
  void set_next(const Carried& state, ValueId next) { result_.step.outputs[state.output] = next; }
  /// `value`, which is shaped and timed as input 0 of `node`, after the `frames` frames that went
  /// before it. Those start as `initial`.
  ValueId with_history(const Node& node, ValueId value, int64_t frames, ValueId initial,
                       std::string_view role = "history");
  /// Makes an input start from the node's output of the chunk before, unless the model does so.
  void carry_output(Node& node, std::size_t input, std::size_t output, std::string_view role);
  /// A name for a state of this node.
  std::string state_name(const Node& node, std::string_view role) const;

  StreamingGraph& result() { return result_; }

 private:
  StreamingGraph result_;
  std::vector<Probe> probes_;
  int64_t unit_frames_;
  std::vector<Timing> timings_;
};

// The rules for ops that work along time. Each emits the node's streaming form and sets its
// outputs' timings, or returns false if the node does not work along the time axis.
bool stream_window(StreamBuilder& builder, const Node& node);
bool stream_pad(StreamBuilder& builder, const Node& node);
bool stream_concat(StreamBuilder& builder, const Node& node);
bool stream_slice(StreamBuilder& builder, const Node& node);
bool stream_gather(StreamBuilder& builder, const Node& node);
bool stream_cell(StreamBuilder& builder, const Node& node);
bool stream_scan(StreamBuilder& builder, const Node& node);
bool stream_cumsum(StreamBuilder& builder, const Node& node);
void stream_loop(StreamBuilder& builder, const Node& node);

/// For a graph of one fixed length: makes a Slice in time count its end from the sequence's end.
void open_slice(StreamBuilder& builder, Graph& graph, Node& node);

/// The rule for any node.
void stream_node(StreamBuilder& builder, const Node& node);

}  // namespace recurra
