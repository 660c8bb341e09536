#include "ops/product/registry.h"

#include "ops/families.h"

namespace recurra {

void add_product_family(OpTable& table) {
  add_einsum_ops(table);
  add_matmul_ops(table);
}

}  // namespace recurra
