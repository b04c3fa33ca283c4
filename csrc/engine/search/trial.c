#include "engine/search/trial.h"

#include <math.h>

#include "base/hash.h"
#include "ir/build.h"
#include "ir/graph.h"

enum { LEAST_RUNS = 3, MOST_RUNS = 200 };
static const double ENOUGH_SECONDS = 2e-3;

char *made_up_contents(const Buffer *buffer, size_t seed) {
  char *contents = scratch(buffer_bytes(buffer));
  size_t bytes = dtype_bytes(buffer->dtype);
  uint64_t choices[4];
  for (int i = 0; i < 4; i++)
    choices[i] = scalar_to_bits(buffer->dtype, dtype_is_float(buffer->dtype)
                                                   ? scalar_round(buffer->dtype, (i + 1) / 4.0)
                                                   : scalar_wrap(buffer->dtype, i));
  for (int64_t at = 0; at < buffer->size; at++)
    memcpy(contents + at * bytes, &choices[hash_mix(seed, at) >> 20 & 3], bytes);
  return contents;
}

// A trial is not the user's work, so it is not counted.
static double run(const Trial *trial, const Program *program) {
  Buffer **buffers = SCRATCH(Buffer *, program->buffer_count);
  for (size_t i = 0; i < program->buffer_count; i++)
    buffers[i] = trial->buffers[program->buffers[i].node->arg.integer];
  Counters before = counters;
  double seconds = program_run(program, &(Arguments){.buffers = buffers,
                                                     .buffer_count = program->buffer_count,
                                                     .values = &trial->values,
                                                     .is_timed = true});
  before.bytes_in_use = counters.bytes_in_use;
  counters = before;
  return seconds;
}

static char **results_of(const Trial *trial, const Program *program) {
  char **results = SCRATCH(char *, trial->count);
  for (size_t i = 0; i < trial->count; i++)
    if (trial->initial[i])
      buffer_copy_in(trial->buffers[i], trial->initial[i], buffer_bytes(trial->buffers[i]));
  run(trial, program);
  for (size_t i = 0; i < trial->count; i++) {
    if (!trial->initial[i]) continue;
    results[i] = scratch(buffer_bytes(trial->buffers[i]));
    buffer_copy_out(trial->buffers[i], results[i], buffer_bytes(trial->buffers[i]));
  }
  return results;
}

Trial trial_new(const Program *reference, Device *device) {
  Trial trial = {0};
  Order order = toposort_with_args(reference->ast);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    if (node->op == OP_DEFINE_GLOBAL) trial.count = MAX(trial.count, (size_t)node->arg.integer + 1);
    if (node->op == OP_DEFINE_VAR)
      map_set(&trial.values, node, uop_scalar(node->dtype, node->high));
  }
  trial.buffers = SCRATCH(Buffer *, trial.count);
  trial.initial = SCRATCH(char *, trial.count);
  for (const Parameter *parameter = reference->buffers;
       parameter < reference->buffers + reference->buffer_count; parameter++) {
    size_t number = (size_t)parameter->node->arg.integer;
    Buffer *buffer = trial.buffers[number] =
        buffer_new(device, parameter->safe_size, parameter->held);
    char *contents = made_up_contents(buffer, number);
    buffer_allocate(buffer);
    buffer_copy_in(buffer, contents, buffer_bytes(buffer));
    if (parameter->is_written)
      trial.initial[number] = contents;
    else
      scratch_discard(contents, buffer_bytes(buffer));
  }
  trial.expected = results_of(&trial, reference);
  return trial;
}

static double element(const Buffer *buffer, const char *contents, int64_t at) {
  return scalar_load(buffer->dtype, contents, at).f;
}

static bool agree(const Buffer *buffer, const char *found, const char *expected) {
  if (!memcmp(found, expected, buffer_bytes(buffer))) return true;
  if (!dtype_is_float(buffer->dtype)) return false;
  double tolerance = dtype_in(buffer->dtype, SCALARS_FP8)           ? 0x1p-2
                     : dtype_in(buffer->dtype, SCALARS_SHORT_FLOAT) ? 0x1p-7
                                                                    : 0x1p-18;
  for (int64_t at = 0; at < buffer->size; at++) {
    double a = element(buffer, found, at), b = element(buffer, expected, at);
    if (a != b && !(isnan(a) && isnan(b)) && !(isfinite(b) && fabs(a - b) <= tolerance * fabs(b)))
      return false;
  }
  return true;
}

bool trial_passes(const Trial *trial, const Program *program) {
  for (size_t i = 0; i < program->buffer_count; i++)
    if (!trial->buffers[program->buffers[i].node->arg.integer]) return false;
  char **results = results_of(trial, program);
  for (size_t i = 0; i < trial->count; i++)
    if (results[i] && !agree(trial->buffers[i], results[i], trial->expected[i])) return false;
  return true;
}

double trial_seconds(const Trial *trial, const Program *program, double hopeless) {
  double least = run(trial, program), total = least;
  for (int runs = 1;
       least < hopeless && runs < MOST_RUNS && (runs < LEAST_RUNS || total < ENOUGH_SECONDS);
       runs++) {
    double seconds = run(trial, program);
    least = MIN(least, seconds);
    total += seconds;
  }
  return least;
}
