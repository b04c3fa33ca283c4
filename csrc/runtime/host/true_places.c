// Threads count the pieces of the mask, and then each lists a piece where its count puts it.
#include "runtime/host/true_places.h"

#include "base/platform/bool_bits.h"
#include "runtime/host/pool.h"

enum { GROUP = 8, WORD = 64 }; // bools that are looked up, and read, at once
enum { MOST_PIECES = 1024 };
enum { SPARSE = 32 }; // bools for each true one, from which those are best taken one by one

typedef int32_t Places __attribute__((vector_size(16), aligned(4)));
typedef uint8_t Bools __attribute__((vector_size(16), aligned(1)));

// By a group's bits: which are set, and how many.
static int32_t places_in_group[1 << GROUP][GROUP];
static uint8_t counts_in_group[1 << GROUP];

static void fill_tables(void) {
  for (int bits = 0; bits < 1 << GROUP; bits++)
    for (int place = 0; place < GROUP; place++)
      if (bits >> place & 1) places_in_group[bits][counts_in_group[bits]++] = place;
}

typedef struct {
  const uint8_t *mask;
  int32_t *places;
  int64_t length, piece, room;
  int64_t ends[MOST_PIECES]; // of each piece's places
} Job;

static void count_piece(void *context, int64_t index, int worker) {
  (void)worker;
  Job *job = context;
  int64_t at = index * job->piece, end = MIN(at + job->piece, job->length), count = 0;
  while (at + WORD <= end) {
    Bools sums = {0};
    for (int i = 0; i < UINT8_MAX && at + WORD <= end; i++, at += sizeof sums)
      sums -= (Bools)(*(const Bools *)(job->mask + at) != 0);
    for (size_t lane = 0; lane < sizeof sums; lane++) count += sums[lane];
  }
  for (; at < end; at++) count += job->mask[at] != 0;
  job->ends[index] = count;
}

// Stores a whole group of places at a time, and the next overwrites those that were too many.
static int32_t *list_dense_word(int32_t *next, uint64_t word, int32_t start) {
  Places starts = (Places){0} + start;
#pragma GCC unroll 8
  for (int at = 0; at < WORD; at += GROUP, starts += GROUP) {
    uint8_t bits = (uint8_t)(word >> at);
    const Places *found = (const Places *)places_in_group[bits];
    ((Places *)next)[0] = found[0] + starts;
    ((Places *)next)[1] = found[1] + starts;
    next += counts_in_group[bits];
  }
  return next;
}

static void list_piece(void *context, int64_t index, int worker) {
  (void)worker;
  const Job *job = context;
  const uint8_t *mask = job->mask;
  int64_t at = index * job->piece, end = MIN(at + job->piece, job->length);
  int32_t *next = job->places + MIN(index ? job->ends[index - 1] : 0, job->room);
  const int32_t *last = job->places + MIN(job->ends[index], job->room);
  bool is_dense = (last - next) * SPARSE > end - at;
  for (; is_dense && at + WORD <= end && last - next >= WORD; at += WORD)
    next = list_dense_word(next, bool_bits(mask + at), (int32_t)at);
  for (; at + WORD <= end && next < last; at += WORD)
    for (uint64_t word = bool_bits(mask + at); word && next < last; word &= word - 1)
      *next++ = (int32_t)at + __builtin_ctzll(word);
  for (; at < end && next < last; at++)
    if (mask[at]) *next++ = (int32_t)at;
}

void true_places_routine(const RoutineCall *call) {
  const RoutineOperand *places = call->operands, *mask = places + 1;
  if (call->output_count != 1 || call->count != 2 || places->dtype != DT_INT32 ||
      mask->dtype != DT_BOOL || mask->size > INT32_MAX - GROUP)
    fail(ERROR_VALUE, "true_places takes bools that int32 can number, and gives those numbers");
  if (!places->memory) return;
  static Once filled = ONCE_PENDING;
  run_once(&filled, fill_tables);
  const Processor *cpu = cpu_processor(cpu_level());
  Job job = {mask->memory, places->memory, mask->size, .room = places->size,
             .piece = MAX(cpu->launch_operations, (int64_t)ceil_div(mask->size, MOST_PIECES))};
  int64_t pieces = (int64_t)ceil_div(job.length, job.piece);
  int threads = (int)MIN(pool_threads(), pieces);
  void *token = pieces > 1 ? host.unlock() : NULL;
  pool_run(count_piece, &job, pieces, threads);
  for (int64_t i = 1; i < pieces; i++) job.ends[i] += job.ends[i - 1];
  pool_run(list_piece, &job, pieces, threads);
  for (int64_t at = job.ends[pieces - 1]; at < job.room; at++) job.places[at] = -1;
  if (pieces > 1) host.relock(token);
}
