#include "ops/linear/rows.h"

#include "ops/families.h"

namespace recurra {

void add_linear_ops(OpRows& rows) {
  add_einsum_ops(rows);
  add_matmul_ops(rows);
}

}  // namespace recurra
