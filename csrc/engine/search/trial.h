// Made-up arguments for a kernel, on which its schedules are checked and timed.
#pragma once

#include "runtime/program.h"

typedef struct {
  Buffer **buffers;           // by parameter number
  char **initial, **expected; // the contents of each that is written, before and after
  size_t count;
  Map values;
} Trial;

// Small and positive, so that sums are exact, logarithms exist and indices are in range.
char *made_up_contents(const Buffer *buffer, size_t seed);
// Takes the reference's results as the right ones. All of it lasts until the scope ends.
Trial trial_new(const Program *reference, Device *device);
// Whether the program gives those results, but for the order of its sums.
bool trial_passes(const Trial *trial, const Program *program);
// The least of a few runs; of only one if that takes longer than `hopeless`.
double trial_seconds(const Trial *trial, const Program *program, double hopeless);
