// Each misuse of the C API that it can detect gives a status and a message, and changes nothing.

#include <atomic>
#include <thread>
#include <tuple>

#include "c_api_fixture.h"
#include "scratch_folder.h"

namespace recurra {
namespace {

#define EXPECT_MISUSE(call, words) EXPECT_REFUSED(RECURRA_MISUSE, call, words)
#define EXPECT_FAILED(call, words) EXPECT_REFUSED(RECURRA_FAILED, call, words)

template <class Pointer>
constexpr bool kIsOptions = requires(Pointer pointer) { pointer->struct_size; };

// Makes the call with each pointer null in turn. Options that are only read may be null.
template <class... Parameters>
void expect_nulls_refused(const char* name, recurra_status (*function)(Parameters...),
                          std::type_identity_t<Parameters>... arguments) {
  const auto with_null = [&]<std::size_t kIndex>() {
    std::tuple changed{arguments...};
    using Parameter = std::tuple_element_t<kIndex, decltype(changed)>;
    if constexpr (std::is_pointer_v<Parameter>) {
      if (kIsOptions<Parameter> && std::is_const_v<std::remove_pointer_t<Parameter>>) return;
      if (std::get<kIndex>(changed) == nullptr) return;
      std::get<kIndex>(changed) = nullptr;
      SCOPED_TRACE(message(name, ", argument ", kIndex));
      EXPECT_MISUSE(std::apply(function, changed), "` is NULL");
      EXPECT_TRUE(std::string_view(recurra_last_error()).starts_with(message(name, ": ")));
    }
  };
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    (with_null.template operator()<kIndex>(), ...);
  }(std::index_sequence_for<Parameters...>());
}

TEST_F(CApi, EveryNullIsRefused) {
#define NULLS(function, ...) expect_nulls_refused(#function, &(function), __VA_ARGS__)
  recurra_options options;
  recurra_optimizer_options optimizer;
  recurra_loss_options loss;
  recurra_trainer_options training;
  NULLS(recurra_options_init, &options, sizeof options);
  NULLS(recurra_stream_options_init, &carrying, sizeof carrying);
  NULLS(recurra_optimizer_options_init, &optimizer, sizeof optimizer);
  NULLS(recurra_loss_options_init, &loss, sizeof loss);
  NULLS(recurra_trainer_options_init, &training, sizeof training);

  const recurra_ports* ports = nullptr;
  const recurra_tensors* tensors = nullptr;
  const char* text = nullptr;
  int64_t number = 0;
  recurra_session* new_session = nullptr;
  NULLS(recurra_session_from_file, "m.onnx", nullptr, &new_session);
  NULLS(recurra_session_from_bytes, model.data(), model.size(), nullptr, &new_session);
  NULLS(recurra_session_ports, session, &ports);
  NULLS(recurra_session_metadata, session, "rate", &text);
  NULLS(recurra_session_guesses, session, &text);
  NULLS(recurra_session_run, session, inputs, 2, &tensors);
  NULLS(recurra_session_run_into, session, inputs, 2, outputs, 2);

  const recurra_tensor state = rows_of(h, "h");
  recurra_stream* new_stream = nullptr;
  NULLS(recurra_stream_create, session, &carrying, &new_stream);
  NULLS(recurra_stream_ports, stream, &ports);
  NULLS(recurra_stream_prepare, stream, inputs, 1, &text);
  NULLS(recurra_stream_step_into, stream, inputs, 1, outputs, 1);
  NULLS(recurra_stream_step, stream, inputs, 1, outputs, 1);
  NULLS(recurra_stream_flush, stream, outputs, 1);
  NULLS(recurra_stream_delay, stream, &number);
  NULLS(recurra_stream_reset, stream);
  NULLS(recurra_stream_reset_rows, stream, &number, 1);
  NULLS(recurra_stream_get_state, stream, &tensors);
  NULLS(recurra_stream_set_state, stream, &state, 1);
  EXPECT_EQ(step({1, 0}), Floats({1, 2}));

  recurra_pool* new_pool = nullptr;
  int64_t id = 0;
  size_t size = 0;
  EXPECT_OK(recurra_pool_open(pool, nullptr, 0, &id));
  NULLS(recurra_pool_create, session, &carrying, &new_pool);
  NULLS(recurra_pool_ports, pool, &ports);
  NULLS(recurra_pool_open, pool, &state, 1, &number);
  NULLS(recurra_pool_close, pool, id);
  NULLS(recurra_pool_size, pool, &size);
  NULLS(recurra_pool_get_state, pool, id, &tensors);
  NULLS(recurra_pool_step_into, pool, &id, 1, inputs, 1, outputs, 1);
  NULLS(recurra_pool_step, pool, &id, 1, inputs, 1, outputs, 1);
  EXPECT_OK(recurra_pool_size(pool, &size));
  EXPECT_EQ(size, 1U);

  const recurra_model_info* info = nullptr;
  NULLS(recurra_inspect_file, "m.onnx", nullptr, &info);
  NULLS(recurra_inspect_bytes, model.data(), model.size(), nullptr, &info);

  const recurra_target target = {.values = &outputs[0]};
  recurra_step_result result;
  recurra_trainer* new_trainer = nullptr;
  NULLS(recurra_trainer_from_file, "m.onnx", nullptr, &new_trainer);
  NULLS(recurra_trainer_from_bytes, model.data(), model.size(), nullptr, &new_trainer);
  NULLS(recurra_trainer_resume, "m.onnx", nullptr, &new_trainer);
  NULLS(recurra_trainer_ports, trainer, &ports);
  NULLS(recurra_trainer_guesses, trainer, &text);
  NULLS(recurra_trainer_step, trainer, inputs, 2, &target, 1, nullptr);
  NULLS(recurra_trainer_flush, trainer, nullptr);
  NULLS(recurra_trainer_evaluate, trainer, inputs, 2, &target, 1, &result);
  NULLS(recurra_trainer_gradients, trainer, inputs, 2, &target, 1, &tensors);
  NULLS(recurra_trainer_reset_state, trainer);
  NULLS(recurra_trainer_set_optimizer, trainer, nullptr);
  NULLS(recurra_trainer_steps, trainer, &number);
  NULLS(recurra_trainer_get_weights, trainer, &tensors);
  NULLS(recurra_trainer_set_weights, trainer, &state, 1);
  NULLS(recurra_trainer_save, trainer, "m.onnx");
  NULLS(recurra_trainer_checkpoint, trainer, "m.onnx");

  const recurra_target empty = {};
  EXPECT_MISUSE(recurra_trainer_step(trainer, inputs, 2, &empty, 1, nullptr), "targets[].values");
  EXPECT_OK(recurra_trainer_steps(trainer, &number));
  EXPECT_EQ(number, 0);
  pair.input = nullptr;
  EXPECT_MISUSE(recurra_stream_create(session, &carrying, &new_stream), "state[].input");
  carrying.state = nullptr;
  EXPECT_MISUSE(recurra_stream_create(session, &carrying, &new_stream), "`state` is NULL");
  recurra_session_free(nullptr);
  recurra_tensors_free(nullptr);
  recurra_model_info_free(nullptr);
}

TEST_F(CApi, ATensorThatIsDescribedWronglyIsRefused) {
  const std::pair<void (*)(recurra_tensor&), const char*> cases[] = {
      {[](recurra_tensor& t) { t.bytes = 4; }, "has 4 bytes, but float32 of shape [1, 2] takes 8"},
      {[](recurra_tensor& t) { t.bytes = 12; }, "has 12 bytes"},
      {[](recurra_tensor& t) { t.shape[0] = (int64_t{1} << 61) + 1; }, "has 8 bytes"},
      {[](recurra_tensor& t) { t.shape[0] = -1; }, "the shape [-1, 2]"},
      {[](recurra_tensor& t) { t.rank = -1; }, "the rank -1"},
      {[](recurra_tensor& t) { t.rank = 13; }, "the rank 13"},
      {[](recurra_tensor& t) { t.dtype = 0; }, "the dtype 0"},
      {[](recurra_tensor& t) { t.dtype = 8; }, "the dtype 8"},
      {[](recurra_tensor& t) { t.dtype = 257; }, "the dtype 257"},
      {[](recurra_tensor& t) { t.data = nullptr; }, "NULL for its data"},
      {[](recurra_tensor& t) { t.data = static_cast<char*>(t.data) + 1; }, "not aligned"},
      {[](recurra_tensor& t) { t.name = "h"; }, "a tensor named \"h\""}};
  for (const auto& [spoil, words] : cases) {
    recurra_tensor input = inputs[0], output = outputs[0];
    spoil(input);
    spoil(output);
    EXPECT_MISUSE(recurra_stream_step_into(stream, &input, 1, outputs, 1), words);
    EXPECT_MISUSE(recurra_stream_step_into(stream, inputs, 1, &output, 1), words);
  }
  EXPECT_EQ(step({1, 0}), Floats({1, 2}));
}

TEST_F(CApi, TensorsThatDoNotFitTheModelAreRefused) {
  EXPECT_EQ(step({1, 0}), Floats({1, 2}));
  EXPECT_MISUSE(recurra_stream_step_into(stream, inputs, 2, outputs, 1), "2 inputs and needs 1");
  EXPECT_MISUSE(recurra_stream_step(stream, inputs, 1, outputs, 0), "0 outputs and needs 1");
  EXPECT_MISUSE(recurra_stream_reset_rows(stream, inputs[0].shape, SIZE_MAX), "larger than any");
  EXPECT_MISUSE(recurra_stream_set_state(stream, inputs, 1), "has no name");
  EXPECT_FAILED(recurra_stream_step_into(stream, inputs, 1, inputs, 1), "shares memory");
  Floats large(4);
  const recurra_tensor output = rows_of(large);
  EXPECT_FAILED(recurra_stream_step_into(stream, inputs, 1, &output, 1), "shape [2, 2]");
  EXPECT_EQ(step({1, 0}), Floats({2, 4}));
  inputs[1].name = "x";
  EXPECT_MISUSE(recurra_session_run_into(session, inputs, 2, outputs, 2), "\"x\" twice");
}

TEST_F(CApi, AClosedStreamsIdIsRefused) {
  int64_t ids[2];
  EXPECT_OK(recurra_pool_open(pool, nullptr, 0, &ids[1]));
  EXPECT_OK(recurra_pool_close(pool, ids[1]));
  EXPECT_OK(recurra_pool_open(pool, nullptr, 0, &ids[0]));
  const std::string words = message("Stream ", ids[1], " is closed");
  const recurra_tensors* state = nullptr;
  Floats chunks(4, 1);
  const recurra_tensor input = rows_of(chunks);
  recurra_tensor view;
  EXPECT_FAILED(recurra_pool_close(pool, ids[1]), words.c_str());
  EXPECT_FAILED(recurra_pool_get_state(pool, ids[1], &state), words.c_str());
  EXPECT_FAILED(recurra_pool_step(pool, ids, 2, &input, 1, &view, 1), words.c_str());
  EXPECT_OK(recurra_pool_step_into(pool, ids, 1, inputs, 1, outputs, 1));
  EXPECT_EQ(y, Floats({1, 2}));
}

TEST_F(CApi, OptionsOfALaterVersionAreTakenUnlessTheySetANewField) {
  struct {
    recurra_options known;
    int64_t added = 7;
  } later;
  recurra_session* made = session;
  const auto load = [&] {
    return recurra_session_from_bytes(model.data(), model.size(), &later.known, &made);
  };
  EXPECT_MISUSE(recurra_options_init(&later.known, sizeof(void*)), "`struct_size` is");
  EXPECT_OK(recurra_options_init(&later.known, sizeof later));
  EXPECT_OK(load());
  recurra_session_free(made);
  later.added = 1;
  EXPECT_MISUSE(load(), "of the library lacks");
  EXPECT_EQ(made, nullptr);
  later.known.struct_size = 0;
  EXPECT_MISUSE(load(), "`struct_size` is 0");
  later.known.struct_size = sizeof later.known;
  later.known.precision = 256;
  EXPECT_MISUSE(load(), "`precision` is 256");
  later.known.precision = RECURRA_PRECISION_FP32;
  later.known.threads = -1;
  EXPECT_FAILED(load(), "threads is -1");
}

TEST_F(CApi, AnUnknownOptimizerOrHyperparameterIsRefused) {
  const recurra_weight_setting setting = {"W", "lr", 1};
  recurra_optimizer_options options;
  EXPECT_OK(recurra_optimizer_options_init(&options, sizeof options));
  options.settings = &setting;
  options.setting_count = 1;
  EXPECT_MISUSE(recurra_trainer_set_optimizer(trainer, &options), "one of learning_rate");
  options.kind = 5;
  EXPECT_MISUSE(recurra_trainer_set_optimizer(trainer, &options), "`kind` is 5");
}

TEST_F(CApi, AHandleOfAnotherKindIsRefused) {
  auto* const disguised = reinterpret_cast<recurra_stream*>(pool);
  EXPECT_MISUSE(recurra_stream_reset(disguised), "is not a recurra_stream");
  recurra_stream_free(disguised);
  size_t size = 0;
  EXPECT_OK(recurra_pool_size(pool, &size));
}

TEST_F(CApi, TwoThreadsInOneStreamAreRefusedAndEachHasItsOwnMessage) {
  EXPECT_MISUSE(recurra_stream_reset(nullptr), "is NULL");
  std::atomic<bool> was_refused = false;
  std::atomic<int> steps = 0;
  const auto work = [&] {
    Floats chunk(2000, 0), result(chunk.size());
    const recurra_tensor input = rows_of(chunk), output = rows_of(result);
    while (!was_refused && ++steps < 10'000'000) {
      if (recurra_stream_step_into(stream, &input, 1, &output, 1) == RECURRA_OK) continue;
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "another thread", recurra_last_error());
      was_refused = true;
    }
  };
  std::thread first(work), second(work);
  first.join();
  second.join();
  EXPECT_TRUE(was_refused);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "is NULL", recurra_last_error());
}

TEST_F(CApi, AFileThatIsNoModelIsNamedInUtf8) {
  const ScratchFolder folder;
  const std::string path = text_of(folder.path());
  recurra_session* made = nullptr;
  EXPECT_FAILED(recurra_session_from_file(path.c_str(), nullptr, &made), "模-🎧");
  EXPECT_FAILED(recurra_session_from_file((path + "/ü").c_str(), nullptr, &made), "No such file");
  EXPECT_FAILED(recurra_session_from_file("\xff.onnx", nullptr, &made), "\"\\xff.onnx\"");
  EXPECT_FAILED(recurra_session_from_bytes(model.data(), 40, nullptr, &made), "not an ONNX model");
  EXPECT_FAILED(recurra_trainer_save(trainer, path.c_str()), "not a regular file");
}

}  // namespace
}  // namespace recurra
