#include "ops/attention/registry.h"

#include "ops/families.h"

namespace recurra {

void add_attention_family(OpTable& table) {
  add_attention_op(table);
  add_rotary_op(table);
  add_tensor_scatter_op(table);
}

}  // namespace recurra
