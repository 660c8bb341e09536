#include "recurra/stream_pool.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "text.h"
#include "turn.h"

namespace recurra::python {
namespace {

class PythonStreamPool {
 public:
  explicit PythonStreamPool(StreamPool pool) : pool_(std::move(pool)) {
    for (const TensorInfo& info : pool_.outputs()) names_.push_back(to_text(info.name));
  }

  int64_t open(const nb::dict& saved) {
    const Turn turn(busy_, "pool");
    std::vector<nb::object> keep;
    return pool_.open(borrow_named(saved, "states", keep));
  }

  void close(int64_t id) {
    const Turn turn(busy_, "pool");
    pool_.close(id);
  }

  std::size_t size() const { return pool_.size(); }

  ArraysByName get_state(int64_t id) {
    const Turn turn(busy_, "pool");
    return to_arrays(pool_.get_state(id));
  }

  ArraysByName step(nb::handle streams, nb::handle feeds) {
    const Turn turn(busy_, "pool");
    std::vector<nb::object> keep;
    const Tensor ids = borrow_array(streams, "streams", keep);
    const std::vector<Tensor> inputs = borrow_feeds(feeds, pool_, keep);
    std::vector<Tensor> outputs(names_.size());
    {
      const EngineCall call;
      pool_.step_into({ids.data<int64_t>(), static_cast<std::size_t>(ids.elements())}, inputs,
                      outputs);
    }
    ArraysByName results;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      results[names_[i]] = to_array(std::move(outputs[i]));
    }
    return results;
  }

 private:
  StreamPool pool_;
  std::vector<nb::object> names_;
  bool busy_ = false;
};

}  // namespace

void bind_stream_pool(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PythonStreamPool>(module, "StreamPool")
      .def(
          "__init__",
          [](PythonStreamPool* self, const Session& session,
             const std::map<std::string, std::string>& state,
             const std::map<std::string, int>& time_axes) {
            const auto open = [&] {
              const EngineCall call;
              return session.stream_pool({state, time_axes});
            };
            new (self) PythonStreamPool(open());
          },
          "session"_a, "state"_a, "time_axes"_a)
      .def("open", &PythonStreamPool::open, "saved"_a,
           nb::sig("def open(self, saved: dict[str, typing.Any]) -> int"))
      .def("close", &PythonStreamPool::close, "stream"_a)
      .def("size", &PythonStreamPool::size)
      .def("get_state", &PythonStreamPool::get_state, "stream"_a)
      .def("step", &PythonStreamPool::step, "streams"_a, "feeds"_a.none());
}

}  // namespace recurra::python
