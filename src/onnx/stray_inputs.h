#pragma once

#include "onnx/protos.h"
#include "onnx/writer.h"

namespace recurra::onnx {

/// Files that users have stored may list a split weight, "b~2", past the last input of an If, Loop
/// or Scan whose subgraphs are meant to read it in place of "b". No valid model has such an input.
/// Gives the edits that make the file say what was meant: none for any other file.
ModelEdits mend_stray_inputs(const ModelProto& model);

}  // namespace recurra::onnx
