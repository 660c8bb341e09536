#pragma once

#include "ops/op.h"

namespace recurra {

void add_col2im_op(OpTable& table);
void add_dft_op(OpTable& table);
void add_stft_op(OpTable& table);
void add_weighting_ops(OpTable& table);

}  // namespace recurra
