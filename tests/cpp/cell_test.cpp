// The cells on whichever kernels this process has, so that the runs under emulation cover them. The
// forward pass is held against ONNX's equations, and gradients against differences of those.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "kernels/recurrence/layout.h"
#include "passes/autodiff.h"
#include "plan/executor.h"

namespace recurra {
namespace {

using Numbers = std::vector<double>;

struct Case {
  std::string type;
  int64_t hidden;
  std::vector<int64_t> lengths;
  int64_t linear_before_reset = 0;
  int threads = 1;
  int64_t inputs = 5;

  int64_t gates() const { return type == "LSTM" ? 4 : type == "GRU" ? 3 : 1; }
  int64_t steps() const { return std::ranges::max(lengths); }
  int64_t batch() const { return std::ssize(lengths); }
};

enum Input : std::uint8_t { kX, kW, kR, kB, kInputs };

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Advances one row of direction d.
void reference_step(const Case& cell, const std::vector<Numbers>& in, int64_t d, const double* x,
                    Numbers& h, Numbers& c) {
  const int64_t rows = cell.gates() * cell.hidden;
  const auto affine = [&](Input weights, int64_t gate, int64_t unit, const double* vector,
                          int64_t size) {
    const int64_t row = gate * cell.hidden + unit;
    double sum = in[kB][(2 * d + (weights == kR ? 1 : 0)) * rows + row];
    for (int64_t k = 0; k < size; ++k) sum += in[weights][(d * rows + row) * size + k] * vector[k];
    return sum;
  };
  const Numbers old = h;
  const auto from_x = [&](int64_t gate, int64_t unit) {
    return affine(kW, gate, unit, x, cell.inputs);
  };
  const auto from_h = [&](int64_t gate, int64_t unit, const Numbers& v) {
    return affine(kR, gate, unit, v.data(), cell.hidden);
  };
  const auto both = [&](int64_t gate, int64_t unit) {
    return from_x(gate, unit) + from_h(gate, unit, old);
  };
  Numbers reset = old;
  for (int64_t j = 0; cell.type == "GRU" && j < cell.hidden; ++j) reset[j] *= sigmoid(both(1, j));
  for (int64_t j = 0; j < cell.hidden; ++j) {
    if (cell.type == "LSTM") {
      c[j] = sigmoid(both(2, j)) * c[j] + sigmoid(both(0, j)) * std::tanh(both(3, j));
      h[j] = sigmoid(both(1, j)) * std::tanh(c[j]);
    } else if (cell.type == "GRU") {
      const double inner = cell.linear_before_reset != 0 ? sigmoid(both(1, j)) * from_h(2, j, old)
                                                         : from_h(2, j, reset);
      const double z = sigmoid(both(0, j));
      h[j] = (1 - z) * std::tanh(from_x(2, j) + inner) + z * old[j];
    } else {
      h[j] = std::tanh(both(0, j));
    }
  }
}

Numbers reference(const Case& cell, const std::vector<Numbers>& in) {
  Numbers y(cell.steps() * 2 * cell.batch() * cell.hidden);
  for (int64_t d = 0; d < 2; ++d) {
    for (int64_t row = 0; row < cell.batch(); ++row) {
      Numbers h(cell.hidden);
      Numbers c(cell.hidden);
      for (int64_t done = 0; done < cell.lengths[row]; ++done) {
        const int64_t t = d == 0 ? done : cell.lengths[row] - 1 - done;
        reference_step(cell, in, d, &in[kX][(t * cell.batch() + row) * cell.inputs], h, c);
        std::ranges::copy(h, y.begin() + ((t * 2 + d) * cell.batch() + row) * cell.hidden);
      }
    }
  }
  return y;
}

// Takes X, W, R, B and Y's gradient; gives Y, then the first four's gradients.
Graph training_graph(const Case& cell) {
  Graph graph;
  std::vector<ValueId> reads;
  for (const char* name : {"X", "W", "R", "B"}) reads.push_back(graph.add_value(name));
  graph.inputs = reads;
  reads.push_back(graph.add_constant(ints_tensor(cell.lengths)));
  Attributes attributes = {{"direction", std::string("bidirectional")}};
  if (cell.type == "GRU") attributes["linear_before_reset"] = cell.linear_before_reset;
  const Seed seeds[] = {{graph.add_node(cell.type, reads, attributes), graph.add_value("dY")}};
  graph.outputs = append_gradients(graph, seeds, std::vector(graph.inputs));
  graph.outputs.insert(graph.outputs.begin(), seeds[0].value);
  graph.inputs.push_back(seeds[0].gradient);
  return graph;
}

void check(const Case& cell) {
  std::mt19937 random(3);
  const auto draw = [&](const Shape& shape, double size) {
    Numbers numbers(shape.elements());
    for (double& x : numbers)
      x = static_cast<float>(std::uniform_real_distribution(-size, size)(random));
    return numbers;
  };
  const int64_t rows = cell.gates() * cell.hidden;
  const Shape shapes[] = {{cell.steps(), cell.batch(), cell.inputs},
                          {2, rows, cell.inputs},
                          {2, rows, cell.hidden},
                          {2, 2 * rows},
                          {cell.steps(), 2, cell.batch(), cell.hidden}};
  std::vector<Numbers> in;
  std::vector<Tensor> feeds;
  for (const Shape& shape : shapes) {
    in.push_back(draw(shape, in.size() == kR ? 1 / std::sqrt(cell.hidden) : 0.7));
    feeds.push_back(convert(Tensor::borrow(shape, in.back().data()), DType::kFloat32));
  }
  const Program program(training_graph(cell), make_settings({.threads = cell.threads}));
  const std::vector<Tensor> results = Executor(program).run(feeds);

  Graph forward = program.graph();
  forward.nodes.resize(1);
  forward.outputs.resize(1);
  const Program inference(forward, program.settings());
  const Numbers wanted = reference(cell, in);
  for (const Numbers& y : {to_doubles(results[0]), to_doubles(Executor(inference).run(feeds)[0])}) {
    ASSERT_EQ(y.size(), wanted.size());
    for (std::size_t i = 0; i < y.size(); ++i) ASSERT_NEAR(y[i], wanted[i], 1e-5) << i;
  }

  for (int input = 0; input < kInputs; ++input) {
    const Numbers direction = draw(shapes[input], 1);
    const auto objective = [&](double step) {
      std::vector<Numbers> moved = in;
      for (std::size_t i = 0; i < direction.size(); ++i) moved[input][i] += step * direction[i];
      const Numbers out = reference(cell, moved);
      double sum = 0;
      for (std::size_t i = 0; i < out.size(); ++i) sum += out[i] * in[kInputs][i];
      return sum;
    };
    const Numbers gradient = to_doubles(results[1 + input]);
    double slope = 0;
    double squares = 0;
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      slope += gradient[i] * direction[i];
      squares += gradient[i] * gradient[i];
    }
    EXPECT_NEAR(slope, (objective(1e-6) - objective(-1e-6)) / 2e-6, 1e-5 * std::sqrt(squares))
        << "input " << input;
  }
}

TEST(Cells, MatchTheEquationsAndTheirDifferences) {
  const std::vector<int64_t> ragged = {3, 6, 0, 1, 6, 2, 5};
  for (const auto& [type, linear_first] :
       {std::pair{"LSTM", 0}, {"GRU", 0}, {"GRU", 1}, {"RNN", 0}}) {
    for (const int64_t hidden : {1, 3, 4, 8, 16, 19, 37}) {
      SCOPED_TRACE(testing::Message() << type << " " << linear_first << " " << hidden);
      check({type, hidden, {1}, linear_first});
      check({type, hidden, {9}, linear_first});
      check({type, hidden, {2, 2, 2}, linear_first});
      check({type, hidden, ragged, linear_first});
    }
  }
}

TEST(Cells, RunTinyHiddenSizesAcrossTheBatch) {
  for (const char* type : {"LSTM", "GRU", "RNN"}) check({type, 2, std::vector<int64_t>(45, 3)});
}

TEST(Cells, ShareRowsAndUnitsAmongThreads) {
  check({.type = "LSTM", .hidden = 33, .lengths = {9, 4, 9, 7, 8, 1, 9, 2}, .threads = 4});
  check({.type = "GRU", .hidden = 170, .lengths = {4}, .threads = 3});
}

TEST(Cells, PairTheStepsOfOneRow) {
  check({.type = "LSTM", .hidden = 101, .lengths = {5}});
  check({.type = "RNN", .hidden = 450, .lengths = {4}});
  check({.type = "GRU", .hidden = 300, .lengths = {4}, .linear_before_reset = 1, .threads = 4});
}

CellLayout layout_of(const Case& cell, int directions, int64_t lanes) {
  const CellKind kind = cell.type == "LSTM"  ? CellKind::kLstm
                        : cell.type == "GRU" ? CellKind::kGru
                                             : CellKind::kRnn;
  CellLayout layout{.rules = {{.kind = kind}, {.kind = kind}},
                    .directions = directions,
                    .steps = cell.steps(),
                    .batch = cell.batch(),
                    .inputs = cell.inputs,
                    .hidden = cell.hidden,
                    .state = cell.hidden};
  layout.share_among(cell.threads, lanes);
  return layout;
}

TEST(Cells, ShareDirectionsRowsAndUnitsAtOnce) {
  std::vector<int64_t> lengths(17, 2);
  lengths[3] = 1;
  lengths[8] = 3;
  for (const auto& [type, linear_first] : {std::pair{"LSTM", 0}, {"GRU", 0}, {"GRU", 1}}) {
    const Case cell{type, 150, lengths, linear_first, 8};
    const CellLayout layout = layout_of(cell, 2, 16);
    ASSERT_EQ(layout.part_threads, 4);
    ASSERT_EQ(layout.unit_threads, 2);
    check(cell);
  }
}

TEST(Cells, MoreThreadsNeverLeaveFewerWorking) {
  for (const char* type : {"LSTM", "GRU", "RNN"}) {
    for (const int64_t hidden : {8, 51, 128, 256, 1024}) {
      for (const int64_t batch : {1, 3, 8, 32, 100, 1024}) {
        for (const int directions : {1, 2}) {
          SCOPED_TRACE(testing::Message() << type << " " << hidden << " " << batch);
          Case cell{type, hidden, std::vector<int64_t>(batch, 100)};
          for (int working = 1; cell.threads <= 128; ++cell.threads) {
            const CellLayout layout = layout_of(cell, directions, 8);
            ASSERT_GE(layout.working_threads(), working) << cell.threads;
            working = layout.working_threads();
            ASSERT_LE(working, cell.threads);
            // Each has rows and units of its own, and as many parts as any other.
            ASSERT_LE(layout.slices, batch);
            ASSERT_LE(layout.unit_threads, ceil_div(hidden, CellLayout::kVectorsPerShare * 8));
            ASSERT_EQ(layout.parts() % layout.part_threads, 0);
          }
        }
      }
    }
  }
}

TEST(Cells, LargeLayersUseAllTheirThreads) {
  for (const int threads : {2, 16, 32}) {
    const Case cell{.type = "LSTM",
                    .hidden = 128,
                    .lengths = std::vector<int64_t>(32, 100),
                    .threads = threads};
    EXPECT_EQ(layout_of(cell, 1, 8).working_threads(), threads);
  }
  for (const int threads : {2, 24, 64, 128}) {
    const Case cell{.type = "LSTM",
                    .hidden = 512,
                    .lengths = std::vector<int64_t>(64, 100),
                    .threads = threads};
    for (const int directions : {1, 2})
      EXPECT_EQ(layout_of(cell, directions, 8).working_threads(), threads);
  }
}

}  // namespace
}  // namespace recurra
