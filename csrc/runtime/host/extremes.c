#include "runtime/host/extremes.h"

#include "base/platform/cpu.h"
#include "base/platform/sort_steps.h"
#include "base/processor.h"
#include "runtime/host/pool.h"

enum { MOST_PIECES = 64 };

typedef struct {
  const SortSteps *steps;
  const char *values;
  int64_t count, piece;
  int64_t ends[MOST_PIECES][2];
} Search;

static void search_piece(void *context, int64_t index, int worker) {
  (void)worker;
  Search *search = context;
  int64_t start = index * search->piece;
  search->steps->extremes(search->values + start * search->steps->key_bytes,
                          MIN(search->piece, search->count - start), search->ends[index]);
}

Interval host_extremes(DType t, const void *values, int64_t count) {
  int64_t piece =
      MAX(cpu_processor(cpu_level())->launch_operations / 2, (int64_t)ceil_div(count, MOST_PIECES));
  int64_t pieces = (int64_t)ceil_div(count, piece);
  Search search = {sort_steps(dtype_bytes(t)), values, count, .piece = piece};
  pool_run(search_piece, &search, pieces, (int)MIN(pool_threads(), pieces));
  Interval found = {INT64_MAX, INT64_MIN};
  for (int64_t i = 0; i < pieces; i++)
    found = (Interval){MIN(found.low, search.ends[i][0]), MAX(found.high, search.ends[i][1])};
  return found;
}
