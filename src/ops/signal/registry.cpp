#include "ops/signal/registry.h"

#include "ops/families.h"

namespace recurra {

void add_signal_family(OpTable& table) {
  add_col2im_op(table);
  add_dft_op(table);
  add_stft_op(table);
  add_weighting_ops(table);
}

}  // namespace recurra
