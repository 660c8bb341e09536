#include <string>

#include "c_api/session.h"
#include "c_api/stepper.h"

using namespace recurra;
using namespace recurra::c;

// NOLINTNEXTLINE(readability-identifier-naming): the header of C names it.
struct recurra_stream : Stepper<Stream, Handle::Kind::kStream> {
  using Stepper::Stepper;

  std::string caveats;
};

StreamOptions recurra::c::stream_options_argument(const recurra_stream_options* options) {
  const recurra_stream_options given = read_options(options, {});
  StreamOptions result{.state = state_argument(given.state, given.state_count),
                       .delay = given.delay != 0};
  for (const auto& [input, axis] :
       array_argument(given.time_axes, given.time_axis_count, "time_axes")) {
    if (!result.time_axes.emplace(text_argument(input, "time_axes[].input"), axis).second) {
      refuse("`time_axes` has ", quote(input), " twice. Give it once.");
    }
  }
  return result;
}

recurra_status recurra_stream_options_init(recurra_stream_options* options, size_t struct_size) {
  return guarded(__func__, [&] { write_options(options, struct_size, {}); });
}

recurra_status recurra_stream_create(const recurra_session* session,
                                     const recurra_stream_options* options,
                                     recurra_stream** stream) {
  return guarded(__func__, [&] {
    auto& made = result_argument(stream, "stream");
    const Session& engine = handle_argument(session, "session").engine;
    made = new recurra_stream(engine.stream(stream_options_argument(options)));
  });
}

void recurra_stream_free(recurra_stream* stream) { free_handle(__func__, stream, "stream"); }

recurra_status recurra_stream_ports(const recurra_stream* stream, const recurra_ports** ports) {
  return guarded(__func__, [&] {
    auto& given = result_argument(ports, "ports");
    given = &handle_argument(stream, "stream").ports.both;
  });
}

recurra_status recurra_stream_prepare(recurra_stream* stream, const recurra_tensor* largest,
                                      size_t input_count, const char** caveats) {
  return guarded(__func__, [&] {
    auto& given = result_argument(caveats, "caveats");
    const Exclusive self(stream, "stream");
    self->caveats.clear();
    for (const auto& reason : self->engine.prepare(self->borrow_inputs(largest, input_count))) {
      self->caveats += reason + '\n';
    }
    if (!self->caveats.empty()) given = self->caveats.c_str();
  });
}

recurra_status recurra_stream_step_into(recurra_stream* stream, const recurra_tensor* inputs,
                                        size_t input_count, const recurra_tensor* outputs,
                                        size_t output_count) {
  return guarded(__func__, [&] {
    const Exclusive self(stream, "stream");
    const auto feeds = self->borrow_inputs(inputs, input_count);
    self->engine.step_into(feeds, self->borrow_outputs(outputs, output_count));
  });
}

recurra_status recurra_stream_step(recurra_stream* stream, const recurra_tensor* inputs,
                                   size_t input_count, recurra_tensor* outputs,
                                   size_t output_count) {
  return guarded(__func__, [&] {
    const Exclusive self(stream, "stream");
    const std::span<const Tensor> feeds = self->borrow_inputs(inputs, input_count);
    self->ports.outputs.check_array(outputs, output_count);
    self->ports.outputs.describe(self->engine.step(feeds), outputs);
  });
}

recurra_status recurra_stream_flush(recurra_stream* stream, recurra_tensor* outputs,
                                    size_t output_count) {
  return guarded(__func__, [&] {
    const Exclusive self(stream, "stream");
    self->ports.outputs.check_array(outputs, output_count);
    self->ports.outputs.describe(self->engine.flush(), outputs);
  });
}

recurra_status recurra_stream_delay(const recurra_stream* stream, int64_t* frames) {
  return guarded(__func__, [&] {
    const Exclusive self(stream, "stream");
    required(frames, "frames") = self->engine.delay();
  });
}

recurra_status recurra_stream_reset(recurra_stream* stream) {
  return guarded(__func__, [&] { Exclusive(stream, "stream")->engine.reset(); });
}

recurra_status recurra_stream_reset_rows(recurra_stream* stream, const int64_t* rows,
                                         size_t row_count) {
  return guarded(__func__, [&] {
    Exclusive(stream, "stream")->engine.reset(array_argument(rows, row_count, "rows"));
  });
}

recurra_status recurra_stream_get_state(const recurra_stream* stream,
                                        const recurra_tensors** state) {
  return guarded(__func__, [&] {
    auto& made = result_argument(state, "state");
    made = hand_over(Exclusive(stream, "stream")->engine.get_state());
  });
}

recurra_status recurra_stream_set_state(recurra_stream* stream, const recurra_tensor* state,
                                        size_t count) {
  return guarded(__func__, [&] {
    Exclusive(stream, "stream")->engine.set_state(borrow_named(state, count, "state"));
  });
}
