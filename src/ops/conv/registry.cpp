#include "ops/conv/registry.h"

#include "ops/families.h"

namespace recurra {

void add_conv_family(OpTable& table) {
  add_conv_ops(table);
  add_causal_conv(table);
  add_fold_frames_ops(table);
}

}  // namespace recurra
