// Values alone are sorted as keys. To find indices, each is put below its key in one *item* of 63
// bits, which also keeps ties in order.
#include "runtime/host/sort.h"

#include "runtime/host/pool.h"
#include "runtime/host/quicksort.h"

enum {
  KEY_OPERATIONS = 32,   // roughly what a key costs, to weigh against waking a thread
  SELECTED_SHARE = 3,    // up to one in so many, the wanted keys are found before they are sorted
  LONG_SELECTION = 48,   // keys, of which fewer are as soon sorted whole
  KEYS_PER_COUNTER = 16, // from which counting the keys of each value beats comparing them
  ITEM_BITS = 63,
  ALIASING_BYTES = 4096, // a load waits for a store that is a multiple of this away
};

typedef struct {
  const SortSteps *steps, *item_steps;
  Coding coding;
  const char *input;
  char *values;
  int32_t *indices;
  int64_t rows, length, wanted, rows_per_task;
  int row_threads;
  char *scratch;
  size_t array_bytes; // of each of a thread's arrays there
} Job;

enum { KEYS, ITEMS, SPARE, ARRAYS };

// The memory of a row, and of those after it.
typedef struct {
  const char *input;
  char *values, *keys, *spare;
  int32_t *indices;
  int64_t *items;
} Row;

static Row row_after(const Job *job, Row row, int64_t rows) {
  int bytes = job->steps->key_bytes;
  row.input += rows * job->length * bytes;
  if (row.values) row.values += rows * job->wanted * bytes;
  if (row.indices) row.indices += rows * job->wanted;
  return row;
}

static void sort_keys(const Job *job, const SortSteps *steps, void *keys, int64_t count,
                      int64_t first, int64_t end) {
  quicksort(&(Sorting){steps, keys, count, first, end},
            count < job->length / 2 ? 1 : job->row_threads);
}

// Zeros are one run of the sorted values, and NaNs another. Each gets the input's own, in order.
static void restore_ties(const Job *job, Row row) {
  int bytes = job->steps->key_bytes;
  int64_t zero = 0, nan = 0, magnitude = largest_key(bytes);
  for (int64_t i = job->length; i-- > 0;) {
    int64_t bits = key_at(row.values, i, bytes);
    zero = bits ? zero : i;
    nan = bits > job->coding.infinity ? i : nan;
  }
  for (int64_t i = 0; i < job->length; i++) {
    int64_t bits = key_at(row.input, i, bytes);
    if (!(bits & magnitude) && zero < job->length) set_key(row.values, zero++, bytes, bits);
    if ((bits & magnitude) > job->coding.infinity && nan < job->length)
      set_key(row.values, nan++, bytes, bits);
  }
}

// Short rows take each step all together and between two arrays, since a load of part of a vector
// is slow just after a store near it.
static void sort_values(const Job *job, const Row *first, int64_t rows) {
  const SortSteps *steps = job->steps;
  int64_t length = job->length, row_bytes = length * steps->key_bytes;
  bool are_short = length <= steps->few;
  bool has_ties = steps->encode(first->input, are_short ? first->keys : first->values,
                                rows * length, job->coding);
  for (int64_t at = 0; at < rows * row_bytes; at += row_bytes) {
    if (are_short)
      steps->sort_few(first->keys + at, first->values + at, length);
    else
      sort_keys(job, steps, first->values + at, length, 0, length);
  }
  steps->decode(first->values, rows * length, job->coding);
  for (int64_t i = 0; has_ties && i < rows; i++) restore_ties(job, row_after(job, *first, i));
}

// Lists in `spare` the indices of the wanted keys, among a few others. If k groups each have a key
// up to some bound, so has the row k of them.
static int64_t select_keys(const Job *job, const Row *row) {
  int64_t groups = (int64_t)ceil_div(2 * job->wanted, MOST_LANES) * MOST_LANES;
  job->steps->fold(row->keys, job->length, row->items, groups);
  sort_keys(job, job->steps, row->items, groups, job->wanted - 1, job->wanted);
  return job->steps->find(row->keys, job->length,
                          key_at(row->items, job->wanted - 1, job->steps->key_bytes),
                          (int32_t *)row->spare);
}

static int bits_in(uint64_t number) { return number ? 64 - __builtin_clzll(number) : 0; }

#define INLINE static inline __attribute__((always_inline))

INLINE void order_by_counting(const Job *job, const Row *row, int64_t low, int64_t range,
                              int bytes) {
  int32_t *starts = memset(row->spare, 0, (size_t)(range + 2) * sizeof(int32_t));
  const char *keys = row->keys;
  int64_t length = job->length, *items = row->items;
  for (int64_t i = 0; i < length; i++) starts[key_at(keys, i, bytes) - low + 1]++;
  for (int64_t key = 0; key < range; key++) starts[key + 1] += starts[key];
  for (int64_t i = 0; i < length; i++) items[starts[key_at(keys, i, bytes) - low]++] = i;
}

// Items that are alike but for their indices are sorted again, by the bits that did not fit.
static void order_by_dropped_bits(const Job *job, const Row *row, int64_t count, int64_t low,
                                  int dropped) {
  int index_bits = bits_in(job->length - 1);
  int64_t *items = row->items, index_mask = ((int64_t)1 << index_bits) - 1;
  for (int64_t start = 0, end; start < job->wanted; start = end) {
    for (end = start + 1; end < count && (items[end] ^ items[start]) <= index_mask;) end++;
    if (end - start == 1) continue;
    for (int64_t *item = items + start; item < items + end; item++) {
      uint64_t key = (uint64_t)key_at(row->keys, *item & index_mask, 8) - (uint64_t)low;
      *item =
          (int64_t)((key & (((uint64_t)1 << dropped) - 1)) << index_bits) | (*item & index_mask);
    }
    sort_keys(job, job->item_steps, items + start, end - start, 0, end - start);
  }
}

// Puts the items in order: those of the selected keys, or of all.
INLINE void order_items(const Job *job, const Row *row, bool selects, int bytes) {
  int64_t count = selects ? select_keys(job, row) : job->length;
  const int32_t *places = (const int32_t *)row->spare;
  const char *keys = row->keys;
  int64_t low = INT64_MAX, high = INT64_MIN, *items = row->items;
  bool is_sorted = true;
  for (int64_t i = 0; i < count; i++) {
    int64_t key = key_at(keys, selects ? places[i] : i, bytes);
    is_sorted &= key >= high;
    low = MIN(low, key);
    high = MAX(high, key);
  }
  uint64_t range = (uint64_t)high - (uint64_t)low;
  if (!selects && !is_sorted && range < (uint64_t)count / KEYS_PER_COUNTER) {
    order_by_counting(job, row, low, (int64_t)range, bytes);
    return;
  }
  int index_bits = bits_in(job->length - 1),
      dropped = MAX(bits_in(range) + index_bits - ITEM_BITS, 0);
  for (int64_t i = 0; i < count; i++) {
    int64_t place = selects ? places[i] : i;
    uint64_t key = (uint64_t)key_at(keys, place, bytes) - (uint64_t)low;
    items[i] = (int64_t)(key >> dropped << index_bits) | place;
  }
  if (is_sorted) return;
  sort_keys(job, job->item_steps, items, count, 0, dropped ? count : job->wanted);
  if (dropped) order_by_dropped_bits(job, row, count, low, dropped);
}

INLINE void store_results(const Job *job, Row row, const int64_t *items, int bytes) {
  int64_t index_mask = ((int64_t)1 << bits_in(job->length - 1)) - 1, wanted = job->wanted;
  for (int64_t i = 0; row.indices && i < wanted; i++)
    row.indices[i] = (int32_t)(items[i] & index_mask);
  for (int64_t i = 0; row.values && i < wanted; i++)
    set_key(row.values, i, bytes, key_at(row.input, items[i] & index_mask, bytes));
}

INLINE void sort_with_indices(const Job *job, Row row, int bytes) {
  job->steps->encode(row.input, row.keys, job->length, job->coding);
  if (job->length >= LONG_SELECTION && job->wanted <= job->length / SELECTED_SHARE)
    order_items(job, &row, true, bytes);
  else
    order_items(job, &row, false, bytes);
  store_results(job, row, row.items, bytes);
}

// Of 32-bit keys, which always fit their items. The steps are taken as in sort_values().
static void sort_short_with_indices(const Job *job, const Row *first, int64_t rows) {
  int64_t length = job->length, *items = first->items, *sorted = (int64_t *)first->spare;
  const int32_t *keys = (const int32_t *)first->keys;
  job->steps->encode(first->input, first->keys, rows * length, job->coding);
  for (int64_t start = 0; start < rows * length; start += length)
    for (int64_t i = 0; i < length; i++)
      items[start + i] = keys[start + i] * ((int64_t)1 << 32) + i;
  for (int64_t start = 0; start < rows * length; start += length)
    job->item_steps->sort_few(items + start, sorted + start, length);
  for (int64_t i = 0; i < rows; i++)
    store_results(job, row_after(job, *first, i), sorted + i * length, 4);
}

static bool needs_indices(const Job *job) { return job->indices || job->wanted < job->length; }

static void sort_rows(void *context, int64_t task, int worker) {
  const Job *job = context;
  int bytes = job->steps->key_bytes;
  char *scratch = job->scratch + worker * job->array_bytes * ARRAYS;
  int64_t start = task * job->rows_per_task, rows = MIN(job->rows_per_task, job->rows - start);
  Row first = {job->input,
               job->values,
               scratch + KEYS * job->array_bytes,
               scratch + SPARE * job->array_bytes,
               job->indices,
               (int64_t *)(scratch + ITEMS * job->array_bytes)};
  first = row_after(job, first, start);
  if (!needs_indices(job))
    sort_values(job, &first, rows);
  else if (bytes == 4 && job->length <= MIN(job->item_steps->few, LONG_SELECTION))
    sort_short_with_indices(job, &first, rows);
  else if (bytes == 4)
    for (int64_t i = 0; i < rows; i++) sort_with_indices(job, row_after(job, first, i), 4);
  else
    for (int64_t i = 0; i < rows; i++) sort_with_indices(job, row_after(job, first, i), 8);
}

static Coding coding_of(DType t, bool falls) {
  int64_t sign = ~largest_key(dtype_bytes(t));
  int64_t fraction = ((int64_t)1 << scalar_infos[t].mantissa_bits) - 1;
  return (Coding){.flip = (dtype_in(t, SCALARS_UNSIGNED) ? sign : 0) ^ -(int64_t)falls,
                  .infinity = dtype_is_float(t) ? ~sign & ~fraction : 0};
}

static int64_t row_length(const RoutineOperand *operand) {
  return operand->rank ? operand->shape[operand->rank - 1] : 1;
}

static Job job_of(const RoutineCall *call) {
  if (call->output_count != 2 || call->count != 3 || call->numbers->count != 1)
    fail(ERROR_VALUE, "sort takes values and a direction, and gives values and indices");
  const RoutineOperand *values = call->operands, *indices = values + 1, *input = values + 2;
  DType t = input->dtype;
  if (dtype_lanes(t) > 1 || dtype_bytes(t) < 4 || values->dtype != t || indices->dtype != DT_INT32)
    fail(ERROR_TYPE, "sort needs values of one dtype of 32 or 64 bits, and indices of int32");
  int64_t length = row_length(input), wanted = row_length(values), rows = input->size / length;
  if (wanted > length || length > INT32_MAX || values->size != rows * wanted ||
      indices->size != values->size)
    fail(ERROR_VALUE, "sort cannot take %lld values from each row of %lld into these outputs",
         (long long)wanted, (long long)length);
  return (Job){sort_steps(dtype_bytes(t)),
               sort_steps(8),
               coding_of(t, !size_is(call->numbers->items[0], 0)),
               input->memory,
               values->memory,
               indices->memory,
               rows,
               length,
               .wanted = wanted};
}

void sort_routine(const RoutineCall *call) {
  Job job = job_of(call);
  if (!job.values && !job.indices) return;
  const Processor *cpu = cpu_processor(cpu_level());
  int64_t operations = job.length * KEY_OPERATIONS;
  job.rows_per_task = (int64_t)ceil_div(cpu->launch_operations, operations);
  int64_t tasks = (int64_t)ceil_div(job.rows, job.rows_per_task);
  int threads = pool_threads();
  // With few long rows, all threads work on each in turn.
  bool shares_rows =
      tasks < 2 * threads && tasks % threads && operations >= 2 * cpu->launch_operations;
  job.row_threads = shares_rows ? threads : 1;
  threads = shares_rows ? 1 : (int)MIN(threads, tasks);
  bool is_in_place = !needs_indices(&job) && job.length > job.steps->few;
  int64_t room = is_in_place ? 1 : MIN(job.rows_per_task, job.rows) * job.length;
  job.array_bytes = (size_t)ceil_div(room * sizeof(int64_t), ALIASING_BYTES) * ALIASING_BYTES +
                    ALIASING_BYTES / 4;
  size_t bytes = job.array_bytes * ARRAYS * threads;
  job.scratch = host_allocator.allocate(&host_allocator, bytes);
  bool keeps_lock = operations * job.rows < cpu->brief_operations;
  void *token = keeps_lock ? NULL : host.unlock();
  pool_run(sort_rows, &job, tasks, threads);
  if (!keeps_lock) host.relock(token);
  host_allocator.free(job.scratch, bytes);
}
