#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <filesystem>
#include <span>

#include "engine_call.h"

namespace recurra::python {

/// `path` is a str or an os.PathLike. Anything else is an Error.
std::filesystem::path to_path(nanobind::handle path);

inline std::span<const std::byte> to_span(const nanobind::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// Calls `load` with a serialized model's bytes or with a path, whichever `model` is (see
/// `recurra._model.model_source`), and without the GIL.
template <class Load>
auto load_model(nanobind::handle model, const Load& load) {
  if (nanobind::isinstance<nanobind::bytes>(model)) {
    const std::span data = to_span(nanobind::borrow<nanobind::bytes>(model));
    const EngineCall call;
    return load(data);
  }
  const std::filesystem::path path = to_path(model);
  const EngineCall call;
  return load(path);
}

}  // namespace recurra::python
