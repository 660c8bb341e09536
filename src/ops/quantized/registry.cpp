#include "ops/quantized/registry.h"

#include "ops/families.h"

namespace recurra {

void add_quantized_family(OpTable& table) {
  add_exact_product_ops(table);
  add_integer_cell_ops(table);
  add_integer_product_ops(table);
  add_rounding_ops(table);
}

}  // namespace recurra
