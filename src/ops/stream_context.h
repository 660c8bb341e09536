#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "ops/description.h"
#include "ops/reach.h"

namespace recurra {

/// A graph as it would be at one sequence length.
struct Probe {
  /// The length, in the units that all probes of the graph share.
  int64_t units = 1;
  std::vector<TensorType> types;
  /// Defined for the values that follow from constants and shapes alone.
  std::vector<Tensor> values;
};

/// State that streaming adds. It starts as zeros.
struct AddedState {
  std::string name;
  DType dtype = DType::kUndefined;
  /// It has the shape of this value of `StreamingGraph::whole`...
  ValueId like = kNoValue;
  /// ...with `frames` along `axis`, unless that is -1.
  int axis = -1;
  int64_t frames = 0;
  /// It only says which elements of the state before it have left their initial value.
  bool is_flag = false;

  /// Given the types of the values of `StreamingGraph::whole`.
  TensorType type_among(std::span<const TensorType> types) const {
    TensorType type{dtype, types[like].shape};
    if (axis >= 0) type.shape[axis] = frames;
    return type;
  }
};

struct StreamingGraph {
  /// Takes a chunk. The added states follow the source's inputs, and their next values its outputs.
  Graph step;
  /// The whole-sequence graph, for any length.
  Graph whole;
  std::vector<AddedState> states;
  /// Types that the inputs of `step` may have.
  std::vector<TensorType> example = {};
  /// A chunk's length must be a multiple of this, because of strides in time.
  int64_t chunk_multiple = 1;
  /// The time axis of each of the source's outputs, or -1.
  std::vector<int> output_time_axes;
  /// The graphs are right only for the input sizes that they were made with.
  bool is_specialised = false;
};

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
  /// kLength: it treats lengths on either side of this one differently, unless that is 0.
  int64_t threshold = 0;

  // For kFrames. A chunk of `u` units, after `s` units, holds the whole sequence's frames from
  // `s * rate`: first `u * rate + lead` right ones, then `trail` that lack their future.
  AxisPosition at = {};
  int64_t rate = 0;
  int64_t lead = 0;
  int64_t trail = 0;
  /// With a delay, `lead` and `trail` are 0, and a sequence of `u` units has `u * rate + offset`.
  int64_t offset = 0;
  /// All its frames are equal, so it fits any other value whose axis has its size.
  bool is_uniform = false;

  bool has_frames() const { return kind == Kind::kFrames; }
  int64_t frames(const Probe& probe) const { return rate * probe.units + offset + lead + trail; }
};

/// Exporters write "no end" as the largest 32-bit or 64-bit number, or as a billion.
inline constexpr int64_t kEndOfAnySequence = 1'000'000'000;

/// A bound on the length that is at least this is taken for none.
inline constexpr int64_t kLongestCap = int64_t{1} << 20;

/// Ends the refusal of a node that takes frames one by one.
inline constexpr std::string_view kUnrolledLoops =
    "; a loop that was unrolled streams only if its steps are alike, but for the first few";

/// Thrown when a stride does not divide the probes' lengths.
struct NeedsLongerUnit {
  int64_t factor;
};

/// A refusal that may be the fault of the probes' sizes.
class SizeDependentError : public Error {
 public:
  using Error::Error;
};

/// What one node of the whole-sequence graph has added to the step's nodes and states.
struct Emission {
  std::size_t first_node = 0;
  std::size_t end_node = 0;
  std::size_t first_state = 0;
  std::size_t end_state = 0;
  std::optional<Reach> reach = {};
};

/// A state while it is being added.
struct Carried {
  /// Its value at the start of a chunk.
  ValueId value;
  std::size_t output;
};

/// What an op streams with: the facts about the values seen so far, and the
/// graph that takes a chunk. Every value keeps its id, and the shape that it has for a whole
/// sequence as long as the chunk.
class StreamContext {
 public:
  /// `declared_frames` is the length that the model was exported for, or -1.
  StreamContext(const Graph& graph, std::vector<Probe> probes, int64_t unit_frames,
                int64_t declared_frames, bool delays);

  /// Whether frames may come late. A node that looks along time then states its Reach, and is
  /// emitted for a whole sequence, where it would otherwise carry a history.
  bool delays() const { return delays_; }
  /// Sets the timing of the node's first output too, whose time axis is `output_axis`, or else that
  /// of its timed `input`.
  void set_reach(const Node& node, int input, Reach reach, int output_axis = -1);
  bool has_reach() const { return emission_.reach.has_value(); }
  /// Whether the input is a list of sizes that follows the sequence's length. Has the probes made
  /// longer than any number that it compares the length with.
  bool follows_length(const Node& node, int input) const;
  /// Ends the emission of a node.
  void end_node();
  const std::vector<Emission>& emissions() const { return emissions_; }

  const Graph& graph() const { return result_.whole; }
  std::span<const Probe> probes() const { return probes_; }
  int64_t unit_frames() const { return unit_frames_; }
  /// In the first probe.
  const TensorType& type(ValueId value) const { return probes_[0].types[value]; }
  int64_t declared_frames() const { return declared_frames_; }
  /// kFixed for an omitted value.
  const Timing& timing(ValueId value) const;
  /// The time axis of an input, or -1 if it has no frames.
  int time_axis(const Node& node, int input) const;
  void set_timing(ValueId value, const Timing& timing);
  /// Sets a value's frames, of which at most `lead` extra ones are right; the rest trail.
  void set_frames(const Node& node, ValueId value, Timing timing);
  /// The elements of an input that must not depend on time or data.
  std::vector<int64_t> fixed_ints(const Node& node, int input);
  /// Throws unless the inputs from `first` on are kFixed.
  void require_fixed(const Node& node, int first) const;
  /// For a node that treats each frame on its own. Throws if it also reads what follows from the
  /// sequence's end or length.
  void require_frames_alone(const Node& node) const;
  /// The first input whose elements the node reads with this timing, or -1. A length that decides
  /// only a shape does not count, since the probes check that.
  int find_input(const Node& node, Timing::Kind kind) const;
  /// The timing of an input whose time axis is not merged with another.
  Timing plain_frames(const Node& node, int input) const;
  /// The same for a recurrence, which must see each frame once: none that the next chunk repeats.
  Timing exact_frames(const Node& node, int input) const;
  bool is_zero(ValueId value) const;

  std::string refusal(const Node& node, std::string_view cause, bool looks_ahead = false) const;
  template <class... Parts>
  [[noreturn]] void refuse(const Node& node, const Parts&... cause) const {
    throw Error(refusal(node, message(cause...)));
  }
  /// Only for a node whose results depend on later frames: it advises a causal model.
  template <class... Parts>
  [[noreturn]] void refuse_look_ahead(const Node& node, const Parts&... cause) const {
    throw Error(refusal(node, message(cause...), true));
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
  void carry_output_as(Node& node, std::size_t input, std::size_t output, std::string name);
  /// `name`, lengthened until no value has it.
  std::string unused_name(std::string name) const;
  /// A name for a state of this node.
  std::string state_name(const Node& node, std::string_view role) const;

  StreamingGraph& result() { return result_; }

 private:
  StreamingGraph result_;
  std::vector<Probe> probes_;
  int64_t unit_frames_;
  int64_t declared_frames_;
  std::vector<Timing> timings_;
  bool delays_;
  std::vector<Emission> emissions_;
  /// Of the node in hand.
  Emission emission_;
};

/// Gives the node this many outputs, and a value to each from `first` on that it omits.
void expose_outputs(Graph& graph, Node& node, std::size_t first, std::size_t count);

}  // namespace recurra
