#pragma once

#include "c_api/boundary.h"
#include "c_api/tensors.h"
#include "recurra/session.h"

// NOLINTNEXTLINE(readability-identifier-naming): the header of C names it.
struct recurra_session : recurra::c::Handle {
  static constexpr Kind kKind = Kind::kSession;

  template <class Model>
  recurra_session(const Model& model, const recurra_options* options)
      : Handle(kKind), engine(model, {recurra::c::options_argument(options)}) {}

  recurra::Session engine;
  recurra::c::Ports ports{engine.inputs(), engine.outputs()};
};
