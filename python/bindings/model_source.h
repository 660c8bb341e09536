#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <filesystem>
#include <span>

#include "engine_call.h"

namespace recurra::python {

/// Calls `load` with a serialized model's bytes or with a path, whichever `model` is (see
/// `recurra._model.model_source`), and without the GIL.
template <class Load>
auto load_model(nanobind::handle model, const Load& load) {
  if (nanobind::isinstance<nanobind::bytes>(model)) {
    const auto bytes = nanobind::borrow<nanobind::bytes>(model);
    const std::span data(static_cast<const std::byte*>(bytes.data()), bytes.size());
    const EngineCall call;
    return load(data);
  }
  const auto encoded = nanobind::steal<nanobind::bytes>(PyUnicode_EncodeFSDefault(model.ptr()));
  if (!encoded.is_valid()) throw nanobind::python_error();
  const std::filesystem::path path(encoded.c_str(), encoded.c_str() + encoded.size());
  const EngineCall call;
  return load(path);
}

}  // namespace recurra::python
