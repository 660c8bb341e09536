#pragma once

#include "ops/op.h"

namespace recurra {

void add_conv_ops(OpTable& table);
void add_causal_conv(OpTable& table);
void add_fold_frames_ops(OpTable& table);

}  // namespace recurra
