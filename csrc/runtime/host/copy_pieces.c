// Each operand is taken as rows of bytes, and each task fills a rectangle of the result.
#include "runtime/host/copy_pieces.h"

#include "base/processor.h"
#include "runtime/host/pool.h"

enum { TASKS_PER_THREAD = 4 };

typedef struct {
  const RoutineCall *call;
  int64_t rows, pitch;
  int64_t *starts; // of each piece in a row, and then the pitch
  int64_t task_rows, task_bytes, tasks_in_row;
  int64_t block_rows; // that all pieces write before any goes on, so that their lines stay cached
} Copying;

typedef struct {
  char *to;
  const char *from;
  int64_t to_pitch, from_pitch, rows, bytes;
} Rectangle;

// Rows of between one and two times `move` bytes, as two moves that may overlap.
static inline void copy_short_rows(Rectangle r, size_t move) {
  size_t second = (size_t)r.bytes - move;
  for (; r.rows--; r.to += r.to_pitch, r.from += r.from_pitch) {
    memcpy(r.to, r.from, move);
    if (second) memcpy(r.to + second, r.from + second, move);
  }
}

static void copy_rectangle(Rectangle r) {
  switch (ceil_log2(r.bytes + 1) - 1) {
  case 0: copy_short_rows(r, 1); break;
  case 1: copy_short_rows(r, 2); break;
  case 2: copy_short_rows(r, 4); break;
  case 3: copy_short_rows(r, 8); break;
  case 4: copy_short_rows(r, 16); break;
  case 5: copy_short_rows(r, 32); break;
  default:
    for (; r.rows--; r.to += r.to_pitch, r.from += r.from_pitch) memcpy(r.to, r.from, r.bytes);
  }
}

static void run_task(void *context, int64_t index, int worker) {
  (void)worker;
  const Copying *copying = context;
  const RoutineOperand *operands = copying->call->operands;
  const int64_t *starts = copying->starts;
  int64_t top = index / copying->tasks_in_row * copying->task_rows,
          bottom = MIN(top + copying->task_rows, copying->rows),
          left = index % copying->tasks_in_row * copying->task_bytes,
          right = MIN(left + copying->task_bytes, copying->pitch);
  size_t first = 0;
  while (starts[first + 1] <= left) first++;
  for (int64_t row = top; row < bottom; row += copying->block_rows) {
    for (size_t i = first; starts[i] < right; i++) {
      int64_t start = MAX(starts[i], left), width = starts[i + 1] - starts[i];
      copy_rectangle((Rectangle){
          (char *)operands[0].memory + row * copying->pitch + start,
          (const char *)operands[i + 1].memory + row * width + start - starts[i], copying->pitch,
          width, MIN(copying->block_rows, bottom - row), MIN(starts[i + 1], right) - start});
    }
  }
}

static Copying copying_of(const RoutineCall *call) {
  const RoutineOperand *whole = call->operands;
  int64_t axis = call->numbers->count == 1 ? call->numbers->items[0].integer : -1;
  bool fits = call->output_count == 1 && whole->memory && axis >= 0 && axis < whole->rank;
  Copying copying = {call, .rows = 1, .starts = SCRATCH(int64_t, call->count)};
  for (int outer = 0; fits && outer < axis; outer++) copying.rows *= whole->shape[outer];
  for (size_t i = 1; fits && i < call->count; i++) {
    const RoutineOperand *piece = &call->operands[i];
    fits = piece->dtype == whole->dtype && piece->size % copying.rows == 0;
    copying.starts[i] = copying.pitch += piece->size / copying.rows * dtype_bytes(piece->dtype);
  }
  if (!fits || !copying.pitch ||
      copying.pitch != whole->size / copying.rows * dtype_bytes(whole->dtype))
    fail(ERROR_VALUE, "cat needs an axis, and pieces that fill its one output");
  return copying;
}

void copy_pieces(const RoutineCall *call) {
  const Processor *cpu = cpu_processor(cpu_level());
  Copying copying = copying_of(call);
  int64_t size = call->operands->size, threads = pool_threads();
  int64_t wanted = MAX(MIN(2 * size / cpu->launch_operations, threads * TASKS_PER_THREAD), 1);
  copying.task_rows = (int64_t)ceil_div(copying.rows, wanted);
  copying.task_bytes = (int64_t)ceil_div(copying.pitch, ceil_div(wanted, copying.rows));
  copying.tasks_in_row = (int64_t)ceil_div(copying.pitch, copying.task_bytes);
  copying.block_rows = MAX(cpu->first_level_bytes / copying.pitch, cpu->first_level_ways);
  int64_t tasks = (int64_t)ceil_div(copying.rows, copying.task_rows) * copying.tasks_in_row;
  bool keeps_lock = size < cpu->brief_operations;
  void *token = keeps_lock ? NULL : host.unlock();
  pool_run(run_task, &copying, tasks, (int)MIN(tasks, threads));
  if (!keeps_lock) host.relock(token);
}
