#include "codegen/schedule/gpu/products.h"

#include "codegen/nest/tiles.h"

// The largest tiles of which there are enough to keep the GPU busy.
bool schedule_gpu_product(Kernel *kernel) {
  Product product;
  if (!product_of(kernel, &product)) return false;
  double rows = (double)size_max(product.sides[0].length),
         columns = (double)size_max(product.sides[1].length),
         outputs = rows * columns * (double)size_max(product.batch.length);
  if (!sides_suit_tiles(rows, columns, target_processor(kernel->target)) ||
      size_max(product.depth.length) * (is_of_words(&product) ? 4 : 1) < SHORTEST_TILED_SIDE)
    return false;
  for (int64_t side = LARGEST_TILE; side >= SMALLEST_TILE; side /= 2) {
    if (side > SMALLEST_TILE && outputs < MIN(rows, (double)side) * MIN(columns, (double)side) *
                                              target_processor(kernel->target)->busy_groups)
      continue;
    Opt choices[] = {{.kind = OPT_TC, 0, side}, {.kind = OPT_TILE, 0, side}};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
      if (why_not_tiled(kernel, choices[i])) continue;
      kernel_apply(kernel, choices[i]);
      return true;
    }
  }
  return false;
}
