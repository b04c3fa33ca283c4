// A work group keeps a block of queries in shared memory, and in each pass takes the keys through
// it a block at a time. A thread has a few rows. It computes some of their scores and some of their
// columns, and shares the rest with its neighbours.
#include "codegen/lower/linearize.h"
#include "codegen/lower/signature.h"
#include "codegen/nest/chain.h"
#include "codegen/nest/masks.h"
#include "codegen/nest/nest_builder.h"
#include "codegen/nest/places.h"
#include "codegen/nest/work_groups.h"
#include "rewrite/simplify.h"

enum {
  ROW_GROUPS = 16, // sets of threads with the same rows, without tensor cores
  MOST_ROWS = 4,   // of a thread, like the next three
  MOST_KEYS = 16,
  MOST_COLUMNS = 64,
  MOST_SUMS = 64,
  WIDEST = 256,     // depth, or number of columns
  LONG_SUM = 8192,  // keys, beyond which each block is summed apart, for accuracy
  FEWEST_KEYS = 8,  // in a block
  VECTOR_BYTES = 16 // that a thread reads of shared memory at once
};

// Lines of an operand in shared memory. The pitch puts those that are read together in other banks.
typedef struct {
  UOp *value, *memory;
  int64_t lines, width, pitch;
} Panel;

typedef struct {
  const ProductChain *chain;
  Panel queries, keys, values, weights; // the last has a line for each key
  bool scores_on_cores, sums_on_cores;
  int rows, key_count, columns; // of a thread
  int sharers, run;             // threads with the same rows; neighbouring columns of each
  int64_t threads, next_number;
  Size groups[2]; // of rows, and of the batch
  UOp *thread, *row_group, *sharer, *first_row;
  Map batch;
  UOp *barrier, *queries_ready;                                        // the latest, and the first
  UOp *totals[MOST_TOTALS][MOST_ROWS], *sums[MOST_ROWS][MOST_COLUMNS]; // so far
} Walker;

static UOp *length_of(const UOp *range) { return range->src[1]; }

static int64_t padded(const UOp *range, int64_t unit) {
  return (int64_t)ceil_div(uop_max(range) + 1, unit) * unit;
}

static UOp *narrowest(UOp *value) { return unwidened(value) ? unwidened(value) : value; }

static bool suits_cores(const Target *target, UOp *left, UOp *right) {
  DType t = narrowest(left)->dtype;
  return left->dtype == DT_FLOAT32 && t == narrowest(right)->dtype &&
         dtype_in(t, target->tensor_cores);
}

static int64_t bytes_of(const Panel *panel) {
  return panel->lines * panel->pitch * dtype_bytes(panel->value->dtype) + SCRATCH_ALIGNMENT;
}

static Panel panel_of(UOp *operand, int64_t lines, int64_t width) {
  UOp *value = narrowest(operand);
  return (Panel){value, NULL, lines, width, width + VECTOR_BYTES / dtype_bytes(value->dtype)};
}

// Returns the bytes of shared memory that it takes with blocks of so many keys.
static int64_t lay_out(Walker *walker, int64_t rows, int64_t keys) {
  const ProductChain *chain = walker->chain;
  int64_t depth = padded(chain->depth, walker->scores_on_cores ? 32 : 8);
  walker->key_count = (int)keys / walker->sharers;
  walker->queries = panel_of(chain->queries, rows, depth);
  walker->keys = panel_of(chain->keys, keys, depth);
  walker->values = panel_of(chain->values, keys, (int64_t)walker->columns * walker->sharers);
  walker->weights = panel_of(chain->weights, keys, rows);
  if (walker->scores_on_cores) walker->queries.pitch = walker->keys.pitch = depth | 32;
  int64_t bytes = bytes_of(&walker->queries) + bytes_of(&walker->keys) + bytes_of(&walker->values) +
                  bytes_of(&walker->weights);
  for (int i = 0; i < chain->total_count; i++)
    bytes +=
        rows * walker->sharers * dtype_bytes(chain->totals[i].reduce->dtype) + SCRATCH_ALIGNMENT;
  return bytes;
}

static const char *plan_launch(Walker *walker, int64_t rows) {
  const ProductChain *chain = walker->chain;
  const Target *target = chain->target;
  walker->threads = rows / walker->rows * walker->sharers;
  if (walker->threads > MIN(target->group_threads, target->local_max[0]))
    return "the work group would be too large";
  Size blocks = size_ceil_div(size_normalised(length_of(chain->row)), rows), batch = arg_int(1);
  for (size_t i = 0; i < chain->batch.count; i++)
    batch = size_mul(batch, size_normalised(length_of(chain->batch.items[i])));
  if (size_max(blocks) > target->global_max[0] || size_max(batch) > target->global_max[1])
    return "there would be too many work groups";
  walker->groups[0] = blocks;
  walker->groups[1] = batch;
  return NULL;
}

static const char *plan_walk(Walker *walker, const ProductChain *chain, Opt opt) {
  const Target *target = chain->target;
  bool has_cores = opt.kind == OPT_TC;
  int64_t rows = opt.amount ? opt.amount : MOST_CHAIN_ROWS;
  if (!target->has_local) return "the device has no work groups";
  if (opt.axis || !is_power_of_two(rows) || rows < FEWEST_CHAIN_ROWS || rows > MOST_CHAIN_ROWS)
    return "the axis must be 0, and the amount 16, 32 or 64";
  if (has_cores && !suits_cores(target, chain->queries, chain->keys))
    return "tensor cores sum products of float16, or of bfloat16, in float32";
  if (MAX(uop_max(chain->depth), uop_max(chain->column)) >= WIDEST)
    return "the rows of its operands are too long";
  *walker =
      (Walker){chain, .scores_on_cores = has_cores,
               .sums_on_cores = has_cores && suits_cores(target, chain->weights, chain->values),
               .rows = has_cores ? 2 : (int)rows / ROW_GROUPS, .sharers = has_cores ? 4 : 8};
  walker->columns = (int)padded(chain->column, 16) / walker->sharers;
  walker->run = (int)gcd(walker->columns / (has_cores ? 2 : 1),
                         VECTOR_BYTES / dtype_bytes(narrowest(chain->values)->dtype));
  int sums = walker->rows * walker->columns * dtype_bytes(chain->values->dtype) / 4;
  if (sums > MOST_SUMS) return "a thread would have too many sums";
  int64_t keys = has_cores && sums <= MOST_SUMS / 2 ? 64 : 32, fewest = FEWEST_KEYS << has_cores;
  while (keys > fewest &&
         (keys / 2 > uop_max(chain->key) || lay_out(walker, rows, keys) > target->shared_max))
    keys /= 2;
  if (lay_out(walker, rows, keys) > target->shared_max || keys < rows / 4)
    return "the work group would need too much memory";
  return plan_launch(walker, rows);
}

const char *why_chain_not_tiled(const ProductChain *chain, Opt opt) {
  return plan_walk(SCRATCH(Walker, 1), chain, opt);
}

static UOp *number(const Walker *walker, int64_t value) { return int_like(walker->thread, value); }

static UOp *new_loop(Walker *walker, UOp *first, UOp *end) {
  return uop_range(first, end, walker->next_number++);
}

static UOp *accumulator(Walker *walker, UOp *start, UOp *loop) {
  return uop_new(OP_DEFINE_ACC, start->dtype, SOURCES(start, loop),
                 TUPLE(arg_int(walker->next_number++)));
}

static UOp *assigned(UOp *total, UOp *update) {
  return UOP(OP_ASSIGN, total->dtype, total, update);
}

static void wait_for(Walker *walker, UOpList nodes) {
  walker->barrier = UOP(OP_BARRIER, DT_VOID, walker->barrier, uop_sink(nodes.items, nodes.count));
}

static UOp *shared_memory(const char *name, DType t, int64_t length) {
  return uop_new(OP_DEFINE_LOCAL, dtype_pointer(t, SPACE_LOCAL), NULL, 0,
                 TUPLE(arg_string(name), arg_int(length)));
}

static UOp *element(const Panel *panel, UOp *line, UOp *along) {
  return uop_index(panel->memory, uop_add(times(line, panel->pitch), along), NULL);
}

static UOp *read_panel(const Panel *panel, UOp *barrier, UOp *line, UOp *along, int lanes) {
  return UOP(OP_LOAD, dtype_vector(panel->value->dtype, lanes), element(panel, line, along),
             barrier);
}

// A thread's row `i` in the group, its key `i` in a block, and the first column of its run `i`. On
// tensor cores, which columns a WMMA takes is free, so they are runs that can be read as vectors.
static UOp *row_of(const Walker *walker, int i) {
  UOp *group = walker->row_group;
  if (!walker->scores_on_cores) return plus(group, (int64_t)i * ROW_GROUPS);
  return plus(uop_add(times(uop_by(OP_IDIV, group, 8), 16), digit(group, 1, 8)), (int64_t)i * 8);
}
static UOp *key_of(const Walker *walker, int i) {
  return walker->scores_on_cores ? plus(times(walker->sharer, 2), i / 2 * 8 + i % 2)
                                 : plus(walker->sharer, (int64_t)i * walker->sharers);
}
static UOp *run_of(const Walker *walker, int i) { return times(key_of(walker, i), walker->run); }

static void locate(Place *place, UOp *range, UOp *index) {
  map_set(&place->indices, range, index);
  place->gate = gate_and(place->gate, uop_less(index, length_of(range)));
}

// So many from `index`, which is a multiple of that.
static void locate_lanes(Place *place, UOp *range, UOp *index, int64_t lanes) {
  if (lanes > 1) place->lane = uop_range(int_like(index, 0), int_like(index, lanes), -1);
  UOp *each = lanes > 1 ? uop_add(index, place->lane) : index;
  locate(place, range,
         size_divides(arg_int(lanes), size_normalised(length_of(range)), NULL) ? index : each);
  map_set(&place->indices, range, each);
}

static Place place_in_batch(const Walker *walker) {
  Place place = {0};
  for (size_t i = 0; i < walker->chain->batch.count; i++) {
    UOp *range = walker->chain->batch.items[i];
    map_set(&place.indices, range, map_get(&walker->batch, range));
  }
  return place;
}

// One trip of a loop over the keys.
typedef struct {
  UOp *loop, *first_key;
  const UOpList *decided; // if no key is hidden or past the end: masks, each followed by its value
  UOp *scores[MOST_ROWS][MOST_KEYS];
} Block;

static void note_decisions(const Block *block, Map *values) {
  for (size_t i = 0; block->decided && i < block->decided->count; i += 2)
    map_set(values, block->decided->items[i], block->decided->items[i + 1]);
}

// Returns whether the key exists.
static UOp *locate_key(const Walker *walker, Place *place, const Block *block, UOp *key) {
  UOp *range = walker->chain->key, *index = uop_add(block->first_key, key);
  if (!block->decided) {
    locate(place, range, index);
    return uop_less(index, length_of(range));
  }
  map_set(&place->indices, range, index);
  note_decisions(block, &place->indices);
  return uop_bool(true);
}

// Its IF keeps it apart from an equal store of another pass, where a loop has only one trip.
static UOp *store_after_barrier(const Walker *walker, UOp *index, UOp *value, UOp *gate) {
  return UOP(OP_STORE, DT_VOID, index, value, UOP(OP_IF, DT_VOID, gate, walker->barrier));
}

// Adds the stores that fill a panel, padded with zeros. Its lines are the block's keys, or without
// a block the group's rows.
static void fill_panel(const Walker *walker, const Panel *panel, UOp *range, const Block *block,
                       UOpList *stores) {
  int64_t lanes = aligned_lanes(walker->chain->target, panel->value, range,
                                VECTOR_BYTES / dtype_bytes(panel->value->dtype)),
          in_line = panel->width / lanes, count = panel->lines * in_line;
  for (int64_t first = 0; first < count; first += walker->threads) {
    UOp *at = plus(walker->thread, first), *line = digit(at, in_line, panel->lines),
        *along = times(digit(at, 1, in_line), lanes);
    Place place = place_in_batch(walker);
    locate_lanes(&place, range, along, lanes);
    if (block)
      locate_key(walker, &place, block, line);
    else
      locate(&place, walker->chain->row, uop_add(walker->first_row, line));
    UOp *value = graph_map(panel->value, at_place, &place);
    value = with_lanes(uop_where(place.gate, value, int_like(value, 0)), &place);
    LIST_PUSH(*stores,
              store_after_barrier(walker, element(panel, line, along),
                                  uop_broadcast(value, (int)lanes), uop_by(OP_CMPLT, at, count)));
  }
}

static void score_plainly(Walker *walker, Block *block) {
  enum { LANES = 4 };
  DType t = walker->chain->score->dtype;
  UOp *loop = new_loop(walker, number(walker, 0), number(walker, walker->keys.width / LANES)),
      *deep = times(loop, LANES);
  for (int r = 0; r < walker->rows; r++) {
    UOp *query = read_panel(&walker->queries, walker->barrier, row_of(walker, r), deep, LANES);
    for (int k = 0; k < walker->key_count; k++) {
      UOp *key = read_panel(&walker->keys, walker->barrier, key_of(walker, k), deep, LANES);
      UOp *sum = accumulator(walker, uop_real(t, 0), loop), *update = sum;
      for (int i = 0; i < LANES; i++)
        update =
            uop_accumulate(OP_ADD, update,
                           uop_mul(uop_cast(uop_lane(query, i), t), uop_cast(uop_lane(key, i), t)));
      block->scores[r][k] = assigned(sum, update);
    }
  }
}

static UOp *multiply_fragments(UOp **left, UOp **right, UOp *sum) {
  return uop_new(
      OP_WMMA, sum->dtype,
      SOURCES(vector_of(left[0]->dtype, left, 8), vector_of(right[0]->dtype, right, 4), sum),
      wmma_shape());
}

// The queries are the same for every block, so they stay in registers.
static void score_on_cores(const Walker *walker, Block *block) {
  for (int k = 0; k < walker->key_count; k += 2) {
    UOp *sum = uop_real(dtype_vector(DT_FLOAT32, 4), 0),
        *line = plus(digit(walker->row_group, 1, 8), (int64_t)k * 4);
    for (int step = 0; step < walker->keys.width / 16; step++) {
      UOp *deep = plus(times(walker->sharer, 8), (int64_t)(step / 2) * 32), *left[8], *right[4];
      for (int i = 0; i < 8; i++)
        left[i] = uop_lane(
            read_panel(&walker->queries, walker->queries_ready, row_of(walker, i / 2 % 2), deep, 8),
            step % 2 * 4 + i % 2 + i / 4 * 2);
      for (int i = 0; i < 4; i++)
        right[i] =
            uop_lane(read_panel(&walker->keys, walker->barrier, line, deep, 8), step % 2 * 4 + i);
      sum = multiply_fragments(left, right, sum);
    }
    for (int i = 0; i < 4; i++) block->scores[i / 2][k + i % 2] = uop_lane(sum, i);
  }
}

static Place place_in_row(const Walker *walker, int row) {
  Place place = place_in_batch(walker);
  locate(&place, walker->chain->row, uop_add(walker->first_row, row_of(walker, row)));
  return place;
}

static void note_totals(const Walker *walker, Map *stand_ins, int row) {
  for (int i = 0; i < walker->chain->total_count; i++)
    map_set(stand_ins, walker->chain->totals[i].stand_in, walker->totals[i][row]);
}

// The term at one of the thread's scores, or `otherwise` if its key is past the end.
static UOp *term_at(const Walker *walker, const Block *block, UOp *term, UOp *otherwise, int row,
                    int key) {
  Place place = place_in_row(walker, row);
  UOp *exists = locate_key(walker, &place, block, key_of(walker, key));
  map_set(&place.indices, walker->chain->score, block->scores[row][key]);
  note_totals(walker, &place.indices, row);
  return uop_where(exists, graph_map(term, at_place, &place), otherwise);
}

typedef UOp *Weights[MOST_ROWS][MOST_KEYS];

static void weigh_on_cores(Walker *walker, Weights weights) {
  int run = walker->run;
  for (int tile = 0; tile < walker->columns / 2; tile++) {
    int column = tile / run * 2 * run + tile % run;
    UOp *lanes[4], *left[8], *right[4],
        *along = times(plus(digit(walker->row_group, 1, 8), (int64_t)(tile / run) * 8), run);
    for (int i = 0; i < 4; i++) lanes[i] = walker->sums[i / 2][column + i % 2 * run];
    UOp *sum = vector_of(DT_FLOAT32, lanes, 4);
    for (int k = 0; k < walker->key_count; k += 4) {
      for (int i = 0; i < 8; i++) left[i] = weights[i / 2 % 2][k + i % 2 + i / 4 * 2];
      for (int i = 0; i < 4; i++)
        right[i] = uop_lane(
            read_panel(&walker->values, walker->barrier, key_of(walker, k + i), along, run),
            tile % run);
      sum = multiply_fragments(left, right, sum);
    }
    for (int i = 0; i < 4; i++) walker->sums[i / 2][column + i % 2 * run] = uop_lane(sum, i);
  }
}

// Passes the weights through shared memory, and adds the terms of the block's first `count` keys.
static void weigh_plainly(Walker *walker, const Block *block, Weights weights, UOp *count) {
  const ProductChain *chain = walker->chain;
  UOp *own = times(walker->row_group, walker->rows);
  UOpList stores = {0};
  for (int k = 0; k < walker->key_count; k++) {
    UOp *lanes[MOST_ROWS] = {weights[0][k]};
    for (int r = 1; r < walker->rows; r++) lanes[r] = weights[r][k];
    UOp *value = walker->rows > 1 ? vector_of(lanes[0]->dtype, lanes, walker->rows) : lanes[0];
    LIST_PUSH(stores, store_after_barrier(walker, element(&walker->weights, key_of(walker, k), own),
                                          value, uop_bool(true)));
  }
  wait_for(walker, stores);
  DType t = chain->values->dtype;
  bool is_long = !walker->sums_on_cores && uop_max(chain->key) >= LONG_SUM;
  UOp *key = new_loop(walker, number(walker, 0), count),
      *left = read_panel(&walker->weights, walker->barrier, key, own, walker->rows);
  for (int r = 0; r < walker->rows; r++) {
    Place place = place_in_row(walker, r);
    locate_key(walker, &place, block, key);
    UOp *shown = graph_map(chain->shown, at_place, &place);
    for (int c = 0; c < walker->columns; c++) {
      UOp *right = read_panel(&walker->values, walker->barrier, key,
                              run_of(walker, c / walker->run), walker->run),
          *term = uop_mul(uop_cast(uop_lane(left, r), t),
                          uop_cast(uop_lane(right, c % walker->run), t)),
          *sum = accumulator(walker, is_long ? uop_real(t, 0) : walker->sums[r][c], key);
      sum = assigned(sum, uop_where(shown, uop_accumulate(OP_ADD, sum, term), sum));
      walker->sums[r][c] = is_long ? uop_add(walker->sums[r][c], sum) : sum;
    }
  }
}

// Tensor cores multiply a hidden value by 0, which makes NaN of one that is not finite. A thread
// that finds a NaN therefore takes the block again, term by term.
static void weigh(Walker *walker, const Block *block) {
  const ProductChain *chain = walker->chain;
  UOp *zero = int_like(walker->weights.value, 0), *count = number(walker, walker->keys.lines),
      *weight = uop_where(chain->shown, walker->weights.value, zero);
  Weights weights = {0};
  for (int r = 0; r < walker->rows; r++)
    for (int k = 0; k < walker->key_count; k++)
      weights[r][k] = term_at(walker, block, weight, zero, r, k);
  if (walker->sums_on_cores) {
    UOp *before[MOST_ROWS][MOST_COLUMNS], *all = uop_real(DT_FLOAT32, 0);
    memcpy(before, walker->sums, sizeof before);
    weigh_on_cores(walker, weights);
    Map decisions = {0};
    note_decisions(block, &decisions);
    if (uop_equals(tidy(graph_substitute(chain->shown, &decisions)), true)) return;
    for (int r = 0; r < walker->rows; r++)
      for (int c = 0; c < walker->columns; c++) all = uop_add(all, walker->sums[r][c]);
    UOp *has_nan = uop_binary(OP_CMPNE, all, all);
    for (int r = 0; r < walker->rows; r++)
      for (int c = 0; c < walker->columns; c++)
        walker->sums[r][c] = uop_where(has_nan, before[r][c], walker->sums[r][c]);
    count = uop_where(has_nan, count, number(walker, 0));
  }
  weigh_plainly(walker, block, weights, count);
}

typedef LIST(UOp **) Running;

// Where the walker has the values that a pass adds to.
static Running running_in(Walker *walker, int pass) {
  const ProductChain *chain = walker->chain;
  Running running = {0};
  for (int r = 0; r < walker->rows; r++) {
    for (int i = 0; i < chain->total_count; i++)
      if (chain->totals[i].pass == pass) LIST_PUSH(running, &walker->totals[i][r]);
    for (int c = 0; pass == chain->sum.pass && c < walker->columns; c++)
      LIST_PUSH(running, &walker->sums[r][c]);
  }
  return running;
}

static void walk_blocks(Walker *walker, int pass, Block *block) {
  const ProductChain *chain = walker->chain;
  Running running = running_in(walker, pass);
  UOpList results = {0}, stores = {0};
  for (size_t i = 0; i < running.count; i++)
    LIST_PUSH(results, *running.items[i] = accumulator(walker, *running.items[i], block->loop));
  wait_for(walker, (UOpList){&block->loop, 1, 1});
  fill_panel(walker, &walker->keys, chain->depth, block, &stores);
  if (pass == chain->sum.pass) fill_panel(walker, &walker->values, chain->column, block, &stores);
  wait_for(walker, stores);
  if (walker->scores_on_cores)
    score_on_cores(walker, block);
  else
    score_plainly(walker, block);
  for (int i = 0; i < chain->total_count; i++) {
    UOp *reduce = chain->totals[i].reduce;
    for (int r = 0; chain->totals[i].pass == pass && r < walker->rows; r++) {
      UOp *part = NULL;
      for (int k = 0; k < walker->key_count; k++) {
        UOp *term = term_at(walker, block, reduce->src[0], identity_of(reduce), r, k);
        part = k ? uop_binary((Op)reduce->arg.bits, part, term) : term;
      }
      walker->totals[i][r] = uop_binary((Op)reduce->arg.bits, walker->totals[i][r], part);
    }
  }
  if (pass == chain->sum.pass) weigh(walker, block);
  for (size_t i = 0; i < running.count; i++)
    results.items[i] = *running.items[i] = assigned(results.items[i], *running.items[i]);
  walker->barrier = UOP(OP_BARRIER, DT_VOID, uop_sink(results.items, results.count));
}

// Each of a row's threads combines all of their parts, in the same order.
static void share_totals(Walker *walker, int index) {
  const UOp *reduce = walker->chain->totals[index].reduce;
  Panel parts = {.value = identity_of(reduce), .pitch = walker->sharers};
  parts.memory = shared_memory(format_string("totals%d", index), reduce->dtype,
                               walker->queries.lines * walker->sharers);
  UOp **totals = walker->totals[index];
  UOpList stores = {0};
  for (int r = 0; r < walker->rows; r++)
    LIST_PUSH(stores, UOP(OP_STORE, DT_VOID, element(&parts, row_of(walker, r), walker->sharer),
                          totals[r]));
  wait_for(walker, stores);
  for (int r = 0; r < walker->rows; r++) {
    for (int i = 0; i < walker->sharers; i++) {
      UOp *part = read_panel(&parts, walker->barrier, row_of(walker, r), number(walker, i), 1);
      totals[r] = i ? uop_binary((Op)reduce->arg.bits, totals[r], part) : part;
    }
  }
}

static Blocks blocks_of_pass(const Walker *walker, int pass) {
  const ProductChain *chain = walker->chain;
  UOpList reductions = {0};
  for (int i = 0; i < chain->total_count; i++)
    if (chain->totals[i].pass == pass) LIST_PUSH(reductions, chain->totals[i].reduce);
  if (pass == chain->sum.pass) LIST_PUSH(reductions, chain->sum.reduce);
  int64_t keys = walker->keys.lines;
  UOp *zero = number(walker, 0), *length = length_of(chain->key),
      *loop = uop_range(zero, tidy(uop_by(OP_IDIV, plus(length, keys - 1), keys)), -1);
  Place place = place_in_batch(walker);
  map_set(&place.indices, chain->key,
          uop_add(times(loop, keys), uop_range(zero, number(walker, keys), -2)));
  map_set(&place.indices, chain->row,
          uop_add(walker->first_row, uop_range(zero, number(walker, walker->queries.lines), -3)));
  Blocks blocks = masked_blocks(reductions, &place.indices, loop);
  // The edges are the blocks of `shown` on either side of `clear`, so that must lie within it.
  Run *clear = &blocks.clear, shown = blocks.shown;
  blocks.shown.end = shown.end = tidy(uop_binary(OP_MAX, shown.first, shown.end));
  clear->end = uop_minimum(uop_minimum(clear->end, shown.end), uop_by(OP_IDIV, length, keys));
  clear->first = tidy(uop_minimum(clear->first, shown.end));
  clear->end = tidy(uop_binary(OP_MAX, clear->first, clear->end));
  return blocks;
}

// Tensor cores are so quick that the blocks which need neither masks nor gates repay a loop of
// their own. Otherwise there is one loop, and it is always entered: for each barrier that may be
// skipped, PoCL compiles all that follows twice.
static void make_pass(Walker *walker, int pass) {
  Blocks blocks = blocks_of_pass(walker, pass);
  if (!walker->scores_on_cores) {
    blocks.clear.end = blocks.clear.first;
    blocks.shown.end = uop_binary(OP_MAX, blocks.shown.end, plus(blocks.shown.first, 1));
  }
  Run clear = blocks.clear;
  UOp *skipped = tidy(uop_subtract(clear.end, clear.first)),
      *end = tidy(uop_subtract(blocks.shown.end, skipped));
  if (uop_max(skipped) > 0) {
    UOp *loop = new_loop(walker, clear.first, clear.end);
    walk_blocks(walker, pass,
                &(Block){.loop = loop, times(loop, walker->keys.lines), &blocks.decided});
  }
  if (uop_max(tidy(uop_subtract(end, blocks.shown.first))) > 0) {
    UOp *loop = new_loop(walker, blocks.shown.first, end),
        *block = uop_add(loop, uop_where(uop_less(loop, clear.first), number(walker, 0), skipped));
    walk_blocks(walker, pass, &(Block){.loop = loop, times(block, walker->keys.lines), NULL});
  }
  for (int i = 0; i < walker->chain->total_count; i++)
    if (walker->chain->totals[i].pass == pass) share_totals(walker, i);
}

// All that the kernel does with a run of sums. A load stands for them until it has been given
// lanes.
static UOp *finish(const Walker *walker, int row, int run) {
  const ProductChain *chain = walker->chain;
  Place place = place_in_row(walker, row);
  locate_lanes(&place, chain->column, run_of(walker, run), walker->run);
  UOp *const *sums = &walker->sums[row][(ptrdiff_t)run * walker->run];
  DType t = sums[0]->dtype;
  UOp *stand_in =
      UOP(OP_LOAD, t, uop_index(shared_memory("sums", t, walker->run), place.lane, NULL));
  map_set(&place.indices, chain->sum.stand_in, stand_in);
  for (int i = 0; i < chain->total_count; i++)
    map_set(&place.indices, chain->totals[i].stand_in, chain->totals[i].stand_in);
  Map stand_ins = {0};
  note_totals(walker, &stand_ins, row);
  map_set(&stand_ins, with_lanes(stand_in, &place), vector_of(t, (UOp **)sums, walker->run));
  return graph_substitute(with_lanes(graph_map(chain->stores, at_place, &place), &place),
                          &stand_ins);
}

static void place_threads(Walker *walker) {
  const ProductChain *chain = walker->chain;
  DType t = chain->row->dtype;
  walker->thread = launch_index("lidx", 0, arg_int(walker->threads), t);
  walker->row_group = uop_by(OP_IDIV, walker->thread, walker->sharers);
  walker->sharer = digit(walker->thread, 1, walker->sharers);
  walker->first_row = times(launch_index("gidx", 0, walker->groups[0], t), walker->queries.lines);
  UOp *outer = launch_index("gidx", 1, walker->groups[1], t);
  for (size_t i = chain->batch.count; i-- > 0;) {
    UOp *range = chain->batch.items[i];
    map_set(&walker->batch, range, i ? uop_binary(OP_MOD, outer, length_of(range)) : outer);
    outer = uop_binary(OP_IDIV, outer, length_of(range));
  }
}

UOp *build_chain_tiles(const ProductChain *chain, Opt opt) {
  Walker *walker = SCRATCH(Walker, 1);
  const char *reason = plan_walk(walker, chain, opt);
  if (reason) fail(ERROR_KERNEL_OPT, "the kernel cannot be tiled: %s", reason);
  place_threads(walker);
  Panel *panels[] = {&walker->queries, &walker->keys, &walker->values, &walker->weights};
  const char *names[] = {"queries", "keys", "values", "weights"};
  for (size_t i = 0; i < COUNT_OF(panels); i++)
    panels[i]->memory =
        shared_memory(names[i], panels[i]->value->dtype, panels[i]->lines * panels[i]->pitch);
  for (int r = 0; r < walker->rows; r++) {
    for (int i = 0; i < chain->total_count; i++)
      walker->totals[i][r] = identity_of(chain->totals[i].reduce);
    for (int c = 0; c < walker->columns; c++) walker->sums[r][c] = identity_of(chain->sum.reduce);
  }
  UOpList stores = {0};
  walker->barrier = UOP(OP_BARRIER, DT_VOID, uop_sink(&walker->thread, 1));
  fill_panel(walker, &walker->queries, chain->depth, NULL, &stores);
  wait_for(walker, stores);
  walker->queries_ready = walker->barrier;
  for (int pass = 0; pass <= chain->sum.pass; pass++) make_pass(walker, pass);
  stores = (UOpList){0};
  for (int r = 0; r < walker->rows; r++)
    for (int run = 0; run < walker->columns / walker->run; run++)
      LIST_PUSH(stores, finish(walker, r, run));
  return tidy(uop_sink(stores.items, stores.count));
}
