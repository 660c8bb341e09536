#include "recurra/trainer.h"

#include <string>
#include <vector>

#include "c_api/boundary.h"
#include "c_api/tensors.h"
#include "c_api/training/options.h"

using namespace recurra;
using namespace recurra::c;

// NOLINTNEXTLINE(readability-identifier-naming): the header of C names it.
struct recurra_trainer : Handle {
  static constexpr Kind kKind = Kind::kTrainer;

  explicit recurra_trainer(FunctionRef<Trainer()> make) : Handle(kKind), engine(make()) {}

  Feeds borrow_feeds(const recurra_tensor* inputs, size_t count) const {
    std::vector<Tensor> ordered(ports.inputs.declared().size());
    ports.inputs.borrow_in_order(inputs, count, ordered);
    Feeds feeds;
    for (size_t index = 0; index < count; ++index) {
      feeds[ports.inputs.declared()[index].name] = ordered[index];
    }
    return feeds;
  }

  Target borrow_target(const recurra_target* targets, size_t count) const {
    if (options.losses.empty() && count > 1) {
      refuse("the call has ", count, " targets and the trainer has one loss. Give one.");
    }
    Target result;
    for (const recurra_target& given : array_argument(targets, count, "targets")) {
      OutputTarget& target = place_of(given.output, result);
      target.values = borrow(required(given.values, "targets[].values"), "values");
      if (given.mask != nullptr) target.mask = borrow(*given.mask, "mask");
      if (given.input_lengths != nullptr) {
        target.input_lengths = borrow(*given.input_lengths, "input_lengths");
      }
      if (given.target_lengths != nullptr) {
        target.target_lengths = borrow(*given.target_lengths, "target_lengths");
      }
    }
    return result;
  }

  OutputTarget& place_of(const char* output, Target& target) const {
    if (options.losses.empty()) {
      if (output != nullptr && output != options.output) {
        refuse("a target is for ", quote(output), ", which no loss names. Leave `output` NULL.");
      }
      return target;
    }
    if (output == nullptr && options.losses.size() == 1) output = options.losses[0].output.c_str();
    const auto [place, is_new] =
        target.outputs.try_emplace(std::string(text_argument(output, "targets[].output")));
    if (!is_new) refuse("`targets` has ", quote(output), " twice. Give it once.");
    return place->second;
  }

  Trainer engine;
  Ports ports{engine.inputs(), {}};
  TrainerOptions options = engine.options();
  std::string guesses = engine.guesses();
};

recurra_status recurra_trainer_from_file(const char* path, const recurra_trainer_options* options,
                                         recurra_trainer** trainer) {
  return guarded(__func__, [&] {
    auto& made = result_argument(trainer, "trainer");
    made = new recurra_trainer(
        [&] { return Trainer(path_argument(path, "path"), trainer_options_argument(options)); });
  });
}

recurra_status recurra_trainer_from_bytes(const void* model, size_t bytes,
                                          const recurra_trainer_options* options,
                                          recurra_trainer** trainer) {
  return guarded(__func__, [&] {
    auto& made = result_argument(trainer, "trainer");
    made = new recurra_trainer(
        [&] { return Trainer(model_argument(model, bytes), trainer_options_argument(options)); });
  });
}

recurra_status recurra_trainer_resume(const char* checkpoint, const recurra_options* options,
                                      recurra_trainer** trainer) {
  return guarded(__func__, [&] {
    auto& made = result_argument(trainer, "trainer");
    made = new recurra_trainer([&] {
      return Trainer::resume(path_argument(checkpoint, "checkpoint"), options_argument(options));
    });
  });
}

void recurra_trainer_free(recurra_trainer* trainer) { free_handle(__func__, trainer, "trainer"); }

recurra_status recurra_trainer_ports(const recurra_trainer* trainer, const recurra_ports** ports) {
  return guarded(__func__, [&] {
    auto& given = result_argument(ports, "ports");
    given = &handle_argument(trainer, "trainer").ports.both;
  });
}

recurra_status recurra_trainer_guesses(const recurra_trainer* trainer, const char** guesses) {
  return guarded(__func__, [&] {
    auto& given = result_argument(guesses, "guesses");
    const std::string& text = handle_argument(trainer, "trainer").guesses;
    if (!text.empty()) given = text.c_str();
  });
}

recurra_status recurra_trainer_step(recurra_trainer* trainer, const recurra_tensor* inputs,
                                    size_t input_count, const recurra_target* targets,
                                    size_t target_count, recurra_step_result* result) {
  return guarded(__func__, [&] {
    recurra_trainer& self = handle_argument(trainer, "trainer");
    const StepResult step = self.engine.step(self.borrow_feeds(inputs, input_count),
                                             self.borrow_target(targets, target_count));
    if (result != nullptr) {
      *result = {step.loss, step.terms, step.gradient_norm, step.updated, step.skipped};
    }
  });
}

recurra_status recurra_trainer_flush(recurra_trainer* trainer, bool* updated) {
  return guarded(__func__, [&] {
    const bool did = handle_argument(trainer, "trainer").engine.flush();
    if (updated != nullptr) *updated = did;
  });
}

recurra_status recurra_trainer_evaluate(recurra_trainer* trainer, const recurra_tensor* inputs,
                                        size_t input_count, const recurra_target* targets,
                                        size_t target_count, recurra_step_result* result) {
  return guarded(__func__, [&] {
    recurra_step_result& given = required(result, "result");
    recurra_trainer& self = handle_argument(trainer, "trainer");
    const LossValue value = self.engine.evaluate(self.borrow_feeds(inputs, input_count),
                                                 self.borrow_target(targets, target_count));
    given = {value.loss, value.terms};
  });
}

recurra_status recurra_trainer_gradients(recurra_trainer* trainer, const recurra_tensor* inputs,
                                         size_t input_count, const recurra_target* targets,
                                         size_t target_count, const recurra_tensors** gradients) {
  return guarded(__func__, [&] {
    auto& made = result_argument(gradients, "gradients");
    recurra_trainer& self = handle_argument(trainer, "trainer");
    made = hand_over(self.engine.gradients(self.borrow_feeds(inputs, input_count),
                                           self.borrow_target(targets, target_count)));
  });
}

recurra_status recurra_trainer_reset_state(recurra_trainer* trainer) {
  return guarded(__func__, [&] { handle_argument(trainer, "trainer").engine.reset_state(); });
}

recurra_status recurra_trainer_set_optimizer(recurra_trainer* trainer,
                                             const recurra_optimizer_options* options) {
  return guarded(__func__, [&] {
    handle_argument(trainer, "trainer").engine.set_optimizer(optimizer_argument(options));
  });
}

recurra_status recurra_trainer_steps(const recurra_trainer* trainer, int64_t* steps) {
  return guarded(__func__, [&] {
    required(steps, "steps") = handle_argument(trainer, "trainer").engine.steps();
  });
}

recurra_status recurra_trainer_get_weights(const recurra_trainer* trainer,
                                           const recurra_tensors** weights) {
  return guarded(__func__, [&] {
    auto& made = result_argument(weights, "weights");
    made = hand_over(handle_argument(trainer, "trainer").engine.weights());
  });
}

recurra_status recurra_trainer_set_weights(recurra_trainer* trainer, const recurra_tensor* weights,
                                           size_t count) {
  return guarded(__func__, [&] {
    handle_argument(trainer, "trainer").engine.set_weights(borrow_named(weights, count, "weights"));
  });
}

recurra_status recurra_trainer_save(const recurra_trainer* trainer, const char* path) {
  return guarded(__func__, [&] {
    handle_argument(trainer, "trainer").engine.save(path_argument(path, "path"));
  });
}

recurra_status recurra_trainer_checkpoint(const recurra_trainer* trainer, const char* path) {
  return guarded(__func__, [&] {
    handle_argument(trainer, "trainer").engine.checkpoint(path_argument(path, "path"));
  });
}
