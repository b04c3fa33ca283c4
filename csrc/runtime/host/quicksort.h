// Sorting keys, or finding those that belong at some places. It needs no lock of the host's.
#pragma once

#include "base/platform/sort_steps.h"

typedef struct {
  const SortSteps *steps;
  char *keys;
  int64_t count;
  int64_t first, end; // the places that are to get their keys.
} Sorting;

// Takes time n log n at worst, and linear time for a few places.
void quicksort(const Sorting *sorting, int threads);
