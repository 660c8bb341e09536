#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/attribute_reader.h"
#include "ops/description.h"
#include "ops/plan_context.h"

namespace recurra {

class StreamContext;

/// One node's operation. The constructor takes an AttributeReader, and checks the attributes. An
/// op is immutable, and shared by all threads.
class Op {
 public:
  virtual ~Op() = default;
  /// The shape rule and the kernel calls.
  virtual void plan(PlanContext& ctx) const = 0;
  /// The same for the backward pass. Needed if the op's row has `gradients`.
  virtual void plan_gradient(PlanContext& ctx, const Gradients& gradients) const;

  /// The axis of the output whose position i depends only on position i of the input's axis, or
  /// kMixedAxis, or kUntracedAxis. By this alone, an op that treats each frame on its own streams.
  virtual int follow_axis(const AxisQuery& query) const = 0;
  /// For an op that works along time: emits the node's form for a chunk, and sets the timings of
  /// its outputs. False if this node treats each frame on its own. Some input has frames.
  virtual bool stream(StreamContext& ctx, const Node& node) const;
  /// Gives the node the outputs that `stream` carries, such as a final state, if it omits them.
  virtual void expose_state(Graph& graph, Node& node) const;
  /// In an export for one length: rewrites a node that has that length written into it.
  virtual void open_length(StreamContext& ctx, Graph& graph, Node& node) const;
  /// For a product or a recurrence: the work that bounds its speed. Nothing if that is not known.
  virtual std::optional<std::vector<ProductWork>> products(const TypedNode& node) const;
};

/// Sets of inputs. The last bit stands for all later inputs too.
using InputMask = std::uint32_t;
inline constexpr InputMask kNoInputs = 0;
inline constexpr InputMask kFirstInput = 1;
inline constexpr InputMask kAllInputs = ~InputMask{0};
constexpr bool contains(InputMask mask, std::size_t index) {
  return (mask >> (index < 31 ? index : 31) & 1U) != 0;
}

inline constexpr int kAnyCount = 1 << 30;

/// One row of the op table.
struct OpDef {
  std::string_view type;
  std::unique_ptr<Op> (*make)(AttributeReader&) = nullptr;
  OpKind kind = OpKind::kUnstated;
  InputRoles roles = {};
  /// The first `min_inputs` are checked to be present before the op is planned.
  int min_inputs = 1;
  int max_inputs = 1;
  int max_outputs = 1;
  /// The inputs that gradients reach.
  InputMask gradients = kNoInputs;
  /// The op takes float16 as it is, as those that only move elements do. Otherwise it sees
  /// float32, and if its first float input was float16, its float32 outputs are rounded to that.
  bool keeps_half = false;
  /// Outputs after `max_outputs` that autodiff adds, for the op to save what its gradient needs.
  int saved_outputs = 0;
  /// The outputs differ from call to call, so the op is never folded or merged with its twin.
  bool random = false;
  /// In the engine's domain, rather than ONNX's.
  bool internal = false;
  /// The gradient touches only a part of the first input's, and can add onto the sum so far.
  bool chains_gradient = false;
};

template <class T>
std::unique_ptr<Op> make(AttributeReader& attributes) {
  if constexpr (std::is_constructible_v<T, AttributeReader&>) {
    return std::make_unique<T>(attributes);
  } else {
    return std::make_unique<T>();
  }
}

/// Each file of ops has one function that appends its rows; its folder's registry.cpp calls those.
using OpTable = std::vector<OpDef>;

}  // namespace recurra
