// Streams through the C++ API, and what makes a warm step safe in an audio callback.

#include <gtest/gtest.h>

#include <cstddef>
#include <mutex>
#include <vector>

#include "call_counts.h"
#include "recurra/recurra.h"
#include "ripple.h"
#include "session/session_impl.h"

#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace recurra {
namespace {

using Ints = std::vector<int64_t>;

constexpr int64_t kRows = 2;
constexpr int64_t kWidth = 8;
constexpr int64_t kFrames = 12;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

// From x [frames, rows, width] to the same shape, through a causal convolution, a pool, an LSTM and
// a GRU. The GRU's state is the model's own.
Session causal_session() {
  Graph graph;
  const auto input = [&](const char* name, std::vector<DeclaredDim> dims) {
    Value& value = graph.values[graph.inputs.emplace_back(graph.add_value(name))];
    value.declared_dtype = DType::kFloat32;
    value.declared_shape = std::move(dims);
    return graph.inputs.back();
  };
  const auto weight = [&](const Shape& shape) { return graph.add_constant(ripple(shape, 0.4)); };
  const auto cell = [&](const char* type, int64_t gates, ValueId x, ValueId h0, const char* h) {
    const Shape shape = {1, gates * kWidth, kWidth};
    const ValueId y = graph.add_node(
        type, {x, weight(shape), weight(shape), kNoValue, kNoValue, h0}, {{"hidden_size", kWidth}});
    graph.nodes.back().outputs.push_back(graph.add_value(h));
    return graph.add_node("Squeeze", {y, graph.add_constant(ints_tensor({1}))});
  };
  ValueId x = input("x", {{-1, "frames"}, {-1, "rows"}, {kWidth}});
  x = graph.add_node("Transpose", {x}, {{"perm", Ints{1, 2, 0}}});
  x = graph.add_node("Conv", {x, weight({kWidth, kWidth, 3})}, {{"pads", Ints{2, 0}}});
  x = graph.add_node("MaxPool", {x}, {{"kernel_shape", Ints{2}}, {"pads", Ints{1, 0}}});
  x = graph.add_node("Transpose", {x}, {{"perm", Ints{2, 0, 1}}});
  x = cell("LSTM", 4, x, kNoValue, "unused");
  x = cell("GRU", 3, x, input("h0", {{1}, {-1, "rows"}, {kWidth}}), "h");
  graph.outputs = {graph.add_node("MatMul", {x, weight({kWidth, kWidth})}), graph.find_value("h")};
  return Session(std::make_shared<Session::Impl>(std::move(graph), SessionOptions{{.threads = 1}}));
}

class StreamTest : public testing::TestWithParam<bool> {
 protected:
  // With time axes the pass adds state; without, the stream runs the session's own program.
  Stream open() const {
    StreamOptions options{.state = {{"h", "h0"}}};
    if (GetParam()) options.time_axes = {{"x", 0}};
    return session_.stream(options);
  }
  Tensor chunk(int64_t start, int64_t frames) const {
    return Tensor::borrow({frames, kRows, kWidth}, x_.data<float>() + start * kRows * kWidth);
  }
  // Chunks of two lengths, by position and by name, with resets of both kinds.
  void exercise(Stream& stream) const {
    const Tensor single = chunk(0, 1);
    const int64_t row = 1;
    stream.step({&single, 1});
    stream.reset({&row, 1});
    stream.step(named_);
    stream.reset();
  }

  Session session_ = causal_session();
  Tensor x_ = ripple({kFrames, kRows, kWidth}, 0.4);
  Feeds named_ = {{"x", chunk(1, 5)}};
};

INSTANTIATE_TEST_SUITE_P(WithAndWithoutTimeAxes, StreamTest, testing::Bool());

TEST_P(StreamTest, AWarmStepMakesNoAllocationAndTakesNoLock) {
  Stream stream = open();
  const CallCounts cold = call_counts();
  exercise(stream);
  std::mutex mutex;
  const std::lock_guard lock(mutex);
  const CallCounts warm = call_counts();
  ASSERT_GT(warm.allocations, cold.allocations) << "the counter does not count";
  ASSERT_TRUE(kIsSanitized || warm.locks > cold.locks) << "the counter does not count";
  for (int round = 0; round < 100; ++round) exercise(stream);
  const CallCounts after = call_counts();
  EXPECT_EQ(after.allocations, warm.allocations);
  EXPECT_EQ(after.locks, warm.locks);
}

#ifdef __linux__
// Runs `body` in a child that any system call kills. Gives its status, as from waitpid.
constexpr int kNoSeccomp = 3;
int status_without_system_calls(FunctionRef<void()> body) {
  const pid_t child = fork();
  if (child == 0) {
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL)};
    const sock_fprog filter = {std::size(rules), rules};
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
      _exit(kNoSeccomp);
    }
    body();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST_P(StreamTest, AWarmStepMakesNoSystemCall) {
  if (kIsSanitized) GTEST_SKIP() << "sanitizers make system calls of their own";
  const int control = status_without_system_calls([] { getppid(); });
  if (WIFEXITED(control) && WEXITSTATUS(control) == kNoSeccomp) GTEST_SKIP() << "no seccomp here";
  ASSERT_TRUE(WIFSIGNALED(control));
  Stream stream = open();
  exercise(stream);
  EXPECT_EQ(status_without_system_calls([&] { exercise(stream); }), 0);
}
#endif

TEST_P(StreamTest, AnOutputMayBeTheNextInput) {
  Stream direct = open();
  Stream copied = open();
  Tensor from_direct = chunk(0, 2);
  Tensor from_copied = from_direct;
  for (int step = 0; step < 5; ++step) {
    from_direct = direct.step({&from_direct, 1})[0];
    from_copied = copied.step({&from_copied, 1})[0].clone();
    EXPECT_TRUE(same_tensor(from_direct, from_copied));
  }
}

TEST_P(StreamTest, ChunksFromSavedStateEqualTheWholeSequence) {
  constexpr int64_t kCut = 7;
  Stream first = open();
  Stream second = open();
  first.step({{"x", chunk(0, kCut)}});
  const Feeds state = first.get_state();
  second.set_state(state);
  const Tensor rest = chunk(kCut, kFrames - kCut);
  const Tensor got = second.step({{"x", rest}})[0];
  // Without time axes only the model's own state goes on.
  const Tensor whole = session_.run(
      GetParam() ? Feeds{{"x", x_}, {"h0", Tensor::zeros(DType::kFloat32, {1, kRows, kWidth})}}
                 : Feeds{{"x", rest}, {"h0", state.at("h0")}})[0];
  ASSERT_EQ(got.shape(), rest.shape());
  const float* wanted = whole.data<float>() + whole.elements() - got.elements();
  for (int64_t i = 0; i < got.elements(); ++i) EXPECT_NEAR(got.data<float>()[i], wanted[i], 1e-5F);
}

TEST_P(StreamTest, WrongInputsAreErrors) {
  Stream stream = open();
  EXPECT_THROW(stream.step(std::span<const Tensor>()), Error);
  EXPECT_THROW(stream.step({{"x", x_}, {"h0", x_}}), Error);
  EXPECT_THROW(stream.step({{"x", Tensor()}}), Error);
}

}  // namespace
}  // namespace recurra
