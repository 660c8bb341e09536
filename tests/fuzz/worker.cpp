// Takes models through saving, planning, running, gradients, streaming, training and resuming, for
// fuzz.py.
//
// A case on standard input is two messages, each after its length in four bytes: a model, and a
// model whose initializers are the feeds. The answer is one line: the stages that succeeded. The
// only failure allowed is recurra::Error, with a message that is plain text.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>
#include <utility>

#include "onnx/model.h"
#include "onnx/writer.h"
#include "passes/autodiff.h"
#include "recurra/recurra.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

// Low enough for any case to end within a second or two under the sanitizers.
constexpr Limits kLimits{.max_nesting = 16, .max_tensor_bytes = 1 << 20, .max_loop_trips = 200};

// Options drawn from a case's own bytes, so that it can be replayed.
class Choices {
 public:
  explicit Choices(std::span<const std::byte> bytes)
      : left_(std::hash<std::string_view>()(
            {reinterpret_cast<const char*>(bytes.data()), bytes.size()})) {}

  int below(int count) { return static_cast<int>(std::exchange(left_, left_ / count) % count); }
  bool one_in(int count) { return below(count) == 0; }

 private:
  std::size_t left_;
};

std::optional<std::vector<std::byte>> read_message() {
  std::uint32_t size = 0;
  if (std::fread(&size, sizeof size, 1, stdin) != 1) return std::nullopt;
  std::vector<std::byte> bytes(size);
  if (size != 0 && std::fread(bytes.data(), size, 1, stdin) != 1) return std::nullopt;
  return bytes;
}

[[noreturn]] void report(const char* finding, const char* detail) {
  std::fprintf(stderr, "SUMMARY: %s\n%s\n", finding, detail);
  std::abort();
}

bool stage(const char* name, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    const std::string_view text = error.what();
    if (std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
      report("a control character in a message", quote(text).c_str());
    }
    return false;
  }
  std::printf("%s ", name);
  return true;
}

// Reads every element, for the sanitizer to see that they exist.
void touch(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) static_cast<void>(tensor.clone());
  }
}

Feeds feeds_for(std::span<const TensorInfo> inputs, const Graph& given) {
  Feeds feeds;
  for (const TensorInfo& input : inputs) {
    if (const Tensor* feed = given.constant(given.find_value(input.name)))
      feeds[input.name] = *feed;
  }
  return feeds;
}

void run_gradients(Graph graph, const SessionOptions& options, const Graph& given) {
  std::vector<ValueId> wanted;
  for (const ValueId input : graph.inputs) {
    if (is_float(graph.values[input].declared_dtype)) wanted.push_back(input);
  }
  const Seed seed{graph.outputs[0]};
  graph.outputs = append_gradients(graph, {&seed, 1}, wanted);
  const Session session(std::make_shared<Session::Impl>(std::move(graph), options, false));
  touch(session.run(feeds_for(session.inputs(), given)));
}

StreamOptions stream_options(const Session& session, Choices& choices) {
  const std::vector<TensorInfo>& inputs = session.inputs();
  StreamOptions options;
  const int kind = choices.below(4);
  if (kind != 0) options.time_axes[inputs[0].name] = choices.below(3);
  if (kind < 2 && inputs.size() > 1)
    options.state[session.outputs().back().name] = inputs.back().name;
  return options;
}

void run_pool(const Session& session, const Graph& given, Choices& choices) {
  StreamPool pool = session.stream_pool(stream_options(session, choices));
  Feeds feeds = feeds_for(pool.inputs(), given);
  // Two streams, for a model that has no axis for their rows or has it in front.
  for (auto& [name, feed] : feeds) {
    if (feed.shape().rank() == 0) continue;
    Shape shape = feed.shape();
    if (shape[0] == 1) shape.erase(0);
    shape.insert(0, 2);
    const Tensor both(feed.dtype(), shape);
    for (const int64_t start : {int64_t{0}, feed.bytes()})
      std::copy_n(static_cast<const char*>(feed.raw()), feed.bytes(),
                  static_cast<char*>(both.raw()) + start);
    feed = both;
  }
  std::vector<StreamPool::Id> ids = {pool.open(), pool.open()};
  touch(pool.step(ids, feeds));
  ids[0] = pool.open(pool.get_state(ids[1]));
  touch(pool.step(ids, feeds));
}

void run_delayed(const Session& session, const Graph& given, Choices& choices) {
  const StreamOptions options{.time_axes = {{session.inputs()[0].name, choices.below(3)}},
                              .delay = true};
  Stream stream = session.stream(options);
  const Feeds feeds = feeds_for(stream.inputs(), given);
  touch(stream.step(feeds));
  Stream twin = session.stream(options);
  twin.set_state(stream.get_state());
  touch(twin.step(feeds));
  touch(twin.flush());
}

void run_stream(const Session& session, const Graph& given, Choices& choices) {
  const StreamOptions options = stream_options(session, choices);
  Stream stream = session.stream(options);
  const Feeds feeds = feeds_for(stream.inputs(), given);
  touch(stream.step(feeds));
  Stream twin = session.stream(options);
  twin.set_state(stream.get_state());
  touch(twin.step(feeds));
  const int64_t row = 0;
  twin.reset({&row, 1});
  touch(twin.step(feeds));
}

// The feeds named "target", "mask" and so on, where the case has them.
Target target_from(const Graph& given) {
  const auto find = [&](const char* name) {
    const Tensor* tensor = given.constant(given.find_value(name));
    return tensor != nullptr ? *tensor : Tensor();
  };
  Target target(find("target"));
  target.mask = find("mask");
  target.input_lengths = find("input_lengths");
  target.target_lengths = find("target_lengths");
  return target;
}

void require_loadable(const std::string& saved) {
  try {
    read_model(std::as_bytes(std::span(saved)), kLimits);
  } catch (const Error& error) {
    report("a saved model does not load", error.what());
  }
}

void train(Trainer trainer, const Graph& given) {
  const Feeds feeds = feeds_for(trainer.inputs(), given);
  const Target target = target_from(given);
  for (int step = 0; step < 2; ++step) trainer.step(feeds, target);
  trainer.evaluate(feeds, target);
  require_loadable(trainer.serialize());
}

Trainer new_trainer(std::span<const std::byte> bytes, int threads, Choices& choices) {
  TrainerOptions options{{.threads = threads, .limits = kLimits}};
  options.loss.name = "mean";
  options.recompute = choices.one_in(3);
  options.outline = choices.one_in(3);
  options.carry_cell_state = choices.one_in(4);
  return Trainer(bytes, options);
}

// A checkpoint is read from a path, which here leads to memory.
Trainer resume(std::span<const std::byte> bytes, int threads) {
  static const int kFile = memfd_create("checkpoint", 0);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    report("cannot hold a checkpoint in memory", "");
  return Trainer::resume(message("/proc/self/fd/", kFile), {.threads = threads, .limits = kLimits});
}

void save_and_reload(const Model& model) {
  ModelEdits edits;
  for (const Value& value : model.graph.values) {
    if (value.constant.defined() && is_replaceable(*model.source, value.name)) {
      edits.constants[value.name] = value.constant;
    }
  }
  require_loadable(serialize_model(*model.source, edits));
}

void run_case(std::span<const std::byte> bytes, std::span<const std::byte> feed_bytes) {
  Model model;
  if (!stage("read", [&] { model = read_model(bytes, kLimits, ReadFor::kSaving); })) return;
  stage("save", [&] { save_and_reload(model); });

  constexpr Precision kPrecisions[] = {Precision::kFp32, Precision::kFp32, Precision::kBf16,
                                       Precision::kInt8};
  Choices choices(bytes);
  const int threads = choices.one_in(4) ? 2 : 1;
  const SessionOptions options{
      {.threads = threads, .precision = kPrecisions[choices.below(4)], .limits = kLimits},
      choices.one_in(4)};
  std::optional<Session> session;
  if (!stage("load", [&] { session.emplace(bytes, options); })) return;
  const Graph given = read_model(feed_bytes, {}).graph;
  const bool runs = stage("run", [&] {
    for (int call = 0; call < 2; ++call) touch(session->run(feeds_for(session->inputs(), given)));
  });
  if (session->inputs().empty()) return;
  if (runs) {
    stage("gradients",
          [&] { run_gradients(model.graph, {{.threads = threads, .limits = kLimits}}, given); });
  }
  stage("stream", [&] { run_stream(*session, given, choices); });
  stage("train", [&] { train(new_trainer(bytes, threads, choices), given); });
  if (!model.metadata.empty()) stage("resume", [&] { train(resume(bytes, threads), given); });
  stage("pool", [&] { run_pool(*session, given, choices); });
  stage("delay", [&] { run_delayed(*session, given, choices); });
}

}  // namespace
}  // namespace recurra

// NOLINTNEXTLINE(bugprone-exception-escape): an exception that escapes is a finding.
int main() {
  while (const auto model = recurra::read_message()) {
    recurra::run_case(*model, recurra::read_message().value_or(std::vector<std::byte>()));
    std::puts("");
    std::fflush(stdout);
  }
}
