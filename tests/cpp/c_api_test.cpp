// The C API, through the shared library, as it is meant to be used.

#include <utility>

#include "c_api_fixture.h"
#include "call_counts.h"
#include "linear_model.h"
#include "scratch_folder.h"

namespace recurra {
namespace {

Floats weights_of(const recurra_trainer* trainer) {
  const recurra_tensors* weights = nullptr;
  EXPECT_OK(recurra_trainer_get_weights(trainer, &weights));
  EXPECT_STREQ(weights->items[0].name, "W");
  Floats numbers = numbers_of(weights->items[0]);
  recurra_tensors_free(weights);
  return numbers;
}

TEST_F(CApi, ASessionSaysWhatTheModelDeclares) {
  const recurra_ports* ports = nullptr;
  EXPECT_OK(recurra_session_ports(session, &ports));
  ASSERT_EQ(std::pair(ports->input_count, ports->output_count), (std::pair<size_t, size_t>(2, 2)));
  const recurra_port& port = ports->inputs[1];
  EXPECT_EQ(message(port.name, port.dtype, port.rank, port.shape[0], port.shape[1]), "h12-12");
  EXPECT_EQ(message(port.axis_names[0], ",", port.axis_names[1]), "rows,");
  const char* value = nullptr;
  EXPECT_OK(recurra_session_metadata(session, "rate", &value));
  EXPECT_STREQ(value, "16000");
  EXPECT_OK(recurra_session_metadata(session, "other", &value));
  EXPECT_EQ(value, nullptr);
}

TEST_F(CApi, ASessionRunsByPositionAndByName) {
  const recurra_tensors* results = nullptr;
  EXPECT_OK(recurra_session_run(session, inputs, 2, &results));
  ASSERT_EQ(results->count, 2U);
  EXPECT_STREQ(results->items[1].name, "next");
  EXPECT_EQ(numbers_of(results->items[1]), Floats({11, 22}));
  recurra_tensors_free(results);
  const recurra_tensor named[] = {rows_of(h, "h"), rows_of(x, "x")};
  EXPECT_OK(recurra_session_run_into(session, named, 2, outputs, 2));
  EXPECT_EQ(y, Floats({11, 22}));
}

TEST_F(CApi, AStreamOutlivesItsSessionAndItsStateIsSavedAndReset) {
  recurra_session_free(std::exchange(session, nullptr));
  EXPECT_EQ(step({1, 0, 0, 1}), Floats({1, 2, 3, 4}));
  const recurra_tensors* state = nullptr;
  EXPECT_OK(recurra_stream_get_state(stream, &state));
  EXPECT_OK(recurra_stream_reset(stream));
  EXPECT_EQ(step({0, 1}), Floats({3, 4}));
  EXPECT_OK(recurra_stream_set_state(stream, state->items, state->count));
  recurra_tensors_free(state);
  const int64_t row = 0;
  EXPECT_OK(recurra_stream_reset_rows(stream, &row, 1));
  Floats chunk = {1, 0, 1, 0};
  const recurra_tensor input = rows_of(chunk);
  recurra_tensor view;
  EXPECT_OK(recurra_stream_step(stream, &input, 1, &view, 1));
  EXPECT_EQ(message(view.name, view.rank, view.shape[0], view.shape[1]), "y222");
  EXPECT_EQ(numbers_of(view), Floats({1, 2, 4, 6}));
}

#ifndef _WIN32  // where the counter does not see into a DLL
TEST_F(CApi, APreparedStepMakesNoAllocationAndTakesNoLock) {
  const char* caveats = "unset";
  EXPECT_OK(recurra_stream_prepare(stream, inputs, 1, &caveats));
  EXPECT_STREQ(caveats, nullptr);
  const recurra_tensor named = rows_of(x, "x");
  const CallCounts before = call_counts();
  recurra_stream_step_into(stream, inputs, 1, outputs, 1);
  recurra_stream_reset(stream);
  recurra_stream_step_into(stream, &named, 1, outputs, 1);
  EXPECT_TRUE(call_counts() == before);
  EXPECT_EQ(y, Floats({1, 2}));
}
#endif

TEST_F(CApi, APoolStepsItsStreamsInTheOrderGiven) {
  int64_t ids[2];
  EXPECT_OK(recurra_pool_open(pool, nullptr, 0, &ids[1]));
  EXPECT_OK(recurra_pool_step_into(pool, &ids[1], 1, inputs, 1, outputs, 1));
  const recurra_tensors* saved = nullptr;
  EXPECT_OK(recurra_pool_get_state(pool, ids[1], &saved));
  EXPECT_OK(recurra_pool_open(pool, saved->items, saved->count, &ids[0]));
  recurra_tensors_free(saved);
  EXPECT_OK(recurra_pool_step_into(pool, &ids[1], 1, inputs, 1, outputs, 1));
  Floats chunks = {0, 1, 0, 0};
  const recurra_tensor input = rows_of(chunks);
  recurra_tensor view;
  EXPECT_OK(recurra_pool_step(pool, ids, 2, &input, 1, &view, 1));
  EXPECT_EQ(numbers_of(view), Floats({4, 6, 2, 4}));
  EXPECT_OK(recurra_pool_close(pool, ids[0]));
  size_t size = 0;
  EXPECT_OK(recurra_pool_size(pool, &size));
  EXPECT_EQ(size, 1U);
}

TEST_F(CApi, InspectionDescribesAModelThatCannotRun) {
  const std::string odd = linear_model(DType::kFloat32, {3, 5}, "Frobnicate");
  const recurra_model_info* info = nullptr;
  EXPECT_OK(recurra_inspect_bytes(odd.data(), odd.size(), nullptr, &info));
  ASSERT_EQ(info->missing_ops.count, 1U);
  EXPECT_STREQ(info->missing_ops.items[0], "Frobnicate");
  EXPECT_EQ(message(info->op_count, info->ops[0].name, info->ops[0].value), "1Frobnicate1");
  EXPECT_EQ(info->opsets[0].value, 21);
  EXPECT_EQ(info->parameters, 15);
  EXPECT_EQ(info->ports.inputs[0].rank, -1);
  recurra_model_info_free(info);
}

// With a target of zeros and a summed square, W's first row has the gradient 2 y = [22, 44].
TEST_F(CApi, ATrainerFollowsItsOptionsAndResumesFromAPathOutsideAscii) {
  const recurra_weight_setting setting = {"W*", "learning_rate", 0.125};
  recurra_optimizer_options optimizer;
  EXPECT_OK(recurra_optimizer_options_init(&optimizer, sizeof optimizer));
  optimizer.kind = RECURRA_SGD;
  optimizer.settings = &setting;
  optimizer.setting_count = 1;
  recurra_loss_options loss;
  EXPECT_OK(recurra_loss_options_init(&loss, sizeof loss));
  loss.sum = true;
  const recurra_loss_options* const losses[] = {&loss};
  recurra_trainer_options options;
  EXPECT_OK(recurra_trainer_options_init(&options, sizeof options));
  options.optimizer = &optimizer;
  options.losses = losses;
  options.loss_count = 1;
  recurra_trainer_free(trainer);
  EXPECT_OK(recurra_trainer_from_bytes(model.data(), model.size(), &options, &trainer));

  const recurra_target zeros = {.values = &outputs[0]};
  const recurra_tensors* gradients = nullptr;
  EXPECT_OK(recurra_trainer_gradients(trainer, inputs, 2, &zeros, 1, &gradients));
  EXPECT_EQ(numbers_of(gradients->items[0]), Floats({22, 44, 0, 0}));
  recurra_tensors_free(gradients);
  recurra_step_result result;
  EXPECT_OK(recurra_trainer_step(trainer, inputs, 2, &zeros, 1, &result));
  EXPECT_TRUE(result.loss == 11 * 11 + 22 * 22 && result.updated);
  EXPECT_EQ(weights_of(trainer), Floats({-1.75, -3.5, 3, 4}));

  const ScratchFolder folder;
  const std::string path = text_of(folder.path() / path_from("modèle.onnx"));
  EXPECT_OK(recurra_trainer_checkpoint(trainer, path.c_str()));
  recurra_trainer_free(trainer);
  EXPECT_OK(recurra_trainer_resume(path.c_str(), nullptr, &trainer));
  int64_t steps = 0;
  EXPECT_OK(recurra_trainer_steps(trainer, &steps));
  EXPECT_EQ(steps, 1);
  EXPECT_OK(recurra_trainer_evaluate(trainer, inputs, 2, &zeros, 1, &result));
  EXPECT_EQ(result.loss, 8.25 * 8.25 + 16.5 * 16.5);

  Floats identity = {1, 0, 0, 1};
  const recurra_tensor weight = rows_of(identity, "W");
  EXPECT_OK(recurra_trainer_set_weights(trainer, &weight, 1));
  EXPECT_OK(recurra_trainer_save(trainer, path.c_str()));
  recurra_session_free(session);
  EXPECT_OK(recurra_session_from_file(path.c_str(), nullptr, &session));
  EXPECT_OK(recurra_session_run_into(session, inputs, 2, outputs, 2));
  EXPECT_EQ(y, Floats({11, 20}));
}

TEST_F(CApi, SeveralLossesAreWeighted) {
  recurra_loss_options squares, sizes;
  EXPECT_OK(recurra_loss_options_init(&squares, sizeof squares));
  sizes = squares;
  squares.output = "y";
  sizes.output = "next";
  sizes.name = "l1";
  sizes.weight = 4;
  const recurra_loss_options* const losses[] = {&squares, &sizes};
  recurra_trainer_options options;
  EXPECT_OK(recurra_trainer_options_init(&options, sizeof options));
  options.losses = losses;
  options.loss_count = 2;
  recurra_trainer_free(trainer);
  EXPECT_OK(recurra_trainer_from_bytes(model.data(), model.size(), &options, &trainer));
  const recurra_target targets[] = {{"next", &inputs[1]}, {"y", &outputs[0]}};
  recurra_step_result result;
  EXPECT_OK(recurra_trainer_evaluate(trainer, inputs, 2, targets, 2, &result));
  EXPECT_EQ(result.loss, (121 + 484) / 2.0 + 4 * 1.5);
}

}  // namespace
}  // namespace recurra
