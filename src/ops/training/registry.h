#pragma once

#include "ops/op.h"

namespace recurra {

void add_class_loss_ops(OpTable& table);
void add_ctc_beam_search_ops(OpTable& table);
void add_ctc_loss_ops(OpTable& table);
void add_dropout_ops(OpTable& table);
void add_element_loss_ops(OpTable& table);
void add_noise_ops(OpTable& table);
void add_random_ops(OpTable& table);
void add_stop_gradient_ops(OpTable& table);

}  // namespace recurra
