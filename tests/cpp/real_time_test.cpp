// The promise of Stream::prepare, by counting. A plan is new memory, so no allocation means no
// plan.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "call_counts.h"
#include "recurra/recurra.h"
#include "ripple.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

using Ints = std::vector<int64_t>;

constexpr int64_t kRows = 2;
constexpr int64_t kChannels = 3;

// A model from x [rows, channels, frames] to the same, and from a number `knob`.
struct Net {
  Graph graph;
  ValueId x = input("x", {{kRows}, {kChannels}, {-1, "frames"}});
  ValueId knob = input("knob", {});

  ValueId input(const char* name, std::vector<DeclaredDim> dims) {
    Value& value = graph.values[graph.inputs.emplace_back(graph.add_value(name))];
    value.declared_dtype = DType::kFloat32;
    value.declared_shape = std::move(dims);
    return graph.inputs.back();
  }
  ValueId weight(const Shape& shape) {
    return graph.add_constant(ripple(shape, 0.4, static_cast<double>(graph.values.size())));
  }
  ValueId number(double value) { return graph.add_constant(scalar_tensor(value, DType::kFloat32)); }
  ValueId ints(const Ints& values) { return graph.add_constant(ints_tensor(values)); }

  // Leaves its final state in "h".
  ValueId cell(const char* type, int64_t gates, int64_t hidden, ValueId from,
               ValueId initial = kNoValue) {
    const ValueId y =
        graph.add_node(type, {graph.add_node("Transpose", {from}, {{"perm", Ints{2, 0, 1}}}),
                              weight({1, gates * hidden, kChannels}),
                              weight({1, gates * hidden, hidden}), kNoValue, kNoValue, initial});
    graph.nodes.back().outputs.push_back(graph.add_value("h"));
    const ValueId head = graph.add_node(
        "MatMul", {graph.add_node("Squeeze", {y, ints({1})}), weight({hidden, kChannels})});
    return graph.add_node("Transpose", {head}, {{"perm", Ints{1, 2, 0}}});
  }
  ValueId dilated_convolutions(ValueId from) {
    for (int64_t dilation = 1; dilation <= 64; dilation *= 2) {
      const ValueId sum =
          graph.add_node("Conv", {from, weight({kChannels, kChannels, 3})},
                         {{"pads", Ints{2 * dilation, 0}}, {"dilations", Ints{dilation}}});
      from = graph.add_node("Add", {from, graph.add_node("Tanh", {sum})});
    }
    return from;
  }
  // Tanh or Softmax of `from`, by whether `test` is above `level`.
  ValueId branch(ValueId test, double level, ValueId from) {
    const auto side = [](const char* type) {
      Graph body;
      body.inputs = {body.add_value()};
      body.outputs = {body.add_node("Neg", {body.add_node(type, {body.inputs[0]})})};
      return std::make_shared<const Graph>(std::move(body));
    };
    return graph.add_node("If", {graph.add_node("Greater", {test, number(level)}), from},
                          {{"then_branch", side("Tanh")},
                           {"else_branch", side("Softmax")},
                           {"captures", int64_t{1}}});
  }
  ValueId leaky_sum(ValueId from) {
    Graph body;
    body.inputs = {body.add_value(), body.add_value()};
    const ValueId mixed =
        body.add_node("MatMul", {body.inputs[0], body.add_constant(ripple({3, 3}, 0.4))});
    const ValueId next = body.add_node("Softsign", {body.add_node("Add", {mixed, body.inputs[1]})});
    body.outputs = {next, body.add_node("Neg", {next})};
    const ValueId y = graph.add_value();
    graph.nodes.push_back({.type = "Scan",
                           .inputs = {weight({kRows, kChannels}), from},
                           .outputs = {graph.add_value(), y},
                           .attributes = {{"body", std::make_shared<const Graph>(std::move(body))},
                                          {"num_scan_inputs", int64_t{1}},
                                          {"scan_input_axes", Ints{2}},
                                          {"scan_output_axes", Ints{2}}}});
    return y;
  }

  Session load(ValueId y, int threads = 1) {
    graph.outputs = {y};
    if (const ValueId h = graph.find_value("h"); h != kNoValue) graph.outputs.push_back(h);
    return Session(std::make_shared<Session::Impl>(graph, SessionOptions{{.threads = threads}}));
  }
};

StreamOptions in_time() { return {.time_axes = {{"x", 2}}}; }
StreamOptions with_delay() { return {.time_axes = {{"x", 2}}, .delay = true}; }
StreamOptions by_state() { return {.state = {{"h", "h0"}}}; }

ValueId stateful(Net& net, ValueId from) {
  return net.cell("GRU", 3, 8, from, net.input("h0", {{1}, {kRows}, {8}}));
}

// The feeds of each block length, which share their memory.
class Blocks {
 public:
  explicit Blocks(int64_t largest) : x_(ripple({kRows, kChannels, largest}, 0.8)) {}
  std::array<Tensor, 2> of(int64_t frames, float knob = 0) {
    knob_ = knob;
    return {Tensor::borrow({kRows, kChannels, frames}, x_.data<float>()),
            Tensor::borrow({}, &knob_)};
  }

 private:
  Tensor x_;
  float knob_ = 0;
};

struct Model {
  const char* name;
  ValueId (*build)(Net&);
  StreamOptions (*options)() = in_time;
  int64_t largest = 200;
  int64_t stride = 1;
  /// A convolution refuses an empty block if an output has no time axis.
  int64_t shortest = 0;
};

constexpr Model kModels[] = {
    {"small_lstm", [](Net& net) { return net.cell("LSTM", 4, 12, net.x); }, in_time, 512},
    {"wide_gru", [](Net& net) { return net.cell("GRU", 3, 100, net.x); }, in_time, 70},
    {"own_cell", [](Net& net) { return net.leaky_sum(net.x); }},
    {"own_state", [](Net& net) { return stateful(net, net.x); }, by_state},
    {"cut_into_pieces",
     [](Net& net) {
       const ValueId scaled = net.graph.add_node("Add", {net.x, net.knob});
       return net.cell("LSTM", 4, 8, net.dilated_convolutions(scaled));
     },
     in_time, 601, 1, 1},
    {"strided_and_cut",
     [](Net& net) {
       return net.dilated_convolutions(
           net.graph.add_node("Conv", {net.x, net.weight({kChannels, kChannels, 4})},
                              {{"pads", Ints{2, 0}}, {"strides", Ints{2}}}));
     },
     in_time, 1000, 2},
    {"centred_with_a_skip",
     [](Net& net) {
       const ValueId centred =
           net.graph.add_node("Conv", {net.x, net.weight({kChannels, kChannels, 5})},
                              {{"pads", Ints{6, 6}}, {"dilations", Ints{3}}});
       return net.cell("GRU", 3, 8, net.graph.add_node("Add", {centred, net.x}));
     },
     with_delay, 100},
    {"padding_that_comes_out_first",
     [](Net& net) { return net.graph.add_node("Pad", {net.x, net.ints({0, 0, 3, 0, 0, 1})}); },
     with_delay, 60},
    {"frames_and_back",
     [](Net& net) {
       const Attributes hop = {{"strides", Ints{8}}};
       const ValueId frames =
           net.graph.add_node("Conv", {net.x, net.weight({kChannels, kChannels, 30})}, hop);
       return net.graph.add_node(
           "ConvTranspose",
           {net.cell("LSTM", 4, 8, frames), net.weight({kChannels, kChannels, 30})}, hop);
     },
     with_delay, 100},
    {"two_branches_on_data",
     [](Net& net) {
       return net.branch(net.knob, 1.5, stateful(net, net.branch(net.knob, 0.5, net.x)));
     },
     by_state, 80},
};

class RealTimeTest : public testing::TestWithParam<Model> {};
INSTANTIATE_TEST_SUITE_P(Models, RealTimeTest, testing::ValuesIn(kModels),
                         [](const auto& info) { return info.param.name; });

void expect_near(const Tensor& got, const Tensor& wanted) {
  ASSERT_EQ(got.shape(), wanted.shape());
  // Only the order of sums differs between block lengths.
  for (int64_t i = 0; i < got.elements(); ++i)
    ASSERT_NEAR(got.data<float>()[i], wanted.data<float>()[i], 1e-4F);
}

TEST_P(RealTimeTest, NoBlockUpToTheLargestAllocatesLocksOrPlans) {
  const Model& model = GetParam();
  Net net;
  const Session session = net.load(model.build(net));
  Blocks blocks(model.largest);
  Stream prepared = session.stream(model.options());
  Stream plain = session.stream(model.options());
  ASSERT_EQ(prepared.prepare(blocks.of(model.largest)), std::vector<std::string>{});
  ASSERT_TRUE(prepared.get_state().empty());

  Ints lengths;
  for (int64_t frames = model.shortest; frames <= model.largest; frames += model.stride)
    lengths.push_back(frames);
  std::shuffle(lengths.begin() + 1, lengths.end(), std::mt19937(0));  // NOLINT(cert-msc51-cpp)
  int64_t planned = 0;
  for (int turn = 0; const int64_t frames : lengths) {
    // A second step of the same length takes the short way.
    for (int again = 0; again < 1 + frames % 2; ++again) {
      const auto feeds = blocks.of(frames, static_cast<float>(++turn % 3));
      const CallCounts before = call_counts();
      if (turn % 50 == 0) prepared.reset();
      const std::span<const Tensor> got = prepared.step(feeds);
      ASSERT_TRUE(call_counts() == before) << frames << " frames";
      if (turn % 50 == 0) plain.reset();
      const std::span<const Tensor> wanted = plain.step(feeds);
      planned += call_counts() == before ? 0 : 1;
      for (std::size_t i = 0; i < got.size(); ++i) expect_near(got[i], wanted[i]);
    }
  }
  EXPECT_GT(planned, 10) << "the counter misses plans";
}

TEST(RealTime, AStreamKeepsThePlansOfEveryLengthThatItHasSeen) {
  constexpr int64_t kLargest = 512;
  Net net;
  Stream stream = net.load(net.cell("LSTM", 4, 16, net.x)).stream(in_time());
  Blocks blocks(kLargest);
  const auto sweep = [&] {
    for (int64_t frames = 1; frames <= kLargest; ++frames) stream.step(blocks.of(frames));
  };
  sweep();
  const CallCounts warm = call_counts();
  sweep();
  EXPECT_TRUE(call_counts() == warm);
}

TEST(RealTime, AStepPlansBothSidesOfABranch) {
  Net net;
  Stream stream = net.load(net.branch(net.knob, 0.5, stateful(net, net.x))).stream(by_state());
  Blocks blocks(4);
  stream.step(blocks.of(4, 0));
  const CallCounts warm = call_counts();
  stream.step(blocks.of(4, 1));
  EXPECT_TRUE(call_counts() == warm);
}

TEST_P(RealTimeTest, PreparingLeavesTheStateAsItWas) {
  const Model& model = GetParam();
  Net net;
  const Session session = net.load(model.build(net));
  Blocks blocks(model.largest);
  Stream plain = session.stream(model.options());
  Stream running = session.stream(model.options());
  Stream restored = session.stream(model.options());
  plain.step(blocks.of(38));
  running.step(blocks.of(38));
  restored.set_state(plain.get_state());
  const Tensor wanted = plain.step(blocks.of(50))[0];
  for (Stream* stream : {&running, &restored}) {
    EXPECT_TRUE(stream->prepare(blocks.of(model.largest)).empty());
    const CallCounts before = call_counts();
    const Tensor& got = stream->step(blocks.of(50))[0];
    EXPECT_TRUE(call_counts() == before);
    expect_near(got, wanted);
  }
}

TEST(RealTime, AStepIntoTheCallersMemoryAllocatesNothing) {
  Net net;
  const Session session = net.load(net.dilated_convolutions(net.x));
  Blocks blocks(600);
  Stream own = session.stream(in_time());
  Stream into = session.stream(in_time());
  ASSERT_TRUE(into.prepare(blocks.of(600)).empty());
  std::vector<float> y(kRows * kChannels * 600);
  for (const int64_t frames : {5, 5, 333, 13, 600}) {
    Tensor outputs[] = {Tensor::borrow({kRows, kChannels, frames}, y.data())};
    const CallCounts before = call_counts();
    into.step_into(blocks.of(frames), outputs);
    EXPECT_TRUE(call_counts() == before);
    expect_near(outputs[0], own.step(blocks.of(frames))[0]);
  }
}

TEST(RealTime, APieceThatFailsLosesNothing) {
  // Each frame picks a row of a table, which a large one lacks.
  Net net;
  const ValueId index = net.graph.add_node("Cast", {net.x}, {{"to", int64_t{7}}});
  const ValueId picked = net.graph.add_node("Gather", {net.weight({2}), index});
  Stream stream = net.load(net.dilated_convolutions(net.graph.add_node("Add", {picked, net.x})))
                      .stream(in_time());
  Blocks blocks(600);
  ASSERT_TRUE(stream.prepare(blocks.of(600)).empty());
  stream.step(blocks.of(10));
  const Feeds before = stream.get_state();
  const auto feeds = blocks.of(333);
  feeds[0].data<float>()[332] = 9;
  EXPECT_THROW(stream.step(feeds), Error);
  for (const auto& [name, tensor] : stream.get_state())
    EXPECT_TRUE(same_tensor(tensor, before.at(name))) << name;
}

TEST(RealTime, ARepeatedStepStillChecksItsFeeds) {
  Net net;
  Stream stream = net.load(net.cell("LSTM", 4, 8, net.x)).stream(in_time());
  Blocks blocks(4);
  auto feeds = blocks.of(4);
  stream.step(feeds);
  stream.step(feeds);
  EXPECT_THROW(stream.step(std::span(feeds).first(1)), Error);
  feeds[0] = Tensor::borrow<float>(feeds[0].shape(), nullptr);
  EXPECT_THROW(stream.step(feeds), Error);
}

void expect_one_gap(const std::vector<std::string>& gaps, std::string_view part) {
  ASSERT_EQ(gaps.size(), 1);
  EXPECT_NE(gaps[0].find(part), std::string::npos) << gaps[0];
}

TEST(RealTime, PrepareSaysWhatItCannotPromise) {
  Blocks blocks(8);
  const auto gaps_of = [&](const std::function<ValueId(Net&, ValueId)>& tail, int threads = 1) {
    Net net;
    return net.load(tail(net, stateful(net, net.x)), threads)
        .stream(by_state())
        .prepare(blocks.of(8, 1));
  };
  expect_one_gap(gaps_of([](Net&, ValueId y) { return y; }, 2), "threads = 1");
  expect_one_gap(gaps_of([](Net& net, ValueId y) { return net.graph.add_node("NonZero", {y}); }),
                 "NonZero node");
  expect_one_gap(gaps_of([](Net& net, ValueId /*y*/) {
                   return net.graph.add_node("Range", {net.number(0), net.knob, net.number(1)});
                 }),
                 "takes a shape or a setting from data");

  Net net;
  Stream stream = net.load(stateful(net, net.x)).stream(by_state());
  const double wide = 0;
  const Tensor feeds[] = {blocks.of(8)[0], Tensor::borrow({}, &wide)};
  expect_one_gap(stream.prepare(feeds), "Input \"knob\" is float64");

  Net open;
  open.graph.values[open.x].declared_shape->at(1).size = -1;
  expect_one_gap(open.load(stateful(open, open.x)).stream(by_state()).prepare(blocks.of(8)),
                 "several open axes");
}

}  // namespace
}  // namespace recurra
