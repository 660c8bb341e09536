#include "ops/training/registry.h"

#include "ops/families.h"

namespace recurra {

void add_training_family(OpTable& table) {
  add_class_loss_ops(table);
  add_ctc_beam_search_ops(table);
  add_dropout_ops(table);
  add_noise_ops(table);
  add_random_ops(table);
  add_stop_gradient_ops(table);
#ifndef RECURRA_INFERENCE_ONLY
  add_ctc_loss_ops(table);
  add_element_loss_ops(table);
#endif
}

}  // namespace recurra
