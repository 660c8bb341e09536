#include "ops/control/loop_stream.h"

#include <algorithm>
#include <utility>

#include "ops/attribute_reader.h"
#include "ops/operand.h"
#include "ops/table.h"

namespace recurra {
namespace {

using Kind = Timing::Kind;

// A Loop and its body both take two inputs before the carried values; the body gives one.
constexpr std::size_t kFirstCarried = 2;

// What a value of the body depends on. Only data and constants mean the same in every chunk.
enum class Role : std::uint8_t {
  kConstant,
  kData,      // the frames so far, or a carried value
  kTrip,      // the trip's number itself
  kControl,   // the trip's number or the sequence's length, in some other way
  kSequence,  // all the frames
};

class LoopBody {
 public:
  LoopBody(StreamContext& ctx, const Node& loop, const LoopForm& form)
      : ctx_(&ctx),
        loop_(&loop),
        body_(form.body.graph),
        carried_(form.carried),
        producers_(find_producers(*body_)),
        roles_(body_->values.size(), Role::kConstant) {}

  void stream() {
    assign_inputs();
    for (const Node& node : body_->nodes) assign_outputs(node);
    if (role(body_->outputs[0]) == Role::kData) refuse("it stops when its data says so");
    if (const Tensor* most = ctx_->graph().constant(loop_->input(0))) {
      if (to_ints(*most).at(0) < kEndOfAnySequence) refuse("it has a fixed number of trips");
    }
    Node streamed = *loop_;
    for (std::size_t i = 0; i < loop_->outputs.size(); ++i) {
      if (i < carried_ && role(body_->inputs[kFirstCarried + i]) != Role::kData) {
        ctx_->set_timing(loop_->outputs[i], {.kind = Kind::kLength, .is_opaque = true});
        if (role(body_->outputs[1 + i]) == Role::kData)
          refuse("it mixes its data with the sequence's length");
        continue;
      }
      if (role(body_->outputs[1 + i]) > Role::kData)
        refuse("its results depend on the trip's number");
      if (i < carried_) {
        ctx_->carry_output(streamed, kFirstCarried + i, i, message("state", i));
      } else {
        ctx_->set_frames(*loop_, loop_->outputs[i], {.kind = Kind::kFrames, .rate = rate_});
        if (ctx_->timing(loop_->outputs[i]).trail != 0) refuse("it has more trips than frames");
      }
    }
    ctx_->emit(std::move(streamed));
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const { ctx_->refuse(*loop_, cause); }
  Role role(ValueId value) const { return value == kNoValue ? Role::kConstant : roles_[value]; }

  // The value of the outer graph behind one of the body's inputs.
  ValueId outer(ValueId value) const {
    return loop_->input(std::ranges::find(body_->inputs, value) - body_->inputs.begin());
  }

  bool is_counter(std::size_t input) const {
    const ValueId start = loop_->inputs[input];
    const int producer = producers_[body_->outputs[input - 1]];
    if (producer < 0 || !is_integer(ctx_->type(start).dtype) || !ctx_->is_zero(start)) return false;
    const Node& next = body_->nodes[producer];
    const Tensor* step = body_->constant(next.input(1));
    return next.is("Add") && next.inputs[0] == body_->inputs[input] && step != nullptr &&
           to_ints(*step) == std::vector<int64_t>{1};
  }

  void assign_inputs() {
    roles_[body_->inputs[0]] = Role::kTrip;
    roles_[body_->inputs[1]] = Role::kControl;
    for (std::size_t input = 0; input < loop_->inputs.size(); ++input) {
      const Kind kind = ctx_->timing(loop_->inputs[input]).kind;
      const bool is_captured = input >= kFirstCarried + carried_;
      if (kind == Kind::kLatest || (kind == Kind::kFrames && !is_captured)) {
        ctx_->refuse_look_ahead(*loop_,
                                "it starts from a value of the whole sequence, so it looks ahead");
      }
      if (input < kFirstCarried) continue;
      Role& found = roles_[body_->inputs[input]];
      if (kind == Kind::kFrames) {
        found = Role::kSequence;
        rate_ = ctx_->exact_frames(*loop_, static_cast<int>(input)).rate;
      } else if (kind == Kind::kLength) {
        found = Role::kControl;
      } else if (!is_captured) {
        found = is_counter(input) ? Role::kTrip : Role::kData;
      }
    }
  }

  bool takes_current_frame(const Node& node) const {
    if (!node.is("Gather") || role(node.inputs[0]) != Role::kSequence ||
        role(node.inputs[1]) != Role::kTrip)
      return false;
    const ValueId sequence = outer(node.inputs[0]);
    const Timing& time = ctx_->timing(sequence);
    const auto axis = AttributeReader(node).get<int64_t>("axis", 0);
    return time.rate == rate_ &&
           time.at.axis == normalize_axis(axis, ctx_->type(sequence).shape.rank());
  }

  void assign_outputs(const Node& node) {
    Role result = Role::kConstant;
    bool has_data = false;
    for (const ValueId value : node.inputs) {
      result = std::max(result, role(value));
      has_data = has_data || role(value) == Role::kData;
    }
    const bool keeps_number =
        kind_of(node) == OpKind::kReshape || node.is("Identity") || node.is("Cast");
    if (takes_current_frame(node)) {
      result = Role::kData;
    } else if (result == Role::kSequence) {
      refuse("its body reads more than the current frame, so it may look ahead");
    } else if (result > Role::kData && has_data) {
      refuse("its results depend on the trip's number");
    } else if (result == Role::kTrip && !keeps_number) {
      result = Role::kControl;
    }
    for (const ValueId value : node.outputs) {
      if (value != kNoValue) roles_[value] = result;
    }
  }

  StreamContext* ctx_;
  const Node* loop_;
  Subgraph body_;
  std::size_t carried_;
  std::vector<int> producers_;
  std::vector<Role> roles_;
  int64_t rate_ = 0;
};

}  // namespace

void stream_loop(StreamContext& ctx, const Node& node, const LoopForm& form) {
  LoopBody(ctx, node, form).stream();
}

void expose_loop_state(Graph& graph, Node& node, const LoopForm& form) {
  if (form.stacked.empty()) {
    Graph body = *form.body.graph;
    body.outputs.push_back(body.add_constant(scalar_tensor(0, DType::kBool)));
    node.attributes["body"] = std::make_shared<const Graph>(std::move(body));
  }
  expose_outputs(graph, node, 0, form.carried + std::max<std::size_t>(form.stacked.size(), 1));
}

}  // namespace recurra
