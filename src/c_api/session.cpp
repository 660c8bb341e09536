#include "c_api/session.h"

#include <vector>

using namespace recurra;
using namespace recurra::c;

recurra_status recurra_session_from_file(const char* path, const recurra_options* options,
                                         recurra_session** session) {
  return guarded(__func__, [&] {
    auto& made = result_argument(session, "session");
    made = new recurra_session(path_argument(path, "path"), options);
  });
}

recurra_status recurra_session_from_bytes(const void* model, size_t bytes,
                                          const recurra_options* options,
                                          recurra_session** session) {
  return guarded(__func__, [&] {
    auto& made = result_argument(session, "session");
    made = new recurra_session(model_argument(model, bytes), options);
  });
}

void recurra_session_free(recurra_session* session) { free_handle(__func__, session, "session"); }

recurra_status recurra_session_ports(const recurra_session* session, const recurra_ports** ports) {
  return guarded(__func__, [&] {
    auto& given = result_argument(ports, "ports");
    given = &handle_argument(session, "session").ports.both;
  });
}

recurra_status recurra_session_metadata(const recurra_session* session, const char* key,
                                        const char** value) {
  return guarded(__func__, [&] {
    auto& given = result_argument(value, "value");
    const auto& entries = handle_argument(session, "session").engine.metadata().custom;
    const auto found = entries.find(std::string(text_argument(key, "key")));
    if (found != entries.end()) given = found->second.c_str();
  });
}

recurra_status recurra_session_guesses(const recurra_session* session, const char** guesses) {
  return guarded(__func__, [&] {
    auto& given = result_argument(guesses, "guesses");
    const std::string& text = handle_argument(session, "session").engine.metadata().guess;
    if (!text.empty()) given = text.c_str();
  });
}

recurra_status recurra_session_run(const recurra_session* session, const recurra_tensor* inputs,
                                   size_t input_count, const recurra_tensors** outputs) {
  return guarded(__func__, [&] {
    auto& made = result_argument(outputs, "outputs");
    const recurra_session& self = handle_argument(session, "session");
    std::vector<Tensor> feeds(self.engine.inputs().size());
    self.ports.inputs.borrow_in_order(inputs, input_count, feeds);
    made = hand_over(self.engine.outputs(), self.engine.run_positional(feeds));
  });
}

recurra_status recurra_session_run_into(const recurra_session* session,
                                        const recurra_tensor* inputs, size_t input_count,
                                        const recurra_tensor* outputs, size_t output_count) {
  return guarded(__func__, [&] {
    const recurra_session& self = handle_argument(session, "session");
    std::vector<Tensor> feeds(self.engine.inputs().size());
    std::vector<Tensor> places(self.engine.outputs().size());
    self.ports.inputs.borrow_in_order(inputs, input_count, feeds);
    self.ports.outputs.borrow_in_order(outputs, output_count, places);
    self.engine.run_into(feeds, places);
  });
}
