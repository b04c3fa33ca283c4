// The default schedule of a pipeline in which no Func has one. Each Func, after its readers, is
// inlined, computed for each tile of the one kernel that reads it, or given a kernel: whichever
// costs least. The choices become directives, so all that follows is as for a user's.
#pragma once

#include "codegen/target.h"
#include "func/pipeline.h"

// Style 0 is the default. The others weigh things differently, for a search to time.
enum { UNTILED_STYLE = 7, STYLE_COUNT = 12 };

// Whether it has several Funcs or steps, and none has a schedule.
bool pipeline_is_unscheduled(const Pipeline *pipeline);
// Changes only such a pipeline. A pipeline without sizes is taken to be of pictures.
void pipeline_schedule(Pipeline *pipeline, const Target *target, int style);

// uses.c: how often each Func would be evaluated if it were inlined, and where.

// An index, as it is in some kernel.
typedef struct {
  uint64_t hash;    // the same for indices that are equal
  double runs;      // the times that it is worked out
  double low, high; // in one tile of that kernel; infinite if that is not known
  bool is_gathered; // it depends on what was read
} Probe;

// One of the distinct elements of a Func that a kernel reads in an iteration.
typedef struct {
  size_t kernel;
  double runs;
  Probe *indices;
} Use;

typedef struct {
  Order order;
  uint64_t *var_sets;
  double extents[MAX_VARS];
  double cost;  // of an element, in simple operations, with the Funcs that nothing else reads
  bool loads;   // it reads something itself
  size_t reads; // the expressions in the pipeline that read it
  LIST(Use) uses;
  Map hashes; // of those uses
} Usage;

// One for each member, with no uses yet. The members have their regions.
Usage *usages_new(Pipeline *pipeline, const Target *target);
// Gives uses to all that the Func reads when it is evaluated at `use`.
void usages_spread(Usage *usages, const Pipeline *pipeline, size_t slot, Use use);
