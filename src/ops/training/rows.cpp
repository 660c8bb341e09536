#include "ops/training/rows.h"

#include "ops/families.h"

namespace recurra {

void add_training_ops(OpRows& rows) {
  add_class_loss_ops(rows);
  add_ctc_loss_ops(rows);
  add_dropout_ops(rows);
  add_element_loss_ops(rows);
}

}  // namespace recurra
