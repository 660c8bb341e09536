#pragma once

#include "ops/op.h"

namespace recurra {

void add_class_loss_ops(OpRows& rows);
void add_ctc_loss_ops(OpRows& rows);
void add_dropout_ops(OpRows& rows);
void add_element_loss_ops(OpRows& rows);

}  // namespace recurra
