// Threads count the pieces of the mask, and then each lists a piece where its count puts it.
#include "runtime/host/true_places.h"

#include "runtime/host/pool.h"

enum { GROUP = 8 }; // bools that are read as one word
enum { MOST_PIECES = 1024 };

typedef int32_t Places __attribute__((vector_size(16), aligned(4)));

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

// Each byte is 1 if its bool is true, which in memory is any byte but 0.
static uint64_t group_at(const uint8_t *mask) {
  const uint64_t low_bits = 0x7f7f7f7f7f7f7f7f;
  uint64_t word;
  memcpy(&word, mask, sizeof word);
  return ((((word & low_bits) + low_bits) | word) & ~low_bits) >> 7;
}

static unsigned bits_at(const uint8_t *mask) { return group_at(mask) * 0x0102040810204080 >> 56; }

static void count_piece(void *context, int64_t index, int worker) {
  (void)worker;
  Job *job = context;
  int64_t at = index * job->piece, end = MIN(at + job->piece, job->length), count = 0;
  for (; at + GROUP * GROUP <= end; at += GROUP * GROUP) {
    uint64_t sums = 0;
    for (int i = 0; i < GROUP; i++) sums += group_at(job->mask + at + i * GROUP);
    count += (int64_t)(sums * 0x0101010101010101 >> 56);
  }
  for (; at < end; at++) count += job->mask[at] != 0;
  job->ends[index] = count;
}

static void list_piece(void *context, int64_t index, int worker) {
  (void)worker;
  const Job *job = context;
  const uint8_t *mask = job->mask;
  int64_t at = index * job->piece, end = MIN(at + job->piece, job->length);
  int32_t *next = job->places + MIN(index ? job->ends[index - 1] : 0, job->room);
  const int32_t *last = job->places + MIN(job->ends[index], job->room);
  // A whole group of places is stored, and the next overwrites those that were too many.
  Places starts = (Places){0} + (int32_t)at;
  for (; at + GROUP <= end && last - next >= GROUP; at += GROUP, starts += GROUP) {
    unsigned bits = bits_at(mask + at);
    const Places *found = (const Places *)places_in_group[bits];
    ((Places *)next)[0] = found[0] + starts;
    ((Places *)next)[1] = found[1] + starts;
    next += counts_in_group[bits];
  }
  while (at < end && next < last) {
    bool is_empty_group = at + GROUP <= end && !group_at(mask + at);
    if (mask[at]) *next++ = (int32_t)at;
    at += is_empty_group ? GROUP : 1;
  }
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
