#include "c_api/session.h"
#include "c_api/stepper.h"
#include "recurra/stream_pool.h"

using namespace recurra;
using namespace recurra::c;

// NOLINTNEXTLINE(readability-identifier-naming): the header of C names it.
struct recurra_pool : Stepper<StreamPool, Handle::Kind::kPool> {
  using Stepper::Stepper;
};

recurra_status recurra_pool_create(const recurra_session* session,
                                   const recurra_stream_options* options, recurra_pool** pool) {
  return guarded(__func__, [&] {
    auto& made = result_argument(pool, "pool");
    const Session& engine = handle_argument(session, "session").engine;
    made = new recurra_pool(engine.stream_pool(stream_options_argument(options)));
  });
}

void recurra_pool_free(recurra_pool* pool) { free_handle(__func__, pool, "pool"); }

recurra_status recurra_pool_ports(const recurra_pool* pool, const recurra_ports** ports) {
  return guarded(__func__, [&] {
    auto& given = result_argument(ports, "ports");
    given = &handle_argument(pool, "pool").ports.both;
  });
}

recurra_status recurra_pool_open(recurra_pool* pool, const recurra_tensor* saved, size_t count,
                                 int64_t* id) {
  return guarded(__func__, [&] {
    int64_t& made = required(id, "id");
    made = Exclusive(pool, "pool")->engine.open(borrow_named(saved, count, "saved"));
  });
}

recurra_status recurra_pool_close(recurra_pool* pool, int64_t id) {
  return guarded(__func__, [&] { Exclusive(pool, "pool")->engine.close(id); });
}

recurra_status recurra_pool_size(const recurra_pool* pool, size_t* size) {
  return guarded(__func__,
                 [&] { required(size, "size") = Exclusive(pool, "pool")->engine.size(); });
}

recurra_status recurra_pool_get_state(const recurra_pool* pool, int64_t id,
                                      const recurra_tensors** state) {
  return guarded(__func__, [&] {
    auto& made = result_argument(state, "state");
    made = hand_over(Exclusive(pool, "pool")->engine.get_state(id));
  });
}

recurra_status recurra_pool_step_into(recurra_pool* pool, const int64_t* ids, size_t id_count,
                                      const recurra_tensor* inputs, size_t input_count,
                                      const recurra_tensor* outputs, size_t output_count) {
  return guarded(__func__, [&] {
    const Exclusive self(pool, "pool");
    const auto feeds = self->borrow_inputs(inputs, input_count);
    const auto places = self->borrow_outputs(outputs, output_count);
    self->engine.step_into(array_argument(ids, id_count, "ids"), feeds, places);
  });
}

recurra_status recurra_pool_step(recurra_pool* pool, const int64_t* ids, size_t id_count,
                                 const recurra_tensor* inputs, size_t input_count,
                                 recurra_tensor* outputs, size_t output_count) {
  return guarded(__func__, [&] {
    const Exclusive self(pool, "pool");
    const std::span<const Tensor> feeds = self->borrow_inputs(inputs, input_count);
    self->ports.outputs.check_array(outputs, output_count);
    self->ports.outputs.describe(self->engine.step(array_argument(ids, id_count, "ids"), feeds),
                                 outputs);
  });
}
