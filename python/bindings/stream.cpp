#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "recurra/stream.h"
#include "text.h"
#include "turn.h"

namespace recurra::python {
namespace {

class PythonStream {
 public:
  explicit PythonStream(Stream stream)
      : stream_(std::move(stream)), outputs_(stream_.outputs().size()) {
    for (const TensorInfo& info : stream_.outputs()) names_.push_back(to_text(info.name));
  }

  nb::dict step(nb::handle feeds) {
    const Turn turn(busy_, "stream");
    std::ranges::fill(outputs_, Tensor());
    std::vector<nb::object> keep;
    const std::vector<Tensor> inputs = borrow_feeds(feeds, stream_, keep);
    {
      const EngineCall call;
      stream_.step_into(inputs, outputs_);
    }
    nb::dict results;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      results[names_[i]] = to_array(std::move(outputs_[i]));
    }
    return results;
  }

  ArraysByName flush() {
    const Turn turn(busy_, "stream");
    const auto run = [&] {
      const EngineCall call;
      return stream_.flush();
    };
    const std::span<const Tensor> outputs = run();
    ArraysByName results;
    for (std::size_t i = 0; i < outputs.size(); ++i)
      results[names_[i]] = to_array(outputs[i].clone());
    return results;
  }

  int64_t delay() {
    const Turn turn(busy_, "stream");
    return stream_.delay();
  }

  void reset_all() {
    const Turn turn(busy_, "stream");
    stream_.reset();
  }

  void reset_rows(const std::vector<int64_t>& rows) {
    const Turn turn(busy_, "stream");
    stream_.reset(rows);
  }

  nb::dict get_state() {
    const Turn turn(busy_, "stream");
    return to_arrays(stream_.get_state());
  }

  void set_state(const nb::dict& state) {
    const Turn turn(busy_, "stream");
    std::vector<nb::object> keep;
    stream_.set_state(borrow_named(state, "states", keep));
  }

 private:
  Stream stream_;
  std::vector<Tensor> outputs_;
  std::vector<nb::object> names_;
  bool busy_ = false;
};

}  // namespace

void bind_stream(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PythonStream>(module, "Stream")
      .def(
          "__init__",
          [](PythonStream* self, const Session& session,
             const std::map<std::string, std::string>& state,
             const std::map<std::string, int>& time_axes, bool delay) {
            const auto open = [&] {
              const EngineCall call;
              return session.stream({state, time_axes, delay});
            };
            new (self) PythonStream(open());
          },
          "session"_a, "state"_a, "time_axes"_a, "delay"_a)
      .def("step", &PythonStream::step, "feeds"_a.none(),
           "Takes one chunk, and gives the outputs that are not state, by name.\n\n"
           "A step that raises leaves the state as it was.",
           nb::sig("def step(self, feeds: object) -> dict[str, typing.Any]"))
      .def("flush", &PythonStream::flush,
           "With `delay=True`: ends the sequence, gives the frames that were waiting for more of "
           "it, and resets the stream.")
      .def_prop_ro("delay", &PythonStream::delay,
                   "How many input frames, at most, an output frame waits for beyond its own first "
                   "one.")
      .def("get_state", &PythonStream::get_state,
           "A copy of the state, by name; empty until a step has run.",
           nb::sig("def get_state(self) -> dict[str, typing.Any]"))
      .def("_set_state", &PythonStream::set_state, "state"_a,
           nb::sig("def _set_state(self, state: dict[str, typing.Any]) -> None"))
      .def("_reset_all", &PythonStream::reset_all)
      .def("_reset_rows", &PythonStream::reset_rows, "rows"_a);
}

}  // namespace recurra::python
