#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "engine_call.h"
#include "recurra/stream.h"
#include "text.h"

namespace recurra::python {
namespace {

class PythonStream {
 public:
  explicit PythonStream(Stream stream)
      : stream_(std::move(stream)), outputs_(stream_.outputs().size()) {
    for (const TensorInfo& info : stream_.outputs()) names_.push_back(to_text(info.name));
  }

  nb::dict step(nb::handle feeds) {
    const Turn turn(*this);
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

  void reset_all() {
    const Turn turn(*this);
    stream_.reset();
  }

  void reset_rows(const std::vector<int64_t>& rows) {
    const Turn turn(*this);
    stream_.reset(rows);
  }

  nb::dict get_state() {
    const Turn turn(*this);
    return to_arrays(stream_.get_state());
  }

  void set_state(const nb::dict& state) {
    const Turn turn(*this);
    std::vector<nb::object> keep;
    stream_.set_state(borrow_named(state, "states", keep));
  }

 private:
  // A step releases the GIL, which alone guards `busy_`.
  class Turn {
   public:
    explicit Turn(PythonStream& stream) : busy_(&stream.busy_) {
      if (std::exchange(*busy_, true)) {
        fail(
            "Another thread is using the stream. Give each thread its own: they share the "
            "weights.");
      }
    }
    ~Turn() { *busy_ = false; }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    bool* busy_;
  };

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
             const std::map<std::string, int>& time_axes) {
            const auto open = [&] {
              const EngineCall call;
              return session.stream({state, time_axes});
            };
            new (self) PythonStream(open());
          },
          "session"_a, "state"_a, "time_axes"_a)
      .def("step", &PythonStream::step, "feeds"_a.none(),
           "Takes one chunk, and gives the outputs that are not state, by name.\n\n"
           "A step that raises leaves the state as it was.",
           nb::sig("def step(self, feeds: object) -> dict[str, typing.Any]"))
      .def("get_state", &PythonStream::get_state,
           "A copy of the state, by name; empty until a step has run.",
           nb::sig("def get_state(self) -> dict[str, typing.Any]"))
      .def("_set_state", &PythonStream::set_state, "state"_a,
           nb::sig("def _set_state(self, state: dict[str, typing.Any]) -> None"))
      .def("_reset_all", &PythonStream::reset_all)
      .def("_reset_rows", &PythonStream::reset_rows, "rows"_a);
}

}  // namespace recurra::python
